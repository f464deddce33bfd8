//! What a node in a driver pool asks of the queue: the work that replaces its driver, and the proof that it works.

use super::member::{Goal, Member};
use super::platforms::Existing;
use crate::api::UpgradeRules;
use crate::model::keys::{self, upgrade::*};
use crate::model::{Edit, Kind, taints};
use crate::plan::causes::driver as cause;
use crate::plan::disruption::{self, Change, Fitness, Next, Step};
use crate::plan::jobs::{Clear, OnJobs};
use crate::plan::node::health::health_of;
use crate::plan::node::{DRIVER, Disruption, Phase, Timing};
use crate::plan::nvidia::nodes::{mig, pauses, validators};
use crate::plan::nvidia::{Deletions, PolicyPass};
use crate::plan::rollout::{Check, Course, Driver, Standing};
use crate::plan::status::{Place, Reason, Report};
use crate::plan::{Purpose, orders};
use crate::snapshot::TroubleKind;

/// Nodes that share an upgrade policy.
pub struct Group<'a> {
    pub component: &'a str,
    /// The path of the policy, for messages.
    pub field: &'static str,
    /// None for the nodes that are in no pool.
    pub auto_upgrade: Option<bool>,
    pub course: Course<'a>,
}

/// Does for the node what needs no upgrade, and describes the rest.
pub fn request<'a>(
    pass: &mut PolicyPass<'_, 'a>,
    group: &Group,
    mut member: Member<'_, 'a>,
    existing: &Existing,
    report: &mut Report,
) -> (disruption::Member<'a>, Driver<'a>) {
    // Removing a driver was asked for in so many words, so it goes ahead even where upgrades are manual.
    let is_removal = matches!(member.goal, Goal::Remove);
    let is_automatic = group.auto_upgrade != Some(false) || is_removal;
    let (was_assigned, is_leaving_the_trial) = (member.is_assigned(), member.is_leaving_the_trial());
    if !member.is_held && member.can_be_assigned_at_once(pass, existing, !is_automatic) {
        // The admission policy would keep Kubernetes from deleting a pod that is about to load a driver on trial.
        if let (Some(pod), true) = (member.pod, is_leaving_the_trial) {
            pass.delete_pod(pod, "its node is to have the proven driver");
        }
        member.draft.apply(&member.assignment());
    }
    let (is_outdated, has_started) = (member.is_outdated(pass, existing), member.observed.has_started());
    let is_enabled = match group.auto_upgrade {
        _ if is_removal => is_outdated && member.draft.flag(ENABLED),
        Some(auto) => auto,
        None => member.draft.flag(ENABLED),
    };
    // Without this annotation a driver manager would lift the cordon.
    member.draft.set_flag(ENABLED, is_enabled || member.draft.is_being_disrupted());
    if let Some(pod) = member.pod.filter(|_| is_outdated && !is_automatic) {
        let place = Place { component: group.component, node: &member.draft.node.name, pod: &pod.name };
        report.block(Reason::DriverOutdated, place, || {
            format!("upgrades are manual; delete the pod, or set {}.autoUpgrade", group.field)
        });
    }
    // The operator has paused the operands for a removal that was then taken back, so no driver manager will resume them.
    let was_removal = |state: &Disruption| state.admitted.get(DRIVER).is_some_and(|id| id == cause::REMOVAL);
    let is_taken_back =
        member.observed == Phase::Verify && member.draft.record.disruption.as_deref().is_some_and(was_removal);
    if has_started && (member.has_lost_its_driver() || is_taken_back) {
        pauses::resume_after_driver(member.draft);
    }

    if is_automatic && member.is_requested() && member.observed.has_failed() {
        retry(&mut member);
    }
    // A failing driver on a node that waits was replaced by hand, and most likely cannot load while the old one is in
    // use. That does not follow if it waits for a maintenance.
    let is_failing = member.driver_is_failing();
    let was_replaced = member.observed == Phase::Pending
        && is_failing
        && !orders::is_planned(member.draft.node)
        && matches!(member.goal, Goal::Run(_))
        && !member.draft.is_being_disrupted();
    let is_restarted = member.is_requested() || was_replaced || member.is_admitted_for_its_pod();
    // Kubernetes replaces the pod of a node that has just been assigned.
    let is_moving = is_leaving_the_trial || (!was_assigned && member.is_assigned() && !has_started);
    let has_work = is_automatic && !is_moving && (is_outdated || is_restarted || member.awaits_safe_load());
    let is_crashing = member.trouble().is_some_and(|kind| matches!(kind, TroubleKind::CrashLoop { .. }));
    let variant = if let Goal::Run(variant) = member.goal { Some(variant) } else { None };
    let driver = Driver {
        installed: member.pod.and_then(|pod| pod.driver.as_ref()).map(|driver| &*driver.tag),
        wanted: if has_work {
            variant.and_then(|variant| variant.daemon_set()?.main_image()).map(String::from)
        } else {
            None
        },
        standing: member.standing,
        check: check(&member),
        has_crashed: is_automatic
            && is_crashing
            && !has_work
            && member.standing == Standing::Current
            && !member.observed.has_started(),
        revision: if has_work || has_started || is_crashing || health_of(member.draft.node).is_some() {
            variant.and_then(|variant| variant.revision())
        } else {
            None
        },
    };
    let unverified = validators::unverified(pass.policy, member.draft);
    let fitness = match (&driver.check, &unverified) {
        _ if is_failing => Fitness::Failing,
        (Check::Passed, None) => Fitness::Fit,
        _ => Fitness::Unproven,
    };
    let change = has_work.then(|| {
        let change = cause::change(&driver, if member.has_strayed() { Course::Rollback(&[]) } else { group.course });
        let awaits_load = member.awaits_safe_load() && !member.pod.is_some_and(|pod| pod.ready);
        Next::from(Change {
            id: member.pod.filter(|_| is_restarted && !is_outdated).map_or(change.id, |pod| pod.uid.clone()),
            step: step(pass, &member, is_outdated || is_restarted),
            timing: if awaits_load { Timing::Down } else { Timing::Planned },
            clear: if is_removal { Clear::GpuPods } else { Clear::Jobs },
            obstacle: obstacle(&member),
            // Asking for the same driver again brings no new image.
            pull: if member.standing == Standing::Behind {
                variant.and_then(|variant| variant.pull.clone())
            } else {
                None
            },
            result: (pass.purpose == Purpose::Preview)
                .then(|| member.assignment().annotation(REQUESTED, None).annotation(SAFE_LOAD, None)),
            ..change
        })
    });
    let check = if member.observed == Phase::Idle { None } else { cause::check(pass, &driver.check) };
    let proof = if has_started && !member.has_lost_its_driver() { proof(pass, &member, unverified) } else { None };
    let has_driver = member.expects_pod() || member.has_any_driver_pod() || !member.is_assigned();
    let queued = disruption::Member {
        node: member.index,
        requests: cause::requests([change, check, proof]),
        is_managed: is_automatic && has_driver,
        shows_state: is_automatic && (member.expects_pod() || (!is_removal && member.draft.label(STATE).is_some())),
        is_skipped: member.draft.is_true(SKIP),
        fitness,
        on_jobs: on_jobs(pass, &member),
        former_rules: former_rules(pass, &member),
        ..Default::default()
    };
    (queued, driver)
}

