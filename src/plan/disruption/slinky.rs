//! Slinky drains a Slurm node only when its Kubernetes node is cordoned, so a taint of ours comes with a cordon there.

use crate::model::keys::jobs::slinky::{CORDON_REASON, OWN_CORDON};
use crate::plan::Pass;
use crate::plan::node::Draft;
use crate::plan::node::health::Health;

/// How long Slinky gets to drain its idle pods in Slurm after a cordon. Until then Slurm may start a job in one.
pub const DRAIN_SECONDS: i64 = 30;

fn reason(draft: &Draft) -> Option<&'static str> {
    if !draft.node.taints.is_empty() && Health::of(draft.node).is_quarantined() {
        Some("gpu-operator has quarantined the node")
    } else {
        (draft.record.disruption.is_some() && draft.is_fenced())
            .then_some("gpu-operator is changing or repairing the node")
    }
}

/// It comes after the queue, which may have lifted a cordon that a quarantine still needs.
pub fn mirror(pass: &mut Pass, draft: &mut Draft) {
    let is_own = draft.flag(OWN_CORDON);
    let Some(reason) = reason(draft) else {
        if is_own && !draft.record.is_unreadable {
            draft.set_cordon(draft.has_foreign_cordon());
            [OWN_CORDON, CORDON_REASON].into_iter().for_each(|key| draft.set_annotation(key, None));
        }
        return;
    };
    let is_the_queues = draft.record.disruption.as_ref().is_some_and(|state| state.owns_cordon);
    let mut has_slurm =
        || pass.jobs_on(&draft.node.name).unwrap_or_default().iter().any(|(_, job)| job.pod.usage.slurm.is_some());
    if is_own || ((is_the_queues || !draft.is_cordoned()) && has_slurm()) {
        draft.set_cordon(true);
        draft.set_flag(OWN_CORDON, true);
        draft.set_annotation(CORDON_REASON, Some(reason));
    }
}
