//! Makes a node's recovery anew from what else the node has, once its annotation has been lost.

use super::marks;
use crate::api::Remedy;
use crate::model::keys::health::{MARKS, TAINT};
use crate::plan::node::health::{Attempt, Health, Measure, Motive, Progress, Recovery, Stage};
use crate::plan::node::{Draft, Phase, REPAIR};
use crate::snapshot::Vendor;

/// How far a repair has come that only the queue knows of. kured keeps one in the queue that is over.
pub fn unrecorded_repair(draft: &Draft, vendor: Vendor) -> Option<(Stage, Measure)> {
    let state = draft.disruption(vendor).filter(|state| state.timing.is_repair())?;
    let has_rebooted = *state.applied.get(REPAIR)? != draft.node.boot_id;
    let attempt = Attempt { motive: Motive::Request, remedy: Remedy::Reboot, progress: Progress::Evicting };
    (Health::of(draft.node).recovery.is_none() && draft.other_holder().is_none()).then_some(match state.phase {
        _ if has_rebooted => (Stage::Verifying(None), Measure::Reboot),
        Phase::Reboot => (Stage::Attempt(attempt), Measure::Eviction),
        _ => (Stage::Verifying(None), Measure::Eviction),
    })
}

/// The node keeps its `taints`, and the cordon of its `repair`, until it is known to be well.
pub fn restore(draft: &Draft, taints: Vec<String>, repair: Option<(Stage, Measure)>, now: i64) -> Recovery {
    let is_by_hand = draft.node.taints.iter().any(|taint| taint.key == TAINT && taint.value == marks::BY_A_PERSON);
    let quarantine = is_by_hand.then(|| "the reason has been lost".into());
    let copy = draft.annotation(MARKS).and_then(|text| serde_json::from_str(text).ok());
    let marks = copy.unwrap_or(Recovery { taints, ..Recovery::default() });
    let (stage, done) = repair.unzip();
    Recovery { since: now, stage: stage.unwrap_or(marks.stage), done, quarantine, is_restored: !is_by_hand, ..marks }
}
