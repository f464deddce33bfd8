//! `ClusterPolicy`, and its settings that apply to every component.

use k8s_openapi::api::core::v1::{PodSecurityContext, Toleration};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    CcManager, Component, Dcgm, DcgmExporter, DevicePlugin, DraDriver, ImageSpec, KataManager, MigManager,
    PolicyDriver, SandboxWorkloads, ServiceMonitor, Sidecar, StringMap, Switch, Toolkit, Validator, VfioManager,
    VgpuDeviceManager, VgpuManager,
};
use super::{Disruption, NodePool};
use crate::api::Health;

/// The software that the GPU nodes should run.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
#[schemars(extend("required" = [
    "daemonsets", "dcgm", "dcgmExporter", "devicePlugin", "driver", "gfd", "nodeStatusExporter", "operator", "toolkit"
]))]
pub struct ClusterPolicySpec {
    /// Settings of the operator itself.
    pub operator: Operator,
    /// Settings for every DaemonSet that the policy creates.
    pub daemonsets: Daemonsets,
    /// Where every image is pulled from.
    pub registry: Registry,
    /// Keeps workloads off a new node until its GPUs work.
    pub readiness_gate: ReadinessGate,
    /// Limits on taking GPUs out of service, over all pools and both vendors.
    pub disruption: Disruption,
    /// What counts as a sick GPU, and what is done about one.
    pub health: Health,
    /// Settings for some of the nodes. The first pool that selects a node is merged over this policy for it.
    #[schemars(length(max = super::MOST_POOLS))]
    pub node_pools: Vec<NodePool>,
    /// Where things are on the nodes.
    pub host_paths: HostPaths,
    /// The kernel driver, installed by a container. On unless disabled.
    pub driver: PolicyDriver,
    /// GPUDirect Storage: the `nvidia_fs` module, loaded beside the driver.
    pub gds: Sidecar,
    /// GDRCopy: the `gdrdrv` module, loaded beside the driver.
    pub gdrcopy: Sidecar,
    /// The container toolkit, which lets the container runtime hand GPUs to containers. On unless disabled.
    pub toolkit: Toolkit,
    /// The Container Device Interface, by which the runtime finds GPUs.
    pub cdi: Cdi,
    /// The device plugin, which offers GPUs to the scheduler, and its MPS daemon. On unless disabled.
    pub device_plugin: DevicePlugin,
    /// GPU feature discovery, which labels nodes with their GPUs' properties. On unless disabled.
    pub gfd: Component,
    /// A DCGM host engine of its own, in place of the one inside the exporter. On unless disabled.
    pub dcgm: Dcgm,
    /// The exporter of GPU metrics. On unless disabled.
    pub dcgm_exporter: DcgmExporter,
    /// How MIG partitions are offered to pods.
    pub mig: Mig,
    /// The MIG manager, which partitions GPUs as a node's `nvidia.com/mig.config` label asks. On unless disabled.
    pub mig_manager: MigManager,
    /// The exporter of each node's validation results. Off unless enabled.
    pub node_status_exporter: Component,
    /// The validator, which proves each node's stack. Its image also holds the other components' start-up gates.
    pub validator: Validator,
    /// Labels the operator's namespace so that Pod Security Admission allows privileged pods.
    pub psa: Switch,
    /// Has no effect: Kubernetes has removed PodSecurityPolicy.
    pub psp: Switch,
    /// Lets nodes give their GPUs to virtual machines.
    pub sandbox_workloads: SandboxWorkloads,
    /// The host driver for vGPU. Off unless enabled, with `sandboxWorkloads`.
    pub vgpu_manager: VgpuManager,
    /// The component that creates vGPU devices. Off unless enabled, with `sandboxWorkloads`.
    pub vgpu_device_manager: VgpuDeviceManager,
    /// The component that binds GPUs to `vfio-pci`. Off unless enabled, with `sandboxWorkloads`.
    pub vfio_manager: VfioManager,
    /// The device plugin for KubeVirt. Off unless enabled, in the sandbox mode `kubevirt`.
    pub sandbox_device_plugin: Component,
    /// The device plugin for Kata Containers. Off unless enabled, in the sandbox mode `kata`.
    pub kata_sandbox_device_plugin: Component,
    /// The component that sets GPUs' confidential computing mode. Off unless enabled, in the sandbox mode `kata`.
    pub cc_manager: CcManager,
    /// Has no effect: NVIDIA has retired the Kata manager.
    pub kata_manager: KataManager,
    /// The DRA driver of the pools whose `allocation` is `DRA`.
    pub dra_driver: Option<DraDriver>,
    /// Set where this stands for a GPUCluster.
    #[serde(skip)]
    pub dra: Option<DraDriver>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Registry {
    /// A host, with or without a path, that takes the place of each image's registry.
    pub mirror: String,
    /// Names of Secrets that every pod pulls with, besides its own.
    pub image_pull_secrets: Vec<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct ReadinessGate {
    /// A taint that nodes start with. Operands tolerate it, and it is lifted once the node is validated and partitioned, and offers GPUs.
    pub taint_key: String,
}

#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Operator {
    /// Name and handler of the RuntimeClass that gives containers their GPUs.
    #[schemars(extend("x-stored" = true))]
    pub runtime_class: String,
    /// The operator's own metrics.
    pub metrics: OperatorMetrics,
    /// Has no effect: the runtime is read from the nodes.
    pub default_runtime: String,
    /// Has no effect: init containers run the validator's image.
    pub init_container: ImageSpec,
    /// Has no effect: the chart's `operator.labels` labels the operator's pod.
    pub labels: StringMap,
    /// Has no effect: the chart's `operator.annotations` annotates the operator's pod.
    pub annotations: StringMap,
    /// On OpenShift, builds the policy's drivers with the Driver Toolkit. On unless disabled.
    #[serde(rename = "use_ocp_driver_toolkit")]
    pub use_ocp_driver_toolkit: Option<bool>,
}

impl Default for Operator {
    fn default() -> Self {
        Self {
            runtime_class: "nvidia".into(),
            metrics: OperatorMetrics::default(),
            default_runtime: String::new(),
            init_container: ImageSpec::default(),
            labels: StringMap::new(),
            annotations: StringMap::new(),
            use_ocp_driver_toolkit: None,
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct OperatorMetrics {
    /// How Prometheus scrapes the operator. On unless disabled.
    pub service_monitor: ServiceMonitor,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Daemonsets {
    /// Labels for the DaemonSets and their pods. They cannot replace the labels that pods are selected by.
    pub labels: StringMap,
    /// Annotations for the DaemonSets and their pods.
    pub annotations: StringMap,
    /// The taints that the pods tolerate, in place of `nvidia.com/gpu:NoSchedule`.
    #[schemars(extend("x-core" = true))]
    pub tolerations: Vec<Toleration>,
    /// The pods' PriorityClass; `system-node-critical` when unset.
    pub priority_class_name: String,
    /// The pods' security context.
    #[schemars(extend("x-core" = true))]
    pub pod_security_context: Option<PodSecurityContext>,
    /// Whether a change replaces pods by itself, or only when they are deleted. The driver follows its upgrade policy instead.
    #[schemars(extend("x-stored" = true))]
    pub update_strategy: UpdateStrategy,
    /// The pace of the `RollingUpdate` strategy.
    pub rolling_update: RollingUpdate,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
pub enum UpdateStrategy {
    #[default]
    RollingUpdate,
    OnDelete,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct RollingUpdate {
    /// How many of a DaemonSet's pods may be down at once: a number such as `"1"`, or a share such as `"10%"`.
    pub max_unavailable: String,
}

pub const DEFAULT_KUBELET_DIR: &str = "/var/lib/kubelet";

#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct HostPaths {
    /// The directory that holds the node's root file system; `/` when unset.
    #[serde(rename = "rootFS")]
    pub root_fs: String,
    /// The directory in which the driver's files are found; `/run/nvidia/driver` when unset.
    pub driver_install_dir: String,
    /// The kubelet's `--root-dir`, where the exporter learns which pod has which GPU.
    #[schemars(extend("x-stored" = true))]
    pub kubelet_root_dir: String,
}

impl Default for HostPaths {
    fn default() -> Self {
        Self { root_fs: String::new(), driver_install_dir: String::new(), kubelet_root_dir: DEFAULT_KUBELET_DIR.into() }
    }
}

#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Cdi {
    /// Hands GPUs to containers through CDI.
    #[schemars(extend("x-stored" = true))]
    pub enabled: bool,
    /// Serves the operands' GPUs from an NRI plugin, which leaves the runtime's configuration alone. Needs CDI and the toolkit.
    #[schemars(extend("x-stored" = true))]
    pub nri_plugin_enabled: bool,
    /// Has no effect: `enabled` decides.
    #[schemars(extend("x-stored" = true))]
    pub default: bool,
}

impl Default for Cdi {
    fn default() -> Self {
        Self { enabled: true, nri_plugin_enabled: false, default: false }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Mig {
    /// `single` offers partitions as `nvidia.com/gpu`, `mixed` as `nvidia.com/mig-<profile>`, and `none` ignores them.
    pub strategy: Option<MigStrategy>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum MigStrategy {
    #[default]
    None,
    Single,
    Mixed,
}

impl MigStrategy {
    pub fn name(self) -> &'static str {
        match self {
            Self::None => "none",
            Self::Single => "single",
            Self::Mixed => "mixed",
        }
    }
}
