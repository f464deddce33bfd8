//! How many of a unit's nodes the budgets have room for.

use std::collections::BTreeMap;

use super::Pool;
use super::admission::{Admission, Refusal};
use super::budget::{self, Budget};
use super::units::{Candidate, Unit};
use crate::plan::node::Timing;
use crate::plan::status::{Asked, Wait};

impl<'a> Admission<'_, 'a> {
    fn slot(&self, &Candidate { id, node, timing, is_appointed, .. }: &Candidate) -> Result<(), Refusal> {
        let ((budget, _), fleet) = (&self.budgets[id.0], &self.fleet);
        if timing == Timing::Joining {
            return Ok(());
        }
        if timing != Timing::Urgent
            && !is_appointed
            && budget.parallel_slots() == 0
            && !budget.in_progress.contains(&node)
        {
            return Err(Refusal::Plain(budget::turn(budget.most_in_progress).into()));
        }
        let full =
            budget.exhausted(node, "maxUnavailable").or_else(|| fleet.exhausted(node, "disruption.maxUnavailable"));
        let is_closed = budget.most_unavailable == 0 || fleet.most_unavailable == 0;
        full.map_or(Ok(()), |what| {
            Err(Refusal::Blocked(Wait { what, asked: is_closed.then_some(Asked::Paused), ..Wait::default() }))
        })
    }

    /// The candidates, in order, that fit into what `room` gives of each budget.
    pub(super) fn fitting<'u>(&self, unit: &'u Unit<'a>, room: fn(&Budget) -> usize) -> Vec<&'u Candidate<'a>> {
        let (mut in_pools, mut in_fleet) = (BTreeMap::new(), room(&self.fleet));
        let fits = |Candidate { id, node, .. }: &&Candidate| {
            let budget = &self.budgets[id.0].0;
            let in_pool = in_pools.entry(id.0).or_insert_with(|| room(budget));
            let [of_pool, of_fleet] =
                [budget, &self.fleet].map(|budget| usize::from(!budget.unavailable.contains(node)));
            let left = in_pool.checked_sub(of_pool).zip(in_fleet.checked_sub(of_fleet));
            left.map(|left| (*in_pool, in_fleet) = left).is_some()
        };
        unit.candidates.iter().filter(fits).collect()
    }

    /// The candidates that get a slot. A unit takes one of `maxParallelUpgrades`, and waits until `maxUnavailable` holds
    /// all its nodes. One that it never could hold gets all that it can, once nothing else is in progress.
    pub(super) fn slots_for<'u>(&self, unit: &'u Unit<'a>) -> Result<Vec<&'u Candidate<'a>>, Refusal> {
        let (all, fitting) = (&unit.candidates, self.fitting(unit, Budget::unavailable_slots));
        if !unit.begun.is_empty() {
            return Ok(fitting);
        }
        let asking = if fitting.is_empty() { all.iter().collect() } else { fitting };
        asking.iter().try_for_each(|candidate| self.slot(candidate))?;
        let budgets = all.iter().map(|candidate| &self.budgets[candidate.id.0].0);
        let mut budgets = budgets.chain((self.fleet.most_unavailable != usize::MAX).then_some(&self.fleet));
        let is_too_large = || self.fitting(unit, |budget| budget.most_unavailable).len() < all.len();
        if asking.len() == all.len() || (is_too_large() && budgets.all(|budget| budget.in_progress.is_empty())) {
            return Ok(asking);
        }
        let (nodes, room) = (all.len(), asking.len());
        Err(Refusal::Blocked(
            format!("the budget: its jobs have {nodes} nodes, and maxUnavailable has room for {room}").into(),
        ))
    }

    /// How many more nodes could start now.
    pub(super) fn slots(&self, pools: &[Pool]) -> usize {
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
