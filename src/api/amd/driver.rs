//! The settings of AMD's kernel driver.

use k8s_openapi::api::core::v1::Toleration;
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Reference;
use crate::api::Staging;

pub const DEFAULT_BASE_REGISTRY: &str = "docker.io";

#[derive(Clone, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Driver {
    /// Has the driver built and loaded by Kernel Module Management (KMM), which must be installed.
    #[schemars(extend("x-stored" = true, "default" = true))]
    pub enable: bool,
    /// Whether GPUs go to containers, or as virtual or physical functions to virtual machines.
    #[schemars(extend("x-stored" = true))]
    pub driver_type: DriverType,
    /// The driver's version. Without one, the nodes' operating system decides at the first installation.
    pub version: String,
    /// The repository, without a tag, that built drivers are kept in.
    pub image: String,
    /// A Secret with credentials for the registry of `image`.
    pub image_registry_secret: Reference,
    /// How the registry of `image` is reached.
    #[serde(rename = "imageRegistryTLS")]
    pub image_registry_tls: RegistryTls,
    /// Keeps the nodes from loading their own `amdgpu` at boot.
    pub blacklist: bool,
    /// On CoreOS, builds from an image of the sources instead of from packages.
    pub use_source_image: bool,
    /// A mirror of `https://repo.radeon.com`.
    #[serde(rename = "amdgpuInstallerRepoURL")]
    pub amdgpu_installer_repo_url: String,
    /// Signs the modules, for secure boot.
    pub image_sign: ImageSign,
    /// What a build starts from.
    pub image_build: ImageBuild,
    /// How the module is loaded.
    pub kernel_module_config: KernelModuleConfig,
    /// The devices to pass through.
    pub vfio_config: VfioConfig,
    /// Taints that KMM's pods tolerate.
    #[schemars(extend("x-core" = true))]
    pub tolerations: Vec<Toleration>,
    /// How running drivers are replaced. Without this block, you move each node's version label yourself.
    pub upgrade_policy: Option<UpgradePolicy>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum DriverType {
    #[default]
    Container,
    VfPassthrough,
    PfPassthrough,
}

impl DriverType {
    pub const ALL: [Self; 3] = [Self::Container, Self::VfPassthrough, Self::PfPassthrough];

    pub fn name(self) -> &'static str {
        ["container", "vf-passthrough", "pf-passthrough"][self as usize]
    }
}

impl Driver {
    pub fn uses_kmm(&self) -> bool {
        self.enable && self.driver_type != DriverType::PfPassthrough
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(default)]
pub struct RegistryTls {
    /// Uses plain HTTP.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub insecure: bool,
    /// Takes any certificate.
    #[serde(rename = "insecureSkipTLSVerify", skip_serializing_if = "std::ops::Not::not")]
    pub insecure_skip_tls_verify: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct ImageSign {
    /// A Secret whose key `key` holds the private key.
    pub key_secret: Reference,
    /// A Secret whose key `cert` holds the certificate.
    pub cert_secret: Reference,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct ImageBuild {
    /// The registry of the base images. On SLES the default stands for `registry.suse.com`.
    #[schemars(extend("x-stored" = true, "default" = DEFAULT_BASE_REGISTRY))]
    pub base_image_registry: String,
    /// How `baseImageRegistry` is reached.
    #[serde(rename = "baseImageRegistryTLS")]
    pub base_image_registry_tls: RegistryTls,
    /// The repository of the images for `useSourceImage`.
    pub source_image_repo: String,
    /// The package source in full: on Ubuntu its URL, suite and component, and on CoreOS its URL.
    #[serde(rename = "packageRepoURL")]
    pub package_repo_url: String,
    /// The key that its packages are signed with.
    #[serde(rename = "gpgKeyURL")]
    pub gpg_key_url: String,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct KernelModuleConfig {
    /// The arguments of `modprobe` for loading.
    pub load_args: Vec<String>,
    /// The arguments of `modprobe` for unloading.
    pub unload_args: Vec<String>,
    /// The module's parameters, each as `name=value`.
    pub parameters: Vec<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default)]
pub struct VfioConfig {
    /// PCI device IDs such as `74b5`, in place of those of all known models.
    #[serde(rename = "deviceIDs")]
    pub device_ids: Vec<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct UpgradePolicy {
    /// Replaces outdated drivers, node by node. On unless disabled.
    pub enable: Option<bool>,
    /// How many nodes may be upgraded at once; 0 sets no limit.
    #[schemars(range(min = 0), extend("x-stored" = true, "default" = 1))]
    pub max_parallel_upgrades: i64,
    /// How many nodes may be out of service, for any reason: a number, or a share that is rounded up.
    #[schemars(extend("x-stored" = true, "default" = "25%"))]
    pub max_unavailable_nodes: Option<IntOrString>,
    /// How many nodes may have failed while further nodes are still started; 0 when unset.
    #[schemars(range(min = 0))]
    pub max_failures: i64,
    /// Starts no further node, and uncordons those whose work has not begun.
    pub paused: bool,
    #[serde(flatten)]
    pub staging: Staging,
    /// Reboots a node once it has its new driver.
    #[schemars(extend("x-stored" = true, "default" = true))]
    pub reboot_required: bool,
    /// The eviction of pods that use GPUs.
    pub node_drain_policy: Option<DrainPolicy>,
    /// The eviction of pods that use GPUs, where there is no `nodeDrainPolicy`.
    pub pod_deletion_policy: Option<EvictionPolicy>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct EvictionPolicy {
    /// Also evicts pods that no controller would create again.
    #[schemars(extend("x-stored" = true))]
    pub force: bool,
    /// Seconds that the pods may take to go; 0 sets no limit.
    #[schemars(range(min = 0), extend("x-stored" = true, "default" = 300))]
    pub timeout_seconds: i64,
    /// Seconds that a pod gets to stop; its own setting when negative.
    #[schemars(extend("x-stored" = true, "default" = -1))]
    pub grace_period_seconds: i64,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct DrainPolicy {
    #[serde(flatten)]
    pub eviction: EvictionPolicy,
    /// Has no effect: every pod that uses a GPU must go.
    #[schemars(extend("x-stored" = true, "default" = true))]
    pub ignore_daemon_sets: bool,
    /// Has no effect: every pod that uses a GPU must go.
    pub ignore_namespaces: Vec<String>,
}
