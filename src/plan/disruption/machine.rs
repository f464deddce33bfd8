//! The state machine of one node. Each plan moves a node one step, in one write. It is the only place that carries a
//! change out.

use super::{
    Cause, Change, Gate, Limits, Member, Next, Order, Readiness, Request, Step, Transition, kueue, screening, tasks,
};
use crate::model::{Key, keys};
use crate::plan::Pass;
use crate::plan::jobs::eviction::{LISTING, Workloads};
use crate::plan::jobs::{self, Deadline, Rules};
use crate::plan::node::health::health_of;
use crate::plan::node::mirror::{self, Fence};
use crate::plan::node::{Clearance, Disruption, Draft, Failure, Phase, Verdict, clock};
use crate::plan::status::Wait;
use crate::snapshot::OperandPod;

pub(super) const NOT_READY: &str = "the node to be ready";
/// The least that is left of the general deadline after each step.
const EFFECT_SECONDS: i64 = 1200;

pub(super) enum Move {
    Stay,
    /// The node waits until the general deadline.
    Wait(String),
    /// The node waits for as long as the policy or the cause says.
    WaitAsAsked(String),
    /// The node waits with every clock stopped.
    Spare(Wait),
    /// The same, even if the node is down.
    Lend(Wait),
    /// The node goes back into service before anything has been done to it.
    Withdraw(Wait),
    Enter(Phase),
    Fail(Failure, String),
    /// The node wants to be admitted again.
    Ask,
}

pub(super) struct Machine<'m, 'a> {
    pub pass: &'m mut Pass<'a>,
    pub limits: &'m Limits,
    /// The pool's.
    pub rules: &'m Rules,
    pub member: &'m Member<'a>,
    pub draft: &'m mut Draft<'a>,
    pub state: Disruption,
    pub readiness: Readiness,
    pub requests: Vec<&'m Request<'a>>,
    waiting_for: Wait,
    pub transition: Option<Transition>,
    refused: Option<Key>,
}

/// Moves a node one step, and says whether it asks to be admitted.
pub fn advance<'a>(
    pass: &mut Pass<'a>,
    limits: &Limits,
    rules: &Rules,
    member: &mut Member<'a>,
    draft: &mut Draft<'a>,
) -> bool {
    if rules.invalid.is_some() && member.repair().is_none() && !draft.is_being_repaired() {
        return false;
    }
    let Some(state) = draft.record.disruption.take_if(|state| state.vendor == rules.vendor) else {
        return in_service(rules, member, draft);
    };
    let (requests, waiting_for) = (member.served(&state), Wait::default());
    let mut machine = Machine {
        pass,
        limits,
        rules,
        member,
        draft,
        state: *state,
        readiness: Readiness::Unknown,
        requests,
        waiting_for,
        transition: None,
        refused: None,
    };
    let asks = machine.run();
    let Machine { mut state, waiting_for, transition, refused, readiness, .. } = machine;
    (member.waiting_for, member.refused, member.readiness) = (waiting_for, refused, readiness);
    member.transition = transition.map(|transition| Box::new((transition, state.clone())));
    match state.interrupted.take_if(|_| state.phase == Phase::Idle) {
        Some(failed) => state = Disruption { owns_cordon: state.owns_cordon, ..*failed },
        None if state.phase == Phase::Idle => {
            // The node is empty, so a change that could not share its turn need cost no job.
            let went_alone = state.timing.is_repair() || state.was_held || member.repair().is_some();
            let is_empty = went_alone && !state.applied.is_empty();
            kueue::note_release(draft, &state, pass.now);
            release(rules, member, draft, state);
            return is_empty && member.has_change() && !draft.is_being_disrupted();
        }
        None => {}
    }
    member.phase = state.phase;
    draft.record.disruption = Some(Box::new(state));
    asks
}

/// kured takes our cordon for an admin's, and relies on it until the node has rebooted.
fn is_needed_by_kured(draft: &Draft, state: &Disruption) -> bool {
    state.owns_cordon && draft.node.annotations.get(keys::KURED_REBOOTING).is_some()
}

