//! The one place where a node is let in.
//!
//! `screen` passes over the nodes that could not start even if they were the only ones. The rest are put in order,
//! least harm first, and `turn` gives them the slots.

use std::collections::BTreeSet;

use super::budget::{self, Budget};
use super::groups::Groups;
use super::pulls::{PullState, Pulls};
use super::{Change, Fitness, Gate, Limits, Member, Pool, Transition};
use crate::model::{Key, Kind, keys};
use crate::plan::jobs::eviction::{LISTING, Workloads};
use crate::plan::jobs::{self, Clear, Load, Rules, unevictable};
use crate::plan::node::mirror::{self, Fence};
use crate::plan::node::{Baseline, Disruption, Draft, Phase, Timing, Verdict, clock};
use crate::plan::status::{Asked, Wait};
use crate::plan::{Pass, Purpose};

/// How long a pool may be unable to start any node, though nobody has asked it to wait.
const BLOCKED_SECONDS: i64 = 3600;

/// The index of a pool, and of a member in it.
pub type MemberId = (usize, usize);

/// The nodes that are admitted together. So far that is always one.
struct Unit<'a> {
    member: MemberId,
    load: Load<'a>,
    timing: Timing,
    /// What the unit waits for even with a slot. It may pull meanwhile.
    later: Option<Wait>,
}

enum Refusal {
    /// A wait that is reported elsewhere, or ends by itself.
    Plain(Wait),
    /// A wait that becomes a blocker after `BLOCKED_SECONDS`, unless it was asked for.
    Blocked(Wait),
}

/// How a pool's nodes have fared in this plan so far.
#[derive(Clone, Copy, Default)]
struct Tally {
    refused: usize,
    /// How many nodes have been next in line to pull, and how many have unfinished pulls.
    next: usize,
    pulling: usize,
}

/// The node's disruption, if that has failed and the node asks for another try.
fn failed<'d>(rules: &Rules, draft: &'d Draft) -> Option<&'d Disruption> {
    draft.disruption(rules.vendor).filter(|state| state.failure.is_some())
}

/// The skip label or the pause that holds a node.
pub(super) fn suspension(limits: &Limits, rules: &Rules, member: &Member, failed: Option<&Disruption>) -> Option<Wait> {
    let is_planned = member.repair().is_none();
    if member.is_skipped && is_planned {
        return Some(Wait::asked(Asked::Skipped, format!("the label {} to be removed", keys::upgrade::SKIP)));
    }
    // While a failed node's driver works it may have jobs, which a pause protects.
    if is_planned && failed.is_some() && member.fitness == Fitness::Failing {
        return None;
    }
    let of_pool = if is_planned { rules.pause.as_ref() } else { None };
    limits.pause.as_ref().or(of_pool).map(|what| Wait::asked(Asked::Paused, what))
}

/// What keeps a node from starting this change, whatever the budget.
fn refusal_of(change: &Change, canaries_left: usize) -> Option<Wait> {
    change.hindrance().map(Wait::from).or_else(|| match &change.gate {
        Gate::Closed(wait) => Some(wait.clone()),
        Gate::Canary if canaries_left == 0 => Some(Wait::asked(Asked::Canary, "the canary to pass")),
        Gate::Canary | Gate::Open => None,
    })
}

/// The changes that a node would be started for. Only an idle node starts for some of them and not all, since jobs
/// would be evicted twice.
fn open_changes<'m, 'a>(
    pool: &'m Pool<'a>,
    member: &'m Member<'a>,
    is_idle: bool,
) -> Result<Vec<&'m Change<'a>>, Wait> {
    let all = || member.changes().map(|(_, change)| change);
    let open: Vec<_> = all().filter(|change| refusal_of(change, pool.canaries_left).is_none()).collect();
    match all().find_map(|change| refusal_of(change, pool.canaries_left)) {
        Some(wait) if !is_idle || open.is_empty() => Err(wait),
        _ => Ok(open),
    }
}

