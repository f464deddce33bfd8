//! The machine's steps that judge a change: whether the node is no worse than before, and what follows if it is.

use super::machine::{Machine, Move, NOT_READY};
use super::request::{RECOVERY_SECONDS, VERIFICATION_SECONDS};
use super::{Fitness, Next, Request, Step, Transition};
use crate::plan::jobs::eviction::{self, LISTING, Workloads};
use crate::plan::jobs::unevictable;
use crate::plan::node::count::Supply;
use crate::plan::node::health::Health;
use crate::plan::node::{Baseline, Failure, MAINTENANCE, Phase, Verdict, mirror};
use crate::plan::status::shorten;

/// How long a sick node's repair waits after a hold. Someone may be at the machine still, and be replacing one hold by another.
const HANDOVER_SECONDS: i64 = 120;

impl Machine<'_, '_> {
    /// A node can wait long for its jobs, and what it loses or regains meanwhile is not its change's doing.
    pub(super) fn note_baseline(&mut self) {
        let (state, vendor) = (&mut self.state, self.rules.vendor);
        if !state.phase.precedes_work() || !state.can_withdraw() || !self.draft.offers(vendor) {
            return;
        }
        state.before = match (state.before, Verdict::of(self.draft, vendor)) {
            (Baseline::Working, Verdict::Sick { missing, .. }) => Baseline::Sick(missing),
            (Baseline::Sick(earlier), Verdict::Sick { missing, .. }) => Baseline::Sick(missing.max(earlier)),
            (_, Verdict::Working) if self.member.fitness == Fitness::Fit => Baseline::of_working(self.draft),
            (before, _) => before,
        };
    }

    /// What the node waits for, if it is worse than before. A node that was left as it was has nothing to prove.
    pub(super) fn shortfall(&self) -> Option<String> {
        if self.state.applied.is_empty() {
            return None;
        }
        Verdict::shortfall(self.draft, &self.state, self.pass.now)
    }

    /// What the node has still to show, and within how many seconds. It restarts the pods that stand in the way.
    fn unverified(&mut self) -> Option<(String, i64)> {
        let usual = |what: &str| Some((what.to_owned(), VERIFICATION_SECONDS));
        if !self.draft.node.ready {
            return usual(NOT_READY);
        }
        for request in &self.requests {
            match &request.next {
                Next::Change(_) | Next::Lent(..) => {}
                Next::Await(what) => return usual(what),
                Next::Failed(why) | Next::Refuted(why) => return usual(&format!("this to be put right: {why}")),
                Next::Verify { what, seconds, restart } => {
                    restart.iter().for_each(|pod| _ = self.pass.delete_pod(pod, "it is older than its node's change"));
                    return Some((what.clone(), *seconds));
                }
            }
        }
        self.shortfall().and_then(|what| usual(&what)).or_else(|| Some((self.others_shortfall()?, RECOVERY_SECONDS)))
    }

    /// A node with both vendors' GPUs must have the other's back too.
    fn others_shortfall(&self) -> Option<String> {
        let supply = self.draft.supply(self.rules.vendor.other());
        let is_worse = !self.state.applied.is_empty() && supply.missing() > self.state.others_missing;
        is_worse.then(|| match supply {
            Supply::Short(short) => format!("its GPUs to work: {}", short.evidence()),
            _ => "its other vendor's device plugin to offer the GPUs".into(),
        })
    }

    pub(super) fn verify(&mut self) -> Move {
        for request in &self.requests {
            if let Next::Refuted(why) = &request.next {
                return Move::Fail(Failure::Change, why.clone());
            }
        }
        // Its taint keeps it closed, and its repair has it verified.
        if self.state.is_handed_back()
            && self.is_overtaken()
            && Health::of(self.draft.node).is_quarantined()
            && self.timed_out(HANDOVER_SECONDS)
        {
            return Move::Enter(Phase::Release);
        }
        // A node gets the longest time that any cause allows, whichever check it is at.
        let allowed = |request: &&Request| if let Next::Verify { seconds, .. } = request.next { seconds } else { 0 };
        let longest = self.requests.iter().map(allowed).max().unwrap_or_default();
        match self.unverified().map(|(what, seconds)| (what, if seconds == 0 { 0 } else { seconds.max(longest) })) {
            None => {
                self.state.failure = None;
                Move::Enter(Phase::Release)
            }
            Some((what, 0)) => Move::Spare(what.into()),
            Some((what, seconds)) if self.timed_out(seconds) => {
                Move::Fail(Failure::Change, format!("waited {seconds} s for {what}"))
            }
            Some((what, _)) => Move::WaitAsAsked(what),
        }
    }

    /// A failed node goes on by itself once it passes, or once there is something new to try and nothing in its way.
    pub(super) fn recover(&mut self, failure: Failure) -> Move {
        if self.state.timing.is_repair() {
            // Its cause gives a node up whose repair has failed.
            return Move::Stay;
        }
        if self.is_overtaken() {
            return Move::Ask;
        }
        let (key, value) = mirror::retry_label(self.rules.vendor);
        let retry = format!("the label {key}={value}");
        match self.next_change().map(|(_, change)| &change.step) {
            None => return self.unverified().map_or(Move::Enter(Phase::Release), |(what, _)| Move::Wait(what)),
            Some(Step::Reboot(_)) if failure == Failure::Reboot => return Move::Wait(format!("a reboot, or {retry}")),
            Some(_) => {}
        }
        let Some(workloads) = Workloads::of(self.pass, &self.draft.node.name) else {
            return Move::Wait(LISTING.into());
        };
        let rules = self.node_rules();
        let pods = workloads.must_go(&rules, self.state.started);
        let was_tried = matches!(failure, Failure::EvictionTimedOut | Failure::NeverEmptied);
        if !pods.is_empty() && (was_tried || unevictable::on(self.pass, &rules, &workloads, &[]).is_some()) {
            return Move::Wait(format!("{} to go, or {retry}", eviction::describe(self.pass, &pods)));
        }
        Move::Ask
    }

    pub(super) fn fail(&mut self, failure: Failure, why: String) {
        let why = shorten(why);
        // Keeping the node would hold a slot and halt its pool for a fault that the change has not caused.
        let was_down = self.state.before == Baseline::Down && !self.state.timing.is_repair();
        // A container that has failed may have left the host half patched.
        let has_failed_task =
            |request: &&Request| request.cause.name == MAINTENANCE && matches!(request.next, Next::Failed(_));
        let is_as_before =
            self.changes().is_empty() && !self.draft.has_armed_change() && !self.requests.iter().any(has_failed_task);
        if was_down && failure == Failure::Change && is_as_before {
            return (self.state.phase, self.transition) = (Phase::Idle, Some(Transition::NoBetter(why)));
        }
        (self.state.phase, self.state.waiting_since, self.state.deadline_from) = (Phase::Failed(failure), None, None);
        (self.state.failure, self.transition) = (Some(why.clone()), Some(Transition::Failed(why)));
    }
}
