//! The startup taint, which keeps jobs off a new node until its GPUs work.

use super::node::Draft;
use super::node::health::Health;
use super::status::{Place, Reason, Report};
use crate::api::ReadinessGate;
use crate::model::keys::health::RECORD;

/// Lifts the startup taint from each node for which nothing is `awaited`.
pub fn plan<'d, 'a: 'd>(
    ReadinessGate { taint_key: key }: &ReadinessGate,
    drafts: impl Iterator<Item = &'d mut Draft<'a>>,
    report: &mut Report,
    mut awaited: impl FnMut(&Draft) -> Option<&'static str>,
) {
    for draft in drafts.filter(|draft| draft.node.taints.iter().any(|taint| taint.key == *key)) {
        // A fault that has yet to be believed would otherwise find a job on the node.
        let faults = Health::parse(draft.annotation(RECORD).unwrap_or_default()).faults;
        match awaited(draft).or((!faults.is_empty()).then_some("the node's GPUs are well")) {
            Some(what) => report.block(Reason::GateClosed, Place::node("", &draft.node.name), || {
                format!("the taint {key} stays until {what}")
            }),
            None => {
                draft.remove_taint(key);
                draft.announce(false, "GPUsReady", format!("The GPUs work, so the taint {key} is lifted"));
            }
        }
    }
}