/// Takes an admitted node in, and fences it in the same write.
pub fn start(pass: &mut Pass, pool: &mut Pool, place: usize, timing: Timing, is_idle: bool, draft: &mut Draft) {
    let (member, vendor) = (&pool.members[place], pool.rules.vendor);
    let before = match Verdict::of(draft, vendor) {
        Verdict::Working if member.fitness == Fitness::Fit => Baseline::Working,
        Verdict::Sick { missing, .. } if member.fitness == Fitness::Fit && draft.node.offers(vendor) => {
            Baseline::Sick(missing)
        }
        _ if is_idle => Baseline::Down,
        _ => Baseline::Sick(u32::MAX),
    };
    let mut state = Disruption { timing, before, ..Disruption::new(vendor, Phase::Fence, pass.now) };
    if let Some(earlier) = draft.record.disruption.take() {
        state.owns_cordon = earlier.owns_cordon;
        if timing.is_repair() && !earlier.timing.is_repair() {
            state.interrupted = Some(earlier);
        } else {
            let Disruption { before, applied, failure, interrupted, .. } = *earlier;
            state = Disruption { before, applied, failure, interrupted, ..state };
        }
    }
    let open: Vec<_> =
        member.changes().filter(|(_, change)| refusal_of(change, pool.canaries_left).is_none()).collect();
    state.admitted = open.iter().map(|(cause, change)| (cause.name.into(), change.id.clone())).collect();
    let purposes = open.iter().map(|(_, change)| change.purpose.clone()).collect();
    mirror::fence(draft, &mut state, Fence::JobsAndOperands);
    // Only a list that is made after the fence surely shows every pod.
    pass.plan.watch_workloads.remove(&draft.node.name);
    let member = &mut pool.members[place];
    (member.phase, member.transition) = (Phase::Fence, Some(Box::new((Transition::Started(purposes), state.clone()))));
    draft.record.disruption = Some(Box::new(state));
}

struct Admission<'m, 'a> {
    pass: &'m mut Pass<'a>,
    limits: &'m Limits,
    budgets: Vec<(Budget, Tally)>,
    fleet: Budget,
    groups: Groups<'m>,
    pulls: Option<&'m Pulls<'a>>,
}

