//! The one place where a node is let in.
//!
//! The nodes that pass `screening` are put into `units`, and those in order, least harm first. `turn` gives them their `slots`.

use std::collections::{BTreeMap, BTreeSet};

use super::budget::{self, Budget};
use super::groups::Groups;
use super::kueue::{self, Swaps};
use super::pulls::{PullState, Pulls};
use super::screening::{open_changes, refusal_of};
use super::units::{self, Candidate, Unit};
use super::{
    Cause, Change, Fitness, Gate, Heads, Limits, Member, MemberId, Pool, Transition, clearance, join, machine,
};
use crate::model::{Key, Kind};
use crate::plan::jobs::Clear;
use crate::plan::node::health::Health;
use crate::plan::node::mirror::{self, Fence};
use crate::plan::node::{Baseline, Clearance, Disruption, Draft, Phase, Timing, Verdict, clock};
use crate::plan::status::{Asked, Wait};
use crate::plan::{Pass, Purpose};
use crate::snapshot::Vendor;

/// How long a pool may be unable to start any node, though nobody has asked it to wait.
const BLOCKED_SECONDS: i64 = 3600;

#[derive(Clone)]
pub(super) enum Refusal {
    /// A wait that is reported elsewhere, or ends by itself.
    Plain(Wait),
    /// A wait that becomes a blocker after `BLOCKED_SECONDS`, unless it was asked for.
    Blocked(Wait),
}

/// How a pool's nodes have fared in this plan so far.
#[derive(Clone, Copy, Default)]
pub(super) struct Tally {
    pub refused: usize,
    /// How many nodes have been next in line to pull, and how many have unfinished pulls.
    pub next: usize,
    pub pulling: usize,
}

/// Takes an admitted node in, and fences it in the same write.
pub fn start(pass: &mut Pass, pool: &mut Pool, place: usize, timing: Timing, is_idle: bool, draft: &mut Draft) {
    let (member, vendor) = (&pool.members[place], pool.rules.vendor);
    let before = match Verdict::of(draft, vendor) {
        Verdict::Working if member.fitness == Fitness::Fit => Baseline::of_working(draft),
        Verdict::Sick { missing, .. } if member.fitness == Fitness::Fit && draft.offers(vendor) => {
            Baseline::Sick(missing)
        }
        Verdict::Quarantined if member.fitness == Fitness::Fit => Baseline::Sick(0),
        _ if member.fitness != Fitness::Failing && Verdict::is_restarting(draft, vendor, pass.now) => {
            Baseline::of_working(draft)
        }
        _ if is_idle => Baseline::Down,
        _ => Baseline::Sick(u32::MAX),
    };
    let others_missing = draft.supply(vendor.other()).missing();
    let mut state = Disruption { timing, before, others_missing, ..Disruption::new(vendor, Phase::Fence, pass.now) };
    if let Some(earlier) = draft.record.disruption.take() {
        state.owns_cordon = earlier.owns_cordon;
        if timing.is_repair() && !earlier.timing.is_repair() {
            state.interrupted = Some(earlier);
        } else {
            let Disruption { before, others_missing, applied, failure, has_other_suspect, interrupted, .. } = *earlier;
            state = Disruption { before, others_missing, applied, failure, has_other_suspect, interrupted, ..state };
        }
    }
    let is_open =
        |change: &Change| refusal_of(change, pool.canaries_left).is_none() && !change.must_wait_beside(&state);
    let open: Vec<_> = member.changes().filter(|(_, change)| is_open(change)).collect();
    state.admitted = open.iter().map(|(cause, change)| (cause.name.into(), change.id.clone())).collect();
    if !is_idle {
        state.swapped_in = kueue::workloads_on(pass, vendor, draft);
        state.job_sizes = kueue::job_sizes(pass, vendor, draft);
    }
    let purposes: Vec<_> = open.iter().map(|(_, change)| change.purpose.clone()).collect();
    state.purpose = join(&purposes);
    mirror::fence(draft, &mut state, Fence::while_emptying(timing));
    // Only a list that is made after the fence surely shows every pod.
    pass.plan.watch_workloads.remove(&draft.node.name);
    let member = &mut pool.members[place];
    (member.phase, member.transition) = (Phase::Fence, Some(Box::new((Transition::Started(purposes), state.clone()))));
    draft.record.disruption = Some(Box::new(state));
}

