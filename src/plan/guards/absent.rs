//! Keeps what a machine needs while its Node is deleted and registers again.

use crate::json::text;
use crate::model::{Action, Change, Kind};
use crate::plan::Pass;
use crate::plan::jobs::strays;
use crate::snapshot::Object;

/// Whether the GPU that a rule taints may still be sick. NVIDIA's driver names a pool after its node.
fn awaits_its_agent(pass: &mut Pass, rule: &Object) -> bool {
    let (snapshot, name) = (pass.snapshot, text(&rule.body["spec"]["deviceSelector"]["pool"]));
    let created = text(&rule.body["metadata"]["creationTimestamp"]).parse().map_or(0, jiff::Timestamp::as_second);
    match snapshot.nodes.get(name) {
        Some(node) => node.finding.is_none() && strays::has_just_registered(pass, node, created),
        None => snapshot.pods.values().any(|pod| pod.node == name),
    }
}

/// Takes those deletions out of the plan that may rest only on such a node's absence.
pub fn spare_their_objects(pass: &mut Pass) {
    let (mut actions, mut has_stray) = (std::mem::take(&mut pass.plan.actions), None);
    actions.retain(|Action { key, change, .. }| match (change, key.kind) {
        (Change::Delete { .. }, Kind::DaemonSet | Kind::Module) => {
            !*has_stray.get_or_insert_with(|| strays::has_any(pass))
        }
        (Change::Delete { .. }, Kind::DeviceTaintRule) => {
            !pass.snapshot.object(key.kind, &key.name).is_some_and(|rule| awaits_its_agent(pass, rule))
        }
        _ => true,
    });
    pass.plan.actions = actions;
}