impl<'a> Admission<'_, 'a> {
    fn screen(&mut self, id: MemberId, pool: &Pool, draft: &mut Draft) -> Result<Unit<'a>, Refusal> {
        let (member, rules, node) = (&pool.members[id.1], &pool.rules, draft.node);
        let (failed, is_repair) = (failed(rules, draft), member.repair().is_some());
        let not_ready = || (!node.ready).then(|| "the node to be ready".into());
        if let Some(wait) = suspension(self.limits, rules, member, failed).or_else(not_ready) {
            return Err(Refusal::Blocked(wait));
        }
        // Healing a failed node is what ends a halt.
        if let Some(halt) = &pool.halt
            && failed.is_none()
            && !is_repair
        {
            return Err(Refusal::Plain(halt.into()));
        }
        let changes = open_changes(pool, member, true).map_err(Refusal::Blocked)?;
        // A change that may go ahead because the node is new takes no other along.
        let timings = changes.iter().map(|change| change.timing);
        let asked = timings.filter(|timing| *timing != Timing::Joining || changes.len() == 1).max().unwrap_or_default();
        let mut unit = Unit { member: id, load: Load::default(), timing: asked.max(Timing::Down), later: None };
        let is_emptied = failed.is_some_and(|state| !state.applied.is_empty()) && draft.is_fenced();
        if asked == Timing::Down || (is_emptied && !is_repair) {
            return Ok(unit);
        }
        // A sidecar can crash beside a driver that works.
        let may_be_down = member.fitness == Fitness::Failing;
        let is_joining = asked == Timing::Joining || self.pass.snapshot.is_joining(node);
        let mut is_idle = || Load::on(self.pass, &node.name).is_some_and(Load::is_idle);
        unit.timing = match asked {
            _ if is_repair => asked,
            _ if is_joining && is_idle() => Timing::Joining,
            _ if may_be_down && is_idle() => Timing::Down,
            _ => Timing::Planned,
        };
        if let Err(wait) = open_changes(pool, member, false)
            && !is_idle()
        {
            return Err(Refusal::Blocked(wait));
        }
        if unit.timing == Timing::Planned {
            unit.later = self.limits.window(self.pass, rules.vendor, draft);
        }
        if unit.later.is_some() {
            return Ok(unit);
        }
        unit.load = Load::on(self.pass, &node.name).ok_or(Refusal::Blocked(jobs::LISTING.into()))?;
        let terms = self.limits.terms(rules.vendor, member, draft);
        match unit.load.protected.map(|pod| terms.protection(self.pass, draft, pod)) {
            None => (draft.record.protected_since, draft.record.grace_since) = (None, None),
            Some(Some(_)) if terms.fences => return Ok(unit),
            Some(Some(wait)) => {
                self.groups.note_passed_over(draft);
                return Err(Refusal::Plain(wait));
            }
            Some(None) => {}
        }
        if unit.timing != Timing::Urgent
            && (unit.load.gpus > 0 || self.pass.snapshot.workloads.contains_key(&node.name))
        {
            self.check_pods(&member.rules_for(rules, unit.timing, &changes), draft)?;
        }
        Ok(unit)
    }

    /// Passes over a node that could not be emptied. It holds up neither its group nor any other node.
    fn check_pods(&mut self, rules: &Rules, draft: &mut Draft) -> Result<(), Refusal> {
        let node = &draft.node.name;
        let by_its_own_pods = |pass: &mut Pass| {
            let wait = unevictable::wait(pass, rules, &Workloads::if_watched(pass, node)?)?;
            // Only this watch shows the pod, so it must stay open for as long as the node waits.
            pass.plan.watch_workloads.insert(node.clone());
            Some(wait)
        };
        let wait = unevictable::wait_by_jobs(self.pass, rules, node).or_else(|| by_its_own_pods(self.pass));
        wait.map_or(Ok(()), |wait| {
            self.groups.note_passed_over(draft);
            Err(Refusal::Blocked(wait))
        })
    }

    /// Has a node's pods listed before it is cordoned, so that `check_pods` sees them all. A start that has failed is
    /// not looked at again, or each try would cost a list.
    fn await_pods(&mut self, node: &str) -> Option<Refusal> {
        let snapshot = self.pass.snapshot;
        let was_tried = snapshot.is_in_doubt(node) || snapshot.rejections.contains_key(&Key::new(Kind::Node, node));
        (!was_tried && Workloads::if_watched(self.pass, node).is_none()).then(|| {
            self.pass.plan.watch_workloads.insert(node.into());
            Refusal::Plain(LISTING.into())
        })
    }

    /// Says what the node lacks of its new images. As many nodes pull ahead as could be in progress at once, so a bad
    /// image reaches no more than that.
    fn pull(&mut self, (index, place): MemberId, pool: &mut Pool, draft: &Draft) -> Option<PullState> {
        let (member, node, are_proven) = (&mut pool.members[place], &draft.node.name, pool.has_proven_images);
        let open = member.changes().filter(|(_, change)| refusal_of(change, pool.canaries_left).is_none());
        let pull = open.filter_map(|(_, change)| change.pull.clone()).next()?;
        let (pulls, (budget, tally)) = (self.pulls?, &mut self.budgets[index]);
        let width = budget.most_in_progress.min(budget.most_unavailable).min(self.fleet.most_unavailable);
        let (may_begin, is_failing) = (tally.next < width && tally.pulling < width, pulls.is_failing(node));
        tally.next += usize::from(!(is_failing && are_proven));
        let state = pulls.run(self.pass, draft.node, &pull, may_begin).err()?;
        tally.pulling += usize::from(may_begin && !is_failing && !pulls.holds_a_place(node, are_proven));
        match &state {
            PullState::Refused(key) => member.refused = Some(key.clone()),
            PullState::Failing(why, has_lasted) => member.pull_fault = Some((why.clone(), *has_lasted)),
            PullState::Queued | PullState::UnderWay => {}
        }
        Some(state)
    }

    fn slot(&self, pool: usize, node: usize, timing: Timing) -> Result<(), Refusal> {
        let ((budget, _), fleet) = (&self.budgets[pool], &self.fleet);
        if timing == Timing::Joining {
            return Ok(());
        }
        if timing != Timing::Urgent && budget.parallel_slots() == 0 && !budget.in_progress.contains(&node) {
            return Err(Refusal::Plain(format!("its turn: maxParallelUpgrades is {}", budget.most_in_progress).into()));
        }
        let full =
            budget.exhausted(node, "maxUnavailable").or_else(|| fleet.exhausted(node, "disruption.maxUnavailable"));
        let is_closed = budget.most_unavailable == 0 || fleet.most_unavailable == 0;
        full.map_or(Ok(()), |what| {
            Err(Refusal::Blocked(Wait { what, asked: is_closed.then_some(Asked::Paused), ..Wait::default() }))
        })
    }

    fn turn(&mut self, unit: Unit, pool: &mut Pool, draft: &mut Draft) -> Result<(), Refusal> {
        let Unit { member: id, load, timing, later } = unit;
        let (member, node, is_planned) = (&pool.members[id.1], pool.members[id.1].node, timing == Timing::Planned);
        if draft.record.disruption.as_ref().is_some_and(|state| state.vendor != pool.rules.vendor) {
            return Err(Refusal::Plain("the change to its other vendor's GPUs to end".into()));
        }
        // Nodes earlier in the order may have taken the canaries' places.
        let changes = open_changes(pool, member, load.is_idle()).map_err(Refusal::Plain)?;
        let is_canary = changes.iter().any(|change| change.gate == Gate::Canary);
        let may_evict = (is_planned || timing == Timing::Requested)
            && (load.gpus > 0 || changes.iter().any(|change| change.clear == Clear::AllPods));
        let is_pulled = is_planned && !self.limits.terms(pool.rules.vendor, member, draft).skips_pulls;
        let pull = is_pulled.then(|| self.pull(id, pool, draft)).flatten();
        let later = later.or_else(|| is_planned.then(|| self.groups.wait(self.pass, draft)).flatten());
        later.map_or(Ok(()), |wait| Err(Refusal::Plain(wait)))?;
        self.slot(id.0, node, timing)?;
        let awaited = match pull {
            Some(PullState::Queued) => return Err(Refusal::Plain("its turn to pull the new images".into())),
            Some(PullState::Failing(why, _)) => return Err(Refusal::Plain(format!("its new images: {why}").into())),
            // The node keeps its slot while it pulls, or a node that costs more would take it.
            Some(PullState::UnderWay | PullState::Refused(_)) => {
                Some(Refusal::Plain("its new images to be pulled".into()))
            }
            None if may_evict => self.await_pods(&draft.node.name),
            None => None,
        };
        [&mut self.budgets[id.0].0, &mut self.fleet].into_iter().for_each(|budget| budget.take(node, timing));
        if awaited.is_none() {
            start(self.pass, pool, id.1, timing, load.gpus == 0, draft);
        }
        pool.canaries_left -= usize::from(is_canary);
        awaited.map_or(Ok(()), Err)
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

    /// The key that orders units. Nodes that are out of service cost least, and a node whose write was refused goes to
    /// the back of the queue.
    fn order(&self, Unit { load, timing, .. }: &Unit, member: &Member, draft: &Draft) -> impl Ord + use<> {
        let (snapshot, name) = (self.pass.snapshot, &draft.node.name);
        (
            !snapshot.is_in_doubt(name),
            snapshot.rejections.get(&Key::new(Kind::Node, name)).map(|rejection| rejection.serial),
            (*timing != Timing::Urgent, !timing.is_repair(), !member.observed.has_failed(), *timing == Timing::Planned),
            (!self.groups.has_turn(draft), load.protected.is_some(), load.gpus),
            (!self.fleet.unavailable.contains(&member.node), member.fitness != Fitness::Failing),
        )
    }

    /// How many more nodes could start now.
    fn slots(&self, pools: &[Pool]) -> usize {
        let is_open = |Pool { rules, halt, .. }: &Pool| {
            self.limits.pause.is_none() && rules.pause.is_none() && rules.invalid.is_none() && halt.is_none()
        };
        let slots = pools.iter().zip(&self.budgets).filter(|(pool, _)| is_open(pool)).map(|(_, (budget, tally))| {
            let parallel = if budget.most_in_progress == usize::MAX { tally.refused } else { budget.parallel_slots() };
            parallel.min(budget.unavailable_slots())
        });
        slots.sum::<usize>().min(self.fleet.unavailable_slots())
    }
}

