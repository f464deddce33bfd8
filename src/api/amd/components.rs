//! The settings of AMD's components, except the driver and the exporter.

use k8s_openapi::api::core::v1::{Taint, Toleration};
use schemars::JsonSchema;
use serde::Deserialize;

use super::{DrainPolicy, ImageSource, Placement, PullPolicy, Reference, Rollout};
use crate::api::StringMap;

pub const PLUGIN_SOCKETS: &str = "/var/lib/kubelet/device-plugins";
pub const TEST_LOGS: &str = "/var/log/amd-test-runner";

#[derive(Clone, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct DevicePlugin {
    /// Whether the plugin runs.
    #[schemars(extend("x-stored" = true, "default" = true))]
    pub enable_device_plugin: bool,
    /// A whole image reference, in place of AMD's.
    pub device_plugin_image: String,
    /// When the plugin's image is pulled.
    pub device_plugin_image_pull_policy: Option<PullPolicy>,
    /// Taints that the plugin tolerates.
    #[schemars(extend("x-core" = true))]
    pub device_plugin_tolerations: Vec<Toleration>,
    /// `resource_naming_strategy` (`single` or `mixed`) and `driver_type`.
    pub device_plugin_arguments: StringMap,
    /// Whether the labeller runs. It also writes the blacklist.
    #[schemars(extend("x-stored" = true, "default" = true))]
    pub enable_node_labeller: bool,
    /// A whole image reference. Without one it follows the plugin's tag.
    pub node_labeller_image: String,
    /// When the labeller's image is pulled.
    pub node_labeller_image_pull_policy: Option<PullPolicy>,
    /// Taints that the labeller tolerates.
    #[schemars(extend("x-core" = true))]
    pub node_labeller_tolerations: Vec<Toleration>,
    /// Further labels to write, such as `compute-memory-partition`.
    pub node_labeller_arguments: Vec<String>,
    /// A Secret with credentials for both images.
    pub image_registry_secret: Reference,
    /// How a change reaches the pods of both.
    pub upgrade_policy: Rollout,
    /// The kubelet's directory for device plugins.
    #[schemars(extend("x-stored" = true, "default" = PLUGIN_SOCKETS))]
    pub kubelet_socket_path: String,
    /// Runs the plugin in its node's network namespace.
    pub host_network: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct ConfigManager {
    /// Whether it runs.
    pub enable: bool,
    #[serde(flatten)]
    pub source: ImageSource,
    #[serde(flatten)]
    pub placement: Placement,
    /// A ConfigMap whose key `config.json` holds the profiles. Without one, `default-dcm-config` is made and used.
    pub config: Reference,
    /// Taints that it tolerates besides `amd-dcm`.
    #[schemars(extend("x-core" = true))]
    pub config_manager_tolerations: Vec<Toleration>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct TestRunner {
    /// Whether it runs. It needs the exporter.
    pub enable: bool,
    #[serde(flatten)]
    pub source: ImageSource,
    #[serde(flatten)]
    pub placement: Placement,
    /// A ConfigMap that chooses the tests.
    pub config: Reference,
    /// Taints that it tolerates.
    #[schemars(extend("x-core" = true))]
    pub tolerations: Vec<Toleration>,
    /// Where the tests' logs go.
    pub logs_location: TestLogs,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct TestLogs {
    /// The directory in the container.
    #[schemars(extend("x-stored" = true, "default" = TEST_LOGS))]
    pub mount_path: String,
    /// The directory on the node.
    #[schemars(extend("x-stored" = true, "default" = TEST_LOGS))]
    pub host_path: String,
    /// Secrets for the storage that logs are sent to.
    pub logs_export_secrets: Vec<Reference>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct DraDriver {
    /// Whether it runs.
    #[schemars(extend("x-stored" = true))]
    pub enable: bool,
    #[serde(flatten)]
    pub source: ImageSource,
    #[serde(flatten)]
    pub placement: Placement,
    /// Taints that it tolerates.
    #[schemars(extend("x-core" = true))]
    pub tolerations: Vec<Toleration>,
    /// Its flags, without their dash.
    pub cmd_line_arguments: StringMap,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Remediation {
    /// Repairs the nodes on which one of the conditions in `config` is true.
    pub enable: bool,
    /// The ConfigMap whose key `workflow` lists those conditions.
    pub config: Reference,
    /// Has no effect.
    pub config_map_image: String,
    /// The image that tests a repaired node; AMD's test runner when unset.
    pub tester_image: String,
    /// Has no effect.
    #[schemars(extend("x-stored" = true, "default" = "24h"))]
    pub ttl_for_failed_workflows: String,
    /// Has no effect: repairs share the budget of upgrades.
    #[schemars(range(min = 0), extend("x-stored" = true))]
    pub max_parallel_workflows: i64,
    /// When off, a sick node is tainted, and its repair waits for the label `operator.amd.com/gpu-force-resume-workflow`.
    #[schemars(extend("x-stored" = true, "default" = true))]
    pub auto_start_workflow: bool,
    /// How long a node may take to reboot.
    #[schemars(extend("x-stored" = true, "default" = "15m"))]
    pub reboot_timeout: String,
    /// The taints of a sick node, which the operands tolerate; `amd-gpu-unhealthy` when empty.
    #[schemars(extend("x-core" = true))]
    pub node_remediation_taints: Vec<Taint>,
    /// The labels of a sick node.
    pub node_remediation_labels: StringMap,
    /// Has no effect.
    pub node_drain_policy: DrainPolicy,
}
