//! The machine's steps that get pods off a node.

use super::machine::{Machine, Move};
use super::{Delay, Readiness, clearance, kueue, slinky};
use crate::hash::fingerprint;
use crate::model::history::{Happening, Hit};
use crate::plan::Purpose;
use crate::plan::jobs::eviction::{self, Workloads, leaves_by_itself};
use crate::plan::jobs::gangs::is_at_stake;
use crate::plan::jobs::notices::time_told;
use crate::plan::jobs::unevictable::{self, Method};
use crate::plan::jobs::{OnJobs, Rules, dry_run};
use crate::plan::node::{Clearance, Failure, Phase, Timing, clock};
use crate::plan::status::rfc3339;
use crate::snapshot::{Slurm, WorkloadPod};

/// Bounds a node's record. A kubelet runs 110 pods unless it is told otherwise.
const MOST_HITS: usize = 110;

impl<'a> Machine<'_, 'a> {
    /// Holds evictions back on a node that is to go back into service, or that has a pod which may not be evicted.
    pub(super) fn hold_back(&mut self, rules: &Rules, workloads: &Workloads<'a>) -> Option<Move> {
        let (phase, can_withdraw) = (self.state.phase, self.state.can_withdraw());
        let pods = workloads.must_go(rules, self.state.started);
        let is_empty = pods.iter().all(|pod| leaves_by_itself(pod)) && workloads.heads(self.pass, rules).is_empty();
        if phase == Phase::Work || (phase != Phase::Drain && is_empty) {
            return None;
        }
        if let Some(wait) = self.suspension() {
            return Some(Move::Withdraw(wait));
        }
        if self.changes().iter().any(|change| change.timing == Timing::Down) {
            return None;
        }
        if let Some(next) = kueue::hold_back(self.pass, &self.state, self.draft) {
            return Some(next);
        }
        let terms = self.limits.terms(rules.vendor, self.member, self.draft);
        let protected = workloads.protected(self.pass);
        if let Some(wait) = protected.first().and_then(|(_, pod)| terms.protection(self.pass, self.draft, pod)) {
            return Some(if can_withdraw && !terms.fences && self.state.timing != Timing::Urgent {
                Move::Withdraw(wait)
            } else {
                Move::Spare(wait)
            });
        }
        let wait = unevictable::wait(self.pass, rules, workloads)?;
        match rules.on_jobs {
            _ if can_withdraw && self.state.timing != Timing::Urgent => Some(Move::Withdraw(wait)),
            _ if self.state.timing.is_repair() => Some(Move::Spare(wait)),
            OnJobs::Await | OnJobs::AwaitUntil(_) | OnJobs::LetEnd => Some(Move::Spare(wait)),
            // The node cannot go back as it is, so its eviction fails and says why.
            OnJobs::Evict => None,
        }
    }

    fn evict_pods(&mut self, rules: &Rules, pods: &[&WorkloadPod]) {
        let purposes: Vec<_> = self.changes().iter().map(|change| change.purpose.clone()).collect();
        let node = &self.draft.node.name;
        if self.note_hits(rules, pods) {
            eviction::evict(self.pass, rules, pods, node, &clearance::cause(node, &purposes));
        } else if self.draft.stored.evicting.is_empty() {
            // The time that pods have to go begins with their eviction.
            self.state.waiting_since = None;
        }
    }

    /// Puts the jobs among these pods on record for the history, and says whether the cluster has them there. The record
    /// comes first, or a crash in between would leave no trace of a pod that ends at once.
    fn note_hits(&mut self, rules: &Rules, pods: &[&WorkloadPod]) -> bool {
        let (gangs, going, mut is_stored) = (self.pass.gangs(), eviction::about_to_go(self.pass, pods), true);
        let is_job = |pod: &&&WorkloadPod| {
            is_at_stake(&self.pass.gpu_users, pod, rules.vendor)
                || (self.state.heads.contains(&pod.uid) && !pod.usage.terminating)
        };
        for pod in pods.iter().filter(is_job) {
            let job = self.pass.snapshot.jobs.as_ref().and_then(|jobs| jobs.get(&pod.path()));
            let hit = Hit {
                namespace: pod.namespace.clone(),
                job: gangs.name(pod).into(),
                pod: pod.name.clone(),
                gpus: job
                    .filter(|_| !self.state.heads.contains(&pod.uid))
                    .map_or(0, |job| self.pass.gpu_users.size_of(job)),
                is_held_back: !going.contains(pod),
            };
            let is_its = |found: &Hit| found.namespace == pod.namespace && found.pod == pod.name;
            let first = self.draft.entry_of(self.pass.now, &self.state, Happening::Evicted);
            let entry = self.draft.record.evicting.get_or_insert(Box::new(first));
            if !hit.is_held_back && entry.jobs.iter().all(|found| found.is_held_back) {
                entry.time = self.pass.now;
            }
            let is_on_record = |found: &Hit| is_its(found) && !found.is_held_back;
            let is_safe = hit.is_held_back || self.draft.stored.evicting.iter().any(is_on_record);
            match entry.jobs.iter().position(is_its) {
                Some(place) => entry.jobs[place].is_held_back = hit.is_held_back,
                None if entry.jobs.len() < MOST_HITS => entry.jobs.push(hit),
                None => continue,
            }
            is_stored &= is_safe;
        }
        is_stored
    }

    /// Puts the node's jobs on record, and says whether one has come that has had no notice. Its annotation alone would not
    /// do, since a tenant could remove that again and again.
    fn note_newcomers(&mut self, jobs: &[&'a WorkloadPod]) -> bool {
        let gangs = self.pass.gangs();
        let mark = |pod: &WorkloadPod| fingerprint(&gangs.id(pod).map_or(pod.uid.clone(), |id| format!("{id:?}")));
        let is_told = |pod: &'a WorkloadPod| {
            let mates = gangs.with(pod).into_iter().flat_map(|(_, gang)| gang.pods.iter().map(|mate| &mate.pod));
            mates.chain([pod]).any(|pod| time_told(pod).is_some())
        };
        let mut has_newcomer = false;
        for pod in jobs {
            has_newcomer |= self.state.jobs.len() < MOST_HITS && self.state.jobs.insert(mark(pod)) && !is_told(pod);
        }
        has_newcomer
    }

    /// What planned work waits for before it evicts jobs that have pods on other nodes, or that get notice.
    fn await_clearance(&mut self, rules: &Rules, workloads: &Workloads<'a>) -> Option<String> {
        let mut jobs = workloads.at_stake(rules.vendor);
        let heads = workloads.heads(self.pass, rules);
        self.state.heads = heads.iter().map(|pod| pod.uid.clone()).collect();
        jobs.extend(heads);
        self.readiness = Readiness::Free;
        if self.state.timing != Timing::Planned || jobs.is_empty() {
            return None;
        }
        let (gangs, notice) = (self.pass.gangs(), self.limits.planned_terms(rules.vendor, self.draft).notice);
        let has_new_job = notice > 0 && self.note_newcomers(&jobs);
        // A forecast begins where the notice has run out.
        if has_new_job && self.state.clearance.is_some() && self.pass.purpose != Purpose::Preview {
            // The notice is given anew, so that this job gets all of it.
            (self.state.clearance, self.readiness) = (None, Readiness::Held);
            return Some("its jobs to be told".into());
        }
        let (pods, is_gang) =
            (workloads.must_go(rules, self.state.started), jobs.iter().any(|pod| gangs.id(pod).is_some()));
        // It comes before the notice, and again when that has run out.
        let is_next = match self.state.clearance {
            Some(Clearance::At(time)) => time <= self.pass.now,
            clearance => clearance.is_none(),
        };
        if is_next && (is_gang || pods.len() > 1) && !dry_run::is_answered(self.pass, &pods) {
            self.readiness = Readiness::Unknown;
            return Some("the dry run of its evictions".into());
        }
        let what = match self.state.clearance {
            Some(Clearance::At(time)) if !self.pass.has_come(time) => {
                format!("the notice to its jobs to run out at {}", rfc3339(time))
            }
            None | Some(Clearance::At(_)) if is_gang => "the other nodes of its job".into(),
            None if notice > 0 => "its jobs to be told".into(),
            _ => return None,
        };
        self.readiness = Readiness::Waiting;
        Some(what)
    }

    /// Lets a node that is empty begin its work, if it has a slot and its rollout goes on.
    fn begin_work(&self) -> Move {
        if self.state.timing != Timing::Planned || !self.state.can_withdraw() {
            return Move::Enter(Phase::Work);
        }
        match &self.member.delay {
            Some(Delay::Halt(what)) => Move::Withdraw(what.into()),
            // Its job has gone already, and would be evicted again if it came back.
            Some(Delay::NoSlot(what)) if self.state.clearance.is_some() && !self.member.is_skipped => {
                self.closed_gate().map_or_else(|| Move::Spare(what.into()), Move::Withdraw)
            }
            Some(Delay::NoSlot(what)) => self.suspension().map_or_else(|| Move::Spare(what.into()), Move::Withdraw),
            None => self.closed_gate().map_or(Move::Enter(Phase::Work), Move::Withdraw),
        }
    }

    pub(super) fn await_jobs(&mut self, rules: &Rules, workloads: &Workloads) -> Move {
        let (jobs, seconds) = (workloads.jobs(rules), rules.settings.wait_for_completion.timeout_seconds);
        if jobs.is_empty() || self.timed_out(seconds) {
            self.state.has_skipped_wait = self.changes().iter().any(|change| change.may_hang_jobs);
            return Move::Enter(Phase::Evict);
        }
        Move::WaitAsAsked(format!("{} to finish", eviction::describe(self.pass, &jobs)))
    }

    /// Evicts the pods that must go, and returns nothing once they have gone.
    pub(super) fn clear(&mut self, rules: &Rules, workloads: &Workloads) -> Option<Move> {
        let seconds = rules.settings.pod_deletion.eviction.timeout_seconds;
        let pods = workloads.must_go(rules, self.state.started);
        if pods.is_empty() {
            return None;
        }
        let named = eviction::describe(self.pass, &pods);
        let are_ending = pods.iter().all(|pod| pod.usage.terminating);
        let what = match pods.iter().all(|pod| leaves_by_itself(pod)) {
            _ if are_ending => format!("{named} to finish terminating"),
            true => format!("{named} to end"),
            false => format!("{named} to be evicted"),
        };
        Some(if let Some(pod) = unevictable::among(self.pass, &pods, rules, Method::PodDeletion) {
            Move::Fail(Failure::Unevictable, pod.to_string())
        } else if self.state.timing.is_repair() {
            // A repair has nothing to go back to, so it waits for as long as a disruption budget refuses.
            self.evict_pods(rules, &pods);
            Move::Spare(what.into())
        } else if self.timed_out(seconds) {
            Move::Fail(Failure::EvictionTimedOut, format!("{named} did not go within {seconds} s"))
        } else {
            self.evict_pods(rules, &pods);
            Move::WaitAsAsked(what)
        })
    }

    pub(super) fn evict(&mut self, rules: &Rules, workloads: &Workloads<'a>) -> Move {
        if self.state.has_skipped_wait && !workloads.jobs(rules).is_empty() {
            return Move::Enter(Phase::AwaitJobs);
        }
        if let Some(what) = self.await_clearance(rules, workloads) {
            return Move::Spare(what.into());
        }
        let undrained = workloads.select(|pod| pod.usage.slurm == Some(Slurm::Idle) && !pod.usage.terminating);
        if !undrained.is_empty() && !self.pass.has_come(self.state.started.saturating_add(slinky::DRAIN_SECONDS)) {
            return Move::Spare("Slurm to drain it".into());
        }
        match self.clear(rules, workloads) {
            None => self.begin_work(),
            Some(Move::Fail(..)) if rules.settings.drain.enable => Move::Enter(Phase::Drain),
            Some(next) => next,
        }
    }

    pub(super) fn drain(&mut self, rules: &Rules, workloads: &Workloads<'a>) -> Move {
        if !workloads.heads(self.pass, rules).is_empty()
            && let Some(what) = self.await_clearance(rules, workloads)
        {
            return Move::Spare(what.into());
        }
        let (settings, gpu_users) = (&rules.settings.drain, workloads.gpu_users(rules));
        let mut pods = workloads.drained(rules, clock(&mut self.state.waiting_since, self.pass.now));
        let (leaving, spared): (Vec<_>, Vec<_>) =
            gpu_users.iter().filter(|pod| !pods.contains(pod)).partition(|pod| leaves_by_itself(pod));
        pods.extend(leaving);
        if !settings.enable && !gpu_users.is_empty() {
            return Move::Enter(Phase::Evict);
        }
        if !settings.enable || (pods.is_empty() && spared.is_empty()) {
            return self.begin_work();
        }
        let (named, seconds) = (eviction::describe(self.pass, &pods), settings.eviction.timeout_seconds);
        let why = if !spared.is_empty() {
            format!("{} uses a GPU, and a drain would leave it running", eviction::describe(self.pass, &spared))
        } else if let Some(pod) = unevictable::among(self.pass, &pods, rules, Method::Drain) {
            pod.to_string()
        } else if !self.state.timing.is_repair() && self.timed_out(seconds) {
            format!("the drain took over {seconds} s, waiting for {named}")
        } else {
            self.evict_pods(rules, &pods);
            return Move::WaitAsAsked(format!("{named} to be drained"));
        };
        // The failure is that of the eviction which has led to the drain.
        let is_refused = unevictable::among(self.pass, &gpu_users, rules, Method::PodDeletion).is_some();
        Move::Fail(if is_refused { Failure::Unevictable } else { Failure::EvictionTimedOut }, why)
    }
}
