//! Kubernetes' conditions of a node under maintenance, which show our work to other tools.

use serde_json::json;

use crate::model::keys::upkeep::{CONDITIONS, REASON};
use crate::plan::node::{Draft, MAINTENANCE, Phase};
use crate::plan::status::rfc3339;
use crate::plan::{Pass, jobs};
use crate::snapshot::Node;

/// Whether the node shows that it waits for a maintenance.
pub fn is_planned(node: &Node) -> bool {
    node.conditions.get(CONDITIONS[0]) == Some("True")
}

/// `purpose` is that of an order which the node has not finished. A condition that another tool has raised stays.
pub fn show(pass: &mut Pass, draft: &mut Draft, purpose: Option<&str>) {
    let (node, state, now) = (draft.node, draft.record.disruption.as_ref(), pass.now);
    let phase = state.filter(|state| state.admitted.contains_key(MAINTENANCE)).map_or(Phase::Idle, |state| state.phase);
    let has_begun = state.is_some_and(|state| state.applied.contains_key(MAINTENANCE));
    let is_drained = has_begun && state.is_some_and(|state| jobs::at_stake(pass, &node.name, state.vendor).is_empty());
    let wanted = [purpose.is_some() && !has_begun, phase.precedes_work(), is_drained, has_begun];
    for (name, holds) in CONDITIONS.into_iter().zip(wanted) {
        let is_raised = node.conditions.get(name) == Some("True");
        if holds != is_raised && (holds || node.reasons.get(name) == Some(REASON)) {
            draft.set_condition(json!({
                "type": name, "status": if holds { "True" } else { "False" }, "reason": REASON,
                "message": purpose.filter(|_| holds).unwrap_or_default(),
                "lastTransitionTime": rfc3339(now), "lastHeartbeatTime": rfc3339(now),
            }));
        }
    }
}
