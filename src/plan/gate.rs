//! The startup taint, which keeps jobs off a new node until its GPUs work.

use super::node::health::Health;
use super::node::{Draft, Verdict};
use super::status::{Place, Reason, Report};
use crate::api::ReadinessGate;
use crate::model::keys::health::RECORD;
use crate::snapshot::Vendor;

/// Lifts the startup taint from each node that is well, and for which nothing is `awaited`.
pub fn plan<'d, 'a: 'd>(
    ReadinessGate { taint_key: key }: &ReadinessGate,
    vendor: Vendor,
    drafts: impl Iterator<Item = &'d mut Draft<'a>>,
    report: &mut Report,
    mut awaited: impl FnMut(&Draft) -> Option<&'static str>,
) {
    for draft in drafts.filter(|draft| !draft.is_held() && draft.node.taints.iter().any(|taint| taint.key == *key)) {
        // A fault that has yet to be believed would otherwise find a job on the node.
        let faults = Health::parse(draft.annotation(RECORD).unwrap_or_default()).faults;
        let is_sick = !faults.is_empty() || matches!(Verdict::of(draft, vendor), Verdict::Sick { .. });
        match awaited(draft).or(is_sick.then_some("the node's GPUs are well")) {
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
