//! What an upgrade would do to a node, told in one go.

use serde::Serialize;

use super::admission;
use super::eviction::{self, Workloads};
use super::limits::Limits;
use super::queue::Line;
use crate::plan::Pass;
use crate::plan::draft::Draft;

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Replacement {
    pub node: String,
    /// The new driver's image, or nothing if the node is to have no driver.
    pub image: Option<String>,
    /// What the node is emptied for, if not for its driver.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cause: Option<&'static str>,
    /// The jobs that may finish first.
    pub waits_for: Vec<String>,
    pub evicts: Vec<String>,
    /// Why the driver would not be replaced as things are.
    pub obstacle: Option<String>,
}

/// Tells what would happen to each of a pool's nodes, by the machine's own rules, and leaves those on which it would go
/// through as if it had.
pub fn foresee(pass: &mut Pass, limits: &Limits, line: &Line, drafts: &mut [Draft]) {
    let Ok(rules) = &line.pool.rules else { return };
    for entry in line.entries.iter().filter(|entry| entry.has_cause() && entry.request.hold.is_none()) {
        let (request, draft) = (&entry.request, &mut drafts[entry.request.node]);
        let Some(workloads) = Workloads::of(pass, &draft.node.name) else { continue };
        let mut replacement = Replacement {
            node: draft.node.name.clone(),
            image: request.work.as_ref().and_then(|work| work.image.clone()),
            cause: entry.cause.filter(|_| request.work.is_none()).map(|cause| cause.describe()),
            ..Default::default()
        };
        let rules = rules.for_node(request);
        let jobs = workloads.jobs(&rules);
        let obstacle = admission::obstacle(limits, &rules, entry, draft).filter(|_| !entry.observed.has_started());
        match (obstacle, eviction::to_be_evicted(&rules, &workloads, &jobs)) {
            (Some(what), _) => replacement.obstacle = Some(format!("it waits for {what}")),
            (None, Err(why)) => replacement.obstacle = Some(format!("it is cordoned and then fails: {why}")),
            (None, Ok(pods)) => {
                [replacement.waits_for, replacement.evicts] =
                    [jobs, pods].map(|pods| pods.iter().map(|pod| pod.path()).collect());
                request.work.iter().for_each(|work| draft.apply(&work.result));
            }
        }
        pass.plan.replacements.push(replacement);
    }
}
