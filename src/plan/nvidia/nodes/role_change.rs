//! Takes a node from one role to another: its driver and its GPU pods go, then its old operands, and only then may the
//! new ones come.

use super::role::{Role, deploy_labels};
use crate::api::Allocation;
use crate::model::keys::deploy::*;
use crate::model::{Edit, Kind, keys};
use crate::operands::nvidia::dra::kubelet_plugin;
use crate::plan::Pass;
use crate::plan::causes::allocation::{follow_up, of_jobs};
use crate::plan::disruption::{Cause, Change, Notice, Step};
use crate::plan::jobs;
use crate::plan::jobs::eviction::{self, Workloads};
use crate::plan::node::{Draft, WORKLOAD, count};
use crate::plan::nvidia::{PolicyPass, allocation};
use crate::plan::status::{Place, Reason, Report};
use crate::snapshot::{OperandPod, Vendor};

const CAUSE: Cause = Cause { rank: 2, name: WORKLOAD };
const LEAD: &str = "the node is to run another kind of workload, and";

/// Whether the label lets pods run, now or after a pause.
fn is_on(draft: &Draft, key: &str) -> bool {
    draft.label(key).is_some_and(|value| !["", "false", PRE_INSTALLED].contains(&value))
}

/// Whether the node is still set up for another role. A stray label alone does not make it so.
fn has_old_role(draft: &Draft, role: Role) -> bool {
    role.marks().iter().all(|key| draft.label(key).is_none_or(str::is_empty))
        && deploy_labels().any(|key| !role.allows(key) && is_on(draft, key))
}

/// Whether the node has the label of a driver that its role has no use for. An upgrade must take that off first.
pub fn must_lose_driver(draft: &Draft, role: Role) -> bool {
    [DRIVER, VGPU_MANAGER].into_iter().any(|key| !role.allows(key) && is_on(draft, key))
}

/// One of the node's pods whose DaemonSet selects on a deploy label for which `test` holds.
pub fn pod_selected<'a>(pass: &Pass, draft: &Draft<'a>, test: impl Fn(&str) -> bool) -> Option<&'a OperandPod> {
    draft.pods.iter().copied().find(|pod| {
        let daemon_set = pass.snapshot.object(Kind::DaemonSet, &pod.daemon_set);
        daemon_set.is_some_and(|found| {
            found.daemon_set().node_selector.keys().any(|key| key.starts_with(PREFIX) && test(key))
        })
    })
}

/// Whether the node has anything to lose with its old role. Jobs outlive a device plugin's pod.
fn is_in_use(pass: &mut Pass, draft: &Draft, role: Role) -> bool {
    pod_selected(pass, draft, |key| !role.allows(key)).is_some()
        || (allocation::wanted(draft, role).is_some()
            && !jobs::at_stake(pass, &draft.node.name, Vendor::Nvidia).is_empty())
}

fn change(step: Step) -> Change {
    let notice = Some(Notice::new(Reason::WorkloadChanging, "", LEAD));
    Change { purpose: "another kind of workload".into(), step, notice, ..Change::default() }
}

/// Whether a job has got GPUs from the old plugin since the node was drained, as one can while someone lifts the cordon. It
/// may stay if the move is taken back.
fn has_late_job(pass: &mut PolicyPass, draft: &Draft, wanted: Allocation) -> bool {
    gpu_users(pass, draft).is_some()
        && (pass.policy.sandbox_workloads.enabled || of_jobs(pass, draft, Vendor::Nvidia) != Some(wanted))
}

