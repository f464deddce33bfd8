//! The state machine of one node, for either vendor and any cause. Each plan moves a node one step, in one write.

use super::eviction::{self, LISTING, Workloads, leaves_by_itself};
use super::failures::Record;
use super::limits::Limits;
use super::request::Entry;
use super::unevictable::{self, Method};
use super::{Check, Failure, OnJobs, Phase, RETRY, Repair, Rules, Spelling, admission, tasks};
use crate::model::keys::upgrade::WAITING_SINCE;
use crate::model::keys::{ADMITTED_FOR, GROUP, PROTECTED_SINCE};
use crate::plan::Pass;
use crate::plan::draft::Draft;
use crate::plan::status::{Wait, shorten};
use crate::snapshot::WorkloadPod;

const EVENT: &str = "GPUDriverUpgrade";
const VERIFICATION_SECONDS: i64 = 600;
/// How long a kubelet may go on retrying a pull or a start.
const TROUBLE_SECONDS: i64 = 600;
/// How long to wait for a new driver before rebooting, as AMD's operator does. A driver that cannot be unloaded is
/// replaced only by a reboot.
const SWAP_SECONDS: i64 = 3600;

/// Stored in place of the start time while a node waits for protected pods. Its deadline then counts from when they
/// have gone.
const STOPPED_CLOCK: &str = "stopped";

enum Step {
    Stay,
    /// The node waits until the vendor's deadline.
    Wait(String),
    /// The node waits for as long as the policy says.
    WaitAsAsked(String),
    /// The node waits with its clock stopped, while a protected pod runs or a repair is verified.
    Spare(Wait),
    /// The node is opened again before its work has begun.
    Withdraw(Wait),
    Enter(Phase),
    Fail(Failure, String),
    /// The node wants a slot in the budget.
    Ask,
}

pub struct Machine<'m, 'a> {
    pub pass: &'m mut Pass<'a>,
    pub spelling: &'static dyn Spelling,
    pub limits: &'m Limits,
    pub rules: &'m Rules,
    pub is_rollback: bool,
    /// Whether the new driver has failed too often for another node to get it.
    pub is_halted: bool,
    pub entry: &'m mut Entry<'a>,
    pub draft: &'m mut Draft<'a>,
    pub record: &'m mut Record,
}

/// Takes an admitted node in.
pub fn start(spelling: &dyn Spelling, entry: &mut Entry, draft: &mut Draft, is_rollback: bool, now: i64) {
    let keys = spelling.keys();
    if !entry.observed.has_failed() && draft.annotation(keys.failure).is_none() {
        draft.set_flag(keys.untouched, true);
    }
    draft.apply(&entry.request.on_start);
    draft.set_annotation(ADMITTED_FOR, Some(&entry.purpose_mark().unwrap_or_default()));
    entry.phase = Phase::Fence;
    spelling.write(draft, Phase::Fence, now);
    let lead = if entry.request.work.is_some() { "The driver upgrade has started: the" } else { "The" };
    draft.announce(false, EVENT, format!("{lead} node is being emptied for {}", entry.purpose(is_rollback)));
}

