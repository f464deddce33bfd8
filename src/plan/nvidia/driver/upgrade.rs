//! What a node in a driver pool asks of the queue: the work that replaces its driver, and the proof that it works.

use super::member::{Goal, Member};
use super::platforms::Existing;
use super::spelling::{self, Nvidia};
use crate::api::UpgradeRules;
use crate::model::keys::{self, upgrade::*};
use crate::model::{Edit, Kind, taints};
use crate::plan::disruption::{Check, OnJobs, Phase, Request, Revision, Spelling, Standing, Work};
use crate::plan::draft::Draft;
use crate::plan::nvidia::nodes::{mig, pauses, validators};
use crate::plan::nvidia::{Deletions, PolicyPass};
use crate::plan::status::{Place, Reason, Report};
use crate::snapshot::TroubleKind;

/// Nodes that share an upgrade policy.
pub struct Group<'a> {
    pub component: &'a str,
    /// The path of the policy, for messages.
    pub field: &'static str,
    /// None for the nodes that are in no pool.
    pub auto_upgrade: Option<bool>,
    /// Whether nodes that are in service must go on showing that their driver works.
    pub is_on_trial: bool,
}

/// Ends all that concerns the driver on a node that has lost its GPUs.
pub fn release(draft: &mut Draft) {
    let phase = Nvidia.read(draft);
    draft.set_label(keys::DRIVER_VARIANT, None);
    keys::QUEUE_ANNOTATIONS.into_iter().for_each(|key| draft.set_annotation(key, None));
    if phase != Phase::Idle {
        spelling::observe_cordon(draft, phase);
        Nvidia.release(draft, false);
    }
}

/// Does for the node what needs no upgrade, and describes the rest.
pub fn request<'a>(
    pass: &mut PolicyPass<'_, 'a>,
    group: &Group,
    member: Member<'_, 'a>,
    existing: &Existing,
    report: &mut Report,
) -> Request<'a> {
    // Removing a driver was asked for in so many words, so it goes ahead even where upgrades are manual.
    let is_removal = matches!(member.goal, Goal::Remove);
    let is_automatic = group.auto_upgrade != Some(false) || is_removal;
    if !member.is_held && member.can_be_assigned_at_once(pass, existing, !is_automatic) {
        member.draft.apply(&member.assignment());
    }
    let (is_outdated, has_started) = (member.is_outdated(pass, existing), member.observed.has_started());
    let is_enabled = match group.auto_upgrade {
        _ if is_removal => is_outdated && member.draft.flag(ENABLED),
        Some(auto) => auto,
        None => member.draft.flag(ENABLED),
    };
    // Without this annotation a driver manager would lift the cordon.
    member.draft.set_flag(ENABLED, is_enabled || has_started);
    if let Some(pod) = member.pod.filter(|_| is_outdated && !is_automatic) {
        let place = Place { component: group.component, node: &member.draft.node.name, pod: &pod.name };
        report.block(Reason::DriverOutdated, place, || {
            format!("upgrades are manual; delete the pod, or set {}.autoUpgrade", group.field)
        });
    }
    if has_started && member.has_lost_its_driver() {
        pauses::resume_after_driver(member.draft);
    }

    let is_requested = is_automatic && member.is_requested() && !member.observed.is_in_progress();
    // A failing driver on a node that waits was replaced by hand, and most likely cannot load while the old one is in
    // use.
    let is_failing = member.driver_is_failing();
    let was_replaced = member.observed == Phase::Pending && is_failing && matches!(member.goal, Goal::Run(_));
    let has_work = is_automatic && (is_outdated || is_requested || was_replaced || member.awaits_safe_load());
    // A request is kept as the pod's UID, so that it is met exactly once, wherever the operator is interrupted.
    let replaces = member.pod.filter(|_| is_requested || (was_replaced && !is_outdated));
    let on_start = replaces.iter().fold(Edit::default(), |edit, pod| edit.annotation(REPLACES, Some(&pod.uid)));
    let has_driver = member.expects_pod() || member.has_any_driver_pod() || !member.is_assigned();
    let (unverified, stale) = match has_started && !member.has_lost_its_driver() {
        true => validators::verify(pass, member.draft, member.pod),
        false => (group.is_on_trial.then(|| validators::unverified(pass.policy, member.draft)).flatten(), Vec::new()),
    };
    let is_crashing = member.trouble().is_some_and(|kind| matches!(kind, TroubleKind::CrashLoop { .. }));
    Request {
        node: member.index,
        work: has_work.then(|| Box::new(work(pass, &member, is_outdated))),
        installed: member.pod.and_then(|pod| pod.driver.as_ref()).map(|driver| &*driver.tag),
        standing: member.standing,
        awaits_load: member.awaits_safe_load() && !member.pod.is_some_and(|pod| pod.ready),
        hold: has_work.then(|| hold(&member)).flatten(),
        obstacle: has_work.then(|| obstacle(&member)).flatten(),
        driver: check(&member),
        driver_is_failing: is_failing,
        has_crashed: is_automatic
            && is_crashing
            && !has_work
            && member.standing == Standing::Current
            && member.observed == Phase::Idle,
        unverified,
        stale,
        is_retried: is_requested,
        on_start: if is_requested { on_start.annotation(REQUESTED, None) } else { on_start },
        revision: (has_work || has_started || is_crashing).then(|| revision(member.goal)).flatten(),
        is_managed: is_automatic && has_driver,
        shows_state: is_automatic && (member.expects_pod() || (!is_removal && member.draft.label(STATE).is_some())),
        is_skipped: member.draft.is_true(SKIP),
        on_jobs: on_jobs(pass, &member),
        is_removal,
        former_rules: former_rules(pass, &member),
        ..Request::default()
    }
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
        _ if has_opted_out => OnJobs::Await,
        Deletions::UnderWay => OnJobs::Await,
        Deletions::AwaitJobs if has_lost_its_pool => OnJobs::Await,
        Deletions::AwaitJobs | Deletions::Evict => OnJobs::Evict,
    }
}

