//! Gives new nodes the proven driver while another is being rolled out.
//!
//! A Module has one version, and KMM leaves alone the nodes whose label names another. So the Module goes back to the
//! proven one for as long as a new node takes to load it. A second Module would not do, since the operands select on
//! the first one's label.

use super::release::Release;
use crate::api::amd::DeviceConfigSpec;
use crate::model::keys::amd::UNLOADED_SINCE;
use crate::operands::amd::Stack;
use crate::plan::node::{DRIVER, Draft};
use crate::plan::rollout::History;
use crate::plan::{Pass, jobs};
use crate::snapshot::{Resource, Vendor, WorkloadPod};

/// How long a new node may take to load the proven driver, which includes building it. Then it waits for the newest.
pub const LOAD_SECONDS: i64 = 3600;

/// The spec with the proven driver, while the resource asks for another of the same type. Another type has no way back,
/// because the operands follow the type at once.
pub fn spec(resource: &Resource<DeviceConfigSpec>, history: &History) -> Option<DeviceConfigSpec> {
    let (mut proven, driver) = (resource.proven.get(history.name)?.clone(), &resource.spec.as_ref().ok()?.driver);
    // Without a version, the proven spec would take the Module's, which is the candidate's.
    proven.driver.version.clone_from(&history.earlier()?.version);
    (driver.uses_kmm() && proven.driver.driver_type == driver.driver_type).then_some(proven)
}

/// Whether the node has no driver yet, and is not on its way to another than the proven one.
pub fn is_new(pass: &Pass, stack: &Stack, proven: &Release, draft: &Draft) -> bool {
    let modules = pass.snapshot.node_modules.get(&draft.node.name);
    let since = draft.annotation(UNLOADED_SINCE).and_then(|time| time.parse::<i64>().ok());
    let (label, Ok(image)) = (draft.label(&stack.keys.version), proven.image_for(draft)) else { return false };
    let loaded = modules.and_then(|modules| modules.of(stack.namespace, stack.name));
    label.is_none_or(|label| label == proven.label)
        && since.is_none_or(|since| pass.now < since.saturating_add(LOAD_SECONDS))
        && loaded.is_none_or(|loaded| label.is_none() && proven.is(loaded, &image))
        && !draft.planned_phase(Vendor::Amd).has_started()
}

/// Whether KMM has forgotten a node that still runs a job from before the rollout began at `since`, as when the node has
/// registered again. It has the proven driver then, and must not get the next under that job.
pub fn has_returned(pass: &mut Pass, stack: &Stack, draft: &Draft, since: Option<i64>) -> bool {
    let is_older = |pod: &&WorkloadPod| pod.created < draft.node.created && Some(pod.created) <= since;
    draft.label(&stack.keys.loaded).is_none()
        && jobs::at_stake(pass, &draft.node.name, Vendor::Amd).iter().any(is_older)
}

/// Whether the Module is to have the proven version now. A node that has given up its driver needs the newest, and goes
/// first.
pub fn has_turn(pass: &Pass, stack: &Stack, proven: &Release, takers: &[&Draft], nodes: &[&Draft]) -> bool {
    takers.iter().any(|draft| draft.node.ready && is_new(pass, stack, proven, draft))
        && !nodes
            .iter()
            .any(|draft| draft.phase(Vendor::Amd).is_in_progress() && draft.has_applied(Vendor::Amd, DRIVER))
}