fn release(rules: &Rules, member: &mut Member, draft: &mut Draft, state: Disruption) {
    if is_needed_by_kured(draft, &state) {
        member.phase = Phase::Release;
        draft.record.disruption = Some(Box::new(Disruption { phase: Phase::Release, ..state }));
        return;
    }
    mirror::lift_fence(draft, &state);
    member.phase = if member.has_change() { Phase::Pending } else { Phase::Idle };
    show(rules, member, draft);
}

/// Puts an admitted node back into service unless something has been done to it, and says whether it has.
pub(super) fn withdraw(rules: &Rules, member: &mut Member, draft: &mut Draft, wait: &Wait) -> bool {
    let Some(state) = draft.record.disruption.take_if(|state| state.can_withdraw()) else { return false };
    release(rules, member, draft, (*state).clone());
    member.waiting_for = wait.clone();
    member.transition = Some(Box::new((Transition::Withdrawn(wait.what.clone()), *state)));
    true
}

fn show(rules: &Rules, member: &Member, draft: &mut Draft) {
    let is_shown = member.shows_state || member.phase != Phase::Idle;
    mirror::show_in_service(draft, rules.vendor, is_shown.then_some(member.phase));
}

fn in_service(rules: &Rules, member: &mut Member, draft: &mut Draft) -> bool {
    if draft.record.is_unreadable {
        return false;
    }
    let awaited = member.requests.iter().find_map(|request| match &request.next {
        Next::Await(what) | Next::Failed(what) if member.observed == Phase::Pending => Some(what),
        _ => None,
    });
    member.phase = if member.has_change() || awaited.is_some() { Phase::Pending } else { Phase::Idle };
    show(rules, member, draft);
    if !member.has_change() {
        member.waiting_for = awaited.map(Wait::from).unwrap_or_default();
    }
    // A vendor's state that can say that a node waits does so before the node starts.
    member.has_change() && draft.phase(rules.vendor) == member.observed
}

impl<'m, 'a> Machine<'m, 'a> {
    /// Says whether the node asks to be admitted again. It leaves a node that is to be released in `Phase::Idle`.
    fn run(&mut self) -> bool {
        if !self.keep_fence() {
            // Only a list that is made from now on surely shows every pod.
            self.pass.plan.watch_workloads.remove(&self.draft.node.name);
            self.transition = (self.state.phase != Phase::Fence).then_some(Transition::Refenced);
            self.waiting_for = "its cordon or taint to be set".into();
            return false;
        }
        self.note_baseline();
        loop {
            match self.step() {
                Move::Stay => {}
                Move::Ask => return true,
                Move::Wait(what) => self.wait(what),
                Move::WaitAsAsked(what) if self.draft.node.ready => match self.rules.deadline {
                    Deadline::EachPhase(_) => (self.state.deadline_from, self.waiting_for) = (None, what.into()),
                    Deadline::Overall(_) => self.wait(what),
                },
                Move::Spare(wait) if self.draft.node.ready => self.stop_clocks(wait),
                Move::Lend(wait) => self.stop_clocks(wait),
                // No job ends on a node that is dead, however long the policy would wait.
                Move::WaitAsAsked(what) | Move::Spare(Wait { what, .. }) => {
                    self.wait(if what == NOT_READY { what } else { format!("{NOT_READY}, and {what}") })
                }
                Move::Withdraw(wait) => {
                    (self.state.phase, self.transition) = (Phase::Idle, Some(Transition::Withdrawn(wait.what.clone())));
                    self.waiting_for = wait;
                }
                Move::Fail(failure, why) => self.fail(failure, why),
                Move::Enter(next) => {
                    self.enter(next);
                    // A phase with nothing to wait for is not worth a write. A sick node needs the one in `Release`, since
                    // its taint must be back before its cordon goes.
                    if next.precedes_work() || (next == Phase::Release && self.is_well()) {
                        continue;
                    }
                }
            }
            self.keep_fence();
            return false;
        }
    }

    fn is_well(&self) -> bool {
        Verdict::of(self.draft, self.rules.vendor) == Verdict::Working && health_of(self.draft.node).is_none()
    }