impl<'a> Machine<'_, 'a> {
    /// Says whether the node asks to be admitted.
    pub fn advance(&mut self) -> bool {
        if self.entry.observed == Phase::Idle {
            self.rest();
        }
        loop {
            let (phase, stored) = (self.entry.phase, self.spelling.read(self.draft));
            let (what, is_asked) = match self.step(phase) {
                Step::Stay => return false,
                Step::Ask => return true,
                Step::Wait(what) => (what, false),
                Step::WaitAsAsked(what) => (what, true),
                Step::Spare(wait) if self.draft.node.ready => {
                    self.spare(wait);
                    return false;
                }
                Step::Spare(wait) => (wait.what, true),
                Step::Withdraw(wait) => {
                    self.withdraw(wait);
                    return false;
                }
                Step::Fail(failure, why) => {
                    self.fail(failure, why);
                    return false;
                }
                Step::Enter(next) => {
                    self.enter(next);
                    // A phase that the vendor has no name for would be forgotten, so it is gone through at once.
                    if next == Phase::Idle || self.spelling.read(self.draft) != stored {
                        return false;
                    }
                    continue;
                }
            };
            self.wait(what, is_asked);
            return false;
        }
    }

    fn step(&mut self, phase: Phase) -> Step {
        let (request, has_cause) = (&self.entry.request, self.entry.has_cause());
        // A node that has failed is opened by nothing but passing, also when it is tried again.
        let must_pass =
            || self.spelling.has_own_fence(self.draft) || self.draft.annotation(self.spelling.keys().failure).is_some();
        if matches!(phase, Phase::Fence | Phase::AwaitJobs)
            && has_cause
            && let Some(wait) = self.suspension()
        {
            return Step::Withdraw(wait);
        }
        match (&self.entry.repair, phase) {
            (Some(Repair::Release), _) if phase.has_started() => return Step::Enter(Phase::Idle),
            (Some(Repair::Verify(what)), _) if phase.is_in_progress() => {
                self.spelling.let_operands_in(self.draft);
                return Step::Spare(what.into());
            }
            (Some(Repair::Empty { .. }), Phase::Work) if request.reboot.is_some() => return Step::Enter(Phase::Reboot),
            // The health planner gives up a node whose repair has failed.
            (Some(_), Phase::Failed(_)) => return Step::Stay,
            _ => {}
        }
        match (phase, &request.hold) {
            (Phase::Idle, _) if has_cause => Step::Enter(Phase::Pending),
            (Phase::Idle, _) => Step::Stay,
            (Phase::Pending, _) if has_cause || must_pass() => Step::Ask,
            (Phase::Pending, _) => request.driver.lacks().cloned().map_or(Step::Enter(Phase::Idle), Step::Wait),
            // The change was taken back in time.
            (Phase::Fence, _) if !has_cause && !must_pass() => Step::Enter(Phase::Idle),
            (Phase::Fence | Phase::AwaitJobs | Phase::Evict | Phase::Drain, _) if !has_cause => {
                Step::Enter(Phase::Work)
            }
            (Phase::Fence | Phase::AwaitJobs | Phase::Evict | Phase::Drain | Phase::Work, Some(hold)) => {
                Step::Wait(hold.clone())
            }
            (Phase::Fence, None) => {
                self.spelling.fence(self.draft);
                Step::Enter(Phase::AwaitJobs)
            }
            (Phase::AwaitJobs, None) => self.with_workloads(Self::await_jobs),
            (Phase::Evict, None) => self.with_workloads(Self::evict),
            (Phase::Drain, None) => self.with_workloads(Self::drain),
            (Phase::Work, None) if has_cause => self.with_workloads(Self::work),
            (Phase::Work, None) => self.await_driver(),
            (Phase::Reboot, _) if request.reboot.is_some() => self.with_workloads(Self::reboot),
            (Phase::Reboot, _) if !self.draft.node.ready => Step::Wait("the node to be ready".into()),
            (Phase::Reboot, _) => Step::Enter(Phase::Work),
            // The node is still empty, so a change that came meanwhile costs least now.
            (Phase::Verify, _) if has_cause => Step::Enter(Phase::Work),
            (Phase::Verify, _) => self.verify(),
            (Phase::Release, _) => Step::Enter(Phase::Idle),
            (Phase::Failed(failure), _) => self.recover(failure),
        }
    }

    /// Runs a step that looks at the node's pods, once the node is fenced and they have been listed.
    fn with_workloads(&mut self, step: fn(&mut Self, &Rules, &Workloads<'a>) -> Step) -> Step {
        if !self.spelling.is_fenced(self.draft) {
            self.spelling.fence(self.draft);
            return Step::Wait("its cordon or taint to be set".into());
        }
        match Workloads::of(self.pass, &self.draft.node.name) {
            Some(workloads) => {
                let rules = self.rules.for_node(&self.entry.request);
                self.hold_back(&rules, &workloads).unwrap_or_else(|| step(self, &rules, &workloads))
            }
            None => Step::Wait(LISTING.into()),
        }
    }

    /// What opens the node again, if it was admitted on terms that no longer hold.
    fn suspension(&self) -> Option<Wait> {
        if !self.spelling.keys().can_withdraw(self.draft) {
            return None;
        }
        let admitted_for = self.draft.annotation(ADMITTED_FOR);
        admission::suspension(self.limits, self.rules, self.entry, self.draft).or(match self.entry.purpose_mark() {
            Some(_) if self.is_halted && self.entry.repair.is_none() => Some("failed nodes to recover".into()),
            // Another driver has not been pulled, and has passed no canary.
            Some(driver) if admitted_for.is_some_and(|other| other != driver) => {
                Some("its turn for another change".into())
            }
            _ => None,
        })
    }

    /// Holds evictions back on a node that is to be opened again, or that has a pod which may not be evicted.
    fn hold_back(&mut self, rules: &Rules, workloads: &Workloads) -> Option<Step> {
        let phase = self.entry.phase;
        let would_evict =
            phase == Phase::Drain || workloads.must_go(rules, self.started()).iter().any(|pod| !leaves_by_itself(pod));
        if phase == Phase::Work || !would_evict {
            return None;
        }
        if let Some(wait) = self.suspension() {
            return Some(Step::Withdraw(wait));
        }
        let terms = self.limits.terms(self.spelling.vendor(), self.entry, self.draft);
        let can_withdraw = self.spelling.keys().can_withdraw(self.draft);
        if self.entry.request.awaits_load {
            return None;
        }
        let protected = workloads.protected(self.pass);
        if let Some(wait) = protected.first().and_then(|pod| terms.protection(self.pass, self.draft, &pod.path())) {
            return Some(if can_withdraw && !terms.fences { Step::Withdraw(wait) } else { Step::Spare(wait) });
        }
        let wait = unevictable::wait(self.pass, rules, workloads)?;
        match rules.on_jobs {
            _ if can_withdraw && self.entry.repair.is_none() => Some(Step::Withdraw(wait)),
            OnJobs::Await => Some(Step::Spare(wait)),
            // The node cannot be opened as it is, so its eviction fails and says why.
            OnJobs::Evict => None,
        }
    }

    fn spare(&mut self, wait: Wait) {
        let keys = self.spelling.keys();
        self.draft.set_annotation(keys.since, Some(STOPPED_CLOCK));
        self.draft.set_annotation(keys.evicting_since, None);
        self.entry.waiting_for = wait;
    }

    fn withdraw(&mut self, wait: Wait) {
        self.spelling.withdraw(self.draft, self.pass.now);
        self.draft.set_annotation(ADMITTED_FOR, None);
        self.draft.announce(false, EVENT, format!("The node is open again, and waits for {}", wait.what));
        (self.entry.phase, self.entry.waiting_for) = (Phase::Pending, wait);
    }

    fn evict_pods(&mut self, rules: &Rules, pods: &[&WorkloadPod]) {
        let why =
            format!("the node {} is being emptied for {}", self.draft.node.name, self.entry.purpose(self.is_rollback));
        eviction::evict(self.pass, rules, pods, &why);
    }

    fn await_jobs(&mut self, rules: &Rules, workloads: &Workloads) -> Step {
        let (jobs, seconds) = (workloads.jobs(rules), rules.settings.wait_for_completion.timeout_seconds);
        if jobs.is_empty() || self.entry.repair.is_some() || self.pass.timed_out(self.draft, WAITING_SINCE, seconds) {
            return Step::Enter(Phase::Evict);
        }
        Step::WaitAsAsked(format!("{} to finish", eviction::describe(self.pass, &jobs)))
    }

    /// Evicts the pods that must go, and returns nothing once they have gone. The clock is left on a node whose time
    /// has run out.
    fn clear(&mut self, rules: &Rules, workloads: &Workloads) -> Option<Step> {
        let (clock, seconds) =
            (self.spelling.keys().evicting_since, rules.settings.pod_deletion.eviction.timeout_seconds);
        let pods = workloads.must_go(rules, self.started());
        if pods.is_empty() {
            return None;
        }
        let named = eviction::describe(self.pass, &pods);
        Some(if let Some(pod) = unevictable::among(self.pass, &pods, rules, Method::PodDeletion) {
            self.draft.set_annotation(clock, None);
            Step::Fail(Failure::Eviction, pod.to_string())
        } else if self.pass.timed_out(self.draft, clock, seconds) {
            Step::Fail(Failure::Eviction, format!("{named} did not go within {seconds} s"))
        } else {
            self.evict_pods(rules, &pods);
            Step::WaitAsAsked(format!("{named} to be evicted"))
        })
    }

    fn started(&self) -> i64 {
        self.draft.annotation(self.spelling.keys().since).and_then(|time| time.parse().ok()).unwrap_or(i64::MAX)
    }

    fn evict(&mut self, rules: &Rules, workloads: &Workloads) -> Step {
        match self.clear(rules, workloads) {
            None => Step::Enter(Phase::Work),
            Some(Step::Fail(..)) if rules.settings.drain.enable => Step::Enter(Phase::Drain),
            Some(step) => step,
        }
    }

    fn drain(&mut self, rules: &Rules, workloads: &Workloads) -> Step {
        let (clock, settings) = (self.spelling.keys().evicting_since, &rules.settings.drain);
        let started = self.draft.annotation(clock).and_then(|time| time.parse().ok()).unwrap_or(i64::MAX);
        let (mut pods, gpu_users) = (workloads.drained(rules, started), workloads.gpu_users(rules));
        let (leaving, spared): (Vec<_>, Vec<_>) =
            gpu_users.iter().filter(|pod| !pods.contains(pod)).partition(|pod| leaves_by_itself(pod));
        pods.extend(leaving);
        if !settings.enable || (pods.is_empty() && spared.is_empty()) {
            return Step::Enter(Phase::Work);
        }
        let (named, seconds) = (eviction::describe(self.pass, &pods), settings.eviction.timeout_seconds);
        self.draft.since(clock, self.pass.now);
        let failure = if !spared.is_empty() {
            format!("{} uses a GPU, and a drain would leave it running", eviction::describe(self.pass, &spared))
        } else if let Some(pod) = unevictable::among(self.pass, &pods, rules, Method::Drain) {
            pod.to_string()
        } else if self.pass.timed_out(self.draft, clock, seconds) {
            format!("the drain took over {seconds} s, waiting for {named}")
        } else {
            self.evict_pods(rules, &pods);
            return Step::WaitAsAsked(format!("{named} to be drained"));
        };
        // `recover` takes a clock that is left for an eviction that timed out, and waits for the pods to go.
        if unevictable::among(self.pass, &gpu_users, rules, Method::PodDeletion).is_some() {
            self.draft.set_annotation(clock, None);
        }
        Step::Fail(Failure::Eviction, failure)
    }

    /// The only place that takes a working driver from a node. Other causes act by themselves once it is empty.
    fn work(&mut self, rules: &Rules, workloads: &Workloads) -> Step {
        if !workloads.gpu_users(rules).is_empty() {
            return Step::Enter(Phase::AwaitJobs);
        }
        let Some(work) = &self.entry.request.work else { return Step::Wait("the change to be made".into()) };
        // The record comes first, or a crash in between would let the old validator pass the new driver.
        let untouched = self.spelling.keys().untouched;
        if self.draft.node.annotations.get(untouched).is_some() {
            self.draft.set_flag(untouched, false);
            return Step::Stay;
        }
        self.draft.apply(&work.edit);
        for pod in work.delete.iter().filter(|pod| !pod.terminating) {
            let key = self.pass.delete_pod(pod, "its node's driver is being replaced");
            if self.pass.snapshot.rejections.contains_key(&key) {
                self.entry.refused = Some(key);
            }
        }
        Step::Wait(work.awaits.clone().unwrap_or_else(|| "its labels to be changed".into()))
    }

    fn await_driver(&mut self) -> Step {
        let (request, since) = (&self.entry.request, self.spelling.keys().since);
        match &request.driver {
            _ if !self.draft.node.ready => Step::Wait("the node to be ready".into()),
            Check::Passed if request.reboot.is_some() => Step::Enter(Phase::Reboot),
            Check::Passed => Step::Enter(Phase::Verify),
            Check::Failed(why) => Step::Fail(Failure::Other, why.clone()),
            Check::Troubled(what, created) => match self.pass.has_come(created.saturating_add(TROUBLE_SECONDS)) {
                true => Step::Fail(Failure::Other, format!("waited {TROUBLE_SECONDS} s for {what}")),
                false => Step::Wait(what.clone()),
            },
            Check::Waiting(what) => {
                match request.reboot.is_some() && self.pass.timed_out(self.draft, since, SWAP_SECONDS) {
                    true => Step::Enter(Phase::Reboot),
                    false => Step::Wait(what.clone()),
                }
            }
        }
    }

    /// A node that failed may have been opened to jobs since it was emptied.
    fn reboot(&mut self, rules: &Rules, workloads: &Workloads) -> Step {
        if let Some(step) = self.clear(rules, workloads) {
            return step;
        }
        match self.entry.request.reboot.take().map(|pod| tasks::run(self.pass, *pod)) {
            Some(Err(why)) => Step::Fail(Failure::Reboot, why),
            _ => Step::Wait("the node to reboot".into()),
        }
    }

    /// What the node has still to show. Operands that are older than its driver are restarted on the way.
    fn unverified(&mut self) -> Option<String> {
        let request = &self.entry.request;
        let not_ready = (!self.draft.node.ready).then(|| "the node to be ready".into());
        not_ready.or_else(|| request.driver.lacks().cloned()).or_else(|| {
            request.stale.iter().for_each(|pod| _ = self.pass.delete_pod(pod, "it is older than its node's driver"));
            let restarted = request.stale.first().map(|pod| format!("the pod {} to be restarted", pod.name));
            restarted.or_else(|| request.unverified.clone())
        })
    }

    fn verify(&mut self) -> Step {
        match self.unverified() {
            None => Step::Enter(Phase::Release),
            Some(what)
                if self.pass.timed_out(self.draft, self.spelling.keys().verifying_since, VERIFICATION_SECONDS) =>
            {
                Step::Fail(Failure::Other, format!("waited {VERIFICATION_SECONDS} s for {what}"))
            }
            Some(what) => Step::WaitAsAsked(what),
        }
    }

    /// A failed node goes on by itself once it passes, or once there is something new to try and nothing in its way.
    fn recover(&mut self, failure: Failure) -> Step {
        let (request, retry) = (&self.entry.request, format!("the label {}={RETRY}", self.spelling.keys().retry));
        if request.is_retried {
            return Step::Ask;
        }
        let owes_reboot = request.reboot.is_some();
        let can_reboot = owes_reboot && request.driver == Check::Passed && failure != Failure::Reboot;
        if !self.entry.has_cause() && !can_reboot {
            let missing = self.unverified().or_else(|| owes_reboot.then(|| format!("a reboot, or {retry}")));
            return missing.map_or(Step::Enter(Phase::Release), Step::Wait);
        }
        let Some(workloads) = Workloads::of(self.pass, &self.draft.node.name) else {
            return Step::Wait(LISTING.into());
        };
        let rules = self.rules.for_node(request);
        let pods = workloads.must_go(&rules, self.started());
        let was_tried = self.draft.annotation(self.spelling.keys().evicting_since).is_some();
        if !pods.is_empty() && (was_tried || unevictable::on(self.pass, &rules, &workloads, &[]).is_some()) {
            return Step::Wait(format!("{} to go, or {retry}", eviction::describe(self.pass, &pods)));
        }
        Step::Ask
    }

    fn wait(&mut self, what: String, is_asked: bool) {
        let (phase, keys) = (self.entry.phase, self.spelling.keys());
        // No job ends on a node that is dead, however long the policy would wait.
        let is_alive = self.draft.node.ready;
        let what = if is_asked && !is_alive { format!("the node to be ready, and {what}") } else { what };
        match self.spelling.deadline(is_asked && is_alive).filter(|_| phase.is_in_progress()) {
            None if phase.is_in_progress() => {
                self.draft.set_annotation(keys.since, None);
                self.entry.waiting_for = what.into();
            }
            Some(seconds) if self.pass.timed_out(self.draft, keys.since, seconds) => {
                if is_asked {
                    self.draft.since(keys.evicting_since, self.pass.now);
                }
                let failure = if phase == Phase::Reboot { Failure::Reboot } else { Failure::Other };
                self.fail(failure, format!("after {} minutes it still waits for {what}", seconds / 60));
            }
            _ => self.entry.waiting_for = what.into(),
        }
    }

    fn enter(&mut self, phase: Phase) {
        let untouched = self.spelling.keys().untouched;
        self.entry.phase = phase;
        if phase == Phase::Idle {
            let note = match self.entry.request.installed {
                _ if self.draft.flag(untouched) => "The node is open again".into(),
                Some(version) => format!("The driver upgrade is done: the node runs {version}"),
                None => "The driver upgrade is done".into(),
            };
            if self.entry.observed.has_started() && self.entry.repair.is_none() {
                self.draft.announce(false, EVENT, note);
            }
            return self.rest();
        }
        if phase == Phase::Work && self.entry.request.work.is_some() {
            self.draft.set_flag(untouched, false);
        }
        self.spelling.write(self.draft, phase, self.pass.now);
    }

    /// Leaves nothing of a disruption on the node. This also runs when a person has marked the node as done.
    fn rest(&mut self) {
        let (request, node) = (&self.entry.request, self.draft.node);
        self.spelling.release(self.draft, request.shows_state);
        self.draft.set_annotation(ADMITTED_FOR, None);
        if !self.entry.has_cause() {
            [GROUP, PROTECTED_SINCE].into_iter().for_each(|key| self.draft.set_annotation(key, None));
        }
        match request.revision.as_ref().filter(|_| request.has_crashed) {
            Some(revision) => _ = self.record.add(node, revision),
            None => self.record.remove(node),
        }
    }

    fn fail(&mut self, failure: Failure, why: String) {
        let (keys, why) = (self.spelling.keys(), shorten(why));
        let is_the_drivers = failure != Failure::Eviction && !self.draft.flag(keys.untouched);
        let revision = self.entry.request.revision.as_ref().filter(|_| is_the_drivers);
        // The record comes first, since the node may be deleted as soon as it says that it has failed.
        if revision.is_some_and(|revision| !self.record.add(self.draft.node, revision)) {
            return;
        }
        self.entry.phase = Phase::Failed(failure);
        self.spelling.write(self.draft, self.entry.phase, self.pass.now);
        self.draft.set_annotation(keys.failure, Some(&why));
        let what = if self.entry.repair.is_some() { "repair" } else { "driver upgrade" };
        self.draft.announce(true, EVENT, format!("The {what} failed: {why}"));
    }
}
