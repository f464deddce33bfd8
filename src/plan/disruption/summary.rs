//! What a status says of a pool's upgrades.

use super::{State, Upgradable};
use crate::api::{NodeUpgrade, UpgradeStatus};
use crate::plan::status::{Place, Reason, Report, shorten};

/// Where a node stands once this plan is carried out.
pub struct Progress<'a> {
    pub state: State,
    /// The vendor's name for it.
    pub name: &'static str,
    pub waiting_for: &'a str,
    pub failure: Option<&'a str>,
    pub is_skipped: bool,
}

pub fn summarise<'m, M: Upgradable + 'm>(component: &str, members: impl Iterator<Item = &'m M>, report: &mut Report) {
    let (mut status, mut unfinished) = (UpgradeStatus::default(), Vec::new());
    let (mut skipped, mut is_finishing) = (0, false);
    for member in members {
        let (progress, node) = (member.progress(), &member.node().name);
        match progress.state {
            State::Done => status.done += 1,
            State::Required => status.waiting += 1,
            State::Failed => {
                status.failed += 1;
                let why = progress.failure.unwrap_or("the upgrade has failed");
                report.block(Reason::UpgradeFailed, Place::node(component, node), || why.into());
            }
            _ => status.in_progress += 1,
        }
        skipped += i32::from(progress.state == State::Required && progress.is_skipped);
        // A node stays in progress until its last write is seen, so that `ready` is never reported over a cordon.
        is_finishing |= member.observed().is_in_progress();
        if progress.state != State::Done {
            unfinished.push((node, progress));
        }
    }
    if status == UpgradeStatus::default() {
        return;
    }
    unfinished.sort_by_key(|(_, progress)| progress.state.urgency());
    let listed = unfinished.into_iter().take(report.limit).map(|(node, progress)| NodeUpgrade {
        name: node.clone(),
        state: progress.name.into(),
        waiting_for: shorten(progress.waiting_for.into()),
    });
    status.nodes = listed.collect();

    if is_finishing || status.in_progress + status.waiting > skipped {
        let UpgradeStatus { done, in_progress, waiting, failed, .. } = status;
        let first = status.nodes.iter().find(|node| !node.waiting_for.is_empty());
        let detail = first.map(|node| format!("; {} waits for {}", node.name, node.waiting_for)).unwrap_or_default();
        let message =
            || format!("{done} nodes done, {in_progress} in progress, {waiting} waiting, {failed} failed{detail}");
        report.block(Reason::Upgrading, Place::component(component), message);
    }
    report.upgrade = Some(status);
}
