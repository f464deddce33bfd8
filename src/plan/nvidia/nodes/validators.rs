//! What the planner must know of NVIDIA's validator.

use k8s_openapi::jiff::Timestamp;

use super::role::Role;
use super::role_change;
use crate::api::ClusterPolicySpec;
use crate::json::text;
use crate::model::Kind;
use crate::model::keys;
use crate::operands::nvidia::pooled;
use crate::plan::node::{DRIVER, Draft};
use crate::plan::nvidia::PolicyPass;
use crate::plan::nvidia::node_pools::policy_of;
use crate::snapshot::{Object, OperandPod, TroubleKind, Vendor};

/// The DaemonSet of the validator that proves the node, unless the node has opted out of it.
pub fn of(policy: &ClusterPolicySpec, draft: &Draft) -> Option<&'static str> {
    let (label, daemon_set) = Role::at_present(policy, draft).validator();
    let is_wanted = draft.label(label).is_some_and(|value| value != "false");
    (is_wanted && draft.has_affinity(&policy_of(policy, draft).validator.pod.affinity.0)).then_some(daemon_set)
}

/// The operands that must start again before the node's validator proves anything.
///
/// A driver manager that finds no module loaded pauses nothing. Then the validator goes on showing an old result, and
/// the other operands keep the old driver's files or have not made their devices again. So after a new driver, whatever
/// is ready and older than it is restarted. One that is not ready is starting or failing, and says so by itself.
pub fn stale<'a>(pass: &mut PolicyPass<'_, 'a>, draft: &Draft<'a>, driver: Option<&OperandPod>) -> Vec<&'a OperandPod> {
    let (snapshot, validator) = (pass.snapshot, of(pass.policy, draft));
    let driver = driver.filter(|driver| driver.ready && draft.has_applied(Vendor::Nvidia, DRIVER));
    let is_stale = |pod: &&OperandPod| {
        let is_paused_by_manager = |live: &Object| {
            live.annotation(keys::COMPONENT).is_some()
                && live.daemon_set().node_selector.keys().any(|key| keys::deploy::is_paused_for_upgrades(key))
        };
        driver.is_some_and(|driver| pod.created < driver.created)
            && pod.ready
            && !pod.terminating
            && snapshot.object(Kind::DaemonSet, &pod.daemon_set).is_some_and(is_paused_by_manager)
    };
    let mut stale: Vec<_> = draft.pods.iter().copied().filter(is_stale).collect();
    // An admin may have opened a failed node to jobs. They do not notice the validator.
    if !stale.is_empty() && role_change::gpu_users(pass, draft).is_some() {
        stale.retain(|pod| validator.is_some_and(|main| pooled::is_of(&pod.daemon_set, main)));
    }
    stale
}

pub fn unverified(policy: &ClusterPolicySpec, draft: &Draft) -> Option<String> {
    match draft.operand_pod(of(policy, draft)?) {
        Some(pod) if pod.ready && !pod.terminating => None,
        Some(OperandPod { name, trouble: Some(trouble), .. }) => {
            Some(format!("the validator pod {name} to pass: {}", trouble.message))
        }
        Some(pod) => Some(format!("the validator pod {} to pass", pod.name)),
        None => Some("a validator pod to be created".into()),
    }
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
