//! `DeviceConfig`, which sets up AMD GPU nodes.
//!
//! The API server fills in a default only where the block around it is present, and an absent block means that all is
//! off. So the defaults here are in the schema alone.

mod components;
mod driver;
mod exporter;
mod status;

pub use components::*;
pub use driver::*;
pub use exporter::*;
use k8s_openapi::api::core::v1::Toleration;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
pub use status::*;

use super::Disruption;
use super::{ReadinessGate, Registry, StringMap, UpdateStrategy};
use crate::api::Health;

/// The software that the selected nodes should run.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct DeviceConfigSpec {
    /// The labels that a node must have. Empty selects every node.
    #[serde(deserialize_with = "super::read_selector")]
    #[schemars(extend("x-selector" = true))]
    pub selector: StringMap,
    /// Where every image is pulled from, but those of a driver's build.
    pub registry: Registry,
    /// Limits on taking GPUs out of service, over all pools and both vendors.
    pub disruption: Disruption,
    /// What counts as a sick GPU, and what is done about one.
    pub health: Health,
    /// Keeps jobs off a new node until its GPUs work.
    pub readiness_gate: ReadinessGate,
    /// Settings that the components share.
    pub common_config: CommonConfig,
    /// The kernel driver. Without this block the nodes' own is used.
    pub driver: Driver,
    /// The device plugin, which offers GPUs to the scheduler, and the node labeller. Without this block neither runs.
    pub device_plugin: DevicePlugin,
    /// The exporter of GPU metrics and health.
    pub metrics_exporter: MetricsExporter,
    /// The config manager, which partitions GPUs as a node's `dcm.amd.com/gpu-config-profile` label asks.
    pub config_manager: ConfigManager,
    /// The test runner, which tests GPUs that the exporter finds unhealthy.
    pub test_runner: TestRunner,
    /// The driver for Dynamic Resource Allocation, in place of the device plugin.
    pub dra_driver: DraDriver,
    /// Repairs the nodes that have one of the workflow's conditions. The driver and the exporter tolerate its taints.
    pub remediation_workflow: Remediation,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(default)]
pub struct Reference {
    /// The name of an object in the same namespace.
    #[schemars(extend("x-stored" = true))]
    pub name: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize, JsonSchema)]
pub enum PullPolicy {
    Always,
    IfNotPresent,
    Never,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct ImageSource {
    /// A whole image reference, in place of AMD's.
    pub image: String,
    /// When the image is pulled.
    pub image_pull_policy: Option<PullPolicy>,
    /// A Secret with credentials for its registry.
    pub image_registry_secret: Reference,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Placement {
    /// The labels of the component's nodes, in place of `spec.selector`.
    pub selector: Option<StringMap>,
    /// How a change reaches the pods.
    pub upgrade_policy: Rollout,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Rollout {
    /// Whether a change replaces pods by itself, or only when they are deleted.
    pub upgrade_strategy: UpdateStrategy,
    /// How many pods may be down at once.
    #[schemars(extend("x-stored" = true, "default" = 1))]
    pub max_unavailable: Option<i32>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct CommonConfig {
    /// The image of the init containers, which needs a shell.
    pub init_container_image: String,
    /// Secrets that every pod pulls with.
    pub image_registry_secrets: Vec<Reference>,
    /// Taints that every component tolerates.
    #[schemars(extend("x-core" = true))]
    pub tolerations: Vec<Toleration>,
    /// The image of the pods that reboot a node or bind its GPUs to `vfio-pci`.
    pub utils_container: ImageSource,
}

impl DeviceConfigSpec {
    /// The DeviceConfig's own selector, and that of each component that has one.
    pub fn selectors(&self) -> impl Iterator<Item = &StringMap> {
        let placements = [
            &self.dra_driver.placement,
            &self.metrics_exporter.placement,
            &self.config_manager.placement,
            &self.test_runner.placement,
        ];
        placements.into_iter().filter_map(|placement| placement.selector.as_ref()).chain([&self.selector])
    }
}
