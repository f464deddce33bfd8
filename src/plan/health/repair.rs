//! What is done to a sick node: its taint, then a reset, then reboots, and then nothing.

use super::case::Case;
use super::policy::Treatment;
use super::signals::{self, Signal};
use crate::api::{HealthAction, Remedy};
use crate::model::keys::amd;
use crate::plan::Pass;
use crate::plan::causes::repair;
use crate::plan::disruption::{Next, Step, tasks};
use crate::plan::jobs::{Clear, eviction};
use crate::plan::node::illness::{Attempt, Health, Illness, REQUESTED};
use crate::plan::node::{Draft, Phase, Timing};
use crate::plan::status::shorten;

/// How long a node may take after a reboot to load its driver, and its detector to see that.
const RECOVERY_SECONDS: i64 = 1200;
/// How long a reset may take, and the node after it.
const RESET_SECONDS: i64 = 600;

#[derive(Clone, Copy, Debug)]
pub enum State {
    Reported,
    Quarantined,
    Repairing,
    Verifying,
    Parked,
}

pub fn lift_marks(draft: &mut Draft, illness: &mut Illness) {
    illness.taints.drain(..).for_each(|key| draft.remove_taint(&key));
    illness.labels.drain(..).for_each(|key| draft.set_label(&key, None));
}

/// A taint or a label that is there already is someone else's, and stays theirs.
fn set_marks(draft: &mut Draft, illness: &mut Illness, treatment: &Treatment) {
    for taint in &treatment.taints {
        if draft.taints().iter().all(|other| other.key != taint.key) {
            draft.add_taint(taint.clone());
            illness.taints.extend((!illness.taints.contains(&taint.key)).then(|| taint.key.clone()));
        }
    }
    for (key, value) in &treatment.labels {
        if draft.label(key).is_none() {
            draft.set_label(key, Some(value));
            illness.labels.extend((!illness.labels.contains(key)).then(|| key.clone()));
        }
    }
}

fn has_run_out(pass: &mut Pass, since: Option<i64>, seconds: i64) -> bool {
    since.is_some_and(|since| pass.has_come(since.min(pass.now).saturating_add(seconds)))
}

impl Case<'_, '_> {
    fn is_started(&self) -> bool {
        self.draft.is_being_repaired()
    }

    /// Follows an attempt to its end, and gives up one that has failed.
    pub(super) fn follow(&mut self, pass: &mut Pass, illness: &mut Illness) {
        let (treatment, vendor, now) = (self.treatment(), self.hooks.vendor, pass.now);
        let Some(mut attempt) = illness.attempt.take() else { return };
        let phase = if self.is_started() { self.draft.phase(vendor) } else { Phase::Idle };
        if attempt.ended_at.is_none() && self.draft.node.boot_id != attempt.boot {
            (attempt.is_reset, attempt.ended_at) = (false, Some(now));
            (illness.is_requested, illness.owes_attempt, illness.has_failed_test) = (false, false, false);
            illness.forget_proofs();
            self.record.reboots.push(now);
        }
        if phase.is_in_progress() && !phase.precedes_work() {
            attempt.emptied_at.get_or_insert(now);
            illness.was_emptied = true;
        }
        let needs_person = illness.remedy == Remedy::Person && !illness.is_requested;
        if phase.has_failed() {
            let why = self.draft.disruption(vendor).and_then(|state| state.failure.as_deref());
            illness.parked = Some(why.unwrap_or("its repair has failed").into());
        } else if attempt.ended_at.is_some() {
            let seconds = if attempt.is_reset { RESET_SECONDS } else { RECOVERY_SECONDS };
            let test_ends = illness
                .tested_since
                .zip(treatment.test.as_ref())
                .map(|(since, test)| since.saturating_add(test.seconds));
            let is_tested = test_ends.is_some_and(|end| !pass.has_come(end));
            match &self.signal {
                _ if is_tested || !has_run_out(pass, attempt.ended_at, seconds) => {}
                Signal::Unknown(what) if !attempt.is_reset => {
                    illness.parked = Some(format!("after its reboot it has waited too long for {what}"))
                }
                // The test gives its own verdict.
                Signal::Clear if illness.tested_since.is_some() && !has_run_out(pass, test_ends, seconds) => {}
                signal => return illness.owes_attempt = !matches!(signal, Signal::Fault(_)),
            }
        } else if attempt.emptied_at.is_some() && needs_person {
            illness.parked = Some("it is empty, and its fault needs a person".into());
        } else if attempt.is_reset && attempt.emptied_at.is_some() {
            let result = self.reset(pass, illness, &attempt, phase);
            if result != Ok(false) {
                (illness.was_reset, attempt.ended_at) = (true, Some(now));
                illness.forget_proofs();
                self.record.resets.push(now);
            }
            if let Err(why) = result {
                illness.owes_attempt = true;
                return self.draft.announce(true, "GPUResetFailed", shorten(format!("The node needs a reboot: {why}")));
            }
        } else if has_run_out(pass, attempt.emptied_at, treatment.reboot_seconds) {
            illness.parked = Some(format!("it has not rebooted in {} minutes", treatment.reboot_seconds / 60));
        }
        illness.attempt = Some(attempt);
    }

