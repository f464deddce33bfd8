//! Hands a parked node over to whatever replaces nodes.

use super::case::Case;
use super::marks;
use crate::model::keys::upgrade::SKIP;
use crate::plan::Pass;
use crate::plan::jobs::eviction::Workloads;
use crate::plan::node::Draft;
use crate::plan::node::health::{Health, Parking, Recovery, Stage};
use crate::plan::status::shorten;

/// Takes the request for a node's replacement back, which would have a machine destroyed that someone is working on.
pub fn withdraw(draft: &mut Draft, now: i64) {
    let mut health = Health::of(draft.node);
    let Some(recovery) = &mut health.recovery else { return };
    recovery.was_held = true;
    health.replacement_request.take_if(|(condition, _)| {
        marks::set_condition(draft, condition, [now; 2], None);
        !marks::is_raised(draft.node, condition)
    });
    health.store(draft);
}

impl Case<'_, '_> {
    /// Gives the condition with which the node asks to be replaced, if it does. Karpenter ends such a node by force, so
    /// it must have a fault, have been drained, and be tainted still.
    pub(super) fn hand_over(&mut self, pass: &mut Pass) -> Option<String> {
        let (node, wanted) = (self.draft.node, self.hooks.policy.replacement.as_ref());
        let is_given_up = |recovery: &Recovery| {
            matches!(recovery.stage, Stage::Parked(parking, _) if parking != Parking::Aborted)
                && !recovery.taints.is_empty()
                && (!recovery.was_held || self.has_sign())
        };
        let is_given_up = self.health.recovery.as_ref().is_some_and(is_given_up)
            && self.calls_for_action()
            && !self.draft.is_true(SKIP);
        if self.health.replacement_request.is_none() {
            let mut is_drained = || {
                Workloads::of(pass, &node.name)
                    .is_some_and(|pods| pods.without_overdue(pass).is_drained(self.hooks.vendor))
            };
            let wanted = wanted.filter(|name| marks::is_raised(node, name) || (is_given_up && is_drained()));
            self.health.replacement_request = wanted.map(|name| (name.clone(), pass.now));
        }
        // Karpenter wants the condition to have held for a while, and another detector may reset it meanwhile.
        let (condition, since) = self.health.replacement_request.clone()?;
        let evidence = self.health.evidence().filter(|_| is_given_up && wanted == Some(&condition)).map(shorten);
        marks::set_condition(self.draft, &condition, [since, pass.now], evidence.as_ref());
        self.health.replacement_request.take_if(|_| evidence.is_none() && !marks::is_raised(node, &condition));
        evidence.map(|_| condition)
    }
}
