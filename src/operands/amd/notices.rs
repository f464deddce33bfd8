//! Settings that are accepted, but have no effect as things are.

use crate::api::amd::{Credentials, DeviceConfigSpec, DriverType, Proxy};
use crate::operands::without_effect;

pub fn notices(spec: &DeviceConfigSpec) -> Vec<String> {
    let (driver, exporter) = (&spec.driver, &spec.metrics_exporter);
    let drain = driver.upgrade_policy.as_ref().and_then(|policy| policy.node_drain_policy.as_ref());
    let (proxy, monitor) = (&exporter.rbac_config, &exporter.prometheus.service_monitor);
    let (all_must_go, no_proxy) = ("every pod that uses a GPU must go", "rbacConfig.enable is off");
    let checks = [
        ("remediationWorkflow", spec.remediation_workflow.enable, "this operator does not repair nodes"),
        (
            "disruption.deletionWaitsForJobs",
            spec.disruption.deletion_waits_for_jobs,
            "a deletion always goes node by node",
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
    without_effect("spec", &checks)
}
