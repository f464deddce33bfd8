//! What the planner must know of NVIDIA's validator.

use k8s_openapi::jiff::Timestamp;

use super::role::Role;
use crate::api::ClusterPolicySpec;
use crate::json::text;
use crate::model::Kind;
use crate::plan::draft::Draft;
use crate::plan::nvidia::PolicyPass;
use crate::snapshot::{OperandPod, TroubleKind};

/// The DaemonSet of the validator that proves the node, unless the node has opted out of it.
pub fn of(policy: &ClusterPolicySpec, draft: &Draft) -> Option<&'static str> {
    let (label, daemon_set) = Role::of(policy, draft).validator();
    let is_wanted = draft.label(label).is_some_and(|value| value != "false");
    (is_wanted && draft.has_affinity(&policy.validator.pod.affinity.0)).then_some(daemon_set)
}

/// The check for the driver looks only once, at its start, for a driver's DaemonSet. Without one it passes as soon as
/// `nvidia-smi` works, before the driver's probe and its extensions have. So a pod that is older than the first such
/// DaemonSet, and still waits, starts again. It has done nothing yet.
pub fn restart_the_misinformed(pass: &mut PolicyPass, drafts: &[Draft]) {
    let drivers = pass
        .snapshot
        .all(Kind::DaemonSet)
        .filter(|daemon_set| crate::plan::nvidia::driver::variants::is_driver(daemon_set));
    let created =
        drivers.filter_map(|driver| text(&driver.body["metadata"]["creationTimestamp"]).parse::<Timestamp>().ok());
    let Some(first) = created.min() else { return };
    let is_misinformed = |pod: &&&OperandPod| {
        let waits =
            pod.trouble.as_ref().map(|trouble| trouble.kind) == Some(TroubleKind::Initialising { awaits_driver: true });
        waits && pod.created < first && !pod.terminating
    };
    for draft in drafts.iter().filter(|draft| draft.pods.iter().any(|pod| pod.driver.is_some())) {
        for pod in draft.pods.iter().filter(is_misinformed) {
            pass.delete_pod(pod, "it started before there was a driver to wait for");
        }
    }
}
