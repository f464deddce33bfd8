//! The one place where a node is let in.
//!
//! `screen` passes over the nodes that could not start even if they were the only ones. The rest are put in order,
//! least harm first, and `turn` gives them the slots.

use std::collections::BTreeSet;

use super::budget::{self, Budget};
use super::eviction::{LISTING, Workloads};
use super::groups::Groups;
use super::jobs::{self, Load};
use super::limits::Limits;
use super::pulls::{Lack, Pulls};
use super::queue::Line;
use super::request::Entry;
use super::rollout::Stage;
use super::{Rules, machine, unevictable};
use crate::model::{Key, Kind, keys};
use crate::plan::draft::Draft;
use crate::plan::status::{Asked, Wait};
use crate::plan::{Pass, Purpose};

/// How long a pool may be unable to start any node, though nobody has asked it to wait.
const BLOCKED_SECONDS: i64 = 3600;

/// The index of a line, and of an entry in it.
pub type Ticket = (usize, usize);

struct Candidate<'a> {
    ticket: Ticket,
    load: Load<'a>,
    /// Whether the node is sick, or serves no job as it is. Mending it is not planned work, so it waits for no window,
    /// pull or group. A sick or failed node waits for no canary either.
    is_down: bool,
    /// What the node waits for even with a slot. It may pull meanwhile.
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
    is_moving: bool,
}

fn has_failed(entry: &Entry, draft: &Draft) -> bool {
    entry.observed.has_failed() || draft.has_failed() || entry.request.has_crashed
}

/// The skip label or the pause that holds a node.
pub fn suspension(limits: &Limits, rules: &Rules, entry: &Entry, draft: &Draft) -> Option<Wait> {
    if entry.request.is_skipped {
        return Some(Wait::asked(Asked::Skipped, format!("the label {} to be removed", keys::upgrade::SKIP)));
    }
    // While a failed node's driver works it may have jobs, which a pause protects.
    let is_exempt = has_failed(entry, draft) && entry.request.driver_is_failing;
    let of_pool = rules.pause.as_ref().filter(|_| entry.repair.is_none());
    limits.pause.as_ref().or(of_pool).filter(|_| !is_exempt).map(|what| Wait::asked(Asked::Paused, what))
}

struct Admission<'m, 'a> {
    pass: &'m mut Pass<'a>,
    limits: &'m Limits,
    pools: Vec<(Budget, Tally)>,
    fleet: Budget,
    groups: Groups<'m>,
    pulls: Option<&'m Pulls<'a>>,
}

