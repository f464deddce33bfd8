//! Where AMD's operands run. Kubernetes deletes a DaemonSet's pod the moment that its node stops matching, and NFD's
//! labels go missing whenever NFD restarts. So the operands select on the operator's own label in their place.

use crate::model::keys::{NFD_PREFIX, amd};
use crate::operands::DaemonSet;
use crate::operands::amd::Stack;

pub fn select_on_owner(stack: &Stack, daemon_set: &mut DaemonSet) {
    let selector = &stack.spec.selector;
    let is_replaced = |key: &String, value: &String| key.starts_with(NFD_PREFIX) && selector.get(key) == Some(value);
    // A component with a selector of its own may be meant for other nodes too.
    let is_within = selector.iter().all(|(key, value)| daemon_set.node_selector.get(key) == Some(value));
    if is_within && daemon_set.node_selector.iter().any(|(key, value)| is_replaced(key, value)) {
        let kept = daemon_set.node_selector.clone().into_iter().filter(|(key, value)| !is_replaced(key, value));
        daemon_set.select_nodes(kept.chain([(amd::OWNER.into(), stack.name.into())]).collect());
    }
}
