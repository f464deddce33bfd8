//! The config manager: partitions a node's GPUs as its `dcm.amd.com/gpu-config-profile` label asks.

use serde_json::{Value, json};

use super::stack::{Stack, devices, host};
use crate::model::Kind;
use crate::operands::container::Container;
use crate::operands::pod::toleration;
use crate::operands::volume::Volume;
use crate::operands::{Invalid, Manifest, Operand, or};

pub const COMPONENT: &str = "config-manager";
/// The name of both the manager's cluster role and its service account.
pub const ROLE: &str = "amd-gpu-operator-config-manager";
const DEFAULT_PROFILES: &str = "default-dcm-config";

pub fn build(stack: &Stack) -> Result<Operand, Invalid> {
    let settings = &stack.spec.config_manager;
    let image =
        stack.image("spec.configManager.image", &settings.source, "docker.io/rocm/device-config-manager:v1.5.1")?;
    // The manager stops the host's services that hold GPUs open, and reloads the driver.
    let manager = Container::new("device-config-manager-container", &image)
        .privileged()
        .env_field("POD_NAME", "metadata.name")
        .namespace_env("POD_NAMESPACE")
        .env_field("DS_NODE_NAME", "spec.nodeName")
        .env("KMM_DRIVER_ENABLED", &stack.spec.driver.uses_kmm().to_string())
        .mounts(devices())
        .mount(host("modules", "/lib/modules/").volume.at("/lib/modules"))
        .mount(host("etc-systemd", "/etc/systemd/").volume.at("/etc/systemd"))
        .mounts([
            host("run-systemd", "/run/systemd"),
            host("lib-systemd", "/usr/lib/systemd"),
            host("dbus", "/var/run/dbus"),
        ])
        .mount(Volume::config_map("profiles", or(&settings.config.name, DEFAULT_PROFILES)).at("/etc/config-manager/"));
    let pod = stack
        .watcher("device-config-manager", "config-manager")?
        .tolerating([toleration("amd-dcm", Some("up"), "NoExecute")])
        .tolerating(settings.config_manager_tolerations.clone())
        .container(manager);
    stack.operand(pod, "spec.configManager", &settings.placement)
}

/// The ConfigMap to start from, if the manager needs one. Users edit it, so it is only ever created.
pub fn default_profiles(stack: &Stack) -> Option<Manifest> {
    let part = |compute: &str, memory: &str| json!({"computePartition": compute, "memoryPartition": memory});
    let mut two_gpus = part("CPX", "NPS1");
    two_gpus["numGPUsAssigned"] = json!(2);
    let uniform = [("CPX", "NPS1"), ("CPX", "NPS4"), ("DPX", "NPS2"), ("QPX", "NPS1")]
        .map(|(compute, memory)| (format!("{compute}_{memory}_all").to_lowercase(), vec![part(compute, memory)]));
    let others = [
        ("default".to_owned(), vec![part("SPX", "NPS1")]),
        ("heterogeneous_example".to_owned(), vec![two_gpus, part("SPX", "NPS1")]),
    ];
    let profiles: Value =
        uniform.into_iter().chain(others).map(|(name, parts)| (name, json!({"profiles": parts}))).collect();
    let file = json!({"gpu-config-profiles": profiles, "gpuClientSystemdServices": {"names": ["amd-metrics-exporter", "gpuagent"]}});
    let settings = &stack.spec.config_manager;
    (settings.enable && settings.config.name.is_empty())
        .then(|| Manifest::config_map(DEFAULT_PROFILES, "config.json", &format!("{file:#}\n")))
}

/// Binds the manager's account to the chart's role.
pub fn binding(namespace: &str) -> Manifest {
    let link = json!({
        "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": Kind::ClusterRole.name(), "name": ROLE},
        "subjects": [{"kind": "ServiceAccount", "name": ROLE, "namespace": namespace}],
    });
    Manifest::new(Kind::ClusterRoleBinding, &format!("{ROLE}-in-use"), link)
}
