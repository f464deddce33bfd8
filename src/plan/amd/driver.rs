//! Plans a DeviceConfig's driver: its Module, and each node's way to what it should have.

use std::collections::HashSet;

use super::member::{Goal, Member};
use super::membership::has_driver;
use super::policy::translate;
use super::release::Release;
use super::workers::Workers;
use super::{Config, builds, listing, proven, upgrade};
use crate::api::amd::{DriverType, UpgradePolicy};
use crate::model::Kind;
use crate::model::keys::amd;
use crate::operands::Invalid;
use crate::operands::amd::{Stack, workers};
use crate::plan::guards::deletion;
use crate::plan::jobs::eviction::{LISTING, Workloads};
use crate::plan::jobs::{Deadline, OnJobs, Rules};
use crate::plan::node::Draft;
use crate::plan::queue::Queue;
use crate::plan::rollout::{Course, Driver, History, Subject};
use crate::plan::status::{Place, Reason, Report};
use crate::plan::{Pass, Purpose, disruption};
use crate::snapshot::Vendor;

pub const COMPONENT: &str = "driver";
const POLICY: &str = "spec.driver.upgradePolicy";

/// Says whether KMM has been told to load a driver.
pub fn plan<'a>(
    pass: &mut Pass<'a>,
    queue: &mut Queue<'a>,
    config: &mut Config<'a>,
    stack: &Stack,
    drafts: &mut [Draft<'a>],
) -> bool {
    let (driver, ownership) = (&stack.spec.driver, config.identity().owning(COMPONENT));
    // Without a selector, every node gets the operands, but only those with a GPU a driver.
    let wants_driver = |draft: &Draft| {
        let may_have_gpu = !stack.spec.selector.is_empty() || draft.is_true(amd::GPU) || has_driver(stack.keys, draft);
        driver.enable && config.selects(draft) && may_have_gpu
    };
    let (resource, policy) = (config.resource, driver.upgrade_policy.as_ref());
    let is_automatic = policy.is_some_and(|policy| policy.enable != Some(false));
    let mut nodes: Vec<_> = drafts
        .iter_mut()
        .enumerate()
        .filter(|(_, draft)| config.owns(draft))
        .map(|(index, draft)| (wants_driver(draft), index, draft))
        .collect();
    let report = &mut config.report;

    let served: Vec<_> = nodes
        .iter()
        .filter(|(wanted, _, draft)| *wanted || has_driver(stack.keys, draft))
        .map(|(.., draft)| &**draft)
        .collect();
    let has_module = driver.uses_kmm() && !config.resource.terminating && !served.is_empty();
    let (key, rollouts) = (resource.key(Kind::DeviceConfig), &resource.rollouts);
    let history = History { resource: key, rollouts, name: COMPONENT, context: Default::default() };
    let proven_spec = proven::spec(resource, &history);
    let proven_stack = proven_spec.as_ref().map(|spec| Stack { spec, ..*stack });
    let has_drivers = || served.iter().any(|draft| has_driver(stack.keys, draft));
    let course = proven_stack.as_ref().map(|_| history.course(&queue.limits, &translate(policy).0, has_drivers));
    let since = history.candidate().map(|candidate| candidate.since);
    let mut takers = served.clone();
    if course == Some(Course::Trusted) {
        takers.retain(|draft| proven::has_returned(pass, stack, draft, since));
    }
    let (wanted, for_new_nodes) = match (course, &proven_stack) {
        (Some(Course::Rollback(_)), Some(proven)) => (proven, None),
        (Some(Course::Trial | Course::Trusted), proven) if is_automatic && !takers.is_empty() => {
            (stack, proven.as_ref())
        }
        _ => (stack, None),
    };
    let mut describe = |stack| has_module.then(|| Release::new(pass, stack, &served, report)).flatten();
    let (mut release, mut proven) = (describe(wanted), for_new_nodes.and_then(describe));
    let loaded_now =
        proven.as_mut().filter(|proven| proven::has_turn(pass, stack, proven, &takers, &served)).or(release.as_mut());
    let is_loading = loaded_now.is_some_and(|release| {
        release.apply(pass, &ownership, &served, report);
        release.is_live
    });
    if !is_loading && served.iter().any(|draft| has_driver(stack.keys, draft)) {
        pass.kept.components.insert(COMPONENT.into());
    }

    let takers: HashSet<_> = takers.into_iter().map(|draft| draft.node.name.as_str()).collect();
    let (mut members, mut driverless) = (Vec::new(), Vec::new());
    for (wanted, index, draft) in &mut nodes {
        let place = Place::node(COMPONENT, &draft.node.name);
        let first = proven
            .as_ref()
            .filter(|proven| takers.contains(&*draft.node.name) && proven::is_new(pass, stack, proven, draft));
        let has_failed_driver =
            |marks: &[String]| marks.iter().any(|mark| draft.annotation(amd::SETTINGS) == Some(mark));
        // Only the nodes that got a driver which is being rolled back have a cause to change.
        let is_spared = matches!(course, Some(Course::Rollback(marks)) if !has_failed_driver(marks))
            && has_driver(stack.keys, draft)
            && !draft.planned_phase(Vendor::Amd).has_started();
        let goal = match first.or(release.as_ref()) {
            _ if !*wanted => Goal::Remove,
            _ if !driver.uses_kmm() => Goal::PassThrough,
            _ if is_spared => Goal::Keep,
            Some(release) => release.image_for(draft).map_or_else(
                |why| {
                    report.block(Reason::NodeUnsupported, place, || why);
                    Goal::Keep
                },
                |image| Goal::Load(driver.driver_type, release, image),
            ),
            None => Goal::Keep,
        };
        if matches!(goal, Goal::Remove | Goal::Keep) && !has_driver(stack.keys, draft) {
            driverless.push(*index);
            continue;
        }
        let is_first_binding = matches!(goal, Goal::PassThrough) && draft.label(&stack.keys.driver_type).is_none();
        let Some(is_in_use) = (if is_first_binding { is_in_use(pass, draft) } else { Some(false) }) else {
            report.block(Reason::DriverNotLoaded, place, || format!("the node waits for {LISTING}"));
            continue;
        };
        let loaded = pass
            .snapshot
            .node_modules
            .get(&draft.node.name)
            .and_then(|modules| modules.of(stack.namespace, stack.name));
        // Removing a driver was asked for in so many words, so it goes ahead even where upgrades are manual.
        let is_automatic = is_automatic || matches!(goal, Goal::Remove);
        let (index, observed) = (*index, draft.planned_phase(Vendor::Amd));
        members.push(Member { draft, keys: stack.keys, goal, loaded, is_automatic, is_in_use, index, observed });
    }

    let workers = Workers { stack, ownership: &ownership };
    members.iter_mut().for_each(|member| place(pass, &workers, member, report));
    listing::count(&members, report);
    let (uid, reboots) = (&config.resource.uid, policy.is_some_and(|policy| policy.reboot_required));
    let listed = members.iter().map(Member::resting_state).chain(driverless.iter().map(|_| Some(""))).collect();
    let is_building = builds::is_running(pass, stack.name);
    let awaits_jobs = resource.terminating && deletion::is_on(pass.snapshot, resource, Some(&stack.spec.disruption));
    let on_jobs = if awaits_jobs { OnJobs::Await } else { OnJobs::Evict };
    let group = upgrade::Group {
        uid,
        reboots,
        workers,
        newest: release.as_ref(),
        is_building,
        is_on_trial: resource.rollouts.candidate(COMPONENT).is_some(),
        course: course.unwrap_or_default(),
        on_jobs,
    };
    let driverless = driverless
        .into_iter()
        .map(|node| (disruption::Member { node, on_jobs, ..Default::default() }, Driver::default()));
    let (members, drivers) =
        members.iter_mut().map(|member| upgrade::request(pass, &group, member)).chain(driverless).unzip();
    let subject = Subject {
        component: COMPONENT.into(),
        history: Some(history),
        version: release.as_ref().map_or(&*driver.version, Release::version).into(),
        can_go_back: proven_stack.is_some(),
        marks: release.iter().map(|release| release.settings.clone()).collect(),
        revisions: release.iter().map(Release::revision).collect(),
        drivers,
    };
    let on_other_changes = if is_automatic { OnJobs::Evict } else { OnJobs::Await };
    config.queued = Some((queue.add(rules(policy), members, subject, on_other_changes), listed));
    let has_workers = driver.driver_type != DriverType::Container
        || policy.is_some_and(|policy| is_automatic && policy.reboot_required);
    if pass.purpose == Purpose::Preview && driver.enable && has_workers {
        pass.plan.further_images.extend(workers::image(stack).map(|image| image.reference));
    }
    is_loading
}

