//! Decides which nodes may start. Every budget is counted afresh from the nodes in every plan.

use std::collections::BTreeSet;

use super::limits::Limits;
use super::queue::Line;
use super::request::Entry;
use super::{Phase, Rules, Spelling, machine};
use crate::model::{Key, Kind, keys};
use crate::plan::Pass;
use crate::plan::draft::Draft;

/// How long a pool may be unable to start any node, though nobody has asked it to wait.
const BLOCKED_SECONDS: i64 = 3600;

/// Whether workloads cannot count on the node, for whatever reason.
fn is_unavailable(spelling: &dyn Spelling, entry: &Entry, draft: &Draft) -> bool {
    let node = draft.node;
    node.unschedulable || !node.ready || entry.observed.is_in_progress() || spelling.is_fenced(draft)
}

fn limit(setting: i64) -> usize {
    usize::try_from(setting).unwrap_or_default()
}

/// Nodes are known by the index of their draft.
#[derive(Default)]
struct Budget {
    most_unavailable: usize,
    unavailable: BTreeSet<usize>,
    in_progress: BTreeSet<usize>,
    failed: usize,
    /// How many nodes were refused.
    waiting: usize,
}

impl Budget {
    fn take(&mut self, node: usize) {
        self.unavailable.insert(node);
        self.in_progress.insert(node);
    }

    fn unavailable_slots(&self) -> usize {
        self.most_unavailable.saturating_sub(self.unavailable.len())
    }

    fn parallel_slots(&self, rules: &Rules) -> usize {
        match limit(rules.settings.max_parallel_upgrades) {
            0 => usize::MAX,
            most => most.saturating_sub(self.in_progress.len()),
        }
    }

    fn halt(&self, rules: &Rules) -> Option<String> {
        let (failed, most) = (self.failed, rules.settings.max_failures);
        (failed > limit(most)).then(|| format!("failed nodes to recover: {failed} failed, and maxFailures is {most}"))
    }

    fn exhausted(&self, node: usize, setting: &str) -> Option<String> {
        (self.unavailable_slots() == 0 && !self.unavailable.contains(&node)).then(|| {
            let (count, most) = (self.unavailable.len(), self.most_unavailable);
            format!("the budget: {count} nodes are cordoned or not ready, and {setting} allows {most}")
        })
    }
}

enum Refusal {
    /// Someone has asked for the wait, or it is reported as a failure.
    Asked(String),
    Blocked(String),
}

/// What keeps a node from starting, whatever the budgets.
pub fn obstacle(limits: &Limits, rules: &Rules, entry: &Entry, draft: &Draft) -> Option<String> {
    refusal(limits, rules, entry, draft, None).map(|(Refusal::Asked(what) | Refusal::Blocked(what))| what)
}

/// The one place where a node is let in. `budgets` are those of its pool and of the fleet.
fn refusal(
    limits: &Limits,
    rules: &Rules,
    entry: &Entry,
    draft: &Draft,
    budgets: Option<[&Budget; 2]>,
) -> Option<Refusal> {
    let request = &entry.request;
    if request.is_skipped {
        return Some(Refusal::Asked(format!("the label {} to be removed", keys::upgrade::SKIP)));
    }
    let has_failed = entry.observed.has_failed() || draft.has_failed() || request.has_crashed;
    // While a failed node's driver works it may have jobs, which a pause protects.
    let pause = limits.pause.clone().or_else(|| rules.pause()).filter(|_| !(has_failed && request.driver_is_failing));
    if let Some(pause) = pause {
        return Some(Refusal::Asked(pause));
    }
    let not_ready = (!draft.node.ready).then(|| "the node to be ready".into());
    if let Some(what) = not_ready.or_else(|| request.hold.clone()).or_else(|| request.obstacle.clone()) {
        return Some(Refusal::Blocked(what));
    }
    let [pool, fleet] = budgets?;
    // Healing a failed node is what ends a halt.
    if let Some(halt) = pool.halt(rules).filter(|_| !has_failed) {
        return Some(Refusal::Asked(halt));
    }
    if pool.parallel_slots(rules) == 0 && !pool.in_progress.contains(&request.node) {
        return Some(Refusal::Asked(format!(
            "its turn: maxParallelUpgrades is {}",
            rules.settings.max_parallel_upgrades
        )));
    }
    let full = pool.exhausted(request.node, "maxUnavailable");
    let is_closed = pool.most_unavailable == 0 || fleet.most_unavailable == 0;
    let full = full.or_else(|| fleet.exhausted(request.node, "disruption.maxUnavailable"));
    full.map(if is_closed { Refusal::Asked } else { Refusal::Blocked })
}

