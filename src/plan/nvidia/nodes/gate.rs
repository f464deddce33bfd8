//! Lifts a new node's startup taint once its GPUs work.

use super::role::Role;
use super::{mig, validators};
use crate::api::MIG_DISABLED;
use crate::model::keys::{self, deploy};
use crate::plan::health::gate::Gate;
use crate::plan::node::Draft;
use crate::plan::nvidia::node_pools::{expectation_of, policy_of, power};
use crate::plan::nvidia::{PolicyPass, allocation};
use crate::plan::status::Report;
use crate::snapshot::Vendor;

pub fn plan(pass: &mut PolicyPass, drafts: &mut [Draft], report: &mut Report) {
    let policy = pass.policy;
    let expect = &|draft: &Draft| expectation_of(policy, draft);
    let gate = Gate { settings: &policy.readiness_gate, vendor: Vendor::Nvidia, tests: &policy.health.tests, expect };
    gate.plan(&pass.queue.appointments(), drafts.iter_mut(), report, |draft| awaited(pass, draft));
}

fn awaited(pass: &mut PolicyPass, draft: &Draft) -> Option<&'static str> {
    let (policy, snapshot) = (policy_of(pass.policy, draft), pass.snapshot);
    let role = Role::of(pass.policy, draft);
    let partitions = role == Role::Container && policy.mig_manager.component.on_unless_disabled();
    // Until GPU feature discovery has run, nobody knows whether the node is due a layout.
    let is_undiscovered = partitions
        && policy.gfd.on_unless_disabled()
        && draft.label(deploy::GFD) != Some("false")
        && draft.label(keys::GPU_PRODUCT).is_none();
    let has_layout = partitions
        && draft.label(deploy::MIG_MANAGER).is_some_and(|value| value != "false")
        && draft.label(keys::MIG_CONFIG).is_some_and(|profile| !profile.is_empty());
    // With the default profile there is nothing to apply, and the GPUs work without the manager.
    let is_laid_out = draft.label(keys::MIG_STATE) == Some("success")
        || (draft.label(keys::MIG_CONFIG) == Some(MIG_DISABLED) && mig::is_manager_silent(pass, draft));
    let has_passed = |validator| draft.operand_pod(validator).is_some_and(|pod| pod.ready && !pod.terminating);
    let has_published = || snapshot.slices.published(&draft.node.name, Vendor::Nvidia).devices().usable > 0;
    if allocation::wanted(draft, role).is_some() {
        Some("the node has changed between the device plugin and the DRA driver")
    } else if !validators::of(pass.policy, draft).is_none_or(has_passed) {
        Some("the validator has passed")
    } else if is_undiscovered {
        Some("GPU feature discovery has labelled the node")
    } else if has_layout && !is_laid_out {
        Some("the MIG layout is applied")
    } else if !power::is_applied(draft) {
        Some("the power limit is applied")
    } else if !role.has_claims() && !draft.node.offers(Vendor::Nvidia) {
        Some("the node offers GPUs")
    } else if role.has_claims() && expectation_of(pass.policy, draft).gpus.is_some() && !has_published() {
        Some("the DRA driver has published GPUs")
    } else {
        None
    }
}
