//! Nodes that share an upgrade policy and a budget, with their requests and what this plan has made of them.

use super::{Cause, Change, Gate, Mandate, Next, Request};
use crate::api::UpgradeRules;
use crate::model::Key;
use crate::plan::Pass;
use crate::plan::jobs::{OnJobs, Rules, unevictable};
use crate::plan::node::{Disruption, Draft, Phase, Timing};
use crate::plan::status::Wait;
use crate::snapshot::Scratch;

/// The index of a pool, and of a member in it.
pub type MemberId = (usize, usize);

pub struct Pool<'a> {
    pub rules: Rules,
    pub members: Vec<Member<'a>>,
    /// What planned work waits for while too many nodes have failed.
    pub halt: Option<String>,
    /// How many more nodes may start a change whose gate is `Gate::Canary`.
    pub canaries_left: usize,
    /// Whether the images that the nodes are to pull have worked on one of them.
    pub has_proven_images: bool,
    /// A node that has waited too long to be admitted, and for what.
    pub blocked: Option<(usize, String)>,
}

impl<'a> Pool<'a> {
    pub fn new(rules: Rules, members: Vec<Member<'a>>) -> Self {
        Self { rules, members, halt: None, canaries_left: 0, has_proven_images: false, blocked: None }
    }

    /// Whether any node waits for a halt to end.
    pub fn holds_work_up(&self) -> bool {
        self.halt.is_some() && self.members.iter().any(|member| member.phase == Phase::Pending)
    }
}

pub fn members<'p, 'a>(pools: &'p [Pool<'a>]) -> impl Iterator<Item = (MemberId, &'p Member<'a>)> {
    let pools = pools.iter().enumerate();
    pools.flat_map(|(index, pool)| pool.members.iter().enumerate().map(move |(place, member)| ((index, place), member)))
}

/// How a node's driver and validator stand.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Fitness {
    #[default]
    Fit,
    Unproven,
    /// The driver has tried to start and failed, so the node has little to lose.
    Failing,
}

/// The one report of what has happened to a node in a plan.
#[derive(Clone, Debug, PartialEq)]
pub enum Transition {
    /// The node has been admitted for these purposes.
    Started(Vec<String>),
    /// Another tool had lifted the fence.
    Refenced,
    /// The node is back in service unchanged, and waits for this.
    Withdrawn(String),
    Finished,
    /// The node did not work before its change, and is back as it was, since this has not happened.
    NoBetter(String),
    Failed(String),
}

/// How near an admitted node is to evicting its jobs.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Readiness {
    /// The node's pods have not been looked at in this plan.
    #[default]
    Unknown,
    /// The node waits for a job to end.
    Held,
    /// The node waits only for its clearance, or for the time in that.
    Waiting,
    Free,
}

/// What keeps a node that has been emptied from beginning its work. A job's nodes are emptied at one time, though they
/// may be more than `maxParallelUpgrades`.
#[derive(Clone)]
pub enum Delay {
    NoSlot(String),
    Halt(String),
}

/// One vendor's side of a node.
#[derive(Default)]
pub struct Member<'a> {
    /// The index of the node's draft.
    pub node: usize,
    /// In the order of their causes.
    pub requests: Vec<Request<'a>>,
    /// Whether the node has or gets a driver of ours that is upgraded automatically. Other nodes count in a pool's own
    /// budget only while they are in the queue.
    pub is_managed: bool,
    /// Whether the vendor's state says "done" while the node is in service, and is not left out.
    pub shows_state: bool,
    pub is_skipped: bool,
    pub fitness: Fitness,
    /// With `Await`, no job is evicted for planned work, whatever its cause asks for.
    pub on_jobs: OnJobs,
    /// When `disruption.evictAfter` runs out, if it has not.
    pub evicts_from: Option<i64>,
    pub readiness: Readiness,
    pub delay: Option<Delay>,
    /// The policy of the pool that the node is leaving, under which its jobs were started.
    pub former_rules: Option<&'a UpgradeRules>,
    /// The phase that the node has in the cluster, and the one that this plan leaves it in.
    pub observed: Phase,
    pub phase: Phase,
    pub waiting_for: Wait,
    /// With the disruption that it happened in.
    pub transition: Option<Box<(Transition, Disruption)>>,
    /// A pod of ours whose creation or deletion was refused.
    pub refused: Option<Key>,
    /// Why the node's pull fails, and whether that has lasted.
    pub pull_fault: Option<(String, bool)>,
}

