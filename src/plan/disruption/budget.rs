//! Decides which nodes may start. The budget is counted afresh from the nodes in every plan.

use super::rules::Rules;
use super::{Progress, State};
use crate::model::{Key, Kind};
use crate::snapshot::{Node, Snapshot};

/// A node in a pool of either vendor's driver.
pub trait Upgradable {
    fn node(&self) -> &Node;
    /// The state that the node has in the cluster, whatever this plan changes it to.
    fn observed(&self) -> State;
    fn progress(&self) -> Progress<'_>;
    /// Whether something other than a cordon keeps pods off it.
    fn is_fenced(&self) -> bool;
    fn driver_is_failing(&self) -> bool;
    /// Why starting the node could not end well, whatever the budget.
    fn obstacle(&self) -> Option<String>;
    fn start(&mut self);
    fn wait_for(&mut self, what: String);
}

struct Budget<'a> {
    rules: &'a Rules<'a>,
    in_progress: usize,
    unavailable: usize,
    failed: usize,
}

/// Whether workloads cannot count on the node, for whatever reason.
fn is_unavailable(member: &impl Upgradable) -> bool {
    let node = member.node();
    node.unschedulable || !node.ready || member.is_fenced() || member.observed().is_in_progress()
}

fn limit(setting: i64) -> usize {
    usize::try_from(setting).unwrap_or_default()
}

impl Budget<'_> {
    fn parallel_slots(&self) -> usize {
        match limit(self.rules.settings.max_parallel_upgrades) {
            0 => usize::MAX,
            most => most.saturating_sub(self.in_progress),
        }
    }

    fn unavailable_slots(&self) -> usize {
        self.rules.max_unavailable.saturating_sub(self.unavailable)
    }

    /// What stops every node that has not been started yet.
    fn halt(&self) -> Option<String> {
        let (failed, most) = (self.failed, self.rules.settings.max_failures);
        let too_many = || format!("failed nodes to recover: {failed} failed, and maxFailures is {most}");
        self.rules.pause().or_else(|| (failed > limit(most)).then(too_many))
    }

    fn refusal(&self, member: &impl Upgradable) -> Option<String> {
        let halt = match member.observed() {
            // Healing it is what ends a halt. While its driver works it may have jobs, which a pause protects.
            State::Failed => self.rules.pause().filter(|_| !member.driver_is_failing()),
            _ => self.halt(),
        };
        if let Some(halt) = halt {
            Some(halt)
        } else if self.parallel_slots() == 0 {
            Some(format!("its turn: maxParallelUpgrades is {}", self.rules.settings.max_parallel_upgrades))
        } else if !is_unavailable(member) && self.unavailable_slots() == 0 {
            let most = self.rules.max_unavailable;
            Some(format!(
                "the budget: {} nodes are cordoned or not ready, and maxUnavailable allows {most}",
                self.unavailable
            ))
        } else {
            None
        }
    }

    fn take(&mut self, member: &impl Upgradable) {
        self.in_progress += 1;
        self.unavailable += usize::from(!is_unavailable(member));
    }
}

/// Starts as many of `candidates`, which are indices into `members`, as the budget allows. Returns how many more could.
pub fn admit<M: Upgradable>(
    snapshot: &Snapshot,
    rules: &Rules,
    members: &mut [M],
    mut candidates: Vec<usize>,
) -> usize {
    let count = |test: fn(&M) -> bool| members.iter().filter(|member| test(member)).count();
    let mut budget = Budget {
        rules,
        in_progress: count(|member| member.observed().is_in_progress()),
        unavailable: count(is_unavailable),
        failed: count(|member| member.observed() == State::Failed || member.progress().state == State::Failed),
    };
    // A write that got no answer may have started its node, which therefore holds a slot until we know.
    let may_have_started = |member: &M| {
        matches!(member.observed(), State::Required | State::Failed) && snapshot.is_in_doubt(&member.node().name)
    };
    members.iter().filter(|member| may_have_started(member)).for_each(|member| budget.take(member));

    // Nodes that are out of service cost least. One whose write is refused goes to the back of the queue.
    candidates.sort_by_cached_key(|index| {
        let member = &members[*index];
        let rejection = snapshot.rejections.get(&Key::new(Kind::Node, &member.node().name));
        (
            !may_have_started(member),
            rejection.map(|rejection| rejection.serial),
            member.observed() != State::Failed,
            !is_unavailable(member),
            !member.driver_is_failing(),
        )
    });
    let mut waiting = 0;
    for index in candidates {
        let member = &mut members[index];
        let holds_slot = may_have_started(member);
        if holds_slot {
            budget.in_progress -= 1;
            budget.unavailable -= usize::from(!is_unavailable(member));
        }
        let refusal = member.obstacle().or_else(|| budget.refusal(member));
        if holds_slot || refusal.is_none() {
            budget.take(member);
        }
        match refusal {
            Some(why) => {
                member.wait_for(why);
                waiting += 1;
            }
            None => member.start(),
        }
    }
    let parallel = if rules.settings.max_parallel_upgrades == 0 { waiting } else { budget.parallel_slots() };
    if budget.halt().is_none() { parallel.min(budget.unavailable_slots()) } else { 0 }
}
