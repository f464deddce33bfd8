//! What a status says of a pool's nodes.

use crate::api::{NodeUpgrade, RolloutStatus, Staging, UpgradeStatus};
use crate::model::keys;
use crate::plan::disruption::{Member, Pool};
use crate::plan::node::{DRIVER, Draft, Failure, MAINTENANCE, Phase, mirror};
use crate::plan::rollout::{Progress, Stage, Subject};
use crate::plan::status::{Place, Reason, Report, Wait, shorten};
use crate::plan::{Pass, health_of, objects};

fn report_rollout(pass: &Pass, pool: &Pool, subject: &Subject, progress: &Progress, report: &mut Report) {
    let (rules, place) = (&pool.rules, Place::component(&subject.component));
    report.rollouts.extend(progress.status.clone());
    match (&progress.stage, &progress.status) {
        (Stage::RolledBack(evidence), Some(RolloutStatus { candidate, proven, .. })) => {
            report.block(Reason::RolledBack, place, || {
                format!("{candidate} has failed, so its nodes go back to {proven}: {evidence}")
            });
        }
        (Stage::NoCanary, _) => report.block(Reason::UpgradeBlocked, place, || {
            format!("{}.canary.nodeSelector matches none of the pool's nodes that may be upgraded; label one, or correct it", rules.field)
        }),
        _ => {}
    }
    // Without its record, a soak would never end and no driver could be rolled back.
    if rules.settings.staging != Staging::default() {
        subject
            .history
            .iter()
            .for_each(|history| _ = objects::report_rejection(pass, &history.resource, place, report));
        if progress.is_too_large {
            report.block(Reason::InvalidSetting, place, || {
                format!("{}: a canary or a rollback needs the driver's settings to take at most 32 KiB", rules.field)
            });
        }
    }
}

/// The phase of a node's planned work and what that waits for. A repair is no upgrade, and health reports it.
fn planned_work(pool: &Pool, member: &Member, draft: &Draft) -> (Phase, Wait) {
    let state = draft.disruption(pool.rules.vendor);
    let is_repaired = state.map_or(member.repair().is_some(), |state| state.timing.is_repair());
    let has_more = member.all_changes().any(|(_, change)| !change.timing.is_repair());
    match state.and_then(|state| state.planned()) {
        _ if draft.record.is_unreadable => {
            (Phase::Pending, format!("its annotation {} to be removed", keys::DISRUPTION).into())
        }
        // It raises no alarm by itself, but it is why the other nodes wait.
        Some(state) if member.phase == Phase::Held && state.failure.is_some() && pool.holds_work_up() => {
            (Phase::Failed(Failure::Change), member.waiting_for.clone())
        }
        held if member.phase == Phase::Held => {
            let is_unfinished = has_more || held.is_some_and(|state| state.failure.is_some());
            (if is_unfinished { Phase::Pending } else { Phase::Idle }, member.waiting_for.clone())
        }
        _ if !is_repaired => (member.phase, member.waiting_for.clone()),
        Some(interrupted) => (interrupted.phase, "its repair".into()),
        None if has_more => (Phase::Pending, "its repair".into()),
        None => (Phase::Idle, Wait::default()),
    }
}

/// Names each change that is not the driver's under its own component, and says whether there is one of the driver.
fn report_changes(member: &Member, node: &str, wait: &Wait, report: &mut Report) -> bool {
    for notice in member.all_changes().filter_map(|(_, change)| change.notice.as_ref()) {
        let place = Place { component: &notice.component, node, pod: &notice.pod };
        let wait = match &notice.then {
            Some(then) if wait.asked.is_some() => wait.clone().before(then),
            _ => wait.clone(),
        };
        report.wait(notice.reason, place, &wait, |what| {
            format!("{} waits for {}", notice.lead, crate::operands::or(what, "its node to be drained"))
        });
    }
    member.all_changes().any(|(cause, _)| cause.name == DRIVER)
}

