//! Settings that are accepted, for the sake of existing resources, but have no effect.

use crate::api::{
    Allocation, ClusterPolicySpec, DraDriver, DriverOptions, ImageSpec, NvidiaDriverSpec, Sidecar, UpdateStrategy,
};
use crate::operands::image::PULL_POLICIES;
use crate::operands::without_effect;

fn pull_policies(prefix: &str, images: &[(&str, &ImageSpec)]) -> Vec<String> {
    let unknown = |policy: &str| !policy.is_empty() && !PULL_POLICIES.contains(&policy);
    let why = "it is not IfNotPresent, Always or Never";
    let reports = images.iter().map(|(block, image)| {
        without_effect(prefix, &[(&format!("{block}imagePullPolicy"), unknown(&image.image_pull_policy), why)])
    });
    reports.flatten().collect()
}

fn driver_options(prefix: &str, options: &DriverOptions, repo_config: &str) -> Vec<String> {
    let (precompiled, builds_nothing) = (options.use_precompiled, "a precompiled driver fetches no packages");
    let checks = [
        ("useOpenKernelModules", options.use_open_kernel_modules, "set kernelModuleType to `open`"),
        ("rdma.useHostMofed", options.rdma.use_host_mofed && !options.rdma.enabled, "rdma.enabled is off"),
        ("repoConfig", precompiled && !repo_config.is_empty(), builds_nothing),
        ("certConfig", precompiled && !options.cert_config.name.is_empty(), builds_nothing),
    ];
    let images = [("", &options.workload.program.image), ("manager.", &options.manager.image)];
    let doubled = system_in(&options.workload.program.image.version).map(|system| {
        format!("{prefix}.version ends in -{system}, and the operator adds each node's system to it again; remove that ending")
    });
    [without_effect(prefix, &checks), pull_policies(prefix, &images), Vec::from_iter(doubled)].concat()
}

fn system_in(version: &str) -> Option<&str> {
    let (_, ending) = version.rsplit_once('-')?;
    let systems = ["ubuntu", "rhel", "rhcos", "rocky", "centos", "sles", "debian", "amzn", "flatcar"];
    systems.iter().any(|system| ending.starts_with(system)).then_some(ending)
}

fn sidecars(gds: &Sidecar, gdrcopy: &Sidecar) -> Vec<String> {
    let why = "the installer takes no arguments";
    let checks =
        [("gds.args", !gds.program.args.is_empty(), why), ("gdrcopy.args", !gdrcopy.program.args.is_empty(), why)];
    [
        without_effect("spec", &checks),
        pull_policies("spec", &[("gds.", &gds.program.image), ("gdrcopy.", &gdrcopy.program.image)]),
    ]
    .concat()
}

pub fn policy_notices(spec: &ClusterPolicySpec) -> Vec<String> {
    let health = &spec.health;
    let counts_ports = spec.node_pools.iter().any(|pool| pool.expect.ports.is_some());
    let under_dra = || spec.node_pools.iter().filter(|pool| pool.allocation == Allocation::Dra);
    let mut of_dra_pools = under_dra().filter_map(|pool| pool.policy.as_deref());
    let has_own_dcgm = of_dra_pools.any(|own| own.dcgm != spec.dcgm || own.dcgm_exporter != spec.dcgm_exporter);
    let checks = [
        ("nodePools[].dcgm or dcgmExporter", has_own_dcgm, "all pools under DRA have the policy's"),
        ("dcgm.hostPort", spec.dcgm.host_port != 0, "the engine is reached through its Service"),
        ("health.xids", !health.xids.is_empty() && !health.agent.enabled, "health.agent.enabled is off"),
        ("nodePools[].expect.ports", counts_ports && !health.agent.enabled, "health.agent.enabled is off"),
        ("draDriver", spec.dra_driver.is_some() && !spec.wants_dra(), "no pool has the allocation DRA"),
        (
            "nodePools[].migProfile",
            under_dra().any(|pool| !pool.mig_profile.is_empty()),
            "a pool under DRA has no MIG manager",
        ),
    ];
    // A GPUCluster gives its validator the DRA driver's pull policy.
    let images: Vec<_> =
        pooled_images(spec).into_iter().filter(|(block, _)| spec.dra.is_none() || block.starts_with("dcgm")).collect();
    let own = spec.dra.as_ref().map_or_else(|| cluster_policy(spec), |driver| gpu_cluster(spec, driver));
    let of_health = without_effect("spec", &health.idle_settings(&spec.readiness_gate));
    [without_effect("spec", &checks), of_health, pull_policies("spec", &images), own].concat()
}

fn gpu_cluster(spec: &ClusterPolicySpec, driver: &DraDriver) -> Vec<String> {
    let (shared, why) = (&spec.daemonsets, "each of a GPUCluster's components has a pace of its own");
    let checks = [
        ("daemonsets.updateStrategy", shared.update_strategy == UpdateStrategy::OnDelete, why),
        ("daemonsets.rollingUpdate", !["", "1"].contains(&shared.rolling_update.max_unavailable.as_str()), why),
    ];
    [without_effect("spec", &checks), pull_policies("spec", &[("draDriver.", &driver.image)])].concat()
}

