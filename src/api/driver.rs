//! The two ways to ask for a driver: `ClusterPolicy.spec.driver` and `NVIDIADriver`.

use k8s_openapi::api::core::v1::{NodeAffinity, PodSecurityContext, Toleration};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    ConfigMapName, EnvVar, ExtraVolumes, ImageSpec, PolicyUpgrades, PoolUpgrades, Program, StringMap, Workload,
};

#[derive(Clone, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct DriverOptions {
    #[serde(flatten)]
    pub workload: Workload,
    #[serde(flatten)]
    pub volumes: ExtraVolumes,
    /// Uses images built for each kernel instead of compiling on the node. `version` is then a branch, such as `580`.
    pub use_precompiled: bool,
    /// Which kernel modules to load. `auto` lets the installer choose for the GPU and the driver branch.
    #[schemars(extend("x-stored" = true))]
    pub kernel_module_type: KernelModuleType,
    /// Has no effect: `kernelModuleType` decides.
    pub use_open_kernel_modules: bool,
    /// A ConfigMap of kernel module parameters, with keys such as `nvidia.conf`.
    pub kernel_module_config: ConfigMapName,
    /// A ConfigMap of certificates to trust while packages are fetched.
    pub cert_config: ConfigMapName,
    /// A Secret whose keys become environment variables of the containers that build modules.
    pub secret_env: String,
    /// GPUDirect RDMA through the `nvidia_peermem` module.
    pub rdma: Rdma,
    /// The init container that unloads the driver that was there before.
    pub manager: DriverManager,
    /// Timing of the check that the driver has loaded. Unless it differs from the chart's defaults, the check passes as
    /// soon as the driver has finished, with no initial delay.
    pub startup_probe: Option<ProbeTiming>,
    /// Repeats that check while the driver runs, and restarts its container on failure, without evicting anything.
    pub liveness_probe: Option<ProbeTiming>,
    /// Repeats that check while the driver runs, and marks its pod unready on failure.
    pub readiness_probe: Option<ProbeTiming>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct PolicyDriver {
    /// Whether the operator installs a driver. Turn it off where the node image has one.
    pub enabled: Option<bool>,
    /// Takes the drivers from NVIDIADriver resources instead of this block.
    #[serde(rename = "useNvidiaDriverCRD")]
    pub use_nvidia_driver_crd: bool,
    #[serde(flatten)]
    pub options: DriverOptions,
    /// Package repositories to use instead of the public ones.
    pub repo_config: PolicyRepoConfig,
    /// The licence of a vGPU guest driver.
    pub licensing_config: PolicyLicensing,
    /// The virtual topology of a vGPU guest.
    pub virtual_topology: VirtualTopology,
    /// How running drivers are replaced.
    pub upgrade_policy: PolicyUpgrades,
    /// Taints that the pods tolerate besides those in `daemonsets`.
    #[schemars(extend("x-core" = true))]
    pub tolerations: Vec<Toleration>,
}

