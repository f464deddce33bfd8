//! An entry of the fleet's history, as it is stored. Times are in Unix seconds.

use serde::{Deserialize, Serialize};

/// How long entries are kept.
pub const KEPT_SECONDS: i64 = 90 * 24 * 3600;

/// A node's entries of one second are listed in this order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize, Serialize)]
pub enum Happening {
    Evicted,
    /// The change has been given up before it was made, or after it had failed.
    Withdrawn,
    /// A person has ended the node's change.
    Opened,
    Retried,
    /// The node works again after its change had failed, though that has not been made again.
    Returned,
    Done,
    /// A test has passed, with its figures as the detail.
    Tested,
    Held,
    Well,
    Released,
    Quarantined,
    Sick,
    Failed,
    Parked,
}

/// A pod that was evicted from its GPUs.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize, Serialize)]
pub struct Hit {
    pub namespace: String,
    pub job: String,
    pub pod: String,
    pub gpus: u32,
    /// Only in a node's record: whether its eviction is refused, or waits for one that is. It may then end by itself.
    #[serde(default, rename = "isHeldBack", skip_serializing_if = "std::ops::Not::not")]
    pub is_held_back: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize, Serialize)]
pub struct Entry {
    pub time: i64,
    pub node: String,
    pub what: Happening,
    /// `fault`, or the queue's causes with `+` between them.
    pub cause: String,
    /// The evidence, or what the node was emptied for.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub detail: String,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub jobs: Vec<Hit>,
    /// For how long the node had taken no jobs. No time is in two entries.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub seconds: i64,
    /// The node's GPUs, or 0 if they are not known.
    #[serde(default)]
    pub gpus: u32,
}

fn is_zero(number: &i64) -> bool {
    *number == 0
}

impl Entry {
    pub fn gpu_seconds(&self) -> i64 {
        self.seconds.saturating_mul(self.gpus.into())
    }
}