    /// Says whether the node's GPUs have been reset, or why they will not be.
    fn reset(&mut self, pass: &mut Pass, illness: &Illness, attempt: &Attempt, phase: Phase) -> Result<bool, String> {
        let (node, reset) = (self.draft.node, self.hooks.reset.as_ref().ok_or("its GPUs cannot be reset")?);
        let is_free = phase == Phase::Work
            && eviction::gpu_users(pass, &node.name, self.hooks.vendor).is_none()
            && (reset.pause)(pass, self.draft);
        if is_free && tasks::run_once(pass, (reset.pod)(&node.name, &illness.run(&node.boot_id)))? {
            Ok(true)
        } else if has_run_out(pass, attempt.emptied_at, RESET_SECONDS) {
            Err(format!("the reset has not ended in {} minutes", RESET_SECONDS / 60))
        } else {
            Ok(false)
        }
    }

    /// Why no repair is made now, if none is.
    fn idleness(&self, illness: &Illness, unproven: &str, is_tripped: bool) -> Option<String> {
        let (is_started, has_fault) = (self.is_started(), matches!(self.signal, Signal::Fault(_)));
        // A node in the queue is followed through a reset or a reboot, in which nothing is known of it.
        let is_due = has_fault || (is_started && (illness.owes_attempt || !matches!(self.signal, Signal::Clear)));
        let idle = match self.action() {
            _ if illness.is_requested => None,
            _ if !is_due => Some(format!("it waits for {unproven}")),
            _ if signals::has_other_repairer(self.draft.node) => Some("NVSentinel looks after it".into()),
            HealthAction::Report | HealthAction::Quarantine => Some("fix it, or say `kubectl gpu repair`".into()),
            _ if is_tripped && !is_started => Some("it waits until fewer nodes look sick".into()),
            _ if self.treatment().needs_approval && !illness.is_approved && !is_started => {
                Some(format!("it waits for the label {}=true", amd::RESUME_REPAIR))
            }
            HealthAction::Repair => None,
        };
        let is_changing = || !is_started && (self.hooks.is_changing)(self.draft);
        idle.or_else(|| is_changing().then(|| "it waits for its MIG change to end".into()))
    }

    /// Why no further attempt is made, if none is.
    fn exhaustion(&self, now: i64) -> Option<String> {
        let ((most, seconds), times) =
            (self.treatment().most_attempts, self.record.reboots.iter().chain(&self.record.resets));
        let recent = times.filter(|time| time.saturating_add(seconds) > now).count();
        match self.draft.node.boot_id.as_str() {
            "" => Some("it reports no boot ID, so a reboot could not be seen".into()),
            _ => {
                (recent >= most).then(|| format!("it was reset or rebooted {recent} times in {} hours", seconds / 3600))
            }
        }
    }