/// One driver for a set of nodes.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [{
    "rule": "!(has(self.default) && self.default && has(self.nodeSelector) && size(self.nodeSelector) > 0)",
    "message": "a default NVIDIADriver takes the nodes that no other selects: remove spec.nodeSelector or spec.default"
}]))]
pub struct NvidiaDriverSpec {
    /// Takes every GPU node that no other NVIDIADriver selects. Only one may be the default.
    #[schemars(extend("x-stored" = true))]
    pub default: bool,
    /// Labels that a GPU node must have to get this driver. Empty selects all GPU nodes.
    #[serde(deserialize_with = "super::read_selector")]
    #[schemars(extend("x-selector" = true))]
    pub node_selector: StringMap,
    /// The data-centre driver, the vGPU guest driver, or the vGPU host driver.
    #[schemars(extend("x-stored" = true))]
    pub driver_type: DriverType,
    #[serde(flatten)]
    pub options: DriverOptions,
    /// GPUDirect Storage: the `nvidia_fs` module, loaded beside the driver.
    pub gds: Sidecar,
    /// GDRCopy: the `gdrdrv` module, loaded beside the driver.
    pub gdrcopy: Sidecar,
    /// A ConfigMap of package repository files to use instead of the public ones.
    pub repo_config: ConfigMapName,
    /// The licence of a vGPU guest driver.
    pub licensing_config: PoolLicensing,
    /// A ConfigMap whose key `nvidia-topologyd.conf` holds a vGPU guest's topology.
    pub virtual_topology_config: ConfigMapName,
    /// How running drivers are replaced.
    pub upgrade_policy: PoolUpgrades,
    /// Labels for the DaemonSets and their pods. `app` and `app.kubernetes.io/*` are left out.
    pub labels: StringMap,
    /// Annotations for the DaemonSets and their pods.
    pub annotations: StringMap,
    /// The taints that the pods tolerate, besides `nvidia.com/gpu:NoSchedule`.
    #[schemars(extend("x-core" = true))]
    pub tolerations: Vec<Toleration>,
    /// The pods' PriorityClass; `system-node-critical` when unset.
    pub priority_class_name: String,
    /// The pods' security context.
    #[schemars(extend("x-core" = true))]
    pub pod_security_context: Option<PodSecurityContext>,
    /// Has no effect: `nodeSelector` chooses the nodes.
    #[schemars(extend("x-core" = true))]
    pub node_affinity: Option<NodeAffinity>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum DriverType {
    #[default]
    Gpu,
    Vgpu,
    VgpuHostManager,
}

impl DriverType {
    pub fn name(self) -> &'static str {
        match self {
            Self::Gpu => "gpu",
            Self::Vgpu => "vgpu",
            Self::VgpuHostManager => "vgpu-host-manager",
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum KernelModuleType {
    #[default]
    Auto,
    Open,
    Proprietary,
}

impl KernelModuleType {
    pub fn name(self) -> &'static str {
        match self {
            Self::Auto => "auto",
            Self::Open => "open",
            Self::Proprietary => "proprietary",
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Rdma {
    /// Loads the module.
    pub enabled: bool,
    /// Builds against the MOFED installed on the node, instead of waiting for the Network Operator's.
    pub use_host_mofed: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct DriverManager {
    #[serde(flatten)]
    pub image: ImageSpec,
    /// Environment variables for the init container.
    pub env: Vec<EnvVar>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Sidecar {
    /// Loads the module. It cannot be combined with precompiled drivers.
    pub enabled: bool,
    #[serde(flatten)]
    pub program: Program,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct ProbeTiming {
    /// Seconds from the container's start to the first check.
    pub initial_delay_seconds: i32,
    /// Seconds between checks.
    #[schemars(range(min = 1))]
    pub period_seconds: i32,
    /// Seconds that one check may take.
    #[schemars(range(min = 1))]
    pub timeout_seconds: i32,
    /// How many checks in a row must pass.
    #[schemars(range(min = 1))]
    pub success_threshold: i32,
    /// How many checks in a row may fail.
    #[schemars(range(min = 1))]
    pub failure_threshold: i32,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct PolicyRepoConfig {
    /// A ConfigMap with a repository file in each key.
    pub config_map_name: String,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct VirtualTopology {
    /// A ConfigMap with the key `nvidia-topologyd.conf`.
    pub config: String,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Licence {
    /// A Secret with the key `gridd.conf`. It wins over a ConfigMap.
    pub secret_name: String,
    /// Also mounts the key `client_configuration_token.tok`, for the NVIDIA License System. When unset it is on in an
    /// NVIDIADriver, and off in a ClusterPolicy.
    pub nls_enabled: Option<bool>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct PolicyLicensing {
    #[serde(flatten)]
    pub licence: Licence,
    /// A ConfigMap to use in place of the Secret.
    pub config_map_name: String,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct PoolLicensing {
    #[serde(flatten)]
    pub licence: Licence,
    /// A ConfigMap to use in place of the Secret.
    pub name: String,
}