/// `progress` is missing in a preview.
pub fn summarise(
    pass: &Pass,
    pool: &Pool,
    subject: &Subject,
    progress: Option<&Progress>,
    drafts: &[Draft],
    report: &mut Report,
) {
    let (component, vendor) = (subject.component.as_str(), pool.rules.vendor);
    for draft in pool.members.iter().map(|member| &drafts[member.node]).filter(|draft| draft.record.is_unreadable) {
        report.block(Reason::UpgradeBlocked, Place::node(component, &draft.node.name), || {
            format!("the annotation {} cannot be read, so the node stays as it is; remove it", keys::DISRUPTION)
        });
    }
    let members = || pool.members.iter().zip(&subject.drivers).filter(|(member, _)| member.counts());
    if let Some(invalid) = &pool.rules.invalid {
        if members().next().is_some() || (subject.history.is_some() && !pool.members.is_empty()) {
            report.block(Reason::InvalidSetting, Place::component(component), || invalid.to_string());
        }
        return;
    }
    let Some(progress) = progress else { return };
    report_rollout(pass, pool, subject, progress, report);
    let (mut status, mut unfinished) = (UpgradeStatus::default(), Vec::new());
    let (mut asked, mut is_finishing) = (0, false);
    for (member, driver) in members() {
        let draft = &drafts[member.node];
        let (place, (phase, wait)) = (Place::node(component, &draft.node.name), planned_work(pool, member, draft));
        match phase {
            // A new node that has no driver yet has not been through anything.
            Phase::Idle if driver.installed.is_none() && member.is_managed => {}
            Phase::Idle => status.done += i32::try_from(draft.node.weight()).unwrap_or(i32::MAX),
            Phase::Pending => status.waiting += 1,
            Phase::Failed(_) => {
                status.failed += 1;
                let state = draft.disruption(vendor).and_then(|state| state.planned());
                let why = state.and_then(|state| state.failure.as_deref());
                let is_maintenance = state.is_some_and(|state| state.admitted.keys().eq([MAINTENANCE]));
                let place = if is_maintenance { Place::node(MAINTENANCE, &draft.node.name) } else { place };
                report.block(Reason::UpgradeFailed, place, || why.unwrap_or("the upgrade has failed").into());
            }
            _ => {
                status.in_progress += 1;
                report.in_progress.extend(wait.asked.is_none().then(|| (draft.node.name.clone(), component.into())));
            }
        }
        if driver.has_crashed && phase == Phase::Idle {
            report.block(Reason::UpgradeFailed, place, || "the new driver keeps crashing; see its log".into());
        }
        // Health names a node only until it is well.
        if draft.is_being_repaired()
            && health_of(draft.node).is_none()
            && member.repair().is_none()
            && !member.waiting_for.what.is_empty()
        {
            let message =
                || format!("its repair is over, and it stays cordoned while it waits for {}", member.waiting_for.what);
            report.block(Reason::Upgrading, place, message);
        }
        member.refused.iter().for_each(|pod| _ = objects::report_rejection(pass, pod, place, report));
        if let Some((why, has_lasted)) = &member.pull_fault {
            report
                .block(if *has_lasted { Reason::PullFailed } else { Reason::ImagePullBackOff }, place, || why.clone());
        }
        if let Some(fault) = wait.fault {
            report.block(fault, place, || format!("the node waits for {}", wait.what));
        }
        if report_changes(member, &draft.node.name, &wait, report) || !member.has_change() {
            let is_held = member.phase == Phase::Held && !member.has_change();
            report.pend(if is_held { Place::node(MAINTENANCE, &draft.node.name) } else { place }, &wait);
        }
        asked += i32::from(phase == Phase::Pending && wait.asked.is_some());
        // A node stays in progress until its last write is seen, so that `ready` is never reported over a cordon.
        is_finishing |= member.observed.is_in_progress() && !draft.is_being_repaired();
        if member.phase != Phase::Idle {
            report.single_out(&draft.node.name);
        }
        if phase != Phase::Idle {
            unfinished.push((&draft.node.name, phase, wait));
        }
    }
    for node in progress.failures.lost.iter().filter(|_| status.waiting > 0) {
        report.block(Reason::UpgradeFailed, Place::node(component, node), || {
            format!(
                "this node failed or fell sick with the driver, and has been deleted since or has left the pool; change the \
                 driver, or remove the annotation {} of the pool's resource",
                keys::FAILURES
            )
        });
    }
    if let Some((node, what)) = &pool.blocked {
        report.block(Reason::UpgradeBlocked, Place::node(component, &drafts[*node].node.name), || {
            format!("no node could start for an hour; this one waits for {what}")
        });
    }
    if status == UpgradeStatus::default() {
        return;
    }
    unfinished.sort_by_key(|(_, phase, wait)| (phase.urgency(), wait.asked.is_some()));
    let listed = unfinished.into_iter().take(report.limit).map(|(node, phase, wait)| NodeUpgrade {
        name: node.clone(),
        state: mirror::name(vendor, phase).into(),
        waiting_for: shorten(wait.what),
    });
    status.nodes = listed.collect();

    if is_finishing || status.in_progress + status.waiting > asked {
        let UpgradeStatus { done, in_progress, waiting, failed, .. } = status;
        let first = status.nodes.iter().find(|node| !node.waiting_for.is_empty());
        let detail = first.map(|node| format!("; {} waits for {}", node.name, node.waiting_for)).unwrap_or_default();
        let is_for_driver = |(member, _): (&Member, _)| {
            let state = drafts[member.node].stored.disruption.as_ref();
            member.all_changes().any(|(cause, _)| cause.name == DRIVER)
                || state.is_some_and(|state| state.admitted.contains_key(DRIVER))
        };
        let scope = if members().any(is_for_driver) { "" } else { "no driver is replaced; for other changes, " };
        let message = || {
            format!("{scope}{done} nodes done, {in_progress} in progress, {waiting} waiting, {failed} failed{detail}")
        };
        report.block(Reason::Upgrading, Place::component(component), message);
    }
    report.upgrade = Some(status);
}