    /// Says what the queue is to do with the node, what state that leaves it in, and what comes next.
    pub(super) fn treat(
        &mut self,
        pass: &mut Pass,
        illness: &mut Illness,
        unproven: String,
        is_tripped: bool,
    ) -> (Option<Next<'static>>, State, String) {
        match self.action() {
            HealthAction::Report => lift_marks(self.draft, illness),
            // A node that may be well serves jobs until its turn.
            _ if illness.fault == REQUESTED && !self.is_started() => {}
            _ if is_tripped && illness.taints.is_empty() && !illness.is_requested => {}
            _ => set_marks(self.draft, illness, self.treatment()),
        }
        let has_ended = illness.attempt.as_ref().is_some_and(|attempt| attempt.ended_at.is_some());
        if has_ended && illness.parked.is_none() && !illness.is_requested {
            return (Some(repair::verify(unproven.clone())), State::Verifying, format!("it waits for {unproven}"));
        }
        let idle = self.idleness(illness, &unproven, is_tripped);
        // A node that is given up is emptied first, or its jobs would stay on a GPU that fails.
        let is_emptied = illness.was_emptied || self.draft.node.boot_id.is_empty();
        let exhaustion = self.exhaustion(pass.now).filter(|_| idle.is_none());
        illness.parked = illness.parked.take().or(exhaustion.clone().filter(|_| is_emptied));
        let state = match self.signal {
            _ if illness.parked.is_some() => State::Parked,
            Signal::Fault(_) if illness.taints.is_empty() => State::Reported,
            Signal::Fault(_) => State::Quarantined,
            _ => State::Verifying,
        };
        if let Some(next) = illness.parked.clone().or(idle) {
            illness.is_requested &= illness.parked.is_none();
            (illness.attempt, illness.owes_attempt) = (None, false);
            return (None, state, next);
        }
        let (repair, next) = self.attempt(illness, exhaustion.is_some());
        (Some(repair), State::Repairing, next.into())
    }

    fn attempt(&self, illness: &mut Illness, is_exhausted: bool) -> (Next<'static>, &'static str) {
        let (node, policy) = (self.draft.node, &self.hooks.policy);
        let may_reset = !illness.was_reset && self.hooks.reset.as_ref().is_some_and(|reset| reset.is_allowed);
        let remedy = match illness.remedy {
            _ if is_exhausted => Remedy::Person,
            _ if illness.is_requested => Remedy::Reboot,
            Remedy::Reset if !may_reset => Remedy::Reboot,
            remedy => remedy,
        };
        let fresh = Attempt { boot: node.boot_id.clone(), is_reset: remedy == Remedy::Reset, ..Attempt::default() };
        let is_this = |attempt: &Attempt| {
            (&attempt.boot, attempt.is_reset, attempt.ended_at) == (&fresh.boot, fresh.is_reset, None)
        };
        // The pod comes only once the record names the boot, or the reboot could go unnoticed.
        let is_stored = Health::of(node).illness.and_then(|stored| stored.attempt).as_ref().is_some_and(is_this);
        illness.attempt = illness.attempt.take().filter(is_this).or(Some(fresh));
        let (step, clear, next) = match remedy {
            _ if self.is_started() && !is_stored => {
                (Step::Hold("its next attempt".into()), Clear::Jobs, "it is tried again")
            }
            Remedy::Reset => (Step::await_only("the reset"), Clear::Jobs, "it is emptied and its GPUs are reset"),
            Remedy::Reboot => (Step::Reboot((self.hooks.reboot)(node)), Clear::AllPods, "it is emptied and rebooted"),
            Remedy::Person => {
                let clear = if policy.replacement.is_some() { Clear::AllPods } else { Clear::Jobs };
                (Step::await_only("a person"), clear, "it is emptied for a person")
            }
        };
        let timing = if illness.fault == REQUESTED { Timing::Requested } else { Timing::Urgent };
        (repair::change(step, timing, clear, policy.grace), next)
    }
}
