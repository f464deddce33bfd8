//! What the health planner must know of NVIDIA's nodes.

use super::PolicyPass;
use super::node_pools::expectation_of;
use super::nodes::role::Role;
use super::nodes::{mig, pauses, validators};
use crate::api::{Allocation, MIG_DISABLED};
use crate::model::keys;
use crate::operands::maintenance::Runner;
use crate::operands::node_test::Program;
use crate::operands::nvidia::{Stack, health_agent, repair};
use crate::operands::{Invalid, Manifest};
use crate::plan::Purpose;
use crate::plan::health::guest::Guests;
use crate::plan::health::{self, Hooks, Policy, Reset};
use crate::plan::node::Draft;
use crate::plan::objects::Ownership;
use crate::plan::status::Report;
use crate::snapshot::Vendor;

pub fn plan<'a>(pass: &mut PolicyPass<'_, 'a>, stack: &Stack, drafts: &mut [Draft<'a>], report: &mut Report) {
    let (spec, ownership) = (pass.policy, pass.owned_by_policy(health::COMPONENT));
    let Some(policy) = Policy::new(&spec.health, report) else {
        return health::stand_still(
            pass.pass,
            pass.queue,
            (Vendor::Nvidia, &spec.health.tests),
            drafts.iter_mut(),
            report,
        );
    };
    let level = spec.health.diagnostic_level;
    if pass.purpose == Purpose::Preview {
        let has_diagnostics = level > 0 || spec.health.tests.iter().any(|test| test.diagnostic_level > 0);
        let of_diagnostics = has_diagnostics.then(|| repair::test_image(stack));
        let images =
            Runner { account: "", registry: &spec.registry }.images_of(&spec.health.tests).chain(of_diagnostics);
        pass.plan.further_images.extend(images.flatten().map(|image| image.reference));
    }
    let reset = Reset {
        is_allowed: spec.health.allow_reset,
        pause: pauses::pause_for_reset,
        resume: pauses::resume_after_reset,
        pod: &|node, run| repair::reset(stack, node, run).map(|pod| ownership.own(pod)),
    };
    let policy = policy.with_diagnostics(level);
    let guests = Guests::of(pass.pass, &policy, drafts);
    let is_unwatched = |draft: &&Draft| guests.miss_a_fault_of(&policy, draft);
    let unwatched: Vec<_> = drafts.iter().filter(is_unwatched).map(|draft| &draft.node.name).collect();
    if !unwatched.is_empty() {
        let nodes = drafts.iter_mut().filter(|draft| unwatched.contains(&&draft.node.name));
        health::stand_still(pass.pass, pass.queue, (Vendor::Nvidia, &spec.health.tests), nodes, report);
    }
    let hooks = Hooks {
        policy,
        vendor: Vendor::Nvidia,
        has_node: &|draft| !unwatched.contains(&&draft.node.name),
        guests,
        is_changing: &mig::is_changing,
        driver_label: keys::DRIVER_VARIANT,
        agent: spec.health.agent.enabled.then_some(health_agent::NAME),
        validator: &|draft| validators::of(spec, draft),
        reset: Some(reset),
        reboot: &|node| repair::reboot(stack, &node.name, &node.boot_id).map(|pod| ownership.own(pod)),
        test: &|draft, run, program| test_pod(stack, &ownership, draft, run, program),
        expect: &|draft| expectation_of(spec, draft),
        watches_links: spec.health.agent.enabled,
        isolation: Some(&pass.owned_by_policy(health::isolation::COMPONENT)),
        gate: &spec.readiness_gate.taint_key,
    };
    health::plan(pass.pass, pass.queue, &hooks, drafts, report);
}

/// See `health::TestPod`.
pub fn test_pod(
    stack: &Stack,
    ownership: &Ownership,
    draft: &Draft,
    run: &str,
    program: &Program,
) -> Option<Result<Manifest, Invalid>> {
    // DCGM refuses to diagnose a GPU that is partitioned, and any test needs the driver that containers use.
    let is_whole = draft.label(keys::MIG_CONFIG).is_none_or(|profile| profile == MIG_DISABLED)
        && draft.node.gpus.iter().all(|(resource, _)| !resource.contains("/mig-"));
    let allocation = match Role::at_present(stack.policy, draft) {
        Role::Container => Allocation::DevicePlugin,
        Role::Dra | Role::DraPool => Allocation::Dra,
        Role::KubeVirt | Role::Kata | Role::Vgpu => return None,
    };
    let applies = is_whole || matches!(program, Program::Container(_));
    let pod = applies.then(|| repair::test(stack, &draft.node.name, run, program, allocation))??;
    Some(pod.map(|pod| ownership.own(pod)))
}