/// Says whether the node may have its role's labels. If not, it has been moved as far as it can be.
pub fn is_ready_for<'a>(pass: &mut PolicyPass<'_, 'a>, draft: &mut Draft<'a>, role: Role, report: &mut Report) -> bool {
    if !allocation::restore_labels(pass, draft, role) {
        return false;
    }
    let wanted = if role.has_claims() { Allocation::Dra } else { Allocation::DevicePlugin };
    follow_up(pass.pass, pass.queue, draft, (Vendor::Nvidia, CAUSE), wanted);
    let is_changing = draft.flag(keys::CHANGING_ROLE);
    if !is_changing && !has_old_role(draft, role) {
        return true;
    }
    let has_driver = draft.label(keys::DRIVER_VARIANT).is_some() || draft.pods.iter().any(|pod| pod.driver.is_some());
    let awaited = if !is_changing && has_driver && must_lose_driver(draft, role) {
        "its driver to be removed".into()
    } else if !is_changing && is_in_use(pass, draft, role) {
        let step = match allocation::obstacle(pass, draft, role) {
            Some(what) => Step::Hold(what),
            None => Step::edit(removal(pass, draft, role).annotation(keys::CHANGING_ROLE, Some("true"))),
        };
        let change = match allocation::wanted(draft, role) {
            Some(wanted) => allocation::move_to(pass, wanted).change(draft, step),
            None => change(step),
        };
        pass.request(draft, CAUSE, change);
        return false;
    } else if is_changing && Workloads::of(pass, &draft.node.name).is_none() {
        eviction::LISTING.into()
    } else if is_changing && has_late_job(pass, draft, wanted) {
        pass.request(draft, CAUSE, change(Step::await_only("its GPUs to be free")));
        return false;
    } else {
        draft.apply(&removal(pass, draft, role));
        // A pool's DaemonSet may have gone before its pod.
        let is_rival = |pod: &&OperandPod| count::allocation_by(&pod.daemon_set, Vendor::Nvidia) != Some(wanted);
        let left = pod_selected(pass, draft, |key| key == DRA_DRIVER || draft.label(key).is_none())
            .or_else(|| count::plugins(draft, Vendor::Nvidia).find(is_rival));
        draft.set_flag(keys::CHANGING_ROLE, left.is_some());
        let Some(pod) = left else { return true };
        format!("the pod {} to go", pod.name)
    };
    report.block(Reason::WorkloadChanging, Place::node("", &draft.node.name), || format!("{LEAD} waits for {awaited}"));
    pass.expect(draft, CAUSE, || awaited);
    false
}

/// What has to happen before the node's GPUs are known to be free.
pub fn gpu_users(pass: &mut PolicyPass, draft: &Draft) -> Option<String> {
    eviction::gpu_users(pass, &draft.node.name, Vendor::Nvidia)
}

/// The edit that takes the old role's operands off the node. Operands that both roles have go too, since they read the
/// role only when they start.
fn removal(pass: &mut PolicyPass, draft: &Draft, role: Role) -> Edit {
    let holds_plugin = plugin_must_stay(pass, draft);
    let stays = |key: &&str| {
        (*key == DRIVER && draft.label(key) == Some(PRE_INSTALLED))
            || (*key == DRA_DRIVER && holds_plugin)
            || (role.allows(key) && ([DRIVER, CLIENT].contains(key) || !is_on(draft, key)))
    };
    deploy_labels().filter(|key| !stays(key)).fold(Edit::default(), |edit, key| edit.label(key, None))
}

/// A pod with a claim cannot end without the DRA driver's plugin.
pub fn plugin_must_stay(pass: &mut PolicyPass, draft: &Draft) -> bool {
    draft.label(DRA_DRIVER).is_some()
        && draft.pod_of(kubelet_plugin::NAME).is_some()
        && Workloads::of(pass, &draft.node.name).is_none_or(|workloads| workloads.hold_claims(Vendor::Nvidia))
}

/// Says whether a node that has opted out may lose its operands, which it may not while it has jobs.
pub fn may_opt_out(pass: &mut PolicyPass, draft: &Draft, report: &mut Report) -> bool {
    if pod_selected(pass, draft, |key| draft.label(key).is_some()).is_none() {
        return true;
    }
    let awaited = jobs::await_end(pass, draft, Vendor::Nvidia, "the removal of its operands").err();
    let awaited = awaited.map(|wait| wait.before(&format!("the operands go, as {OPERANDS} asks")));
    if let Some(wait) = &awaited {
        report.wait(Reason::WorkloadChanging, Place::node("", &draft.node.name), wait, |what| {
            format!("the node waits for {what}")
        });
    }
    awaited.is_none()
}
