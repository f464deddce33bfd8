//! The status that every resource reports.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::amd::AmdStatus;
use super::{SickNode, UncheckedNode};

/// What the operator last saw.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
#[schemars(extend("required" = ["state"]))]
pub struct Status {
    /// `ready` when all that was asked for runs; `ignored` for a second ClusterPolicy; `disabled` for an NVIDIADriver that the policy does not use.
    pub state: State,
    /// The namespace that the components run in.
    pub namespace: String,
    /// The `metadata.generation` that this status describes.
    pub observed_generation: i64,
    /// `Ready`, `Error`, `Reconciling` (work is under way) and `Stalled` (someone must act).
    #[schemars(extend("x-core" = true, "x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["type"]))]
    pub conditions: Vec<Condition>,
    /// Each DaemonSet's pods.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub components: Vec<ComponentStatus>,
    /// What keeps the resource from being ready, most urgent first; at most 20.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub blockers: Vec<Blocker>,
    /// How many blockers there are, listed or not.
    pub blocker_count: i32,
    /// Settings that have no effect, and other things that do not block; at most 20.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub notices: Vec<String>,
    /// The progress of driver upgrades.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub upgrade: Option<UpgradeStatus>,
    /// Each pool's new driver that has not reached all its nodes yet.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub rollouts: Vec<RolloutStatus>,
    /// Work that waits because it was asked to, which leaves the resource ready; at most 20.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub pending: Vec<Pending>,
    /// The nodes whose GPUs are sick; at most 20.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub sick_nodes: Vec<SickNode>,
    /// The nodes whose health is not known, because a detector has fallen silent; at most 20.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub unchecked_nodes: Vec<UncheckedNode>,
    /// The nodes that work, but are slower or have less than they should; at most 20.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub degraded_nodes: Vec<super::DegradedNode>,
    #[serde(flatten)]
    #[schemars(skip)]
    pub amd: AmdStatus,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum State {
    Ignored,
    Ready,
    #[default]
    NotReady,
    Disabled,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct ComponentStatus {
    /// The component.
    pub name: String,
    /// The DaemonSet that runs it.
    pub daemon_set: String,
    /// For the toolkit: the container runtime, or the distribution, that it is set up for.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub runtime: String,
    /// Nodes with a ready pod.
    pub ready: i32,
    /// Nodes that should have one.
    pub desired: i32,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(default)]
pub struct Blocker {
    /// The cause in one word, such as `CrashLoopBackOff`.
    pub reason: String,
    /// The component that is held up.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub component: String,
    /// The node, where the cause is on one.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub node: String,
    /// The pod, where the cause is in one.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub pod: String,
    /// The cause in full.
    pub message: String,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct UpgradeStatus {
    /// Nodes that run the driver asked for.
    pub done: i32,
    /// Nodes that are being upgraded.
    pub in_progress: i32,
    /// Nodes that wait for their turn.
    pub waiting: i32,
    /// Nodes whose upgrade has failed.
    pub failed: i32,
    /// Failed nodes, then those in progress, then those that wait; at most 20.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub nodes: Vec<NodeUpgrade>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct NodeUpgrade {
    /// The node.
    pub name: String,
    /// Its `nvidia.com/gpu-driver-upgrade-state` label.
    pub state: String,
    /// What has to happen before it can go on.
    pub waiting_for: String,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(default)]
pub struct RolloutStatus {
    /// The pool's component.
    pub component: String,
    /// `Canary`, `Soak`, `Approval`, `Rolling`, `Paused`, `Halted` or `RolledBack`.
    pub stage: String,
    /// The version that the spec asks for.
    pub candidate: String,
    /// The last version that is known to work.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub proven: String,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(default)]
pub struct Pending {
    /// `Paused`, `Window`, `Soak`, `Approval`, `Skipped`, `ProtectedJob`, `UnevictablePod`, `RunningJob`, `Canary`, `Group` or `Maintenance`.
    pub reason: String,
    /// The component that is to change.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub component: String,
    /// The first node that waits for this.
    pub node: String,
    /// How many do.
    pub nodes: i32,
    /// What they wait for.
    pub message: String,
    /// When the wait ends, if that is known, in RFC 3339.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub until: String,
}
