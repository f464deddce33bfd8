//! The startup taint, which keeps jobs off a new node until its GPUs work.

use super::node::Draft;
use super::status::{Place, Reason, Report};
use crate::api::ReadinessGate;

/// Lifts the startup taint from each node for which nothing is `awaited`.
pub fn plan<'d, 'a: 'd>(
    ReadinessGate { taint_key: key }: &ReadinessGate,
    drafts: impl Iterator<Item = &'d mut Draft<'a>>,
    report: &mut Report,
    mut awaited: impl FnMut(&Draft) -> Option<&'static str>,
) {
    for draft in drafts.filter(|draft| draft.node.taints.iter().any(|taint| taint.key == *key)) {
        match awaited(draft) {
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