/// Takes the annotation that asks for a new pod as the word to try a failed node again, unless that is what has failed.
fn retry(member: &mut Member) {
    let is_new = !member.is_admitted_for_its_pod();
    member.draft.set_annotation(REQUESTED, None);
    if let Some(state) = member.draft.record.disruption.as_mut().filter(|state| is_new && !state.timing.is_repair()) {
        state.phase = Phase::Pending;
        state.admitted.extend(member.pod.map(|pod| (DRIVER.into(), pod.uid.clone())));
    }
}

/// What the validator has still to show, once the operands that are older than the driver have started again.
fn proof<'a>(pass: &mut PolicyPass<'_, 'a>, member: &Member<'_, 'a>, unverified: Option<String>) -> Option<Next<'a>> {
    let stale = validators::stale(pass, member.draft, member.pod);
    let mut next =
        Next::verify(stale.first().map(|pod| format!("the pod {} to be restarted", pod.name)).or(unverified)?);
    if let Next::Verify { restart, .. } = &mut next {
        *restart = stale;
    }
    Some(next)
}

/// No job is evicted because a resource was deleted, nor for a driver that is to leave the node once it is idle.
fn on_jobs(pass: &PolicyPass, member: &Member) -> OnJobs {
    let (draft, pools) = (&member.draft, &pass.snapshot.drivers);
    let owner = draft.label(keys::DRIVER_OWNER);
    let has_lost_its_pool = owner.is_some_and(|owner| pools.get(owner).is_none_or(|pool| pool.terminating));
    let has_opted_out = draft.label(keys::deploy::OPERANDS) == Some("false")
        || matches!(member.goal, Goal::Run(variant) if draft.label(variant.deploy_label) == Some("false"));
    match pass.deletions {
        _ if draft.flag(keys::IGNORE_JOBS) => OnJobs::Evict,
        _ if has_opted_out || member.has_strayed() => OnJobs::Await,
        Deletions::UnderWay => OnJobs::Await,
        Deletions::AwaitJobs if has_lost_its_pool => OnJobs::Await,
        Deletions::AwaitJobs | Deletions::Evict => OnJobs::Evict,
    }
}

