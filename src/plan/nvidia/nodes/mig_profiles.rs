//! Gives MIG-capable nodes their profiles. The manager acts on a label at once and evicts nothing, so a node gets one
//! through the queue.

use serde::{Deserialize, Serialize};
use serde_json::json;

use super::mig::{self, COMPONENT, Support};
use crate::api::{ClusterPolicySpec, MIG_DISABLED};
use crate::hash::fingerprint;
use crate::model::{Edit, keys};
use crate::operands::nvidia::mig_manager;
use crate::plan::disruption::{Cause, Change, Notice, Order, Step};
use crate::plan::jobs::{Load, OnJobs};
use crate::plan::node::{DRIVER, Draft, Timing};
use crate::plan::nvidia::{PolicyPass, node_pools};
use crate::plan::status::{Place, Reason, Report};
use crate::snapshot::Vendor;

/// It comes after the driver, since the two managers pause the same labels, and each would lift the other's pause.
pub const CAUSE: Cause = Cause { rank: 4, name: "mig-layout" };
/// How long after its first operand a node that has never had a profile counts as joining.
const JOINING_SECONDS: i64 = 3600;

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

    fn record(&self) -> Edit {
        Edit::default().annotation(keys::MIG_GIVEN, Some(&json!(self).to_string()))
    }
}

fn label_of<'d>(draft: &'d Draft) -> Option<&'d str> {
    draft.label(keys::MIG_CONFIG).filter(|name| !name.is_empty())
}

/// Tells an `all-disabled` that a new node comes with from the one that the operator gives by default.
pub fn note_own_label(draft: &mut Draft) {
    if label_of(draft) == Some(MIG_DISABLED) && draft.node.labels.get(keys::GPU_PRESENT).is_none() {
        draft.apply(&Given::default().record());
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
        let record = Edit::default().annotation(keys::MIG_GIVEN, None);
        return match profile {
            Some(profile) => give(pass, draft, profile, record, report),
            None => draft.apply(&record),
        };
    };
    if mig::pool_fault(pass, policy, profile).is_some() || !mig::is_readable(pass, policy) {
        return;
    }
    let (layout, has_it) = (layout_of(pass, policy, profile), label_of(draft) == Some(profile));
    let manager = draft.operand_pod(mig_manager::NAME).filter(|pod| !pod.terminating);
    match given.as_ref().filter(|given| has_it && given.name == profile) {
        Some(given) if given.layout == layout => {
            let has_failed = draft.label(keys::MIG_STATE) == Some(keys::MIG_FAILED);
            // That manager may not have seen the profile as it is now.
            if let Some(pod) = manager.filter(|pod| pod.uid == given.older_manager && (given.is_edit || has_failed)) {
                pass.request(draft, CAUSE, change(draft, profile, Step::delete(pod)));
            }
        }
        // The node has the pool's profile already, whoever set it.
        None if has_it => draft.apply(&Given { name: profile.into(), layout, ..Given::default() }.record()),
        _ if is_ours(draft, given.as_ref()) => {
            let older_manager =
                manager.filter(|_| has_it || !layout.is_empty()).map(|pod| pod.uid.clone()).unwrap_or_default();
            let record = Given { name: profile.into(), layout, older_manager, is_edit: has_it }.record();
            // Our agent would otherwise hold the node to the profile as it was.
            give(pass, draft, profile, record.annotation(keys::MIG_APPLIED, None), report);
        }
        _ => {}
    }
}

fn change<'a>(draft: &Draft, profile: &str, step: Step<'a>) -> Change<'a> {
    let lead = format!("the node is to get the profile {profile}, and");
    let notice = Some(Notice::new(Reason::MigChanging, COMPONENT, lead));
    // A layout's count is learnt from the node, so it would not show that a new driver finds too few GPUs.
    let follows_driver = draft.has_applied(Vendor::Nvidia, DRIVER) && !draft.has_applied(Vendor::Nvidia, CAUSE.name);
    let order = if follows_driver { Order::AfterVerdict } else { Order::AfterEffect };
    Change { purpose: "a MIG layout".into(), step, order, notice, ..Change::default() }
}

/// Has the node get the label, in one write with its `record`.
fn give<'a>(pass: &mut PolicyPass<'_, 'a>, draft: &mut Draft<'a>, profile: &str, record: Edit, report: &mut Report) {
    let (node, edit) = (draft.node, record.label(keys::MIG_CONFIG, Some(profile)));
    let is_partitioned = label_of(draft).is_some_and(|label| label != MIG_DISABLED) || node.has_mig_devices();
    if (profile == MIG_DISABLED && !is_partitioned) || (draft.pods.is_empty() && !node.offers(Vendor::Nvidia)) {
        return draft.apply(&edit);
    }
    let on_jobs = match mig::support(pass, node_pools::policy_of(pass.policy, draft), draft, profile) {
        Support::Lacking(reason, problem) => {
            let place = Place::node(COMPONENT, &node.name);
            return report.block(reason, place, || format!("the node keeps its layout: {problem}"));
        }
        // The name may be misspelt, which only the manager can tell, so it is worth no eviction.
        Support::Doubtful => OnJobs::Await,
        Support::Likely => OnJobs::Evict,
    };
    let first_operand = draft.pods.iter().map(|pod| pod.created.as_second()).min().unwrap_or(pass.now);
    let is_joining = label_of(draft).is_none() && !pass.has_come(first_operand.saturating_add(JOINING_SECONDS));
    // No job lands before the plugin runs, so there is nothing to fence yet.
    let has_not_started = is_joining && draft.pods.iter().all(|pod| !pod.ready) && !draft.is_being_disrupted();
    if has_not_started && Load::on(pass, &node.name).is_some_and(Load::is_idle) {
        return draft.apply(&edit);
    }
    let timing = if is_joining { Timing::Joining } else { Timing::Planned };
    // An older state would pass for the result.
    let step = Step::edit(edit.label(keys::MIG_STATE, Some("pending")));
    let mut change = Change { timing, on_jobs, ..change(draft, profile, step) };
    if let (OnJobs::Await, Some(notice)) = (on_jobs, &mut change.notice) {
        notice.then = Some(format!("the profile {profile} is tried, which the node has not published"));
    }
    pass.request(draft, CAUSE, change);
}