    /// Keeps jobs off the node until its change has been verified, and says whether they were kept off.
    fn keep_fence(&mut self) -> bool {
        let is_unfinished =
            self.requests.iter().any(|request| !matches!(request.next, Next::Verify { .. } | Next::Refuted(_)));
        let fence = match self.state.phase {
            Phase::Idle | Phase::Release => return true,
            Phase::Pending | Phase::Failed(_) if self.state.applied.is_empty() => return true,
            Phase::Pending | Phase::Failed(_) if !is_unfinished => Fence::Jobs,
            Phase::Verify | Phase::Run | Phase::Held => Fence::Jobs,
            phase if phase.precedes_work() => Fence::while_emptying(self.state.timing),
            _ => Fence::JobsAndOperands,
        };
        let was_fenced = self.draft.is_fenced();
        mirror::fence(self.draft, &mut self.state, fence);
        was_fenced
    }

    pub(super) fn changes(&self) -> Vec<&'m Change<'a>> {
        let changes = self.requests.iter().filter_map(|request| match &request.next {
            Next::Change(change) => Some(&**change),
            _ => None,
        });
        changes.collect()
    }

    /// The change whose turn it is. None has its turn while that of an earlier cause has yet to take effect.
    pub(super) fn next_change(&self) -> Option<(Cause, &'m Change<'a>)> {
        for request in &self.requests {
            match &request.next {
                Next::Change(change) if change.order == Order::AfterVerdict && self.shortfall().is_some() => {
                    return None;
                }
                Next::Change(change) => return Some((request.cause, change)),
                Next::Await(_) | Next::Failed(_) if self.state.applied.contains_key(request.cause.name) => return None,
                _ => {}
            }
        }
        None
    }

    fn step(&mut self) -> Move {
        let (phase, next) = (self.state.phase, self.next_change());
        if matches!(phase, Phase::Verify | Phase::Release) && is_needed_by_kured(self.draft, &self.state) {
            return Move::Spare("kured to reboot the node".into());
        }
        for request in self.requests.iter().filter(|_| !phase.precedes_work()) {
            if let Next::Lent(wanted, wait) = &request.next {
                return if phase == *wanted { Move::Lend(wait.clone()) } else { Move::Enter(*wanted) };
            }
        }
        if self.state.timing.is_repair() && self.requests.is_empty() {
            return Move::Enter(Phase::Idle);
        }
        if let Some(wait) = self.suspension()
            && (matches!(phase, Phase::Fence | Phase::AwaitJobs) || (phase.precedes_work() && self.is_overtaken()))
        {
            return Move::Withdraw(wait);
        }
        match (phase, next.map(|(_, change)| &change.step)) {
            (Phase::Idle | Phase::Release, _) => Move::Enter(Phase::Idle),
            (Phase::Pending, _) => Move::Ask,
            (Phase::Held, _) if self.state.failure.is_some() => Move::Enter(Phase::Failed(Failure::Change)),
            (Phase::Run | Phase::Held, _) => Move::Enter(Phase::Work),
            (Phase::Failed(failure), _) => self.recover(failure),
            // The change was taken back in time.
            (Phase::Fence, None) if self.state.can_withdraw() => Move::Enter(Phase::Idle),
            (Phase::Fence | Phase::AwaitJobs | Phase::Evict | Phase::Drain, None) => Move::Enter(Phase::Work),
            (Phase::Work, None) => self.await_effect(),
            (Phase::Verify, None) => self.verify(),
            (Phase::Reboot, Some(Step::Reboot(_))) => self.with_workloads(Self::reboot),
            (Phase::Reboot, _) if !self.draft.node.ready => Move::Wait(NOT_READY.into()),
            (Phase::Reboot | Phase::Verify, _) => Move::Enter(Phase::Work),
            (_, Some(Step::Hold(what))) => Move::Wait(what.clone()),
            (Phase::Fence, _) if Workloads::of(self.pass, &self.draft.node.name).is_none() => self.await_list(LISTING),
            (Phase::Fence, _) => Move::Enter(Phase::AwaitJobs),
            (Phase::AwaitJobs, _) => self.with_workloads(Self::await_jobs),
            (Phase::Evict, _) => self.with_workloads(Self::evict),
            (Phase::Drain, _) => self.with_workloads(Self::drain),
            (Phase::Work, _) => self.with_workloads(Self::work),
        }
    }

    /// Whether the node has fallen sick since it was admitted for planned work.
    pub(super) fn is_overtaken(&self) -> bool {
        !self.state.timing.is_repair() && self.member.repair().is_some()
    }