impl<'a> Admission<'_, 'a> {
    fn screen(
        &mut self,
        ticket: Ticket,
        line: &Line,
        rules: &Rules,
        draft: &mut Draft,
    ) -> Result<Candidate<'a>, Refusal> {
        let (entry, spelling, node) = (&line.entries[ticket.1], line.pool.spelling, draft.node);
        let (request, (budget, tally)) = (&entry.request, &self.pools[ticket.0]);
        let not_ready = (!node.ready).then(|| "the node to be ready".into());
        let obstacle = || not_ready.or_else(|| request.hold.clone()).or_else(|| request.obstacle.clone());
        if let Some(wait) = suspension(self.limits, rules, entry, draft).or_else(|| obstacle().map(Wait::from)) {
            return Err(Refusal::Blocked(wait));
        }
        // Healing a failed node is what ends a halt.
        if let Some(halt) = budget.halt.as_ref().filter(|_| !has_failed(entry, draft) && entry.repair.is_none()) {
            return Err(Refusal::Plain(halt.into()));
        }
        let mut candidate = Candidate { ticket, load: Load::default(), is_down: true, later: None };
        let is_emptied =
            has_failed(entry, draft) && spelling.is_fenced(draft) && !draft.flag(spelling.keys().untouched);
        let mut is_idle =
            || Load::on(self.pass, &node.name).is_some_and(|load| load.gpus == 0 && load.protected.is_none());
        if request.awaits_load || is_emptied {
            return Ok(candidate);
        }
        // A sidecar can crash beside a driver that works.
        candidate.is_down = entry.repair.is_some() || (request.driver_is_failing && is_idle());
        if let Some(wait) = line.stage.wait(rules, entry, draft, tally.is_moving).filter(|_| !has_failed(entry, draft))
        {
            return Err(Refusal::Blocked(wait));
        }
        candidate.later = self.limits.window(self.pass, spelling.vendor(), draft).filter(|_| !candidate.is_down);
        if candidate.later.is_some() {
            return Ok(candidate);
        }
        candidate.load = Load::on(self.pass, &node.name).ok_or(Refusal::Blocked(jobs::LISTING.into()))?;
        match candidate.load.protected {
            None => draft.set_annotation(keys::PROTECTED_SINCE, None),
            Some(pod) => {
                let terms = self.limits.terms(spelling.vendor(), entry, draft);
                match terms.protection(self.pass, draft, pod) {
                    Some(_) if terms.fences => return Ok(candidate),
                    Some(wait) => {
                        self.groups.note_protected(draft);
                        return Err(Refusal::Plain(wait));
                    }
                    None => {}
                }
            }
        }
        if entry.repair.is_none() && (candidate.load.gpus > 0 || self.pass.snapshot.workloads.contains_key(&node.name))
        {
            self.check_pods(&rules.for_node(request), draft)?;
        }
        Ok(candidate)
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
            self.groups.note_protected(draft);
            Err(Refusal::Blocked(wait))
        })
    }

    /// Has a node's pods listed before it is cordoned, so that `check_pods` sees them all. The watch then ends, since
    /// only a list that is made after the cordon surely shows every pod. A start that has failed is not looked at
    /// again, or each try would cost a list.
    fn await_pods(&mut self, node: &str) -> Option<Refusal> {
        let snapshot = self.pass.snapshot;
        let was_tried = snapshot.is_in_doubt(node) || snapshot.rejections.contains_key(&Key::new(Kind::Node, node));
        (!was_tried && Workloads::if_watched(self.pass, node).is_none()).then(|| {
            self.pass.plan.watch_workloads.insert(node.into());
            Refusal::Plain(LISTING.into())
        })
    }

    /// As many nodes pull ahead as could be in progress at once, so a bad image reaches no more than that.
    fn pull(&mut self, pool: usize, has_passed: bool, entry: &mut Entry, draft: &Draft) -> Option<Lack> {
        let (pull, node) = (entry.request.work.as_ref()?.pull.as_ref()?, &draft.node.name);
        let (pulls, (budget, tally)) = (self.pulls?, &mut self.pools[pool]);
        let width = budget.most_in_progress.min(budget.most_unavailable).min(self.fleet.most_unavailable);
        let (may_begin, is_failing) = (tally.next < width && tally.pulling < width, pulls.is_failing(node));
        tally.next += usize::from(!(is_failing && has_passed));
        let lack = pulls.run(self.pass, draft.node, pull, may_begin).err()?;
        tally.pulling += usize::from(may_begin && !is_failing && !pulls.holds_a_place(node, has_passed));
        match &lack {
            Lack::Refused(key) => entry.refused = Some(key.clone()),
            Lack::Fault(why, has_lasted) => entry.pull_fault = Some((why.clone(), *has_lasted)),
            Lack::Turn | Lack::UnderWay => {}
        }
        Some(lack)
    }

    fn slot(&self, pool: usize, node: usize) -> Result<(), Refusal> {
        let ((budget, _), fleet) = (&self.pools[pool], &self.fleet);
        if budget.parallel_slots() == 0 && !budget.in_progress.contains(&node) {
            return Err(Refusal::Plain(format!("its turn: maxParallelUpgrades is {}", budget.most_in_progress).into()));
        }
        let full =
            budget.exhausted(node, "maxUnavailable").or_else(|| fleet.exhausted(node, "disruption.maxUnavailable"));
        let is_closed = budget.most_unavailable == 0 || fleet.most_unavailable == 0;
        full.map_or(Ok(()), |what| {
            Err(Refusal::Blocked(Wait { what, asked: is_closed.then_some(Asked::Paused), ..Wait::default() }))
        })
    }

    fn turn(&mut self, candidate: Candidate, line: &mut Line, draft: &mut Draft) -> Result<(), Refusal> {
        let (Line { pool, entries, stage, has_passed, .. }, (index, place)) = (line, candidate.ticket);
        let entry = &mut entries[place];
        // Nodes earlier in the order may have taken the canaries' places.
        let canary = pool.rules.as_ref().ok().and_then(|rules| stage.wait(rules, entry, draft, true));
        if let Some(wait) = canary.filter(|_| !has_failed(entry, draft) && !entry.request.awaits_load) {
            return Err(Refusal::Plain(wait));
        }
        let is_pulled = !candidate.is_down && !self.limits.terms(pool.spelling.vendor(), entry, draft).skips_pulls;
        let may_evict = !candidate.is_down && (candidate.load.gpus > 0 || entry.request.reboots);
        let lack = is_pulled.then(|| self.pull(index, *has_passed, entry, draft)).flatten();
        let later =
            candidate.later.or_else(|| (!candidate.is_down).then(|| self.groups.wait(self.pass, draft)).flatten());
        later.map_or(Ok(()), |wait| Err(Refusal::Plain(wait)))?;
        self.slot(index, entry.request.node)?;
        let awaited = match lack {
            Some(Lack::Turn) => return Err(Refusal::Plain("its turn to pull the new images".into())),
            Some(Lack::Fault(why, _)) => return Err(Refusal::Plain(format!("its new images: {why}").into())),
            // The node keeps its slot while it pulls, or a node that costs more would take it.
            Some(Lack::UnderWay | Lack::Refused(_)) => Some(Refusal::Plain("its new images to be pulled".into())),
            None if may_evict => self.await_pods(&draft.node.name),
            None => None,
        };
        [&mut self.pools[index].0, &mut self.fleet].into_iter().for_each(|budget| budget.take(entry.request.node));
        stage.note_start(entry);
        awaited.map_or(Ok(()), Err)
    }

    fn refuse(&mut self, (index, place): Ticket, line: &mut Line, refusal: Refusal) {
        let entry = &mut line.entries[place];
        self.pools[index].1.refused += 1;
        if let (Refusal::Blocked(Wait { what, asked: None, .. }), None) = (&refusal, &line.blocked) {
            line.blocked = Some((entry.request.node, what.clone()));
        }
        let (Refusal::Plain(wait) | Refusal::Blocked(wait)) = refusal;
        entry.waiting_for = wait;
    }

    /// The key that orders candidates. Nodes that are out of service cost least, and a node whose write was refused
    /// goes to the back of the queue.
    fn order(
        &self,
        Candidate { load, is_down, .. }: &Candidate,
        stage: &Stage,
        entry: &Entry,
        draft: &Draft,
    ) -> impl Ord + use<> {
        let (snapshot, name) = (self.pass.snapshot, &draft.node.name);
        // A node that is broken already would prove nothing as a canary.
        let goes_later = *is_down == matches!(stage, Stage::Canary { .. });
        (
            !snapshot.is_in_doubt(name),
            snapshot.rejections.get(&Key::new(Kind::Node, name)).map(|rejection| rejection.serial),
            entry.repair.is_none(),
            (
                !entry.observed.has_failed(),
                goes_later,
                !self.groups.has_turn(draft),
                load.protected.is_some(),
                load.gpus,
            ),
            (!self.fleet.unavailable.contains(&entry.request.node), !entry.request.driver_is_failing),
        )
    }

    /// How many more nodes could start now.
    fn slots(&self, lines: &[Line]) -> usize {
        let is_open = |line: &Line| {
            self.limits.pause.is_none() && line.pool.rules.as_ref().is_ok_and(|rules| rules.pause.is_none())
        };
        let open = lines.iter().zip(&self.pools).filter(|(line, (budget, _))| is_open(line) && budget.halt.is_none());
        let slots = open.map(|(_, (budget, tally))| {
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
    lines: &mut [Line<'a>],
    asking: &[Ticket],
    drafts: &mut [Draft<'a>],
) -> Vec<Ticket> {
    let (budgets, fleet) = budget::count(pass, limits, lines, drafts);
    let pools = budgets.into_iter().map(|budget| (budget, Tally::default())).collect();
    let pulls = (pass.purpose != Purpose::Preview).then(|| Pulls::new(pass));
    let groups = Groups::new(&limits.group_by);
    let mut admission = Admission { pass, limits, pools, fleet, groups, pulls: pulls.as_ref() };
    for (budget, tally) in &mut admission.pools {
        tally.is_moving = !budget.in_progress.is_empty();
    }
    for draft in admission.fleet.in_progress.iter().map(|node| &drafts[*node]) {
        admission.groups.note_in_progress(draft, admission.pass.snapshot.is_in_doubt(&draft.node.name));
    }

    let mut candidates = Vec::new();
    for ticket in asking.iter().copied() {
        let line = &mut lines[ticket.0];
        let (Ok(rules), draft) = (&line.pool.rules, &mut drafts[line.entries[ticket.1].request.node]) else { continue };
        match admission.screen(ticket, line, rules, draft) {
            Ok(candidate) => {
                // A node that is stuck must not keep its group open, and with that all others shut.
                let has_no_slot = admission.fleet.in_progress.is_empty()
                    && admission.slot(ticket.0, line.entries[ticket.1].request.node).is_err();
                let is_stuck = has_no_slot || pulls.as_ref().is_some_and(|pulls| pulls.is_failing(&draft.node.name));
                if candidate.later.is_none() && !candidate.is_down && !is_stuck {
                    admission.groups.note_waiting(draft, candidate.load);
                }
                let is_pulling =
                    pulls.as_ref().is_some_and(|pulls| pulls.holds_a_place(&draft.node.name, line.has_passed));
                admission.pools[ticket.0].1.pulling += usize::from(is_pulling);
                candidates.push(candidate);
            }
            Err(refusal) => admission.refuse(ticket, line, refusal),
        }
    }
    admission.groups.choose();
    candidates.sort_by_cached_key(|candidate| {
        let entry = &lines[candidate.ticket.0].entries[candidate.ticket.1];
        admission.order(candidate, &lines[candidate.ticket.0].stage, entry, &drafts[entry.request.node])
    });

    let mut started = Vec::new();
    for candidate in candidates {
        let (ticket, line) = (candidate.ticket, &mut lines[candidate.ticket.0]);
        let draft = &mut drafts[line.entries[ticket.1].request.node];
        if let Err(refusal) = admission.turn(candidate, line, draft) {
            admission.refuse(ticket, line, refusal);
            continue;
        }
        let is_rollback = matches!(line.stage, Stage::RolledBack(_));
        machine::start(line.pool.spelling, &mut line.entries[ticket.1], draft, is_rollback, admission.pass.now);
        started.push(ticket);
    }
    let (slots, is_moving) = (admission.slots(lines), !admission.fleet.in_progress.is_empty());
    pass.plan.figures.upgrade_slots = slots;
    let lacks_jobs = pass.plan.watch_jobs && pass.snapshot.jobs.is_none();
    // Which nodes are next is not known before the jobs are.
    pulls.into_iter().filter(|_| !lacks_jobs).for_each(|pulls| pulls.remove_the_rest(pass));
    time_the_blocked(pass, lines, drafts, is_moving);
    started
}

/// Leaves `Line::blocked` only where it has lasted. Only one node has the clock, so that a blocked fleet costs one
/// write.
fn time_the_blocked(pass: &mut Pass, lines: &mut [Line], drafts: &mut [Draft], is_moving: bool) {
    lines.iter_mut().for_each(|line| _ = line.blocked.take_if(|_| is_moving));
    let blocked: BTreeSet<_> = lines.iter().filter_map(|line| Some(line.blocked.as_ref()?.0)).collect();
    for line in lines {
        for entry in line.entries.iter().filter(|entry| !blocked.contains(&entry.request.node)) {
            drafts[entry.request.node].set_annotation(keys::BLOCKED_SINCE, None);
        }
        line.blocked.take_if(|(node, _)| !pass.timed_out(&mut drafts[*node], keys::BLOCKED_SINCE, BLOCKED_SECONDS));
    }
}