fn former_rules<'a>(pass: &PolicyPass<'_, 'a>, member: &Member) -> Option<&'a UpgradeRules> {
    match member.draft.label(keys::DRIVER_OWNER) {
        _ if member.is_assigned() => None,
        Some(owner) => Some(&pass.snapshot.drivers.get(owner)?.spec.as_ref().ok()?.upgrade_policy.rules),
        None => Some(&pass.policy.driver.upgrade_policy.rules),
    }
}

fn hold(member: &Member) -> Option<String> {
    match member.goal {
        _ if member.is_held => Some("the driver's DaemonSet to be up to date".into()),
        Goal::Run(variant) if !variant.is_live => Some(format!("DaemonSet {} to be up to date", variant.name)),
        Goal::Keep if !member.awaits_safe_load() => Some("its pool to be known".into()),
        _ => None,
    }
}

fn obstacle(member: &Member) -> Option<String> {
    if mig::is_changing(member.draft) && member.pod.is_some_and(|pod| pod.ready) {
        return Some("its MIG change to end".into());
    }
    let Goal::Run(variant) = member.goal else { return None };
    let daemon_set = variant.daemon_set()?;
    let taint =
        taints::untolerated(&member.draft.node.taints, &daemon_set.tolerations, daemon_set.host_network).next()?;
    Some(format!("the taint {} to go or be tolerated, or the new driver could not start", taints::spell(taint)))
}

fn step<'a>(pass: &PolicyPass<'_, 'a>, member: &Member<'_, 'a>, needs_new_pod: bool) -> Step<'a> {
    if let Some(what) = hold(member) {
        return Step::Hold(what);
    }
    if !member.observed.has_started() {
        return Step::default();
    }
    // The request goes first, or a crash in between would have the next pod replaced too.
    if member.is_requested() {
        return Step::edit(Edit::default().annotation(REQUESTED, None));
    }
    if !needs_new_pod {
        return Step::edit(Edit::default().annotation(SAFE_LOAD, None));
    }
    // A driver that stops gives up on a module that an operand has open, and no manager follows that would unload it.
    if matches!(member.goal, Goal::Remove)
        && member.pod.is_some()
        && let Some((edit, awaits)) = pauses::pause_for_driver(pass, member.draft)
    {
        return Step::Write { edit, delete: Vec::new(), awaits };
    }
    let (Some(pod), true) = (member.pod, member.is_assigned()) else { return Step::edit(member.assignment()) };
    let is_ours_to_recreate = matches!(member.goal, Goal::Run(variant) if variant.name == pod.daemon_set);
    let daemon_set = pass.snapshot.object(Kind::DaemonSet, &pod.daemon_set);
    if !is_ours_to_recreate && daemon_set.is_some_and(|daemon_set| member.is_selected_by(daemon_set)) {
        return Step::await_only(format!("DaemonSet {} to stop selecting the node", pod.daemon_set));
    }
    Step::delete(pod)
}

/// Whether the node has a ready driver, or rightly has none.
fn check(member: &Member) -> Check {
    let pod = match member.pod {
        Some(pod) if pod.ready && member.expects_pod() => return Check::Passed,
        Some(pod) => pod,
        None if member.has_any_driver_pod() => return Check::Waiting("the old driver pod to stop".into()),
        None if member.expects_pod() => return Check::Waiting("a driver pod to be created".into()),
        None => return Check::Passed,
    };
    let awaited = format!("the driver pod {} to be ready", pod.name);
    let Some(trouble) = &pod.trouble else { return Check::Waiting(awaited) };
    let awaited = format!("{awaited}: {}", trouble.message);
    match trouble.kind {
        TroubleKind::CrashLoop { hopeless: true } => {
            Check::Failed(format!("the driver pod {} does not start: {}", pod.name, trouble.message))
        }
        TroubleKind::ImagePull | TroubleKind::CannotStart => Check::Troubled(awaited, pod.created.as_second()),
        _ => Check::Waiting(awaited),
    }
}
