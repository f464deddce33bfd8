//! `Maintenance`: planned work on whole machines.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{EnvVar, StringMap};

/// Which nodes are to be drained, and what for.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
#[schemars(extend("required" = ["action"]))]
pub struct MaintenanceSpec {
    /// `Reboot`; `Run`, which runs `container`; `Test`, which runs all of `health.tests`; or `Hold`, which keeps the nodes empty until the resource is deleted.
    pub action: MaintenanceAction,
    /// The names of the GPU nodes. Give this or `nodeSelector`.
    #[schemars(length(max = 5000))]
    pub nodes: Vec<String>,
    /// The labels of the GPU nodes. All actions but `Hold` leave out the nodes that join after the work was due.
    #[serde(deserialize_with = "super::read_selector")]
    #[schemars(extend("x-selector" = true))]
    pub node_selector: StringMap,
    /// Why, for the jobs' owners and for the history.
    #[schemars(length(max = 200))]
    pub reason: String,
    /// No node starts before this time, such as `2027-01-05T09:00:00Z`.
    pub not_before: String,
    /// For `Run`: it runs privileged, in the host's process namespace and with the host's files at `/host`. Exit code 0 passes.
    pub container: Option<TaskContainer>,
    /// For `Run`: reboots the node once the container has passed.
    pub reboot: bool,
    /// For `Run`: how long the container may take; `1h` when unset.
    pub timeout: String,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
pub enum MaintenanceAction {
    #[default]
    Hold,
    Reboot,
    Run,
    Test,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
#[schemars(extend("required" = ["image"]))]
pub struct TaskContainer {
    /// The image's whole reference.
    pub image: String,
    /// The program and its arguments, in place of the image's entry point.
    pub command: Vec<String>,
    /// Further arguments, in place of the image's.
    pub args: Vec<String>,
    /// Its environment, besides `NODE_NAME`.
    pub env: Vec<EnvVar>,
    /// The Secrets in the operator's namespace that the pull needs.
    pub image_pull_secrets: Vec<String>,
}

/// How far the work has come.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct MaintenanceStatus {
    /// `Scheduled`, `InProgress`, `Held`, `Complete` or `Stalled`.
    pub state: String,
    /// The `metadata.generation` that this status is about.
    pub observed_generation: i64,
    /// `Ready` (every node is held and empty, or done), `Complete` and `Stalled` (someone must act).
    #[schemars(extend("x-core" = true, "x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["type"]))]
    pub conditions: Vec<Condition>,
    /// Nodes that are done, or for `Hold` are held and empty.
    pub done: i32,
    /// Nodes that are being drained, changed or verified.
    pub in_progress: i32,
    /// Nodes that have not started.
    pub waiting: i32,
    /// Nodes on which the work has failed.
    pub failed: i32,
    /// The nodes that are not done, failed ones first; at most 20.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub nodes: Vec<MaintainedNode>,
    /// Those of `spec.nodes` that are done, and so stay done if they register again. A `Hold` has none.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub done_nodes: Vec<String>,
    /// What is kept of the nodes on which the work is under way, in case their Nodes are deleted and register again.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub remembered_nodes: Vec<RememberedNode>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(default)]
pub struct RememberedNode {
    /// The node's name.
    pub name: String,
    /// The UID of its Node.
    pub uid: String,
    /// Since when it has taken no jobs, in Unix seconds.
    pub since: i64,
    /// Its annotations that have the count of its GPUs.
    pub annotations: StringMap,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(default)]
pub struct MaintainedNode {
    /// The node's name.
    pub name: String,
    /// The UID of its Node, once the work has begun.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub uid: String,
    /// Where it stands.
    pub state: MaintainedState,
    /// What it waits for, or why it has failed.
    pub message: String,
}

// The most urgent comes first.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Deserialize, Serialize, JsonSchema)]
pub enum MaintainedState {
    Failed,
    Blocked,
    InProgress,
    #[default]
    Waiting,
    Done,
}