/// Takes in a node that serves no job already, to be held as it is. That costs nothing, so it waits for nothing.
pub fn hold_at_once(draft: &mut Draft, vendor: Vendor, cause: Cause, purpose: &str, now: i64) {
    let before = if Health::of(draft.node).evidence().is_some() { Baseline::Sick(u32::MAX) } else { Baseline::Working };
    let fresh = || Disruption { before, ..Disruption::new(vendor, Phase::Held, now) };
    let mut state = draft.record.disruption.take().map_or_else(fresh, |failed| *failed);
    (state.phase, state.was_held) = (Phase::Held, true);
    state.add_purpose(purpose);
    state.admitted.entry(cause.name.into()).or_default();
    state.applied.insert(cause.name.into(), draft.node.boot_id.clone());
    mirror::fence(draft, &mut state, Fence::Jobs);
    draft.record.disruption = Some(Box::new(state));
}

/// Whether this plan ends a change on the node, whose fence can then pass to the next.
fn is_handed_over(draft: &Draft) -> bool {
    draft.stored.disruption.is_some() && draft.record.disruption.is_none()
}

pub(super) struct Admission<'m, 'a> {
    pub pass: &'m mut Pass<'a>,
    pub limits: &'m Limits,
    pub budgets: Vec<(Budget, Tally)>,
    pub fleet: Budget,
    pub groups: Groups<'m>,
    pub pulls: Option<&'m Pulls<'a>>,
    swaps: Swaps,
    started: Vec<MemberId>,
}

