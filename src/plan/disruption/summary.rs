//! What a status says of a pool's nodes.

use super::Phase;
use super::queue::Line;
use super::rollout::Stage;
use crate::api::{NodeUpgrade, RolloutStatus, Staging, UpgradeStatus};
use crate::model::keys;
use crate::plan::draft::Draft;
use crate::plan::status::{Place, Reason, Report, shorten};
use crate::plan::{Pass, Purpose, objects};

fn report_rollout(pass: &Pass, Line { pool, stage, status, is_too_large, .. }: &Line, report: &mut Report) {
    let (Ok(rules), place) = (&pool.rules, Place::component(&pool.component)) else { return };
    report.rollouts.extend(status.clone());
    match (stage, status) {
        (Stage::RolledBack(evidence), Some(RolloutStatus { candidate, proven, .. })) => {
            report.block(Reason::RolledBack, place, || {
                format!("{candidate} has failed, so its nodes go back to {proven}: {evidence}")
            });
        }
        (Stage::Canary { size: 0, .. }, _) => report.block(Reason::UpgradeBlocked, place, || {
            format!("{}.canary.nodeSelector matches none of the pool's nodes; label one, or correct it", rules.field)
        }),
        _ => {}
    }
    // Without its record, a soak would never end and no driver could be rolled back.
    if rules.settings.staging != Staging::default() {
        pool.resource.iter().for_each(|resource| _ = objects::report_rejection(pass, resource, place, report));
        if *is_too_large {
            report.block(Reason::InvalidSetting, place, || {
                format!("{}: a canary or a rollback needs the driver's settings to take at most 32 KiB", rules.field)
            });
        }
    }
}

pub fn summarise(pass: &Pass, line: &Line, drafts: &[Draft], report: &mut Report) {
    let (component, spelling) = (line.pool.component.as_str(), line.pool.spelling);
    let entries = || line.entries.iter().filter(|entry| entry.counts());
    if let Err(invalid) = &line.pool.rules {
        if entries().next().is_some() || (line.pool.resource.is_some() && !line.entries.is_empty()) {
            report.block(Reason::InvalidSetting, Place::component(component), || invalid.to_string());
        }
        return;
    }
    if pass.purpose == Purpose::Preview {
        return;
    }
    report_rollout(pass, line, report);
    let (mut status, mut unfinished) = (UpgradeStatus::default(), Vec::new());
    let (mut asked, mut is_finishing) = (0, false);
    for entry in entries() {
        let draft = &drafts[entry.request.node];
        let place = Place::node(component, &draft.node.name);
        match entry.phase {
            // A new node that has no driver yet has not been through anything.
            Phase::Idle if entry.request.installed.is_none() && entry.request.is_managed => {}
            Phase::Idle => status.done += i32::try_from(draft.node.weight()).unwrap_or(i32::MAX),
            Phase::Pending => status.waiting += 1,
            Phase::Failed(_) => {
                status.failed += 1;
                let why = draft.annotation(spelling.keys().failure).unwrap_or("the upgrade has failed");
                report.block(Reason::UpgradeFailed, place, || why.into());
            }
            _ => {
                status.in_progress += 1;
                report
                    .in_progress
                    .extend(entry.waiting_for.asked.is_none().then(|| (draft.node.name.clone(), component.into())));
            }
        }
        if entry.request.has_crashed && entry.phase == Phase::Idle {
            report.block(Reason::UpgradeFailed, place, || "the new driver keeps crashing; see its log".into());
        }
        entry.refused.iter().for_each(|pod| _ = objects::report_rejection(pass, pod, place, report));
        if let Some((why, has_lasted)) = &entry.pull_fault {
            report
                .block(if *has_lasted { Reason::PullFailed } else { Reason::ImagePullBackOff }, place, || why.clone());
        }
        if let Some(fault) = entry.waiting_for.fault {
            report.block(fault, place, || format!("the node waits for {}", entry.waiting_for.what));
        }
        report.pend(place, &entry.waiting_for);
        asked += i32::from(entry.phase == Phase::Pending && entry.waiting_for.asked.is_some());
        // A node stays in progress until its last write is seen, so that `ready` is never reported over a cordon.
        is_finishing |= entry.observed.is_in_progress();
        if entry.phase != Phase::Idle {
            report.single_out(&draft.node.name);
            unfinished.push((&draft.node.name, entry));
        }
    }
    for node in line.lost.iter().filter(|_| status.waiting > 0) {
        report.block(Reason::UpgradeFailed, Place::node(component, node), || {
            format!(
                "the driver failed on this node, which has been deleted since; change the driver, or remove the \
                 annotation {} of the pool's resource",
                keys::FAILURES
            )
        });
    }
    if let Some((node, what)) = &line.blocked {
        report.block(Reason::UpgradeBlocked, Place::node(component, &drafts[*node].node.name), || {
            format!("no node could start for an hour; this one waits for {what}")
        });
    }
    if status == UpgradeStatus::default() {
        return;
    }
    unfinished.sort_by_key(|(_, entry)| (entry.phase.urgency(), entry.waiting_for.asked.is_some()));
    let listed = unfinished.into_iter().take(report.limit).map(|(node, entry)| NodeUpgrade {
        name: node.clone(),
        state: spelling.name(entry.phase).into(),
        waiting_for: shorten(entry.waiting_for.what.clone()),
    });
    status.nodes = listed.collect();

    if is_finishing || status.in_progress + status.waiting > asked {
        let UpgradeStatus { done, in_progress, waiting, failed, .. } = status;
        let first = status.nodes.iter().find(|node| !node.waiting_for.is_empty());
        let detail = first.map(|node| format!("; {} waits for {}", node.name, node.waiting_for)).unwrap_or_default();
        let message =
            || format!("{done} nodes done, {in_progress} in progress, {waiting} waiting, {failed} failed{detail}");
        report.block(Reason::Upgrading, Place::component(component), message);
    }
    report.upgrade = Some(status);
}