    /// What the node goes back to waiting for, if it was admitted on terms that no longer hold.
    pub(super) fn suspension(&self) -> Option<Wait> {
        if !self.state.can_withdraw() || self.changes().is_empty() {
            return None;
        }
        screening::suspension(self.limits, self.rules, self.member, None)
            .or_else(|| screening::other_holder(self.draft))
            .or_else(|| self.is_overtaken().then(|| "its repair".into()))
            .or_else(|| self.closed_gate())
            .or_else(|| self.late_obstacle())
    }

    /// What has come in the way of a change while the node's jobs are under notice.
    fn late_obstacle(&self) -> Option<Wait> {
        let is_under_notice = matches!(self.state.clearance, Some(Clearance::At(time)) if time > self.pass.now);
        self.changes().iter().find_map(|change| change.obstacle.as_ref()).filter(|_| is_under_notice).map(Wait::from)
    }

    /// What the node goes back to waiting for, if its rollout no longer lets it have the change that it was admitted for.
    pub(super) fn closed_gate(&self) -> Option<Wait> {
        let of_change = |request: &&Request| match (&request.next, self.state.admitted.get(request.cause.name)) {
            (Next::Change(change), Some(id)) => match &change.gate {
                Gate::Closed(wait) => Some(wait.clone()),
                // Its images have not been pulled, and it has passed no canary.
                _ => (!id.is_empty() && *id != change.id).then(|| "its turn for another change".into()),
            },
            _ => None,
        };
        self.requests.iter().find_map(of_change)
    }

    pub(super) fn node_rules(&mut self) -> Rules {
        let changes = self.changes();
        self.member.rules_for(self.pass, self.rules, self.draft, self.state.timing, &changes)
    }

    /// Each start of the operator waits for its lists, so that wait says nothing of why a deadline has passed.
    fn await_list(&mut self, what: &str) -> Move {
        self.waiting_for = what.into();
        Move::Stay
    }

