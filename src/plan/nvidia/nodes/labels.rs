//! The labels that say which nodes have GPUs and which operands run on them.

use super::role::{Role, deploy_labels};
use super::{mig_profiles, role_change};
use crate::model::keys;
use crate::model::keys::deploy::*;
use crate::plan::health;
use crate::plan::node::Draft;
use crate::plan::node::health::Health;
use crate::plan::nvidia::PolicyPass;
use crate::plan::status::Report;
use crate::snapshot::Vendor;

/// How long NFD must report no GPU on a node before the operands that run there are removed.
pub const GRACE_SECONDS: i64 = 300;

pub fn label<'a>(pass: &mut PolicyPass<'_, 'a>, draft: &mut Draft<'a>, report: &mut Report) {
    if draft.node.has_nvidia_gpu {
        draft.set_annotation(keys::GPU_MISSING_SINCE, None);
    } else if gpu_is_gone(pass, draft) {
        draft.set_label(keys::GPU_PRESENT, Some("false"));
        draft.set_annotation(keys::GPU_MISSING_SINCE, None);
        draft.set_flag(keys::CHANGING_ROLE, false);
        keep_only(draft, |_| false);
        health::discharge(draft, pass.now);
        return;
    }
    draft.set_label(keys::GPU_PRESENT, Some("true"));
    mig_profiles::note_own_label(draft);

    let policy = pass.policy;
    let (role, opted_out) = (Role::of(policy, draft), draft.label(OPERANDS) == Some("false"));
    let may_change = match opted_out {
        true => role_change::may_opt_out(pass, draft, report),
        false => role_change::is_ready_for(pass, draft, role, report),
    };
    if !may_change {
        return;
    }
    let (wanted, runs_containers) = if opted_out { (&[][..], false) } else { (role.labels(), role == Role::Container) };
    let holds_plugin = opted_out && role_change::plugin_must_stay(pass, draft);
    let has_host_driver = draft.label(DRIVER) == Some(PRE_INSTALLED);
    keep_only(draft, |key| {
        (!opted_out && (role.allows(key) || (has_host_driver && key == DRIVER))) || (holds_plugin && key == DRA_DRIVER)
    });
    // Any other value is an opt-out by the user, or a pause by an operand.
    for key in wanted {
        if draft.label(key).is_none_or(str::is_empty) {
            draft.set_label(key, Some("true"));
        }
    }
    follow_host_driver(pass, draft, has_host_driver);

    if is_mig_capable(draft) && !role.has_claims() {
        if runs_containers && draft.label(MIG_MANAGER).is_none() {
            draft.set_label(MIG_MANAGER, Some("true"));
        }
        mig_profiles::plan(pass, draft, report);
    }
}

/// A driver manager that finds a driver on the host marks the container driver's label, whichever pod it is in, and
/// waits to be removed. A vGPU manager selects on another label, so the mark is copied there, but not while a working
/// vGPU manager serves a virtual machine.
fn follow_host_driver(pass: &mut PolicyPass, draft: &mut Draft, has_host_driver: bool) {
    let works = draft.pods.iter().any(|pod| pod.driver.is_some() && pod.ready);
    match (draft.label(VGPU_MANAGER), has_host_driver) {
        (Some("true"), true) if !works || role_change::gpu_users(pass, draft).is_none() => {
            draft.set_label(VGPU_MANAGER, Some(PRE_INSTALLED));
        }
        (Some(PRE_INSTALLED), false) => draft.set_label(VGPU_MANAGER, Some("true")),
        _ => {}
    }
}

/// Tells a GPU that was removed from an NFD that is restarting, broken or set up to write other labels.
fn gpu_is_gone(pass: &mut PolicyPass, draft: &mut Draft) -> bool {
    if !draft.node.labels.has_prefix(keys::NFD_PREFIX)
        || draft.node.offers(Vendor::Nvidia)
        || Health::of(draft.node).is_quarantined()
    {
        draft.set_annotation(keys::GPU_MISSING_SINCE, None);
        return false;
    }
    let operands_may_run = draft.label(keys::DRIVER_VARIANT).is_some() || !draft.pods.is_empty();
    // Under DRA, or while its device plugin is down, a node offers no GPUs and may still have jobs on them.
    !operands_may_run
        || (pass.timed_out(draft, keys::GPU_MISSING_SINCE, GRACE_SECONDS)
            && role_change::gpu_users(pass, draft).is_none())
}

fn keep_only(draft: &mut Draft, wanted: impl Fn(&str) -> bool) {
    for key in deploy_labels().filter(|key| !wanted(key)) {
        draft.set_label(key, None);
    }
}

fn is_mig_capable(draft: &Draft) -> bool {
    if draft.label(keys::VGPU_HOST_DRIVER).is_some_and(|version| !version.is_empty()) {
        return false;
    }
    match draft.label(keys::MIG_CAPABLE) {
        Some(capable) => capable == "true",
        None => {
            let product = draft.label(keys::GPU_PRODUCT).unwrap_or_default().to_lowercase();
            ["h100", "a100", "a30"].iter().any(|model| product.contains(model))
        }
    }
}
