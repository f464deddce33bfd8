//! Where AMD's operands run. Kubernetes deletes a DaemonSet's pod the moment that its node stops matching, and NFD's
//! labels go missing whenever NFD restarts. So the operands select on the operator's own label in their place.

use crate::model::keys::{NFD_PREFIX, amd};
use crate::model::taints;
use crate::operands::DaemonSet;
use crate::operands::amd::Stack;
use crate::plan::Pass;
use crate::plan::node::Draft;
use crate::plan::objects::diff::is_contained;
use crate::plan::objects::{Ownership, was_applied};

fn select_on_owner(stack: &Stack, daemon_set: &mut DaemonSet) {
    let selector = &stack.spec.selector;
    let is_replaced = |key: &String, value: &String| key.starts_with(NFD_PREFIX) && selector.get(key) == Some(value);
    // A component with a selector of its own may be meant for other nodes too.
    let is_within = selector.iter().all(|(key, value)| daemon_set.node_selector.get(key) == Some(value));
    if is_within && daemon_set.node_selector.iter().any(|(key, value)| is_replaced(key, value)) {
        let kept = daemon_set.node_selector.clone().into_iter().filter(|(key, value)| !is_replaced(key, value));
        daemon_set.select_nodes(kept.chain([(amd::OWNER.into(), stack.name.into())]).collect());
    }
}

/// Turns `newest` into the DaemonSet to apply. A DaemonSet that runs in its `first` form, with either selector, keeps
/// that form until something else restarts it or a node has a taint that only the newest form tolerates.
pub fn choose_form(
    pass: &Pass,
    ownership: &Ownership,
    stack: &Stack,
    (newest, first): (&mut DaemonSet, Option<DaemonSet>),
    drafts: &[Draft],
) {
    select_on_owner(stack, newest);
    let Some((live, first)) = pass.snapshot.object(newest.key.kind, &newest.key.name).zip(first) else { return };
    let needs_newest = |draft: &Draft| {
        let is_kept_off =
            |form: &DaemonSet| taints::untolerated(draft.taints(), &form.tolerations, form.host_network).count();
        draft.label(amd::OWNER) == Some(stack.name) && is_kept_off(newest) < is_kept_off(&first)
    };
    if drafts.iter().any(needs_newest) {
        return;
    }
    let is_live = |form: &DaemonSet| {
        live.daemon_set().node_selector == form.node_selector
            && (is_contained(&form.template(), live.template()) || was_applied(live, &form.manifest(), ownership))
    };
    let mut on_owner = first.clone();
    select_on_owner(stack, &mut on_owner);
    if let Some(form) = [first, on_owner].into_iter().find(is_live) {
        *newest = form;
    }
}
