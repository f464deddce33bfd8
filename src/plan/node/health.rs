//! What is remembered of a node's faults and repairs, in one annotation. Times are in Unix seconds.

use serde::{Deserialize, Serialize};
use serde_json::json;

use super::{Draft, earlier_health};
use crate::api::Remedy;
use crate::model::keys::health::{MARKS, RECORD, TAINT};
use crate::snapshot::Node;

/// The fault of a node that offers fewer GPUs than it should.
pub const MISSING_GPUS: &str = "MissingGPUs";

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Health {
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub faults: Vec<Fault>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub recovery: Option<Recovery>,
    /// The ID of the boot in which the faults, the recovery and the dismissals were last looked at.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub boot: String,
    /// When a reboot was last noticed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rebooted: Option<i64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub wave: Option<Wave>,
    /// When each repair of a fault began to evict, and how far it went. They outlast the faults, so that a node which
    /// keeps falling sick is parked.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub attempts: Vec<(i64, Measure)>,
    /// The condition that was set to have the node replaced, and since when, until it has been taken back.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub replacement_request: Option<(String, i64)>,
    /// What a person has released the node with. None of it counts until it has cleared once.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub dismissals: Vec<Dismissal>,
    /// The conditions that were suspects when the node rebooted, each with its heartbeat then. They stay on the node, and
    /// say nothing of this boot until their detectors have reported again.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub outdated: Vec<(String, Option<i64>)>,
    /// Only format 2 has this: a resource with the devices that the node had before it fell sick.
    #[serde(skip)]
    pub expected: Option<(String, u32)>,
}

/// A time in which more nodes have looked sick than `maxUnhealthy` allows, this one among them.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize, Serialize)]
pub struct Wave {
    /// The most nodes that have looked sick.
    pub peak: usize,
    /// How many nodes the resource had then.
    #[serde(default)]
    pub nodes: usize,
    /// How many looked sick at the time `since`, and how many were allowed to.
    pub sick: usize,
    #[serde(default)]
    pub most: usize,
    pub since: i64,
}

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Fault {
    /// A condition's type, or the name of a built-in detector.
    pub detector: String,
    /// What tells this fault from others that the detector could report.
    pub kind: String,
    pub evidence: String,
    pub remedy: Remedy,
    pub since: i64,
    /// While it is only suspected: when its detector first said that it had begun, by that detector's clock.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub began: Option<i64>,
    pub standing: Standing,
    /// Whether its detector has been taken out of the settings, which counts as its clearing.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_unwatched: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize, Serialize)]
pub enum Standing {
    /// It has not lasted long enough to be believed.
    Suspected,
    /// The same, with a clock that has been started again because the detector says that the fault came later.
    SuspectedAnew,
    Believed,
    /// It has not shown since this time, which is not long enough yet.
    Clearing(i64),
    /// It has been gone since this time. It stays on record until the node returns, since it decides how that is tested.
    Cleared(i64),
}

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
pub struct Dismissal {
    pub detector: String,
    /// `Fault::kind`. It is unset where an earlier format did not keep it.
    pub kind: Option<String>,
    /// The same fault counts again once it asks for more than this.
    pub remedy: Remedy,
    /// Since when the fault has not shown, which is not long enough yet.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub clearing: Option<i64>,
}

impl Dismissal {
    pub fn new(detector: &str, kind: Option<String>, remedy: Remedy) -> Self {
        Self { detector: detector.into(), kind, remedy, clearing: None }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize, Serialize)]
pub enum Measure {
    Eviction,
    Reset,
    Reboot,
}

/// A node's way from its first believed fault, or from a person's request, to its return.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Recovery {
    pub since: i64,
    pub stage: Stage,
    /// The reason with which a person has quarantined the node.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub quarantine: Option<String>,
    /// The keys of the taints and labels that were set.
    pub taints: Vec<String>,
    pub labels: Vec<String>,
    /// The devices that are tainted in place of the node.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub devices: Vec<String>,
    pub is_approved: bool,
    /// Whether a maintenance has held the node since, in which someone may have cured it.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub was_held: bool,
    /// Whether it stands in for a record that was lost, and no fault has been believed since.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_restored: bool,
    /// Whether a fault that needs a person has come during its reboot, which wipes that from the log and does not cure it.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub awaits_person: bool,
    /// Why the API server would not admit the pod that resets or reboots the node.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub refusal: Option<String>,
    /// The most that has been done to the node since it was emptied, if it was.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub done: Option<Measure>,
    pub proof: Proof,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Proof {
    /// The UID of the validator's pod from before the faults cleared, which proves nothing.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub old_validator: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tested_since: Option<i64>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
pub enum Stage {
    /// Nothing is asked of the queue.
    #[default]
    Waiting,
    Attempt(Attempt),
    /// The node was reset or rebooted at this time, and has to show that it is well. The clock is stopped while an
    /// operand cannot get its image.
    Verifying(Option<i64>),
    Parked(Parking, String),
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize, Serialize)]
pub struct Attempt {
    pub motive: Motive,
    pub remedy: Remedy,
    pub progress: Progress,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize, Serialize)]
pub enum Motive {
    Fault,
    /// A person has asked for it.
    Request,
    /// The last attempt has failed, or the node could not show that it is well after it.
    Retry,
    /// The node has had its attempts, and is emptied to be parked.
    Repeating,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize, Serialize)]
pub enum Progress {
    /// No job has been evicted for it.
    Asked,
    Evicting,
    /// The reset or the reboot began at this time.
    Working(i64),
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize, Serialize)]
pub enum Parking {
    /// Its repair could not go on. It returns by itself once it is well.
    Obstacle,
    Aborted,
    Person,
    Repeating,
    FailedTest,
}

