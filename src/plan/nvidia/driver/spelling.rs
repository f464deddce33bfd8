//! The phases under NVIDIA's names, and the record of whose a node's cordon is, so that only our own is ever lifted.

use crate::model::keys::upgrade::*;
use crate::plan::disruption::{Failure, Keys, Phase, Spelling};
use crate::plan::draft::Draft;
use crate::snapshot::Vendor;

/// Building a driver takes up to 20 minutes.
const DEADLINE_SECONDS: i64 = 3600;

const STORED: [Phase; 9] = [
    Phase::Pending,
    Phase::Fence,
    Phase::AwaitJobs,
    Phase::Evict,
    Phase::Drain,
    Phase::Work,
    Phase::Verify,
    Phase::Release,
    Phase::Failed(Failure::Other),
];

pub struct Nvidia;

/// Brings the record of the cordon up to date with what an admin may have done.
pub fn observe_cordon(draft: &mut Draft, phase: Phase) {
    let past_the_cordon = phase.has_started() && phase != Phase::Fence;
    // NVIDIA's operator records only foreign cordons, so an unmarked one on a node that it has taken is its own.
    let own = draft.is_cordoned() && (draft.flag(OWN_CORDON) || (past_the_cordon && !draft.flag(FOREIGN_CORDON)));
    draft.set_flag(OWN_CORDON, own);
    draft.set_flag(FOREIGN_CORDON, !own && (past_the_cordon || (draft.is_cordoned() && phase != Phase::Idle)));
}

fn stop_clocks(draft: &mut Draft) {
    [SINCE, WAITING_SINCE, EVICTING_SINCE, VALIDATING_SINCE]
        .into_iter()
        .for_each(|key| draft.set_annotation(key, None));
}

impl Spelling for Nvidia {
    fn vendor(&self) -> Vendor {
        Vendor::Nvidia
    }

    fn keys(&self) -> &'static Keys {
        &Keys {
            failure: FAILURE,
            since: SINCE,
            evicting_since: EVICTING_SINCE,
            verifying_since: VALIDATING_SINCE,
            untouched: UNTOUCHED,
            retry: STATE,
        }
    }

    /// A node without the label, or with an unknown value, is idle.
    fn read(&self, draft: &Draft) -> Phase {
        let label = draft.label(STATE);
        STORED.into_iter().find(|phase| Some(self.name(*phase)) == label).unwrap_or_default()
    }

    fn write(&self, draft: &mut Draft, phase: Phase, _now: i64) {
        draft.set_label(STATE, Some(self.name(phase)));
        if !phase.has_failed() {
            stop_clocks(draft);
            observe_cordon(draft, phase);
        }
    }

    fn name(&self, phase: Phase) -> &'static str {
        match phase {
            Phase::Idle => "upgrade-done",
            Phase::Pending => "upgrade-required",
            Phase::Fence => "cordon-required",
            Phase::AwaitJobs => "wait-for-jobs-required",
            Phase::Evict => "pod-deletion-required",
            Phase::Drain => "drain-required",
            Phase::Work | Phase::Reboot => "pod-restart-required",
            Phase::Verify => "validation-required",
            Phase::Release => "uncordon-required",
            Phase::Failed(_) => "upgrade-failed",
        }
    }

    fn deadline(&self, is_asked: bool) -> Option<i64> {
        (!is_asked).then_some(DEADLINE_SECONDS)
    }

    fn is_fenced(&self, draft: &Draft) -> bool {
        draft.is_cordoned()
    }

    fn has_own_fence(&self, draft: &Draft) -> bool {
        draft.flag(OWN_CORDON)
    }

    fn fence(&self, draft: &mut Draft) {
        if !draft.is_cordoned() {
            draft.set_cordon(true);
            draft.set_flag(OWN_CORDON, true);
            draft.set_flag(FOREIGN_CORDON, false);
        }
    }

    fn release(&self, draft: &mut Draft, is_shown: bool) {
        if draft.flag(OWN_CORDON) {
            draft.set_cordon(false);
        }
        stop_clocks(draft);
        [OWN_CORDON, FOREIGN_CORDON, FAILURE, UNTOUCHED, REPLACES]
            .into_iter()
            .for_each(|key| draft.set_annotation(key, None));
        draft.set_label(STATE, is_shown.then_some(self.name(Phase::Idle)));
    }

    fn withdraw(&self, draft: &mut Draft, now: i64) {
        let requested = draft.annotation(REPLACES).map(String::from);
        self.release(draft, false);
        draft.set_annotation(REPLACES, requested.as_deref());
        self.write(draft, Phase::Pending, now);
    }
}