/// Counts each pool's budget and the fleet's.
fn count(pass: &Pass, limits: &Limits, lines: &[Line], drafts: &[Draft]) -> (Vec<Budget>, Budget) {
    let (mut fleet, mut is_in_fleet) = (Budget::default(), vec![false; drafts.len()]);
    let count_pool = |Line { pool, entries, lost, .. }: &Line| {
        let (mut budget, mut size) = (Budget { failed: lost.len(), ..Budget::default() }, 0);
        for entry in entries {
            let (node, draft) = (entry.request.node, &drafts[entry.request.node]);
            is_in_fleet[node] = true;
            size += usize::from(entry.counts());
            // A write that got no answer may have started its node, which therefore holds a slot until we know.
            let may_have_started = entry.phase != Phase::Idle && pass.snapshot.is_in_doubt(&draft.node.name);
            for budget in [Some(&mut fleet), entry.counts().then_some(&mut budget)].into_iter().flatten() {
                if entry.observed.is_in_progress() || may_have_started {
                    budget.take(node);
                } else if is_unavailable(pool.spelling, entry, draft) {
                    budget.unavailable.insert(node);
                }
            }
            let is_retried =
                entry.observed != Phase::Idle && draft.node.annotations.get(pool.spelling.keys().failure).is_some();
            let has_failed = entry.observed.has_failed() || entry.phase.has_failed() || is_retried;
            budget.failed += usize::from(has_failed || entry.request.has_crashed);
        }
        budget.most_unavailable = pool.rules.as_ref().map_or(0, |rules| rules.max_unavailable.of(size));
        budget
    };
    let pools = lines.iter().map(count_pool).collect();
    fleet.most_unavailable = limits.max_unavailable(is_in_fleet.into_iter().filter(|is_in| *is_in).count());
    (pools, fleet)
}

/// Starts as many candidates as the budgets allow. Each is the index of a line, and of an entry in it.
pub fn admit(
    pass: &mut Pass,
    limits: &Limits,
    lines: &mut [Line],
    mut candidates: Vec<(usize, usize)>,
    drafts: &mut [Draft],
) {
    let (snapshot, (mut pools, mut fleet)) = (pass.snapshot, count(pass, limits, lines, drafts));
    // Nodes that are out of service cost least. One whose write is refused goes to the back of the queue.
    candidates.sort_by_cached_key(|(line, place)| {
        let entry = &lines[*line].entries[*place];
        let name = &drafts[entry.request.node].node.name;
        (
            !snapshot.is_in_doubt(name),
            snapshot.rejections.get(&Key::new(Kind::Node, name)).map(|rejection| rejection.serial),
            !entry.observed.has_failed(),
            !fleet.unavailable.contains(&entry.request.node),
            !entry.request.driver_is_failing,
        )
    });
    for (index, place) in candidates {
        let (Line { pool, entries, blocked, .. }, budget) = (&mut lines[index], &mut pools[index]);
        let (Ok(rules), entry) = (&pool.rules, &mut entries[place]) else { continue };
        let (node, draft) = (entry.request.node, &mut drafts[entry.request.node]);
        let Some(refusal) = refusal(limits, rules, entry, draft, Some([budget, &fleet])) else {
            [budget, &mut fleet].into_iter().for_each(|budget| budget.take(node));
            machine::start(pool.spelling, entry, draft, pass.now);
            continue;
        };
        budget.waiting += 1;
        if let (Refusal::Blocked(what), None) = (&refusal, &blocked) {
            *blocked = Some((node, what.clone()));
        }
        let (Refusal::Asked(what) | Refusal::Blocked(what)) = refusal;
        entry.waiting_for = what;
    }

    let mut slots = 0;
    for (Line { pool, blocked, .. }, budget) in lines.iter_mut().zip(&pools) {
        // Only one node has the clock, so that a blocked fleet costs one write.
        blocked.take_if(|_| !fleet.in_progress.is_empty());
        let Ok(rules) = &pool.rules else { continue };
        if limits.pause.is_none() && !rules.settings.paused && budget.halt(rules).is_none() {
            let parallel =
                if rules.settings.max_parallel_upgrades == 0 { budget.waiting } else { budget.parallel_slots(rules) };
            slots += parallel.min(budget.unavailable_slots());
        }
    }
    pass.plan.figures.upgrade_slots = slots.min(fleet.unavailable_slots());
    time_the_blocked(pass, lines, drafts);
}

/// Leaves `Line::blocked` only where it has lasted.
fn time_the_blocked(pass: &mut Pass, lines: &mut [Line], drafts: &mut [Draft]) {
    let blocked: BTreeSet<_> = lines.iter().filter_map(|line| Some(line.blocked.as_ref()?.0)).collect();
    for line in lines {
        for entry in line.entries.iter().filter(|entry| !blocked.contains(&entry.request.node)) {
            drafts[entry.request.node].set_annotation(keys::BLOCKED_SINCE, None);
        }
        line.blocked.take_if(|(node, _)| !pass.timed_out(&mut drafts[*node], keys::BLOCKED_SINCE, BLOCKED_SECONDS));
    }
}