fn revision(goal: Goal) -> Option<Revision> {
    if let Goal::Run(variant) = goal { variant.revision() } else { None }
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

fn work<'a>(pass: &PolicyPass<'_, 'a>, member: &Member<'_, 'a>, is_outdated: bool) -> Work<'a> {
    let image = match member.goal {
        Goal::Run(variant) => variant.daemon_set().and_then(|daemon_set| daemon_set.main_image()).map(String::from),
        Goal::Keep | Goal::Remove => None,
    };
    let result =
        [REQUESTED, REPLACES, SAFE_LOAD].iter().fold(member.assignment(), |edit, key| edit.annotation(key, None));
    let pull = if let Goal::Run(variant) = member.goal { variant.pull.clone() } else { None };
    // Asking for the same driver again brings no new image.
    let pull = pull.filter(|_| member.standing == Standing::Behind);
    let work = Work { image, pull, result, ..Work::default() };
    if !member.observed.has_started() {
        return work;
    }
    if !is_outdated {
        return Work { edit: Edit::default().annotation(SAFE_LOAD, None), ..work };
    }
    // A driver that stops gives up on a module that an operand has open, and no manager follows that would unload it.
    if matches!(member.goal, Goal::Remove)
        && member.pod.is_some()
        && let Some((edit, awaits)) = pauses::pause_for_driver(pass, member.draft)
    {
        return Work { edit, awaits: Some(awaits), ..work };
    }
    let Some(pod) = member.pod.filter(|_| member.is_assigned()) else {
        return Work { edit: member.assignment(), ..work };
    };
    let is_ours_to_recreate = matches!(member.goal, Goal::Run(variant) if variant.name == pod.daemon_set);
    let daemon_set = pass.snapshot.object(Kind::DaemonSet, &pod.daemon_set);
    if !is_ours_to_recreate && daemon_set.is_some_and(|daemon_set| member.is_selected_by(daemon_set)) {
        return Work { awaits: Some(format!("DaemonSet {} to stop selecting the node", pod.daemon_set)), ..work };
    }
    Work { delete: vec![pod], awaits: Some(format!("the old driver pod {} to go", pod.name)), ..work }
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
