//! `powerLimitWatts`: a node's label names its limit, and a DaemonSet for each limit applies it.

use std::collections::BTreeSet;

use super::{first_fault, pool_of};
use crate::model::keys::{self, deploy};
use crate::operands::nvidia::{Stack, openshift, power};
use crate::plan::node::Draft;
use crate::plan::nvidia::PolicyPass;
use crate::plan::nvidia::nodes::role::Role;
use crate::plan::objects::{component, template};
use crate::plan::status::Report;

const COMPONENT: &str = "power-limit";

/// Whether the node has the limit that its label names, if it names one.
pub fn is_applied(draft: &Draft) -> bool {
    let has_passed = |limit| draft.pod_of(&power::name_for(limit)).is_some_and(|pod| pod.ready && !pod.terminating);
    draft.label(keys::POWER_LIMIT).is_none_or(has_passed)
}

fn label(pass: &PolicyPass, draft: &mut Draft) {
    let watts = pool_of(pass.policy, draft).and_then(|pool| pool.power_limit_watts);
    if watts.is_none() && draft.label(keys::POWER_LIMIT).is_none() {
        return;
    }
    // A GPU that is passed to a virtual machine has no driver on the host.
    let can_run = matches!(Role::of(pass.policy, draft), Role::Container | Role::DraPool)
        && draft.label(deploy::CLIENT).is_some();
    let is_restored = draft.label(keys::POWER_LIMIT) == Some(power::DEFAULT) && is_applied(draft);
    let limit = watts.map(|watts| watts.to_string()).or_else(|| (!is_restored).then(|| power::DEFAULT.into()));
    draft.set_label(keys::POWER_LIMIT, limit.as_deref().filter(|_| can_run));
}

pub fn plan(pass: &mut PolicyPass, stack: &Stack, drafts: &mut [Draft], report: &mut Report) {
    if first_fault(pass.policy).is_none() {
        drafts.iter_mut().for_each(|draft| label(pass, draft));
    }
    let ownership = pass.owned_by_policy(COMPONENT);
    for limit in drafts.iter().filter_map(|draft| draft.label(keys::POWER_LIMIT)).collect::<BTreeSet<_>>() {
        let mut operand = power::build(stack, limit).map(|operand| openshift::admit(stack, operand));
        if let Some(daemon_set) = operand.as_mut().ok().and_then(|operand| operand.daemon_set.as_mut()) {
            template::keep(pass, (pass.owner, COMPONENT), daemon_set, drafts);
        }
        component::plan(pass, &ownership, operand, true, drafts, report);
    }
}