/// Starts as many of the nodes that ask as may start, and returns those.
pub fn admit<'a>(
    pass: &mut Pass<'a>,
    limits: &Limits,
    pools: &mut [Pool<'a>],
    asking: &[MemberId],
    drafts: &mut [Draft<'a>],
) -> Vec<MemberId> {
    let (budgets, fleet) = budget::count(pass, limits, pools, drafts);
    let budgets = budgets.into_iter().map(|budget| (budget, Tally::default())).collect();
    let pulls = (pass.purpose != Purpose::Preview).then(|| Pulls::new(pass));
    let groups = Groups::new(&limits.group_by);
    let mut admission = Admission { pass, limits, budgets, fleet, groups, pulls: pulls.as_ref() };
    for draft in admission.fleet.in_progress.iter().map(|node| &drafts[*node]) {
        admission.groups.note_in_progress(draft, admission.pass.snapshot.is_in_doubt(&draft.node.name));
    }

    let mut units = Vec::new();
    for id in asking.iter().copied() {
        let (pool, node) = (&pools[id.0], pools[id.0].members[id.1].node);
        let draft = &mut drafts[node];
        match admission.screen(id, pool, draft) {
            Ok(unit) => {
                // A node that is stuck must not keep its group open, and with that all others shut.
                let has_no_slot =
                    admission.fleet.in_progress.is_empty() && admission.slot(id.0, node, unit.timing).is_err();
                let is_stuck = has_no_slot || pulls.as_ref().is_some_and(|pulls| pulls.is_failing(&draft.node.name));
                if unit.later.is_none() && unit.timing == Timing::Planned && !is_stuck {
                    admission.groups.note_waiting(draft, unit.load);
                }
                let is_pulling = |pulls: &Pulls| pulls.holds_a_place(&draft.node.name, pool.has_proven_images);
                admission.budgets[id.0].1.pulling += usize::from(pulls.as_ref().is_some_and(is_pulling));
                units.push(unit);
            }
            Err(refusal) => admission.refuse(id, &mut pools[id.0], refusal),
        }
    }
    admission.groups.choose();
    units.sort_by_cached_key(|unit| {
        let member = &pools[unit.member.0].members[unit.member.1];
        admission.order(unit, member, &drafts[member.node])
    });

    let mut started = Vec::new();
    for unit in units {
        let (id, pool) = (unit.member, &mut pools[unit.member.0]);
        let draft = &mut drafts[pool.members[id.1].node];
        match admission.turn(unit, pool, draft) {
            Ok(()) => started.push(id),
            Err(refusal) => admission.refuse(id, pool, refusal),
        }
    }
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
