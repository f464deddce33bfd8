//! Each vendor's names for the phases, and its fence.
//!
//! The record is the truth, and the vendor's state mirrors it. A state that differs from it is a person's command.

use super::{Disruption, Draft, Failure, Phase, Record, Timing};
use crate::model::Taint;
use crate::model::keys::{amd, upgrade};
use crate::snapshot::Vendor;

const RETRY: &str = "upgrade-required";

/// Where several phases share a name, it is read back as the first of them.
const NAMED: [Phase; 13] = [
    Phase::Pending,
    Phase::Fence,
    Phase::AwaitJobs,
    Phase::Evict,
    Phase::Drain,
    Phase::Work,
    Phase::Reboot,
    Phase::Held,
    Phase::Verify,
    Phase::Release,
    Phase::Failed(Failure::Change),
    Phase::Failed(Failure::Unevictable),
    Phase::Failed(Failure::Reboot),
];

pub fn name(vendor: Vendor, phase: Phase) -> &'static str {
    let (nvidia, amd) = match phase {
        Phase::Idle => ("upgrade-done", "Upgrade-Complete"),
        Phase::Pending => (RETRY, "Upgrade-Not-Started"),
        Phase::Fence => ("cordon-required", "Upgrade-Started"),
        Phase::AwaitJobs => ("wait-for-jobs-required", "Upgrade-Started"),
        Phase::Evict => ("pod-deletion-required", "Upgrade-Started"),
        Phase::Drain => ("drain-required", "Upgrade-Started"),
        Phase::Work | Phase::Run => ("pod-restart-required", "Upgrade-In-Progress"),
        Phase::Reboot => ("pod-restart-required", "Reboot-In-Progress"),
        Phase::Held => ("node-maintenance-required", "Maintenance-In-Progress"),
        Phase::Verify => ("validation-required", "Upgrade-In-Progress"),
        Phase::Release => ("uncordon-required", "Upgrade-In-Progress"),
        Phase::Failed(Failure::Unevictable | Failure::EvictionTimedOut) => ("upgrade-failed", "Drain-Failed"),
        Phase::Failed(Failure::Reboot) => ("upgrade-failed", "Reboot-Failed"),
        Phase::Failed(Failure::NeverEmptied | Failure::Change) => ("upgrade-failed", "Upgrade-Timed-Out"),
    };
    if vendor == Vendor::Amd { amd } else { nvidia }
}

fn text<'a>(draft: &Draft<'a>, vendor: Vendor) -> Option<&'a str> {
    match vendor {
        Vendor::Nvidia => draft.node.labels.get(upgrade::STATE),
        Vendor::Amd => draft.node.annotations.get(amd::STATE),
    }
}

/// The phase that the vendor's state names. A node without a state, or with an unknown one, is idle.
pub(super) fn shown(draft: &Draft, vendor: Vendor) -> Phase {
    let state = text(draft, vendor).filter(|state| *state != name(vendor, Phase::Idle));
    state.and_then(|state| NAMED.into_iter().find(|phase| name(vendor, *phase) == state)).unwrap_or_default()
}

/// Brings the record up to date with what a person has done to the node, and gives the disruption if they have ended it.
pub(super) fn obey(draft: &mut Draft) -> Option<Box<Disruption>> {
    let mut state = draft.record.disruption.take()?;
    state.owns_cordon &= draft.is_cordoned() && !draft.has_foreign_cordon();
    let (vendor, shown) = (state.vendor, shown(draft, state.vendor));
    // A state that is lost in the middle of a change is written again, or the node would return unverified.
    if shown == Phase::Idle && (state.phase.has_failed() || text(draft, vendor) == Some(name(vendor, Phase::Idle))) {
        // Nobody's word makes a node fit for a job while it is lent or going down.
        if !matches!(state.phase, Phase::Held | Phase::Run | Phase::Reboot) {
            lift_fence(draft, &state);
            return Some(state);
        }
        state.failure = None;
    }
    if shown != Phase::Idle && name(vendor, shown) != name(vendor, state.phase) {
        (state.phase, state.waiting_since, state.deadline_from) = (shown, None, None);
    }
    if vendor == Vendor::Amd && draft.label(amd::RETRY) == Some(RETRY) && state.phase.has_failed() {
        state.phase = Phase::Pending;
        draft.set_label(amd::RETRY, None);
    }
    draft.record.disruption = Some(state);
    None
}