/// Whether the node's GPUs must be freed before they are bound, once that is known. Under DRA a node offers none.
fn is_in_use(pass: &mut Pass, draft: &Draft) -> Option<bool> {
    if draft.node.offers(Vendor::Amd) || draft.disruption(Vendor::Amd).is_some() {
        return Some(true);
    }
    Workloads::of(pass, &draft.node.name).map(|pods| !pods.using(Vendor::Amd).is_empty())
}

/// Does for a node what needs no upgrade, and says what it lacks.
fn place(pass: &mut Pass, workers: &Workers, member: &mut Member, report: &mut Report) {
    let node = member.draft.node;
    let place = Place::node(COMPONENT, &node.name);
    if !member.is_outdated() && member.goal_is_live() {
        member.draft.apply(&member.assignment());
    }
    let trouble = workers.pass_through(pass, member).err();
    if member.draft.disruption(Vendor::Amd).is_some() {
        // The node's operands are kept off it on purpose.
        pass.reported_nodes.insert(node.name.clone());
    } else if let Some(what) = member.unsettled() {
        let (reason, message) = match trouble {
            _ if !node.ready => (Reason::NodeNotReady, "the node is not ready".into()),
            Some(why) => (Reason::DriverNotLoaded, why),
            None => (Reason::DriverNotLoaded, format!("the node waits for {what}")),
        };
        pass.reported_nodes.insert(node.name.clone());
        report.block(reason, place, || message);
    }
    if member.is_outdated() && !member.is_automatic {
        let by_hand = match &member.goal {
            Goal::Load(_, release, _) => format!("set the label {}={}", member.keys.version, release.label),
            _ => format!("remove the label {} and set {}=pf-passthrough", member.keys.version, member.keys.driver_type),
        };
        report.block(Reason::DriverOutdated, place, || {
            format!("upgrades are manual; drain the node and {by_hand}, or set {POLICY}")
        });
    }
}

pub fn rules(policy: Option<&UpgradePolicy>) -> Rules {
    let (settings, eviction_block, grace_seconds) = translate(policy);
    let rename = |invalid: Invalid| {
        Invalid::new(invalid.field.replace("maxUnavailable", "maxUnavailableNodes"), invalid.problem)
    };
    let rules = Rules::parse(&settings, POLICY);
    // AMD's operator gives a node's whole upgrade two hours.
    let (deadline, invalid) = (Deadline::Overall(2 * 3600), rules.invalid.clone().map(rename));
    Rules { vendor: Vendor::Amd, eviction_block, grace_seconds, deadline, invalid, ..rules }
}
