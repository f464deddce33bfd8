//! How many more nodes may be out of service. Every budget is counted afresh from the nodes in every plan.

use std::collections::BTreeSet;

use super::{Delay, Limits, Member, Pool};
use crate::plan::Pass;
use crate::plan::jobs::Rules;
use crate::plan::node::{Draft, Phase, Timing};

/// Nodes are known by the index of their draft.
#[derive(Default)]
pub struct Budget {
    pub most_unavailable: usize,
    pub most_in_progress: usize,
    pub unavailable: BTreeSet<usize>,
    /// The nodes that hold a slot of `maxParallelUpgrades`.
    pub in_progress: BTreeSet<usize>,
    /// The first by name of the unavailable nodes that are not in progress, and so will not return by our doing.
    resting: Option<String>,
}

impl Budget {
    fn note_resting(&mut self, node: usize, name: &str) {
        self.unavailable.insert(node);
        if self.resting.as_deref().is_none_or(|first| name < first) {
            self.resting = Some(name.into());
        }
    }

    pub fn take(&mut self, node: usize, timing: Timing) {
        self.unavailable.insert(node);
        if !matches!(timing, Timing::Joining | Timing::Urgent) {
            self.in_progress.insert(node);
        }
    }

    pub fn unavailable_slots(&self) -> usize {
        self.most_unavailable.saturating_sub(self.unavailable.len())
    }

    pub fn parallel_slots(&self) -> usize {
        self.most_in_progress.saturating_sub(self.in_progress.len())
    }

    pub fn exhausted(&self, node: usize, setting: &str) -> Option<String> {
        (self.unavailable_slots() == 0 && !self.unavailable.contains(&node)).then(|| {
            let who = match (self.unavailable.len(), &self.resting) {
                (0, _) => return format!("the budget: {setting} allows no node to be taken"),
                (1, Some(name)) => format!("the node {name} takes no jobs"),
                (1, None) => "1 node takes no jobs".into(),
                (count, Some(name)) => format!("{count} nodes take no jobs, {name} among them"),
                (count, None) => format!("{count} nodes take no jobs"),
            };
            format!("the budget: {who}, and {setting} allows {}", self.most_unavailable)
        })
    }
}

/// Counts each pool's budget and the fleet's. A node keeps its slot until the write that releases it has been seen.
pub fn count(pass: &Pass, limits: &Limits, pools: &[Pool], drafts: &[Draft]) -> (Vec<Budget>, Budget) {
    let (mut fleet, mut weights) = (Budget::default(), vec![0; drafts.len()]);
    let count_pool = |Pool { rules, members, .. }: &Pool| {
        let (mut budget, mut size) = (Budget::default(), 0);
        for member in members {
            let (node, draft) = (member.node, &drafts[member.node]);
            weights[node] = draft.node.weight();
            size += if member.counts() { draft.node.weight() } else { 0 };
            let stored = draft
                .stored
                .disruption
                .as_ref()
                .filter(|state| member.observed.is_in_progress() && !state.is_handed_back());
            // A write that got no answer may have started its node, which therefore holds a slot until we know.
            let may_have_started = member.phase != Phase::Idle && pass.snapshot.is_in_doubt(&draft.node.name);
            let timing = stored.map(|state| state.timing).or(may_have_started.then_some(Timing::Planned));
            let is_unavailable = draft.is_unavailable();
            for budget in [Some(&mut fleet), member.counts().then_some(&mut budget)].into_iter().flatten() {
                match timing {
                    Some(timing) => budget.take(node, timing),
                    None if is_unavailable => budget.note_resting(node, &draft.node.name),
                    None => {}
                }
            }
        }
        budget.most_unavailable = rules.max_unavailable.of(size);
        budget.most_in_progress = most_in_progress(rules);
        budget
    };
    let budgets = pools.iter().map(count_pool).collect();
    fleet.most_unavailable = limits.max_unavailable(weights.into_iter().sum());
    (budgets, fleet)
}

/// The nodes of a pool that are being changed, which `maxParallelUpgrades` limits.
pub struct AtWork {
    most: usize,
    nodes: BTreeSet<usize>,
    halt: Option<String>,
}

impl AtWork {
    pub fn count(pass: &Pass, pool: &Pool, drafts: &[Draft], halt: Option<String>) -> Self {
        let is_at_work = |member: &&Member| {
            let draft = &drafts[member.node];
            member.observed.is_in_progress()
                && draft.disruption(pool.rules.vendor).is_some_and(|state| match state.timing {
                    _ if state.is_handed_back() => false,
                    Timing::Joining | Timing::Urgent => false,
                    Timing::Requested => true,
                    Timing::Planned | Timing::Down => {
                        // A write that got no answer may have begun the work.
                        let may_have_begun = pass.snapshot.is_in_doubt(&draft.node.name);
                        !state.phase.precedes_work() || !state.applied.is_empty() || may_have_begun
                    }
                })
        };
        let nodes = pool.members.iter().filter(is_at_work).map(|member| member.node).collect();
        Self { most: most_in_progress(&pool.rules), nodes, halt }
    }

    pub fn delay(&self, member: &Member) -> Option<Delay> {
        if !member.observed.precedes_work() || member.has_only_appointment() {
            return None;
        }
        let is_full = self.nodes.len() >= self.most && !self.nodes.contains(&member.node);
        self.halt.clone().map(Delay::Halt).or_else(|| is_full.then(|| Delay::NoSlot(turn(self.most))))
    }

    /// Counts a node that has begun its work in this plan.
    pub fn note(&mut self, member: &Member) {
        self.nodes.extend((member.observed.precedes_work() && member.phase == Phase::Work).then_some(member.node));
    }
}

pub fn turn(most_in_progress: usize) -> String {
    format!("its turn: maxParallelUpgrades is {most_in_progress}")
}

fn most_in_progress(rules: &Rules) -> usize {
    usize::try_from(rules.settings.max_parallel_upgrades).ok().filter(|most| *most > 0).unwrap_or(usize::MAX)
}
