//! Where AMD's operands run. Kubernetes deletes a DaemonSet's pod the moment that its node stops matching, and NFD's
//! labels go missing whenever NFD restarts. So the operands select on the operator's own label in their place.

use crate::api::StringMap;
use crate::model::keys::{NFD_PREFIX, amd};
use crate::operands::DaemonSet;
use crate::plan::Pass;
use crate::plan::objects::diff::is_contained;
use crate::plan::objects::{Ownership, was_applied};

/// `name` and `selector` are the DeviceConfig's. A DaemonSet that runs with NFD's labels keeps them until something
/// else restarts it.
pub fn select_on_owner(
    pass: &Pass,
    ownership: &Ownership,
    name: &str,
    selector: &StringMap,
    daemon_set: &mut DaemonSet,
) {
    let is_replaced = |key: &String, value: &String| key.starts_with(NFD_PREFIX) && selector.get(key) == Some(value);
    let key = &daemon_set.key;
    let is_unchanged = pass.snapshot.object(key.kind, &key.name).is_some_and(|live| {
        live.daemon_set().node_selector == daemon_set.node_selector
            && (is_contained(&daemon_set.template(), live.template())
                || was_applied(live, &daemon_set.manifest(), ownership))
    });
    // A component with a selector of its own may be meant for other nodes too.
    let is_within = selector.iter().all(|(key, value)| daemon_set.node_selector.get(key) == Some(value));
    if is_unchanged || !is_within || !daemon_set.node_selector.iter().any(|(key, value)| is_replaced(key, value)) {
        return;
    }
    let kept = daemon_set.node_selector.clone().into_iter().filter(|(key, value)| !is_replaced(key, value));
    daemon_set.select_nodes(kept.chain([(amd::OWNER.into(), name.into())]).collect());
}