impl Fault {
    pub fn is_believed(&self) -> bool {
        !matches!(self.standing, Standing::Suspected | Standing::SuspectedAnew)
    }
}

impl Stage {
    /// Whether an attempt has begun to evict jobs.
    pub fn is_under_way(&self) -> bool {
        matches!(self, Self::Attempt(attempt) if attempt.progress != Progress::Asked)
    }
}

impl Recovery {
    pub fn new(since: i64) -> Self {
        Self { since, ..Self::default() }
    }

    /// Whether the node has been drained for a reboot, and has not returned or been parked.
    pub fn is_rebooted(&self) -> bool {
        match self.stage {
            Stage::Attempt(attempt) => attempt.remedy == Remedy::Reboot && self.done.is_some(),
            Stage::Verifying(_) => self.done == Some(Measure::Reboot),
            _ => false,
        }
    }

    /// Whether a repair has begun to evict jobs, and the node has not returned or been parked.
    pub fn has_the_node(&self) -> bool {
        self.stage.is_under_way() || (self.is_being_verified() && self.done.is_some())
    }

    pub fn is_being_verified(&self) -> bool {
        matches!(self.stage, Stage::Verifying(_))
    }

    /// Tells the pod of a reset from the node's earlier ones.
    pub fn run(&self, boot: &str) -> String {
        format!("{boot}/{}", self.since)
    }
}

impl Health {
    /// A record that cannot be read counts as lost. The node's faults then show again, and its taint stays meanwhile.
    pub fn parse(text: &str) -> Self {
        earlier_health::import(text).or_else(|| serde_json::from_str(text).ok()).unwrap_or_default()
    }

    pub fn of(node: &Node) -> Self {
        node.annotations.get(RECORD).map(Self::parse).unwrap_or_default()
    }

    pub fn believed(&self) -> impl Iterator<Item = &Fault> {
        self.faults.iter().filter(|fault| fault.is_believed())
    }

    pub fn resets_and_reboots(&self) -> [i32; 2] {
        let count = |measure| self.attempts.iter().filter(|(_, found)| *found == measure).count();
        [Measure::Reset, Measure::Reboot].map(|measure| count(measure).try_into().unwrap_or(i32::MAX))
    }

    pub fn has_suspect(&self) -> bool {
        self.faults.iter().any(|fault| !fault.is_believed())
    }

    /// Why the node is not fit for jobs, if it is not. A request for a repair alone is no such reason.
    pub fn evidence(&self) -> Option<String> {
        let recovery = self.recovery.as_ref()?;
        let is_over = |fault: &&Fault| matches!(fault.standing, Standing::Cleared(_));
        let has_open_fault = !self.believed().all(|fault| is_over(&fault));
        let faults = self.believed().filter(|fault| !(has_open_fault && is_over(fault)));
        let quarantine = recovery.quarantine.iter().map(|reason| format!("an admin has quarantined it: {reason}"));
        let mut all: Vec<_> = faults
            .map(|fault| {
                let since_then = match fault.standing {
                    Standing::Believed => "",
                    _ if fault.is_unwatched => " (no longer looked for)",
                    _ => " (cleared since)",
                };
                fault.evidence.clone() + since_then
            })
            .chain(quarantine)
            .collect();
        if let ([], Stage::Parked(..)) = (&all[..], &recovery.stage) {
            all.push("its repair has not been finished".into());
        }
        (!all.is_empty()).then(|| all.join("; "))
    }

    /// Whether the node has been taken out of service with a taint.
    pub fn is_quarantined(&self) -> bool {
        self.recovery.as_ref().is_some_and(|recovery| !recovery.taints.is_empty())
    }

    /// Whether a person's quarantine is all that speaks against the node.
    pub fn is_only_quarantined(&self) -> bool {
        let is_by_hand =
            |recovery: &Recovery| recovery.quarantine.is_some() && !matches!(recovery.stage, Stage::Parked(..));
        self.recovery.as_ref().is_some_and(is_by_hand) && self.believed().next().is_none()
    }

    /// Whether a person has released the node with the GPUs that it lacks.
    pub fn accepts_missing_gpus(&self) -> bool {
        self.dismissals.iter().any(|dismissal| dismissal.detector == MISSING_GPUS)
    }

    pub fn store(&self, draft: &mut Draft) {
        let text = json!(self).to_string();
        draft.set_annotation(RECORD, (text != "{}").then_some(&*text));
        let marks = self.recovery.as_ref().and_then(|Recovery { stage, taints, labels, .. }| {
            let is_parked = matches!(stage, Stage::Parked(parking, _) if *parking != Parking::Obstacle);
            let stage = if is_parked { stage } else { &Stage::Waiting };
            let is_telling = is_parked || !labels.is_empty() || taints.iter().any(|key| key != TAINT);
            is_telling.then(|| json!({"stage": stage, "taints": taints, "labels": labels}).to_string())
        });
        draft.set_annotation(MARKS, marks.as_deref());
    }
}

/// How a sick node stands, in one word.
pub fn health_of(node: &Node) -> Option<&'static str> {
    Some(match Health::of(node).recovery? {
        Recovery { stage: Stage::Parked(..), .. } => "Parked",
        Recovery { stage: Stage::Attempt(_), .. } | Recovery { stage: Stage::Verifying(_), done: Some(_), .. } => {
            "Repairing"
        }
        Recovery { taints, .. } if !taints.is_empty() => "Quarantined",
        _ => "Sick",
    })
}
