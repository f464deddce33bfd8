//! The keys on AMD's nodes. Those under `gpu-operator/` are ours, and the rest AMD's and KMM's.

pub const GPU: &str = "feature.node.kubernetes.io/amd-gpu";
/// NFD's label in a virtual machine that has a GPU's virtual function.
pub const GUEST_GPU: &str = "feature.node.kubernetes.io/amd-vgpu";
pub const OPENSHIFT_OS: &str = "node.openshift.io/os_id";
pub const RHEL_VERSION: &str = "feature.node.kubernetes.io/system-os_release.RHEL_VERSION";
/// Setting this to `upgrade-required` retries a node whose upgrade has failed.
pub const RETRY: &str = "operator.amd.com/gpu-driver-upgrade-state";
/// With the value `true`, these two keys resume or abort a repair. Each is removed once it has been obeyed.
pub const RESUME_REPAIR: &str = "operator.amd.com/gpu-force-resume-workflow";
pub const ABORT_REPAIR: &str = "operator.amd.com/gpu-abort-workflow";
pub const SICK_TAINT: &str = "amd-gpu-unhealthy";
pub const UPGRADE_TAINT: &str = "amd-gpu-driver-upgrade";
pub const FINALIZER: &str = "amd.node.kubernetes.io/deviceconfig-finalizer";
/// The labels that identify the pod of AMD's own operator.
pub const OPERATOR_LABELS: [(&str, &str); 2] =
    [("control-plane", "controller-manager"), ("app.kubernetes.io/part-of", "amd-gpu")];

/// On a Module that AMD's operator made, with the value `true`: its `modprobe` has `args` even when there are none.
pub const EMPTY_ARGS: &str = "gpu-operator/empty-args";
/// A label: the name of the node's DeviceConfig.
pub const OWNER: &str = "gpu-operator/device-config";
/// A label in a cluster that uses DRA: `device-plugin` or `dra-driver`, whichever hands out the node's GPUs, or
/// `changing` between the two.
pub const ALLOCATION: &str = "gpu-operator/amd-allocation";
/// On a Module: the driver's version. The version in the Module's spec may have a suffix besides.
pub const VERSION: &str = "gpu-operator/driver-version";
/// The value of the node's version label, a slash, and a fingerprint of the settings that the value stands for.
pub const SETTINGS: &str = "gpu-operator/amd-driver-settings";
/// The driver type and the boot for which the node's GPUs were bound to `vfio-pci`, with a slash between them.
pub const BOUND: &str = "gpu-operator/amd-vfio-bound";
/// The state of the node's upgrade, under AMD's name.
pub const STATE: &str = "gpu-operator/amd-upgrade-state";
pub const FAILURE: &str = "gpu-operator/amd-upgrade-failure";
/// Mirrors that the cordon is ours, so that it is lifted even if the node's record has been removed.
pub const OWN_CORDON: &str = "gpu-operator/amd-own-cordon";
/// The count of the node's AMD GPUs, as JSON.
pub const GPUS: &str = "gpu-operator/amd-gpus";
/// Since when a node has been without the driver that its label names, during a rollout, in Unix seconds.
pub const UNLOADED_SINCE: &str = "gpu-operator/amd-unloaded-since";
/// A fingerprint of the selector that the node last matched in full.
pub const SELECTOR: &str = "gpu-operator/amd-selector";
pub const ANNOTATIONS: [&str; 7] = [UNLOADED_SINCE, SELECTOR, SETTINGS, BOUND, STATE, FAILURE, GPUS];

pub const MODULE_VERSION: &str = "kmm.node.kubernetes.io/version-module.";

/// The node labels that are named after a DeviceConfig.
pub struct NodeKeys {
    /// KMM runs the Module on the nodes where this label has the Module's version, and leaves nodes with another value
    /// as they are.
    pub version: String,
    /// KMM sets this label while the driver is loaded.
    pub loaded: String,
    pub driver_type: String,
    pub bound: String,
}

impl NodeKeys {
    pub fn new(namespace: &str, name: &str) -> Self {
        Self {
            version: format!("{MODULE_VERSION}{namespace}.{name}"),
            loaded: format!("kmm.node.kubernetes.io/{namespace}.{name}.ready"),
            driver_type: format!("gpu.operator.amd.com/{namespace}.{name}.driver"),
            bound: format!("gpu.operator.amd.com/{namespace}.{name}.vfio.ready"),
        }
    }
}

pub fn is_from_labeller(key: &str) -> bool {
    const PROPERTIES: [&str; 9] = [
        "firmware",
        "family",
        "driver-version",
        "driver-src-version",
        "device-id",
        "product-name",
        "vram",
        "simd-count",
        "cu-count",
    ];
    const PARTITIONING: [&str; 3] =
        ["compute-memory-partition", "compute-partitioning-supported", "memory-partitioning-supported"];
    match key.split_once('/').map(|(domain, name)| (domain, name, name.strip_prefix("gpu."))) {
        Some(("amd.com", _, Some(property))) => PROPERTIES.contains(&property),
        Some(("amd.com", name, None)) => PARTITIONING.contains(&name),
        // The beta labels include a counter for each value of a property.
        Some(("beta.amd.com", _, Some(property))) => {
            property.split('.').next().is_some_and(|first| PROPERTIES.contains(&first))
        }
        _ => false,
    }
}

pub fn is_from_test_runner(key: &str) -> bool {
    key.starts_with("testrunner.amd.com")
}
