//! What is remembered of a sick node, in one annotation. Times are in Unix seconds.

use serde::{Deserialize, Serialize};
use serde_json::json;

use super::Draft;
use crate::api::Remedy;
use crate::model::keys::health::RECORD;
use crate::snapshot::Node;

/// The names of two faults: the node offers fewer GPUs than it should, and a person has asked for a repair.
pub const MISSING_GPUS: &str = "MissingGPUs";
pub const REQUESTED: &str = "Requested";

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Health {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub illness: Option<Illness>,
    /// When each reboot for a repair ended. They outlast the illness, so that a node which keeps falling sick is given
    /// up.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub reboots: Vec<i64>,
    /// When each reset ended. These times outlast the illness, and count towards giving the node up.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub resets: Vec<i64>,
    /// The condition that was set to have the node replaced, until it has been taken back.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub replacement: Option<String>,
    /// The faults that a person has released the node with. Each does not count until it has cleared once.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub dismissed: Vec<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Illness {
    /// A condition's type, or the name of a built-in signal.
    pub fault: String,
    pub evidence: String,
    pub remedy: Remedy,
    pub since: i64,
    /// Whether the fault has lasted long enough to be believed.
    pub is_confirmed: bool,
    /// Whether a person has asked for a repair that has not been made yet.
    pub is_requested: bool,
    pub is_approved: bool,
    /// Only format 2 has this, and the node's count takes it over.
    #[serde(skip_serializing)]
    pub expected: Option<Expected>,
    /// The keys of the taints and labels that were set for this illness.
    pub taints: Vec<String>,
    pub labels: Vec<String>,
    pub attempt: Option<Attempt>,
    /// Whether a reset has been tried, so that the next attempt is a reboot.
    pub was_reset: bool,
    pub was_emptied: bool,
    /// Whether another attempt is due though the fault has cleared, because the node could not show that it is well.
    pub owes_attempt: bool,
    pub tested_since: Option<i64>,
    pub has_failed_test: bool,
    /// Why the node was given up.
    pub parked: Option<String>,
    /// The UID of the validator's pod from before the fault cleared, which proves nothing.
    pub old_validator: Option<String>,
}

/// The devices that a node had before it fell sick.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct Expected {
    pub resource: String,
    pub count: u32,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Attempt {
    /// The ID of the boot that the attempt began in.
    pub boot: String,
    pub is_reset: bool,
    pub emptied_at: Option<i64>,
    /// When the node had rebooted, or its GPUs had been reset.
    pub ended_at: Option<i64>,
}

impl Attempt {
    pub fn is_under_way(&self) -> bool {
        self.emptied_at.is_some() && self.ended_at.is_none()
    }
}

impl Illness {
    /// Makes what the node has shown so far count for nothing.
    pub fn forget_proofs(&mut self) {
        (self.old_validator, self.tested_since) = (None, None);
    }

    /// Tells the pod of a reset or a test from the node's earlier ones.
    pub fn run(&self, boot: &str) -> String {
        format!("{boot}/{}", self.since)
    }
}

impl Health {
    fn parse(text: Option<&str>) -> Self {
        text.and_then(|text| serde_json::from_str(text).ok()).unwrap_or_default()
    }

    pub fn of(node: &Node) -> Self {
        Self::parse(node.annotations.get(RECORD))
    }

    /// The node's illness, if a fault has been confirmed. A repair on request alone is none.
    pub fn fault(&self) -> Option<&Illness> {
        self.illness.as_ref().filter(|illness| illness.is_confirmed && illness.fault != REQUESTED)
    }

    /// Whether the node has been taken out of service for a fault.
    pub fn is_quarantined(&self) -> bool {
        self.illness.as_ref().is_some_and(|illness| !illness.taints.is_empty())
    }

    pub fn store(&self, draft: &mut Draft) {
        draft.set_annotation(RECORD, (*self != Self::default()).then(|| json!(self).to_string()).as_deref());
    }
}

/// The keys of the taints and of the labels that a record says were set.
pub fn own_marks(record: Option<&str>) -> (Vec<String>, Vec<String>) {
    Health::parse(record).illness.map(|illness| (illness.taints, illness.labels)).unwrap_or_default()
}

/// How a sick node stands, in one word.
pub fn health_of(node: &Node) -> Option<&'static str> {
    Some(match Health::of(node).illness.filter(|illness| illness.is_confirmed)? {
        Illness { parked: Some(_), .. } => "Parked",
        Illness { attempt: Some(_), .. } => "Repairing",
        Illness { taints, .. } if !taints.is_empty() => "Quarantined",
        _ => "Sick",
    })
}
