//! A pool's record, read against what its spec asks for now.

use crate::api::UpgradeRules;
use crate::model::Key;
use crate::plan::disruption::Limits;
use crate::snapshot::{Candidate, Context, Described, Rollouts};

/// Which driver a pool's nodes are to get, by its record.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum Course<'a> {
    #[default]
    Steady,
    /// The spec's driver is being rolled out, and no node is to get it but through the queue.
    Trial,
    /// The spec's driver has passed, so new nodes get it too.
    Trusted,
    /// The nodes with one of these marks go back to the proven driver, which new nodes get too.
    Rollback(&'a [String]),
}

#[derive(Clone)]
pub struct History<'a> {
    /// The resource that holds the record.
    pub resource: Key,
    pub rollouts: &'a Rollouts,
    /// The pool's name in the record.
    pub name: &'static str,
    /// The settings outside the driver's own that go into it now.
    pub context: Context,
}

impl<'a> History<'a> {
    /// Whether the spec asks for this driver. A record of format 2 has no context, which then counts as the same.
    fn is_wanted(&self, driver: &Described) -> bool {
        Some(&driver.settings) == self.rollouts.settings.get(self.name)
            && driver.context.as_ref().is_none_or(|context| *context == self.context)
    }

    /// The proven driver, unless the spec still asks for it.
    pub fn earlier(&self) -> Option<&'a Described> {
        self.rollouts.recorded.get(self.name)?.proven.as_ref().filter(|proven| !self.is_wanted(proven))
    }

    pub fn candidate(&self) -> Option<&'a Candidate> {
        self.rollouts.candidate(self.name).filter(|candidate| self.is_wanted(&candidate.driver))
    }

    /// Whether the nodes are to get the proven driver, since the spec asks for it or has been rolled back.
    pub fn leads_to_the_proven(&self) -> bool {
        let proven = self.rollouts.recorded.get(self.name).and_then(|record| record.proven.as_ref());
        proven.is_some_and(|proven| self.is_wanted(proven)) || self.candidate().is_some_and(|it| it.rollback.is_some())
    }

    pub fn is_paused(&self, limits: &Limits, rules: &UpgradeRules) -> bool {
        limits.pause.is_some() || rules.paused || self.rollouts.is_paused
    }

    /// `has_drivers` says whether any of the pool's nodes has a driver.
    pub fn course(&self, limits: &Limits, rules: &UpgradeRules, has_drivers: impl FnOnce() -> bool) -> Course<'a> {
        let candidate = self.candidate();
        let is_halted = candidate.is_some_and(|candidate| candidate.is_halted);
        let is_held = is_halted || self.is_paused(limits, rules);
        match candidate.and_then(|candidate| candidate.rollback.as_ref()) {
            _ if self.earlier().is_none() => Course::Steady,
            Some(rollback) => Course::Rollback(&rollback.marks),
            None if !is_halted && !has_drivers() => Course::Steady,
            None if !is_held && candidate.is_some_and(|candidate| candidate.has_passed) => Course::Trusted,
            None => Course::Trial,
        }
    }
}
