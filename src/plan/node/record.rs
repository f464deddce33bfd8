//! What the queue remembers of a node. It is one annotation, so it changes in the same write as the cordon.
//! Times are in Unix seconds.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use crate::model::history::Entry;
use crate::plan::status::shorten;
use crate::snapshot::Vendor;

/// The names of the two causes that earlier formats of the record know.
pub const DRIVER: &str = "driver";
pub const REPAIR: &str = "repair";
/// The status of a maintenance goes by this one.
pub const MAINTENANCE: &str = "maintenance";
/// NVIDIA's and AMD's causes that give a node another kind of plugin.
pub const WORKLOAD: &str = "workload";
pub const ALLOCATION: &str = "allocation";

/// How far, in seconds, another replica's clock may be ahead without a time limit starting afresh.
pub const CLOCK_SKEW: i64 = 10;

/// Reads a stored time, and sets it to `now` if there is none or it comes from a clock that was ahead.
pub fn clock(stored: &mut Option<i64>, now: i64) -> i64 {
    *stored.insert(stored.filter(|time| *time <= now.saturating_add(CLOCK_SKEW)).unwrap_or(now))
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize, Serialize)]
pub enum Phase {
    #[default]
    Idle,
    /// Waits to be admitted. This is stored only for a node that is tried again, and so has its fence already.
    Pending,
    Fence,
    AwaitJobs,
    Evict,
    Drain,
    Work,
    Reboot,
    /// A task has the node, and nothing else is done to it until that has ended.
    Run,
    /// Someone else has the node. It takes no jobs, has no deadline, and holds no slot of `maxParallelUpgrades`.
    Held,
    Verify,
    Release,
    Failed(Failure),
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize, Serialize)]
pub enum Failure {
    /// The policy does not allow the eviction of one of the node's pods.
    Unevictable,
    EvictionTimedOut,
    /// The general deadline passed before the node was empty.
    NeverEmptied,
    Reboot,
    Change,
}

impl Phase {
    pub fn has_failed(self) -> bool {
        matches!(self, Self::Failed(_))
    }

    pub fn has_started(self) -> bool {
        !matches!(self, Self::Idle | Self::Pending)
    }

    pub fn is_in_progress(self) -> bool {
        self.has_started() && !self.has_failed() && self != Self::Held
    }

    pub fn precedes_work(self) -> bool {
        matches!(self, Self::Fence | Self::AwaitJobs | Self::Evict | Self::Drain)
    }

    /// Sorts failed nodes first, then those in progress, then those that wait.
    pub fn urgency(self) -> impl Ord {
        (!self.has_failed(), !self.is_in_progress(), self == Self::Idle)
    }
}

/// Which limits a change has to wait for. The most urgent comes last.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Deserialize, Serialize)]
pub enum Timing {
    #[default]
    Planned,
    /// The node serves no job as it is, so it waits for no window, pull or group.
    Down,
    /// The node has not had a job yet, so it waits for no slot either.
    Joining,
    /// A repair that a person has asked for, of a node that may be well. It takes its slots like planned work.
    Requested,
    /// The repair of a sick node.
    Urgent,
}

impl Timing {
    pub fn is_repair(self) -> bool {
        self >= Self::Requested
    }
}

/// How a node stood when it was admitted. A change has passed if the node is no worse afterwards.
#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize, Serialize)]
pub enum Baseline {
    #[default]
    Working,
    /// The node was sick, and lacked this many devices. `u32::MAX` stands for a node that could start no job, but had one.
    Sick(u32),
    /// The node could not start a job, and had none.
    Down,
}

/// The leave to evict a node's jobs, which a node needs if they have pods elsewhere or get notice.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize, Serialize)]
pub enum Clearance {
    Now,
    /// The jobs were told this time, and when it came every node of their unit could still follow.
    Due(i64),
    /// The jobs have been told this time.
    At(i64),
}

impl Clearance {
    pub fn time(self) -> Option<i64> {
        match self {
            Self::Now => None,
            Self::Due(time) | Self::At(time) => Some(time),
        }
    }

    /// Whether evictions may have begun, so that there is no way back.
    pub fn is_final(self) -> bool {
        !matches!(self, Self::At(_))
    }
}

/// The planned work that a node waits for.
#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
pub struct Backlog {
    pub purpose: String,
    /// What `disruption.evictAfter` counts from.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub since: Option<i64>,
    /// The time before which the jobs were told that none is evicted.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub until: Option<i64>,
}

/// A pod that a Job of Kueue's has lost on a node.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize, Serialize)]
pub struct Loss {
    /// How many GPU pods the Job had.
    pub size: usize,
    pub since: i64,
}