    /// Runs a step that looks at the node's pods, once they have been listed.
    fn with_workloads(&mut self, step: fn(&mut Self, &Rules, &Workloads<'a>) -> Move) -> Move {
        let Some(workloads) = Workloads::of(self.pass, &self.draft.node.name) else {
            return self.await_list(LISTING);
        };
        // Only the list of all jobs shows whether a gang is protected on another node.
        let gangs = self.pass.gangs();
        if !workloads.select(|pod| gangs.id(pod).is_some()).is_empty()
            && self.pass.jobs_on(&self.draft.node.name).is_none()
        {
            return self.await_list(jobs::LISTING);
        }
        let workloads = if self.state.timing.is_repair() { workloads.without_overdue(self.pass) } else { workloads };
        let rules = self.node_rules();
        self.readiness = if self.state.phase == Phase::Drain { Readiness::Free } else { Readiness::Held };
        self.hold_back(&rules, &workloads).unwrap_or_else(|| step(self, &rules, &workloads))
    }

    /// Whether the wait that the phase has its own limit for has taken `seconds`, where 0 means no limit.
    pub(super) fn timed_out(&mut self, seconds: i64) -> bool {
        seconds > 0 && self.pass.has_come(clock(&mut self.state.waiting_since, self.pass.now).saturating_add(seconds))
    }

    /// Notes that the next change has begun.
    fn note_applied(&mut self) {
        if let Some((cause, change)) = self.next_change().filter(|(_, change)| !matches!(change.step, Step::Hold(_))) {
            let is_new = self.state.admitted.insert(cause.name.into(), change.id.clone()).as_ref() != Some(&change.id);
            if is_new {
                self.state.add_purpose(&change.purpose);
            }
            self.state.applied.insert(cause.name.into(), self.draft.node.boot_id.clone());
        }
    }

    fn work(&mut self, rules: &Rules, workloads: &Workloads) -> Move {
        if !workloads.gpu_users(rules).is_empty() {
            return Move::Enter(Phase::AwaitJobs);
        }
        let Some((cause, change)) = self.next_change() else { return Move::Stay };
        self.note_applied();
        let Step::Write { edit, delete, awaits } = &change.step else { return Move::Enter(Phase::Reboot) };
        let takes_effect = edit.labels.iter().any(|(key, value)| self.draft.label(key) != value.as_deref());
        self.draft.apply(edit);
        if takes_effect {
            self.leave_time();
        }
        // The record comes first, or a crash in between would let the old validator pass the new driver.
        if self.draft.stored.disruption.as_ref().is_some_and(|stored| stored.applied.contains_key(cause.name)) {
            for pod in delete.iter().filter(|pod| !pod.terminating) {
                let key = self.pass.delete_pod(pod, &format!("its node has been drained for {}", change.purpose));
                if self.pass.snapshot.rejections.contains_key(&key) {
                    self.refused = Some(key);
                }
            }
        }
        Move::Wait(awaits.clone())
    }

    /// A node that failed may have been opened to jobs since it was emptied.
    fn reboot(&mut self, rules: &Rules, workloads: &Workloads) -> Move {
        if let Some(next) = self.clear(rules, workloads) {
            return next;
        }
        let Some(Step::Reboot(pod)) = self.next_change().map(|(_, change)| &change.step) else { return Move::Stay };
        let result = tasks::run(self.pass, pod.clone());
        let live = pod.as_ref().ok().and_then(|pod| self.pass.snapshot.pods.get(&pod.key.name));
        match (result, live) {
            // Giving up would park the node, and may have it replaced, for a fault of the registry.
            (_, Some(live))
                if let Some(what) = tasks::awaited_image(live)
                    && self.state.timing.is_repair() =>
            {
                Move::Spare(what.into())
            }
            (Err(why), _) => Move::Fail(Failure::Reboot, why),
            (_, Some(OperandPod { name, trouble: Some(trouble), .. })) => {
                Move::Wait(format!("the node to reboot; pod {name}: {}", trouble.message))
            }
            _ => Move::Wait("the node to reboot".into()),
        }
    }

    fn await_effect(&self) -> Move {
        let unfinished = self.requests.iter().find_map(|request| match &request.next {
            Next::Await(what) => Some(Move::Wait(what.clone())),
            Next::Failed(why) => Some(Move::Fail(Failure::Change, why.clone())),
            Next::Change(_) | Next::Verify { .. } | Next::Refuted(_) | Next::Lent(..) => None,
        });
        if self.draft.node.ready {
            unfinished.unwrap_or(Move::Enter(Phase::Verify))
        } else {
            Move::Wait(NOT_READY.into())
        }
    }

    fn stop_clocks(&mut self, wait: Wait) {
        (self.state.waiting_since, self.state.deadline_from, self.waiting_for) = (None, None, wait);
    }

    fn wait(&mut self, what: String) {
        let (phase, Deadline::EachPhase(seconds) | Deadline::Overall(seconds)) =
            (self.state.phase, self.rules.deadline);
        if phase.is_in_progress()
            && self.pass.has_come(clock(&mut self.state.deadline_from, self.pass.now).saturating_add(seconds))
        {
            let failure = match phase {
                Phase::Reboot => Failure::Reboot,
                _ if phase.precedes_work() => Failure::NeverEmptied,
                _ => Failure::Change,
            };
            return self.fail(failure, format!("after {} minutes it still waits for {what}", seconds / 60));
        }
        self.waiting_for = what.into();
    }

    /// Gives a step of ours time to take effect. The deadline may have passed while the operator was down, and the change
    /// is not to blame for that.
    fn leave_time(&mut self) {
        let (Deadline::EachPhase(seconds) | Deadline::Overall(seconds)) = self.rules.deadline;
        let earliest = self.pass.now - (seconds - EFFECT_SECONDS).max(0);
        self.state.deadline_from = self.state.deadline_from.map(|from| from.max(earliest));
    }

    fn enter(&mut self, phase: Phase) {
        (self.state.phase, self.state.waiting_since) = (phase, None);
        if matches!(self.rules.deadline, Deadline::EachPhase(_)) {
            self.state.deadline_from = None;
        }
        match phase {
            Phase::Work => {
                self.leave_time();
                // Such a change begins only with its first step, or the verdict that it waits for would be its own.
                if self.next_change().is_some_and(|(_, change)| change.order == Order::AfterEffect) {
                    self.note_applied();
                }
            }
            Phase::Verify => self.leave_time(),
            Phase::Held => self.state.was_held = true,
            Phase::Idle => self.transition = Some(Transition::Finished),
            _ => {}
        }
    }
}
