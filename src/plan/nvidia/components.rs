//! Plans the components other than the driver, which Kubernetes may replace by itself.

use std::collections::BTreeSet;

use super::node_pools::variants::{self, Variant};
use super::nodes::mig;
use super::takeover::versions;
use super::{PolicyPass, configs, entries};
use crate::model::Kind;
use crate::operands::nvidia::pooled::{self, Pooled};
use crate::operands::nvidia::{self, KeptImages, MigAgent, Setup, Stack, health_agent, mig_manager};
use crate::operands::{DaemonSet, Invalid, Operand};
use crate::plan::causes;
use crate::plan::node::Draft;
use crate::plan::objects::diff::is_contained;
use crate::plan::objects::{self, adoption};
use crate::plan::status::{Place, Reason, Report};
use crate::snapshot::{Object, Vendor};

/// The image of one of a live DaemonSet's containers, if building with it gives the template that is there.
pub fn unchanged_image<'a>(
    live: Option<&'a Object>,
    container: &str,
    build: impl FnOnce(Option<&'a str>) -> Result<Operand, Invalid>,
) -> Option<&'a str> {
    let image = live?.daemon_set().container(container)?.image.as_str();
    is_contained(&build(Some(image)).ok()?.daemon_set?.template(), live?.template()).then_some(image)
}

/// Whether applying `built` would leave the live DaemonSet's pods as they are.
fn runs_as(pass: &PolicyPass, live: &Object, built: &DaemonSet, component: &str) -> bool {
    is_contained(&built.template(), live.template()) || {
        let manifest = built.manifest();
        objects::was_applied(live, &manifest, &pass.owned_by_policy(component))
            || adoption::judge(live, &manifest).is_some()
    }
}

/// Keeps the agents as they run. A new version of the operator is no cause to restart a pod, so its agent waits for a
/// change that restarts the pod anyway.
pub fn keep_agent_images<'a, 'p: 'a>(
    pass: &PolicyPass<'_, 'p>,
    stack: Stack<'a>,
    variant: Option<(&Pooled, &str)>,
) -> Stack<'a> {
    let with = |mig, health| Stack { kept_images: KeptImages { mig, health }, ..stack };
    let live = |name: &str| pass.snapshot.object(Kind::DaemonSet, name);
    let manager = variant.map_or(mig_manager::NAME.into(), |(_, variant)| pooled::name_for(mig_manager::NAME, variant));
    let mig = live(&manager).and_then(|live| {
        let installer = live.daemon_set().container(nvidia::MIG_AGENT_INSTALLER);
        let agent = installer.map_or(MigAgent::Absent, |installer| MigAgent::Kept(&installer.image));
        let mut built = mig_manager::build(&with(agent, None)).ok()?.daemon_set?;
        variant.iter().for_each(|(operand, variant)| operand.confine(&mut built, variant));
        runs_as(pass, live, &built, mig::COMPONENT).then_some(agent)
    });
    let build_health = |image| health_agent::build(&with(MigAgent::Current, image));
    with(mig.unwrap_or_default(), unchanged_image(live(health_agent::NAME), health_agent::NAME, build_health))
}

/// Keeps a main DaemonSet off the pools' nodes, on which the MIG manager's labels would start it. That is no cause to
/// restart a pod, so a DaemonSet that has some waits for another change.
fn keep_off_pools(pass: &PolicyPass, component: &str, daemon_set: &mut DaemonSet, drafts: &[Draft]) {
    let mut operands = pooled::POOLED.iter().filter(|operand| operand.is_reset_by_mig_manager());
    let Some(operand) = operands.find(|operand| operand.components.contains(&component)) else { return };
    let (name, has_pools) = (&daemon_set.key.name, !pass.policy.node_pools.is_empty());
    let live = pass.snapshot.object(Kind::DaemonSet, name);
    let is_kept_off = live.is_some_and(|live| live.daemon_set().affinity.to_string().contains(operand.pool_label));
    if !has_pools && !is_kept_off {
        return;
    }
    let mut off_pools = daemon_set.clone();
    off_pools.avoid_nodes_with(operand.pool_label);
    let as_it_runs = if is_kept_off { &off_pools } else { &*daemon_set };
    let is_unchanged = live.is_some_and(|live| runs_as(pass, live, as_it_runs, component));
    let must_stay = is_unchanged && drafts.iter().any(|draft| draft.pod_of(name).is_some());
    if (must_stay && is_kept_off) || (!must_stay && has_pools) {
        *daemon_set = off_pools;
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

    for (component, mut operand, variants_policy) in all {
        if let Some(daemon_set) = operand.as_mut().ok().and_then(|operand| operand.daemon_set.as_mut()) {
            let live = pass.snapshot.object(Kind::DaemonSet, &daemon_set.key.name);
            entries::follow(pass, variants_policy.unwrap_or(pass.policy), component, daemon_set, drafts, report);
            if variants_policy.is_none() {
                keep_off_pools(pass, component, daemon_set, drafts);
            }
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