/// The label by which a person has a failed node tried again, with its value.
pub fn retry_label(vendor: Vendor) -> (&'static str, &'static str) {
    (if vendor == Vendor::Amd { amd::RETRY } else { upgrade::STATE }, RETRY)
}

/// Writes the vendor's state of a node that is being disrupted.
pub(super) fn show(draft: &mut Draft, state: &Disruption) {
    let (name, failure) = (Some(name(state.vendor, state.phase)), state.failure.as_deref());
    match state.vendor {
        Vendor::Nvidia => {
            draft.set_label(upgrade::STATE, name);
            draft.set_flag(upgrade::FOREIGN_CORDON, !state.owns_cordon);
            draft.set_annotation(upgrade::FAILURE, failure);
        }
        Vendor::Amd => {
            draft.set_annotation(amd::STATE, name);
            draft.set_flag(amd::OWN_CORDON, state.owns_cordon);
            draft.set_annotation(amd::FAILURE, failure);
        }
    }
}

/// Writes the vendor's state of a node that is in service: `Idle`, `Pending`, or none.
pub fn show_in_service(draft: &mut Draft, vendor: Vendor, phase: Option<Phase>) {
    match vendor {
        Vendor::Nvidia => {
            draft.set_label(upgrade::STATE, phase.map(|phase| name(vendor, phase)));
            draft.set_annotation(upgrade::FOREIGN_CORDON, None);
        }
        // That a node waits follows from its labels, and one that was never upgraded has no state.
        Vendor::Amd if shown(draft, vendor) == Phase::Idle || draft.is_being_disrupted() => {}
        Vendor::Amd => {
            let done = phase.filter(|phase| *phase == Phase::Idle);
            draft.set_annotation(amd::STATE, done.map(|phase| name(vendor, phase)));
        }
    }
}

pub fn amd_taint() -> Taint {
    Taint { key: amd::UPGRADE_TAINT.into(), value: "true".into(), effect: "NoSchedule".into(), time_added: None }
}

/// Whom a fence keeps off a node. NVIDIA's is always a cordon, since its operands are paused by labels.
#[derive(Clone, Copy, PartialEq)]
pub enum Fence {
    JobsAndOperands,
    /// The operands must run, or the node could not be verified.
    Jobs,
}

impl Fence {
    /// A repair can wait long for its jobs, and one with a claim cannot end unless the DRA driver can be restarted.
    pub fn while_emptying(timing: Timing) -> Self {
        if timing.is_repair() { Self::Jobs } else { Self::JobsAndOperands }
    }
}

pub fn fence(draft: &mut Draft, state: &mut Disruption, fence: Fence) {
    match (state.vendor, fence) {
        (Vendor::Amd, Fence::JobsAndOperands) if draft.taints().contains(&amd_taint()) => return,
        (Vendor::Amd, Fence::JobsAndOperands) => return draft.add_taint(amd_taint()),
        (Vendor::Amd, Fence::Jobs) => draft.remove_taint(amd::UPGRADE_TAINT),
        (Vendor::Nvidia, _) => {}
    }
    state.owns_cordon |= !draft.is_cordoned();
    draft.set_cordon(true);
}

/// Lifts what is ours of the fence. A cordon that someone else has set stays.
pub fn lift_fence(draft: &mut Draft, state: &Disruption) {
    if state.owns_cordon {
        draft.set_cordon(false);
    }
    draft.record.inherits_cordon = false;
    match state.vendor {
        Vendor::Nvidia => {
            [upgrade::FOREIGN_CORDON, upgrade::FAILURE].into_iter().for_each(|key| draft.set_annotation(key, None));
        }
        Vendor::Amd => {
            draft.remove_taint(amd::UPGRADE_TAINT);
            draft.set_label(amd::RETRY, None);
            [amd::OWN_CORDON, amd::FAILURE].into_iter().for_each(|key| draft.set_annotation(key, None));
        }
    }
}

/// Ends all that the queue has to do with a node that no longer has this vendor's GPUs.
pub fn abandon(draft: &mut Draft, vendor: Vendor) {
    if let Some(state) = draft.record.disruption.take_if(|state| state.vendor == vendor) {
        lift_fence(draft, &state);
    }
    if shown(draft, vendor) != Phase::Idle {
        show_in_service(draft, vendor, None);
    }
    if draft.record.disruption.is_none() {
        draft.record = Record { unfiled: std::mem::take(&mut draft.record.unfiled), ..Record::default() };
    }
}
