//! Gives MIG-capable nodes their profiles. The manager acts on a label at once and evicts nothing, so a node gets one
//! only while its GPUs are free.

use serde::{Deserialize, Serialize};
use serde_json::json;

use super::mig::{self, COMPONENT, Support};
use crate::api::{ClusterPolicySpec, MIG_DISABLED};
use crate::hash::fingerprint;
use crate::model::keys;
use crate::operands::nvidia::mig_manager;
use crate::plan::disruption::{Cause, Phase, Spelling, jobs};
use crate::plan::draft::Draft;
use crate::plan::nvidia::driver::spelling::Nvidia;
use crate::plan::nvidia::{PolicyPass, node_pools};
use crate::plan::status::{Place, Reason, Report, Wait};
use crate::snapshot::Vendor;

/// The profile that the operator gave the node, as `keys::MIG_GIVEN` records it. A label with another name is the
/// user's.
#[derive(Default, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
struct Given {
    name: String,
    /// A fingerprint of the profile, if it is in the user's ConfigMap.
    layout: String,
    /// The UID of a manager's pod that may have an older copy of that ConfigMap.
    #[serde(skip_serializing_if = "String::is_empty")]
    older_manager: String,
    /// Whether the label stayed as it was, so that only a new manager applies it again.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    is_edit: bool,
}

impl Given {
    fn of(draft: &Draft) -> Option<Self> {
        serde_json::from_str(draft.annotation(keys::MIG_GIVEN)?).ok()
    }

    fn store(&self, draft: &mut Draft) {
        draft.set_annotation(keys::MIG_GIVEN, Some(&json!(self).to_string()));
    }
}

fn label_of<'d>(draft: &'d Draft) -> Option<&'d str> {
    draft.label(keys::MIG_CONFIG).filter(|name| !name.is_empty())
}

/// Tells an `all-disabled` that a new node comes with from the one that the operator gives by default.
pub fn note_own_label(draft: &mut Draft) {
    if label_of(draft) == Some(MIG_DISABLED) && draft.node.labels.get(keys::GPU_PRESENT).is_none() {
        Given::default().store(draft);
    }
}

/// Whether the node's label was not set by a user.
fn is_ours(draft: &Draft, given: Option<&Given>) -> bool {
    label_of(draft).is_none_or(|label| label == given.map_or(MIG_DISABLED, |given| &given.name))
}

/// The profile of the node's pool, if the node has another by the user's choice.
pub fn overruled<'a>(policy: &'a ClusterPolicySpec, draft: &Draft) -> Option<&'a str> {
    let profile = &node_pools::pool_of(policy, draft)?.mig_profile;
    (!profile.is_empty() && label_of(draft) != Some(profile) && !is_ours(draft, Given::of(draft).as_ref()))
        .then_some(profile)
}

/// The profile for a node whose pool names none.
fn fallback<'a>(pass: &PolicyPass, policy: &'a ClusterPolicySpec, draft: &Draft) -> Option<&'a str> {
    let config = policy.mig_manager.config.as_ref()?;
    match config.pools.iter().find(|pool| draft.matches(&pool.node_selector)) {
        // A label is there to stay, so a node waits until a bad name has been corrected.
        Some(pool) => mig::pool_fault(pass, policy, &pool.profile).is_none().then_some(&pool.profile),
        None => (config.default == MIG_DISABLED).then_some(MIG_DISABLED),
    }
}

fn layout_of(pass: &PolicyPass, policy: &ClusterPolicySpec, profile: &str) -> String {
    let layout = mig::custom_file(pass, policy).and_then(|file| file.layouts.get(profile));
    layout.map(|layout| fingerprint(&json!(layout.entries).to_string())).unwrap_or_default()
}