fn cluster_policy(spec: &ClusterPolicySpec) -> Vec<String> {
    let (operator, driver) = (&spec.operator, &spec.driver);
    let toolkit = &spec.toolkit.component.workload.program;
    let checks = [
        ("operator.defaultRuntime", !operator.default_runtime.is_empty(), "the runtime is read from the nodes"),
        ("operator.initContainer", operator.init_container != ImageSpec::default(), "set spec.validator instead"),
        ("operator.labels", !operator.labels.is_empty(), "set the chart's operator.labels"),
        ("operator.annotations", !operator.annotations.is_empty(), "set the chart's operator.annotations"),
        ("cdi.default", spec.cdi.default, "cdi.enabled decides"),
        ("psp.enabled", spec.psp.enabled, "Kubernetes has removed PodSecurityPolicy; see psa.enabled"),
        ("toolkit.args", !toolkit.args.is_empty(), "the toolkit is configured through toolkit.env"),
        ("kataManager", spec.kata_manager.component.on_if_enabled(), "NVIDIA has retired it"),
        (
            "vgpuManager",
            spec.vgpu_manager.enabled && !spec.sandbox_workloads.enabled,
            "sandboxWorkloads is not enabled",
        ),
        (
            "driver.secretEnv",
            driver.options.use_precompiled && !driver.options.secret_env.is_empty(),
            "the driver is precompiled",
        ),
        (
            "driver.upgradePolicy.autoUpgrade",
            spec.sandbox_workloads.enabled
                && !spec.vgpu_manager.enabled
                && driver.upgrade_policy.auto_upgrade
                && !driver.use_nvidia_driver_crd,
            "sandboxWorkloads is enabled",
        ),
    ];
    let of_pools = spec.node_pools.iter().enumerate().flat_map(|(index, pool)| {
        let (own, prefix) = (spec.in_pool(Some(pool)), format!("spec.nodePools[{index}]"));
        let args = &own.toolkit.component.workload.program.args;
        let checks = [(
            "toolkit.args",
            !args.is_empty() && *args != toolkit.args,
            "the toolkit is configured through toolkit.env",
        )];
        let differing = pooled_images(own).into_iter().zip(pooled_images(spec)).filter(|(own, shared)| own != shared);
        [without_effect(&prefix, &checks), pull_policies(&prefix, &differing.map(|(own, _)| own).collect::<Vec<_>>())]
            .concat()
    });
    let images = [
        ("vgpuManager.", &spec.vgpu_manager.workload.program.image),
        ("vgpuDeviceManager.", &spec.vgpu_device_manager.component.workload.program.image),
        ("vfioManager.", &spec.vfio_manager.component.workload.program.image),
        ("sandboxDevicePlugin.", &spec.sandbox_device_plugin.workload.program.image),
        ("kataSandboxDevicePlugin.", &spec.kata_sandbox_device_plugin.workload.program.image),
        ("ccManager.", &spec.cc_manager.component.workload.program.image),
        ("nodeStatusExporter.", &spec.node_status_exporter.workload.program.image),
    ];
    [
        without_effect("spec", &checks),
        pull_policies("spec", &images),
        driver_options("spec.driver", &driver.options, &driver.repo_config.config_map_name),
        sidecars(&spec.gds, &spec.gdrcopy),
        of_pools.collect(),
        Vec::from_iter(shadowed_pools(spec)),
    ]
    .concat()
}

fn shadowed_pools(spec: &ClusterPolicySpec) -> Option<String> {
    let (_, earlier) = spec.node_pools.split_last()?;
    let index = earlier.iter().position(|pool| pool.node_selector.is_empty())?;
    Some(format!(
        "spec.nodePools[{index}] has no nodeSelector, so the pools after it get no node; give it one, or put it last"
    ))
}

/// The images of the blocks that a node pool can have.
fn pooled_images(spec: &ClusterPolicySpec) -> [(&str, &ImageSpec); 7] {
    [
        ("toolkit.", &spec.toolkit.component.workload),
        ("devicePlugin.", &spec.device_plugin.component.workload),
        ("gfd.", &spec.gfd.workload),
        ("migManager.", &spec.mig_manager.component.workload),
        ("validator.", &spec.validator.workload),
        ("dcgm.", &spec.dcgm.component.workload),
        ("dcgmExporter.", &spec.dcgm_exporter.component.workload),
    ]
    .map(|(block, workload)| (block, &workload.program.image))
}

pub fn driver_notices(spec: &NvidiaDriverSpec) -> Vec<String> {
    [
        without_effect("spec", &[("nodeAffinity", spec.node_affinity.is_some(), "nodeSelector chooses the nodes")]),
        driver_options("spec", &spec.options, &spec.repo_config.name),
        sidecars(&spec.gds, &spec.gdrcopy),
    ]
    .concat()
}
