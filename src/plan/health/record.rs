//! What is remembered of a sick node, in one annotation. Times are in Unix seconds.

use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::model::keys::health::RECORD;
use crate::plan::draft::Draft;

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Record {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub illness: Option<Illness>,
    /// When each reboot for a repair ended. They outlast the illness, so that a node which keeps falling sick is given up.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub reboots: Vec<i64>,
    /// A fault that a person has released the node with. It does not count until it has cleared once.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub dismissed: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Illness {
    /// A condition's type, or the name of a built-in signal.
    pub fault: String,
    pub evidence: String,
    pub since: i64,
    /// Whether it has lasted long enough to be believed.
    pub is_confirmed: bool,
    /// Whether a person has asked for a repair that has not been made yet.
    pub is_requested: bool,
    pub expected: Option<Expected>,
    /// The keys of the taints and labels that were set for it.
    pub taints: Vec<String>,
    pub labels: Vec<String>,
    pub attempt: Option<Attempt>,
    /// Why it was given up.
    pub parked: Option<String>,
    /// The UID of the validator's pod from before the fault cleared, which proves nothing.
    pub old_validator: Option<String>,
}

/// The GPUs that a node had. A plugin that restarts forgets a lost one.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default)]
pub struct Expected {
    pub resource: String,
    pub count: u32,
    /// The settings under which that count holds.
    pub layout: String,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Attempt {
    /// The ID of the boot that it is to end.
    pub boot: String,
    pub emptied_at: Option<i64>,
    pub rebooted_at: Option<i64>,
}

impl Record {
    fn parse(text: Option<&str>) -> Self {
        text.and_then(|text| serde_json::from_str(text).ok()).unwrap_or_default()
    }

    pub fn of(draft: &Draft) -> Self {
        Self::parse(draft.node.annotations.get(RECORD))
    }

    pub fn store(&self, draft: &mut Draft) {
        draft.set_annotation(RECORD, (*self != Self::default()).then(|| json!(self).to_string()).as_deref());
    }
}

/// The keys of the taints and of the labels that a record says were set.
pub fn own_marks(record: Option<&str>) -> (Vec<String>, Vec<String>) {
    Record::parse(record).illness.map(|illness| (illness.taints, illness.labels)).unwrap_or_default()
}