pub fn plan<'a>(pass: &mut PolicyPass<'_, 'a>, draft: &mut Draft<'a>, report: &mut Report) {
    let policy = node_pools::policy_of(pass.policy, draft);
    let of_pool =
        node_pools::pool_of(pass.policy, draft).map(|pool| pool.mig_profile.as_str()).filter(|name| !name.is_empty());
    let given = Given::of(draft);
    let was_in_pool = given.as_ref().is_some_and(|given| !given.name.is_empty());
    let is_settled = of_pool.is_none() && label_of(draft).is_some() && !was_in_pool;
    if is_settled
        || !policy.mig_manager.component.on_unless_disabled()
        || node_pools::first_fault(pass.policy).is_some()
    {
        return;
    }
    let Some(profile) = of_pool else {
        // The node is new, or goes back to what it would have had without the pool.
        let profile = fallback(pass, policy, draft)
            .filter(|profile| is_ours(draft, given.as_ref()) && label_of(draft) != Some(profile));
        if profile.is_none_or(|profile| give(pass, draft, profile, report)) {
            draft.set_annotation(keys::MIG_GIVEN, None);
        }
        return;
    };
    if mig::pool_fault(pass, policy, profile).is_some() || !mig::is_readable(pass, policy) {
        return;
    }
    let (layout, has_it) = (layout_of(pass, policy, profile), label_of(draft) == Some(profile));
    let manager = draft.operand_pod(mig_manager::NAME).filter(|pod| !pod.terminating);
    match given.as_ref().filter(|given| has_it && given.name == profile) {
        Some(given) if given.layout == layout => {
            let has_failed = draft.label(keys::MIG_STATE) == Some(keys::MIG_FAILED);
            if let Some(pod) = manager.filter(|pod| pod.uid == given.older_manager && (given.is_edit || has_failed))
                && pass.free(draft, Cause::MigLayout).is_ok()
            {
                pass.delete_pod(pod, "it may not have seen its node's profile");
            }
        }
        // The node has the pool's profile already, whoever set it.
        None if has_it => Given { name: profile.into(), layout, ..Given::default() }.store(draft),
        _ if is_ours(draft, given.as_ref()) && give(pass, draft, profile, report) => {
            let older_manager =
                manager.filter(|_| has_it || !layout.is_empty()).map(|pod| pod.uid.clone()).unwrap_or_default();
            Given { name: profile.into(), layout, older_manager, is_edit: has_it }.store(draft);
            // Our agent would otherwise hold the node to the profile as it was.
            draft.set_annotation(keys::MIG_APPLIED, None);
        }
        _ => {}
    }
}

/// Sets the label if the node can take it now, and says whether it could.
fn give<'a>(pass: &mut PolicyPass<'_, 'a>, draft: &mut Draft<'a>, profile: &str, report: &mut Report) -> bool {
    let node = draft.node;
    let is_partitioned = label_of(draft).is_some_and(|label| label != MIG_DISABLED) || node.has_mig_devices();
    let is_harmless =
        (profile == MIG_DISABLED && !is_partitioned) || (draft.pods.is_empty() && !node.offers(Vendor::Nvidia));
    let freed = match mig::support(pass, node_pools::policy_of(pass.policy, draft), draft, profile) {
        _ if is_harmless => Ok(()),
        Support::Lacking(reason, problem) => {
            report
                .block(reason, Place::node(COMPONENT, &node.name), || format!("the node keeps its layout: {problem}"));
            return false;
        }
        // The name may be misspelt, which only the manager can tell, so it is worth no eviction.
        Support::Doubtful => jobs::await_end(pass, draft, Vendor::Nvidia, Cause::MigLayout.describe())
            .map_err(|wait| wait.before(&format!("the profile {profile} is tried, which the node has not published")))
            .and_then(|()| free(pass, draft, profile)),
        Support::Likely => free(pass, draft, profile),
    };
    if let Err(wait) = freed {
        report.wait(Reason::MigChanging, Place::node(COMPONENT, &node.name), &wait, |what| {
            format!("the node is to get the profile {profile}, and waits for {what}")
        });
        return false;
    }
    // An older state would pass for the result.
    let has_old_state = draft.label(keys::MIG_STATE).is_some() && draft.operand_pod(mig_manager::NAME).is_some();
    if !is_harmless && (draft.is_being_disrupted() || has_old_state) {
        draft.set_label(keys::MIG_STATE, Some("pending"));
    }
    draft.set_label(keys::MIG_CONFIG, Some(profile));
    true
}

fn free<'a>(pass: &mut PolicyPass<'_, 'a>, draft: &Draft<'a>, profile: &str) -> Result<(), Wait> {
    pass.queue.expect(draft, Vendor::Nvidia, || format!("the MIG profile {profile} to be set"));
    pass.free(draft, Cause::MigLayout)?;
    // The two managers pause the same labels, and each would lift the other's pause.
    let phase = Nvidia.read(draft);
    let has_its_driver = phase == Phase::Verify || (phase.has_failed() && draft.flag(keys::upgrade::UNTOUCHED));
    if draft.is_being_disrupted() && !has_its_driver { Err("its driver".into()) } else { Ok(()) }
}