impl<'a> Admission<'_, 'a> {
    /// What keeps a node from starting because of the nodes that have been admitted before it.
    fn conflict(&mut self, candidate: &Candidate, pool: &Pool, drafts: &[Draft]) -> Option<Wait> {
        let draft = &drafts[candidate.node];
        if draft.record.disruption.as_ref().is_some_and(|state| state.vendor != pool.rules.vendor) {
            return Some("the change to its other vendor's GPUs to end".into());
        }
        (candidate.timing == Timing::Planned).then(|| self.swaps.wait(self.pass, pool.rules.vendor, draft)).flatten()
    }

    /// Leaves out the candidates for which no canary's place is left, and those behind one whose write was refused.
    fn narrow(&mut self, unit: &mut Unit<'a>, pools: &mut [Pool], drafts: &[Draft]) {
        let (mut canaries, snapshot) = (BTreeMap::<_, usize>::new(), self.pass.snapshot);
        let names = unit.candidates.iter().map(|candidate| &drafts[candidate.node].node.name);
        let is_refused =
            |name: &&String| snapshot.rejections.get(&Key::new(Kind::Node, *name)).is_some_and(|found| found.lasting);
        let refused = names.filter(|_| !snapshot.rejections.is_empty()).find(is_refused);
        let behind = |node: &String| Wait::from(format!("the node {node}, which shares a job with it, to be cordoned"));
        unit.candidates.retain(|candidate| {
            let (pool, taken) = (&mut pools[candidate.id.0], canaries.entry(candidate.id.0).or_default());
            let wait = match (refused, open_changes(pool, &pool.members[candidate.id.1], candidate.load.is_idle())) {
                (Some(node), _) if *node != drafts[candidate.node].node.name => behind(node),
                (_, Err(wait)) => wait,
                (_, Ok(changes)) if changes.iter().all(|change| change.gate != Gate::Canary) => return true,
                _ if *taken == pool.canaries_left => Wait::asked(Asked::Canary, "the canary to pass"),
                _ => {
                    *taken += 1;
                    return true;
                }
            };
            self.refuse(candidate.id, pool, Refusal::Plain(wait));
            false
        });
        if !unit.begun.is_empty() {
            unit.hindrance = refused.map(behind);
        }
    }

    /// Starts a unit's candidates as far as the budgets allow, and says whether any has been given a slot.
    fn turn(&mut self, unit: &Unit<'a>, pools: &mut [Pool], drafts: &mut [Draft]) -> Result<bool, Refusal> {
        let conflict =
            unit.candidates.iter().find_map(|candidate| self.conflict(candidate, &pools[candidate.id.0], drafts));
        // A node pulls during the change to its other vendor's GPUs, so that it can start in the write that ends that.
        let is_changing = |candidate: &Candidate| {
            drafts[candidate.node].record.disruption.as_ref().is_some_and(|state| state.phase.is_in_progress())
        };
        let pulls = unit.begun.is_empty() && (conflict.is_none() || unit.candidates.iter().any(is_changing));
        let in_line: Vec<_> = unit.candidates.iter().map(|it| (it.id.0, self.budgets[it.id.0].1.next)).collect();
        let pull = if pulls { self.pull_for(unit, pools, drafts) } else { None };
        conflict.map_or(Ok(()), |wait| Err(Refusal::Plain(wait)))?;
        let later = unit.candidates.iter().find_map(|candidate| candidate.later.clone());
        later.map_or(Ok(()), |wait| Err(Refusal::Plain(wait)))?;
        let group = match (unit.begun.first(), unit.candidates.first()) {
            (Some((pool, place)), _) => drafts[pools[*pool].members[*place].node].record.group.clone(),
            (None, Some(Candidate { id, node, timing: Timing::Planned, .. }))
                if !pools[id.0].members[id.1].has_deadline() =>
            {
                self.groups.wait(self.pass, &mut drafts[*node]).map_or(Ok(()), |wait| Err(Refusal::Plain(wait)))?;
                drafts[*node].record.group.clone()
            }
            (None, lead) => lead.and_then(|lead| drafts[lead.node].record.group.clone()),
        };
        let chosen = self.slots_for(unit).inspect_err(|_| {
            // A smaller unit may fit where this one does not, and must be able to pull.
            if in_line.len() > 1 && self.fleet.in_progress.is_empty() {
                in_line.iter().for_each(|(pool, next)| self.budgets[*pool].1.next = *next);
            }
        })?;
        let mut awaited = match pull {
            Some(PullState::Queued) => return Err(Refusal::Plain("its turn to pull the new images".into())),
            Some(PullState::Failing(why, _)) => return Err(Refusal::Plain(format!("its new images: {why}").into())),
            // The node keeps its slot while it pulls, or a node that costs more would take it.
            Some(PullState::UnderWay | PullState::Refused(_)) => {
                Some(Refusal::Plain("its new images to be pulled".into()))
            }
            None => None,
        };
        let mut canaries = Vec::new();
        for Candidate { id, node, load, timing, .. } in chosen.iter().copied() {
            let (pool, draft) = (&pools[id.0], &drafts[*node]);
            let changes = open_changes(pool, &pool.members[id.1], load.is_idle()).unwrap_or_default();
            canaries.push(changes.iter().any(|change| change.gate == Gate::Canary));
            let may_evict = matches!(timing, Timing::Planned | Timing::Requested)
                && (load.gpus > 0 || changes.iter().any(|change| change.clear == Clear::AllPods));
            // A job could land on a node that was uncordoned just for the time of that list.
            if may_evict && pull.is_none() && !is_handed_over(draft) {
                awaited = self.await_pods(&draft.node.name).or(awaited);
            }
            if load.gpus > 0 {
                self.swaps.add(&kueue::workloads_on(self.pass, pool.rules.vendor, draft), draft);
            }
            [&mut self.budgets[id.0].0, &mut self.fleet].into_iter().for_each(|budget| budget.take(*node, *timing));
        }
        for (Candidate { id, node, load, timing, .. }, is_canary) in chosen.iter().copied().zip(canaries) {
            let (pool, draft) = (&mut pools[id.0], &mut drafts[*node]);
            match &awaited {
                Some(refusal) => self.refuse(*id, pool, refusal.clone()),
                None => {
                    draft.record.group.clone_from(&group);
                    start(self.pass, pool, id.1, *timing, load.gpus == 0, draft);
                    self.started.push(*id);
                }
            }
            pool.canaries_left -= usize::from(is_canary);
        }
        for Candidate { id, .. } in unit.candidates.iter().filter(|left| chosen.iter().all(|taken| taken.id != left.id))
        {
            let what = "the budget, which holds only some of its job's nodes";
            self.refuse(*id, &mut pools[id.0], Refusal::Plain(what.into()));
        }
        Ok(!chosen.is_empty())
    }

    /// Lets a unit's candidates in, and then its begun nodes evict. If a node cannot follow, the begun ones go back.
    fn serve(&mut self, mut unit: Unit<'a>, pools: &mut [Pool], drafts: &mut [Draft]) {
        let nodes = unit.begun.iter().map(|(pool, place)| &drafts[pools[*pool].members[*place].node]);
        let given = nodes.filter_map(|draft| draft.record.disruption.as_ref()?.clearance).min();
        let is_due = given.is_some_and(Clearance::is_final);
        if unit.hindrance.is_none() && !is_due {
            // A job's nodes go with the first of them whose group has its turn.
            unit.candidates.sort_by_key(|candidate| !self.groups.has_turn(&drafts[candidate.node]));
            self.narrow(&mut unit, pools, drafts);
        }
        let outcome = match (&unit.hindrance, given) {
            (Some(wait), _) => Err(Refusal::Plain(wait.clone())),
            // A further node's other jobs would not get their whole notice.
            (None, Some(_)) => Err(Refusal::Plain("the other nodes of its job to be drained".into())),
            (None, None) => self.turn(&unit, pools, drafts),
        };
        if let Err(refusal @ (Refusal::Plain(wait) | Refusal::Blocked(wait))) = &outcome {
            unit.candidates.iter().for_each(|Candidate { id, .. }| self.refuse(*id, &mut pools[id.0], refusal.clone()));
            if given.is_none() || (unit.hindrance.is_some() && !is_due) {
                unit.begun.retain(|(pool, place)| {
                    let Pool { rules, members, .. } = &mut pools[*pool];
                    let member = &mut members[*place];
                    !machine::withdraw(rules, member, &mut drafts[member.node], wait)
                });
            }
        }
        let has_room = || !self.fitting(&unit, Budget::unavailable_slots).is_empty();
        if given.is_some() && !is_due && unit.hindrance.is_none() && has_room() {
            clearance::revoke(&unit.begun, pools, drafts);
        } else if !matches!(outcome, Ok(true)) {
            clearance::give(self.pass, self.limits, &unit.begun, pools, drafts);
        }
    }

    /// Starts a node in the write that ends its last change, before a job can land. It has its place in `maxUnavailable`
    /// already, and planned work waits for `maxParallelUpgrades` once it has started.
    fn follow_on(&mut self, candidate: &Candidate, pool: &mut Pool, drafts: &mut [Draft]) {
        let Candidate { id, node, load, timing, later, .. } = candidate;
        let is_failing =
            |member: &Member| self.pulls.is_some_and(|pulls| pulls.is_failing(&drafts[member.node].node.name));
        let is_open = pool.members[id.1].changes().all(|(_, change)| refusal_of(change, 0).is_none());
        let is_allowed = self.fleet.most_unavailable > 0 && self.budgets[id.0].0.most_unavailable > 0;
        let may_plan = *timing <= Timing::Down && !pool.members.iter().any(is_failing);
        if (may_plan || timing.is_repair()) && later.is_none() && load.is_idle() && is_open && is_allowed {
            let timing = if may_plan { Timing::Planned } else { *timing };
            [&mut self.budgets[id.0].0, &mut self.fleet].into_iter().for_each(|budget| budget.take(*node, timing));
            start(self.pass, pool, id.1, timing, true, &mut drafts[*node]);
            self.started.push(*id);
        }
    }

    fn refuse(&mut self, (index, place): MemberId, pool: &mut Pool, refusal: Refusal) {
        let member = &mut pool.members[place];
        self.budgets[index].1.refused += 1;
        if let (Refusal::Blocked(Wait { what, asked: None, .. }), None, None) =
            (&refusal, &pool.blocked, member.repair())
        {
            pool.blocked = Some((member.node, what.clone()));
        }
        let (Refusal::Plain(wait) | Refusal::Blocked(wait)) = refusal;
        member.waiting_for = wait;
    }

    /// Counts a unit in its groups, and its pulls in their pools.
    fn note(&mut self, unit: &Unit<'a>, pools: &[Pool], drafts: &mut [Draft]) {
        // A node that is stuck must not keep its group open, and with that all others shut.
        let is_failing =
            |candidate: &Candidate| self.pulls.is_some_and(|pulls| pulls.is_failing(&drafts[candidate.node].node.name));
        let has_no_slot = self.fleet.in_progress.is_empty() && self.slots_for(unit).is_err();
        let is_stuck =
            has_no_slot || unit.candidates.iter().any(|candidate| is_failing(candidate) || candidate.later.is_some());
        for Candidate { id, node, load, timing, .. } in &unit.candidates {
            let draft = &mut drafts[*node];
            if unit.hindrance.is_some() {
                self.groups.note_passed_over(draft);
                continue;
            }
            if *timing == Timing::Planned && !is_stuck {
                self.groups.note_waiting(draft, *load);
            }
            let is_pulling = |pulls: &Pulls| pulls.holds_a_place(&draft.node.name, pools[id.0].has_proven_images);
            self.budgets[id.0].1.pulling += usize::from(self.pulls.is_some_and(is_pulling));
        }
    }

    /// The key that orders units. Nodes that are out of service cost least, and a node whose write was refused goes to
    /// the back of the queue.
    fn order(&self, unit: &Unit, candidate: &Candidate, pools: &[Pool], draft: &Draft) -> impl Ord + use<> {
        let (Candidate { id, timing, .. }, snapshot, name) = (candidate, self.pass.snapshot, &draft.node.name);
        let (member, is_protected) =
            (&pools[id.0].members[id.1], unit.candidates.iter().any(|any| any.load.protected.is_some()));
        (
            !snapshot.is_in_doubt(name),
            snapshot.rejections.get(&Key::new(Kind::Node, name)).map(|rejection| rejection.serial),
            (*timing != Timing::Urgent, !timing.is_repair(), !member.observed.has_failed()),
            (!member.has_deadline(), *timing == Timing::Planned, !is_handed_over(draft)),
            (!self.groups.has_turn(draft), is_protected, unit.gpus),
            (!self.fleet.unavailable.contains(&member.node), member.fitness != Fitness::Failing),
        )
    }
}