/// One node's way from its admission to its release.
#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Disruption {
    /// Whose GPUs are taken out of service.
    pub vendor: Vendor,
    pub phase: Phase,
    pub timing: Timing,
    /// The causes that the node was admitted for, each with the ID of its change. An empty ID stands for any.
    pub admitted: BTreeMap<String, String>,
    /// The causes whose change has begun, each with the ID of the boot in which it last did something.
    pub applied: BTreeMap<String, String>,
    /// The words that follow "drained for".
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub purpose: String,
    /// Whether the node has been in `Phase::Held`. Its admission is then too old to cover a further change.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub was_held: bool,
    pub before: Baseline,
    /// How many of its other vendor's devices the node lacked, if any. `u32::MAX` stands for a number that was not known.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub others_missing: Option<u32>,
    pub owns_cordon: bool,
    pub started: i64,
    /// When the wait began that the present phase has its own limit for.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub waiting_since: Option<i64>,
    /// What the general deadline counts from. It is unset while the node waits as it was asked to.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub deadline_from: Option<i64>,
    /// Why the node failed. It stays through a retry, until the node is released.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub failure: Option<String>,
    /// Whether something other than its driver may have caused that failure.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub has_other_suspect: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub clearance: Option<Clearance>,
    /// The UIDs of the pods without a GPU that emptying the node takes from jobs.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub heads: Vec<String>,
    /// The fingerprints of the jobs that it has had under `disruption.notice`.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub jobs: BTreeSet<String>,
    /// Whether it has gone past `waitForCompletion` for a fault, which may yet clear.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub has_skipped_wait: bool,
    /// The workloads in which Kueue replaces this node, by `namespace/name`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub swapped_in: Vec<String>,
    /// For those of them that are Jobs: how many GPU pods each had.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub job_sizes: BTreeMap<String, usize>,
    /// The failed change that a repair has interrupted. The node goes back to it afterwards.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub interrupted: Option<Box<Disruption>>,
}

impl Disruption {
    pub fn new(vendor: Vendor, phase: Phase, started: i64) -> Self {
        Self {
            vendor,
            phase,
            timing: Timing::Planned,
            admitted: BTreeMap::new(),
            applied: BTreeMap::new(),
            purpose: String::new(),
            was_held: false,
            before: Baseline::Working,
            others_missing: None,
            owns_cordon: false,
            started,
            waiting_since: None,
            deadline_from: None,
            failure: None,
            has_other_suspect: false,
            clearance: None,
            heads: Vec::new(),
            jobs: BTreeSet::new(),
            has_skipped_wait: false,
            swapped_in: Vec::new(),
            job_sizes: BTreeMap::new(),
            interrupted: None,
        }
    }

    /// Whether the node has only been in someone else's hands. What it has lost there is no change of ours.
    pub fn is_handed_back(&self) -> bool {
        self.was_held && self.applied.keys().all(|cause| cause == MAINTENANCE)
    }

    pub fn add_purpose(&mut self, purpose: &str) {
        if !self.purpose.contains(purpose) {
            let and = if self.purpose.is_empty() { "" } else { " and " };
            self.purpose = shorten(format!("{}{and}{purpose}", self.purpose));
        }
    }

    /// Whether nothing has been done to the node that only verification could undo.
    pub fn can_withdraw(&self) -> bool {
        self.applied.is_empty() && self.failure.is_none()
    }

    /// Whether the node waits for something that no deadline applies to.
    pub fn is_held_up(&self) -> bool {
        self.deadline_from.is_none()
    }

    /// The disruption for planned work, which a repair may have put aside.
    pub fn planned(&self) -> Option<&Self> {
        if self.timing.is_repair() { self.interrupted.as_deref() } else { Some(self) }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Record {
    /// Whether the cordon of the disruption came with it from a vendor's programs, under their name.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub inherits_cordon: bool,
    #[serde(skip)]
    pub is_unreadable: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub disruption: Option<Box<Disruption>>,
    /// It is kept where jobs have been told of it, or are given time.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub backlog: BTreeMap<Vendor, Box<Backlog>>,
    /// Since when planned work has waited for the node's protected pods.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub protected_since: Option<i64>,
    /// The same for a repair, whose grace does not begin before the fault.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub grace_since: Option<i64>,
    /// The node's group, once that has its turn. The label that names it may go while the node has no driver.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub group: Option<String>,
    /// On the first node that waits in a pool where none can start: since when.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub blocked_since: Option<i64>,
    /// Whether the node did not work before it got the driver that is being rolled out, and has not worked since.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub was_unwell: bool,
    /// Whether the node waits for a canary, so that a pod with the newest driver cannot have come through the queue.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub awaits_canary: bool,
    /// The pods that the node's last disruptions have evicted, by their workloads, until they have been replaced.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub losses: BTreeMap<String, Loss>,
    /// The entry for the jobs that are being evicted. A pod is stored here before it is evicted.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub evicting: Option<Box<Entry>>,
    /// The entries that the history has yet to take. They come in the same write as what they tell of.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub unfiled: Vec<Entry>,
}

impl Record {
    pub fn parse(text: &str) -> Self {
        serde_json::from_str(text).unwrap_or(Self { is_unreadable: true, ..Self::default() })
    }
}
