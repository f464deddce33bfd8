//! Settings that are accepted, but have no effect as things are.

use crate::api::amd::{Credentials, DeviceConfigSpec, DrainPolicy, DriverType, Proxy};
use crate::operands::without_effect;

pub fn notices(spec: &DeviceConfigSpec) -> Vec<String> {
    let (driver, exporter) = (&spec.driver, &spec.metrics_exporter);
    let drain = driver.upgrade_policy.as_ref().and_then(|policy| policy.node_drain_policy.as_ref());
    let (proxy, monitor) = (&exporter.rbac_config, &exporter.prometheus.service_monitor);
    let (all_must_go, no_proxy) = ("every pod that uses a GPU must go", "rbacConfig.enable is off");
    let (workflow, health, for_nvidia) = (&spec.remediation_workflow, &spec.health, "it is for NVIDIA's GPUs");
    let is_set = |setting: &String| workflow.enable && !setting.is_empty();
    let checks = [
        (
            "remediationWorkflow.configMapImage",
            is_set(&workflow.config_map_image),
            "put its mappings into a ConfigMap, and name that in config",
        ),
        ("health.xids", !health.xids.is_empty(), for_nvidia),
        ("health.allowReset", health.allow_reset, for_nvidia),
        ("health.diagnosticLevel", health.diagnostic_level > 0, for_nvidia),
        (
            "remediationWorkflow.ttlForFailedWorkflows",
            is_set(&workflow.ttl_for_failed_workflows) && workflow.ttl_for_failed_workflows != "24h",
            "a repair makes no workflow",
        ),
        (
            "remediationWorkflow.maxParallelWorkflows",
            workflow.enable && workflow.max_parallel_workflows > 0,
            "repairs share the budget of upgrades",
        ),
        (
            "remediationWorkflow.nodeDrainPolicy",
            workflow.enable && workflow.node_drain_policy != DrainPolicy::default(),
            "driver.upgradePolicy says how pods are evicted",
        ),
        (
            "draDriver.upgradePolicy.maxUnavailable",
            spec.dra_driver.placement.upgrade_policy.max_unavailable.is_some_and(|most| most != 1),
            "its pods restart as their nodes' GPUs become free",
        ),
        ("testRunner", spec.test_runner.enable && !exporter.enable, "it needs metricsExporter"),
        (
            "driver.blacklist",
            driver.blacklist
                && (!spec.device_plugin.enable_node_labeller || driver.driver_type == DriverType::PfPassthrough),
            "it is the node labeller that writes it, and not for pf-passthrough",
        ),
        (
            "driver.vfioConfig",
            !driver.vfio_config.device_ids.is_empty() && driver.driver_type == DriverType::Container,
            "driverType is `container`",
        ),
        (
            "driver.upgradePolicy.nodeDrainPolicy.ignoreNamespaces",
            drain.is_some_and(|drain| !drain.ignore_namespaces.is_empty()),
            all_must_go,
        ),
        (
            "driver.upgradePolicy.nodeDrainPolicy.ignoreDaemonSets",
            drain.is_some_and(|drain| !drain.ignore_daemon_sets),
            all_must_go,
        ),
        ("metricsExporter.resource.claims", !exporter.resource.claims.is_empty(), "the pod has no claims"),
        (
            "metricsExporter.nodePort",
            exporter.node_port.is_some() && exporter.service_type != "NodePort",
            "serviceType is not NodePort",
        ),
        ("metricsExporter.rbacConfig", !proxy.enable && *proxy != Proxy::default(), no_proxy),
        (
            "metricsExporter.prometheus.serviceMonitor's credentials",
            !proxy.enable && monitor.credentials != Credentials::default(),
            no_proxy,
        ),
    ];
    [without_effect("spec", &checks), without_effect("spec", &health.idle_settings(&spec.readiness_gate))].concat()
}