/// Starts as many of the nodes that ask as may start, and returns those.
pub fn admit<'a>(
    pass: &mut Pass<'a>,
    limits: &Limits,
    pools: &mut [Pool<'a>],
    asking: &[MemberId],
    heads: &Heads<'a>,
    drafts: &mut [Draft<'a>],
) -> Vec<MemberId> {
    let (budgets, fleet) = budget::count(pass, limits, pools, drafts);
    let budgets = budgets.into_iter().map(|budget| (budget, Tally::default())).collect();
    let pulls = (pass.purpose != Purpose::Preview).then(|| Pulls::new(pass));
    let groups = Groups::new(&limits.group_by);
    let swaps = Swaps::of(pass, drafts);
    let mut admission =
        Admission { pass, limits, budgets, fleet, groups, pulls: pulls.as_ref(), swaps, started: Vec::new() };
    // A node that returns from a hold has no slot, but its group is not finished.
    let is_returning = |draft: &&Draft| {
        draft.stored.disruption.as_ref().is_some_and(|state| state.is_handed_back() && state.phase.is_in_progress())
    };
    for draft in admission.fleet.in_progress.iter().map(|node| &drafts[*node]).chain(drafts.iter().filter(is_returning))
    {
        admission.groups.note_in_progress(draft, admission.pass.snapshot.is_in_doubt(&draft.node.name));
    }

    let mut candidates = Vec::new();
    for id in asking.iter().copied() {
        let pool = &mut pools[id.0];
        match admission.screen(id, pool, &mut drafts[pool.members[id.1].node]) {
            Ok(candidate)
                if pool.members[id.1].observed.is_in_progress() && !drafts[candidate.node].is_being_disrupted() =>
            {
                admission.follow_on(&candidate, pool, drafts)
            }
            Ok(candidate) => candidates.push(candidate),
            Err(refusal) => admission.refuse(id, pool, refusal),
        }
    }
    let mut units = units::form(admission.pass, pools, drafts, heads, candidates);
    units.iter().for_each(|unit| admission.note(unit, pools, drafts));
    admission.groups.choose();
    units.sort_by_cached_key(|unit| {
        let keys =
            unit.candidates.iter().map(|candidate| admission.order(unit, candidate, pools, &drafts[candidate.node]));
        (unit.begun.is_empty(), keys.min())
    });
    units.into_iter().for_each(|unit| admission.serve(unit, pools, drafts));
    let started = std::mem::take(&mut admission.started);
    let (slots, is_moving) = (admission.slots(pools), !admission.fleet.in_progress.is_empty());
    pass.plan.figures.upgrade_slots = slots;
    // Which nodes are next is not known before the jobs are.
    if let Some(pulls) = pulls
        && !(pass.plan.watch_jobs && pass.snapshot.jobs.is_none())
    {
        pulls.remove_the_rest(pass);
    }
    time_the_blocked(pass, pools, drafts, is_moving);
    started
}

/// Leaves `Pool::blocked` only where it has lasted. Only one node has the clock, so that a blocked fleet costs one
/// write.
fn time_the_blocked(pass: &mut Pass, pools: &mut [Pool], drafts: &mut [Draft], is_moving: bool) {
    pools.iter_mut().for_each(|pool| _ = pool.blocked.take_if(|_| is_moving));
    let blocked: BTreeSet<_> = pools.iter().filter_map(|pool| Some(pool.blocked.as_ref()?.0)).collect();
    for pool in pools {
        for member in pool.members.iter().filter(|member| !blocked.contains(&member.node)) {
            drafts[member.node].record.blocked_since = None;
        }
        pool.blocked.take_if(|(node, _)| {
            !pass.has_come(clock(&mut drafts[*node].record.blocked_since, pass.now).saturating_add(BLOCKED_SECONDS))
        });
    }
}
