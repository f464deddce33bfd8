//! What the health planner must know of NVIDIA's nodes.

use super::nodes::{mig, validators};
use super::{Nvidia, PolicyPass};
use crate::operands::nvidia::{Stack, reboot};
use crate::plan::draft::Draft;
use crate::plan::health::{self, Policy, Ward};
use crate::plan::status::Report;

pub fn plan<'a>(pass: &mut PolicyPass<'_, 'a>, stack: &Stack, drafts: &mut [Draft<'a>], report: &mut Report) {
    let (spec, ownership) = (pass.policy, pass.owned_by_policy(health::COMPONENT));
    let Some(policy) = Policy::new(&spec.health, report) else { return };
    let ward = Ward {
        policy,
        spelling: &Nvidia,
        has_node: &|_| true,
        is_changing: &mig::is_changing,
        validator: &|draft| validators::of(spec, draft),
        reboot: &|node| reboot::pod(stack, &node.name, &node.boot_id).map(|pod| ownership.own(pod)),
    };
    health::plan(pass.pass, pass.queue, &ward, drafts, report);
}
