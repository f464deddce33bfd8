//! What a node has to show of itself: tests, and the hardware that is expected of it.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::TaskContainer;

/// One of `container`, `diagnosticLevel` and `recipe` says what runs.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
#[schemars(extend("required" = ["name"]))]
pub struct NodeTest {
    /// Up to 40 lower-case letters, digits and hyphens.
    pub name: String,
    /// It runs before a node's startup taint is lifted, and after a driver's upgrade, a repair or a maintenance.
    pub when: Vec<Occasion>,
    /// It also runs this often, such as `168h`, on nodes that are idle. Any job takes its place.
    pub every: String,
    /// It runs privileged, with all of the node's GPUs. Exit code 0 passes.
    pub container: Option<TaskContainer>,
    /// For NVIDIA's nodes: a level of `dcgmi diag`, from 1 to 4.
    #[schemars(range(min = 0, max = 4))]
    pub diagnostic_level: i32,
    /// For AMD's nodes: a recipe of the ROCm Validation Suite, such as `gst_single`.
    pub recipe: String,
    /// How long it may run. Unset, that is an hour, or what the level of `dcgmi diag` needs.
    pub timeout: String,
    /// How far each figure in its termination message may lie below the median of like nodes; `10%` when unset.
    pub tolerance: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize, JsonSchema)]
pub enum Occasion {
    Join,
    Upgrade,
    Repair,
    Maintenance,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Expectation {
    /// How many physical GPUs each node has at least.
    #[schemars(range(min = 1, max = 1000))]
    pub gpus: Option<u32>,
    /// How many InfiniBand or RoCE ports each node has active at least. It needs `health.agent`.
    #[schemars(range(min = 1, max = 1000))]
    pub ports: Option<u32>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(default)]
pub struct DegradedNode {
    /// The node.
    pub name: String,
    /// What was seen.
    pub evidence: String,
}