impl<'a> Member<'a> {
    pub fn all_changes(&self) -> impl Iterator<Item = (Cause, &Change<'a>)> {
        self.requests.iter().filter_map(|request| match &request.next {
            Next::Change(change) => Some((request.cause, &**change)),
            _ => None,
        })
    }

    pub fn repair(&self) -> Option<&Change<'a>> {
        self.all_changes().map(|(_, change)| change).find(|change| change.timing.is_repair())
    }

    /// The changes that the node asks to be admitted for. A repair goes first, and alone.
    pub fn changes(&self) -> impl Iterator<Item = (Cause, &Change<'a>)> {
        let is_repair = self.repair().is_some();
        self.all_changes().filter(move |(_, change)| change.timing.is_repair() == is_repair)
    }

    pub fn planned_changes(&self) -> impl Iterator<Item = &Change<'a>> {
        self.all_changes().map(|(_, change)| change).filter(|change| change.timing == Timing::Planned)
    }

    /// Whether planned work would evict the node's jobs, now or later.
    pub fn threatens_jobs(&self) -> bool {
        self.on_jobs == OnJobs::Evict && self.planned_changes().any(|change| change.on_jobs == OnJobs::Evict)
    }

    /// The firmest mandate among the planned changes that could begin.
    pub fn mandate(&self) -> Mandate {
        let changes = self.planned_changes().filter(|change| change.hindrance().is_none());
        changes.map(|change| change.mandate).max().unwrap_or_default()
    }

    pub fn has_deadline(&self) -> bool {
        self.mandate() == Mandate::Deadline
    }

    /// Whether the node asks only to be handed over, which changes nothing that a halt or `maxParallelUpgrades` limits.
    pub fn has_only_appointment(&self) -> bool {
        self.has_change() && self.all_changes().all(|(_, change)| change.mandate >= Mandate::Appointment)
    }

    pub fn has_change(&self) -> bool {
        self.all_changes().next().is_some()
    }

    /// The requests that a disruption serves. A node that is empty anyway also takes the changes that have come since,
    /// if nothing would keep it from being admitted for them.
    pub fn served<'m>(&'m self, state: &Disruption) -> Vec<&'m Request<'a>> {
        let is_served = |request: &&Request| match (&request.next, state.admitted.get(request.cause.name)) {
            (_, admitted) if state.timing.is_repair() => admitted.is_some(),
            (Next::Change(change), _) if change.timing.is_repair() => false,
            (Next::Change(_), _) if state.was_held && !state.phase.has_failed() => false,
            (Next::Change(change), Some(id)) => id.is_empty() || *id == change.id || change.gate == Gate::Open,
            (Next::Change(change), None) if state.timing == Timing::Joining => change.timing == Timing::Joining,
            (Next::Change(change), None) if change.must_wait_beside(state) => false,
            (Next::Change(change), None) => change.gate == Gate::Open && change.hindrance().is_none(),
            _ => true,
        };
        self.requests.iter().filter(is_served).collect()
    }

    /// The pool's rules, as they hold while the node is emptied for these changes.
    pub fn rules_for(
        &self,
        pass: &mut Pass,
        rules: &Rules,
        draft: &Draft,
        timing: Timing,
        changes: &[&Change],
    ) -> Rules {
        let may_evict = timing.is_repair() || (self.on_jobs == OnJobs::Evict && timing != Timing::Joining);
        let evicts = may_evict && changes.iter().any(|change| change.on_jobs == OnJobs::Evict);
        let clear = changes.iter().map(|change| change.clear).max().unwrap_or_default();
        let on_jobs = match self.evicts_from {
            _ if !evicts && timing.is_repair() => OnJobs::LetEnd,
            _ if !evicts => OnJobs::Await,
            Some(time) if timing == Timing::Planned => OnJobs::AwaitUntil(time),
            _ => OnJobs::Evict,
        };
        let mut rules = rules.for_node(clear, on_jobs, self.former_rules);
        if changes.iter().any(|change| change.may_hang_jobs) {
            rules.jobs.clear();
        }
        if timing.is_repair() {
            rules.expendable = Scratch::SharedMemory;
        }
        rules.drains = rules.settings.drain.enable && unevictable::needs_drain(pass, &rules, draft);
        rules
    }

    /// Whether the node counts in its pool's budget and status.
    pub fn counts(&self) -> bool {
        self.is_managed || self.observed != Phase::Idle || self.has_change()
    }
}
