//! Plans the components other than the driver, which Kubernetes may replace by itself.

use std::collections::BTreeSet;

use super::node_pools::variants::{self, Variant};
use super::takeover::versions;
use super::{PolicyPass, allocation, configs, entries};
use crate::model::Kind;
use crate::operands::DaemonSet;
use crate::operands::nvidia::{self, Setup, Stack, pooled};
use crate::plan::causes;
use crate::plan::node::Draft;
use crate::plan::objects::diff::is_contained;
use crate::plan::objects::template;
use crate::plan::status::{Place, Reason, Report};
use crate::snapshot::{Object, Vendor};

/// Keeps a main DaemonSet off the pools' nodes, on which the MIG manager's labels would start it.
fn keep_off_pools(component: &str, daemon_set: &mut DaemonSet) {
    let mut operands = pooled::POOLED.iter().filter(|operand| operand.is_reset_by_mig_manager());
    if let Some(operand) = operands.find(|operand| operand.components.contains(&component)) {
        daemon_set.avoid_nodes_with(operand.pool_label, &[]);
    }
}

/// Each of `setups` needs a toolkit DaemonSet beside the main one.
pub fn plan<'a>(
    pass: &mut PolicyPass<'_, 'a>,
    stack: &Stack,
    setups: &BTreeSet<Setup>,
    drafts: &mut [Draft<'a>],
    report: &mut Report,
) {
    let variants::Planned { mut variants, held } = variants::plan(pass, stack, drafts, report);
    configs::check(pass, drafts, report);
    let parts = |variant: Variant<'a>| (variant.component, Ok(variant.operand), Some(variant.policy));
    let mut all = Vec::new();
    for (component, operand) in nvidia::operands(stack) {
        all.push((component, operand, None));
        let others = setups.iter().filter(|_| component == pooled::TOOLKIT);
        all.extend(others.map(|setup| (component, nvidia::toolkit::build_for(stack, *setup), None)));
        all.extend(variants.extract_if(.., |variant| variant.component == component).map(parts));
    }
    all.extend(variants.into_iter().map(parts));
    all.extend(
        allocation::operands(pass, stack, drafts, report).into_iter().map(|(name, operand)| (name, operand, None)),
    );

    for (component, mut operand, variants_policy) in all {
        if let Some(daemon_set) = operand.as_mut().ok().and_then(|operand| operand.daemon_set.as_mut()) {
            let live = pass.snapshot.object(Kind::DaemonSet, &daemon_set.key.name);
            entries::follow(pass, variants_policy.unwrap_or(pass.policy), component, daemon_set, drafts, report);
            if variants_policy.is_none() {
                keep_off_pools(component, daemon_set);
            }
            template::keep(pass, (pass.owner, component), daemon_set, drafts);
            let would_change = |live: &Object| !is_contained(&daemon_set.template(), live.template());
            if variants_policy.is_none() && held.contains(component) && live.is_some_and(would_change) {
                pass.kept.components.insert(component.into());
                report.block(Reason::RollingOut, Place::component(component), || {
                    format!("{} is updated once the pools' nodes have left it", daemon_set.key)
                });
                continue;
            }
            if let Some(Err(invalid)) = live.map(|live| versions::check_operand(live, daemon_set)) {
                operand = Err(invalid);
            }
        }
        let ownership = pass.owned_by_policy(component);
        // Until there is a GPU node the runtime is a guess.
        causes::operand::plan(
            pass.pass,
            pass.queue,
            Vendor::Nvidia,
            &ownership,
            operand,
            !drafts.is_empty(),
            drafts,
            report,
        );
    }
    variants::keep_those_in_use(pass, drafts);
}
