//! The resources' statuses, worked out afresh from a live cluster.

use std::time::Duration;

use super::Failure;
use super::live::{Live, now};
use crate::api;
use crate::cluster::Scope;
use crate::model::{Key, Kind};
use crate::plan::{Purpose, Reason, plan_for};
use crate::snapshot::Snapshot;

/// How long the pods of the nodes under upgrade get to be listed.
const LISTING: Duration = Duration::from_secs(20);
/// How long the jobs of all nodes get to be listed.
const CENSUS: Duration = Duration::from_secs(60);

pub type Verdicts = Vec<(Key, api::Status)>;

/// Each resource's status, with no limit on its lists.
pub async fn examine(live: &mut Live) -> Result<(Snapshot, Verdicts), Failure> {
    let started = tokio::time::Instant::now();
    loop {
        let snapshot = live.snapshot().await?;
        if snapshot.resources().next().is_none() {
            return Err(Failure::Refused(
                "the cluster has no ClusterPolicy, nor any other resource of the operator".into(),
            ));
        }
        let plan = plan_for(Purpose::Explain, &snapshot, &live.settings, now());
        live.cache.follow_workloads(Scope::Node, &plan.watch_workloads);
        live.cache.follow_workloads(Scope::Namespace, &plan.watch_namespaces);
        if plan.watch_jobs {
            live.cache.follow_jobs();
        }
        let lacks_jobs = plan.watch_jobs && snapshot.jobs.is_none();
        let deadline = started + if lacks_jobs { CENSUS } else { LISTING };
        let is_listed = !lacks_jobs
            && plan.watch_workloads.iter().all(|node| snapshot.workloads.contains_key(node))
            && plan.watch_namespaces.iter().all(|name| snapshot.namespaces.contains_key(name));
        if is_listed || tokio::time::timeout_at(deadline, live.cache.changed()).await.is_err() {
            let mut verdicts = plan.verdicts;
            let correct = if live.has_nvidias_operator() { leave_to_nvidia } else { add_answers };
            verdicts.iter_mut().for_each(|(key, status)| correct(&snapshot, key, status));
            return Ok((snapshot, verdicts));
        }
    }
}

/// While NVIDIA's operator runs, what ours would change is no fault. So the stored status stands, and only blockers
/// about failing pods and nodes are added.
fn leave_to_nvidia(snapshot: &Snapshot, key: &Key, status: &mut api::Status) {
    let stored = stored_status(snapshot, key);
    let is_real = |blocker: &api::Blocker| {
        Reason::parse(&blocker.reason).is_some_and(|reason| match reason {
            Reason::NodeNotReady | Reason::UntoleratedTaint => true,
            Reason::DriverOutdated | Reason::RollingOut => false,
            _ => !blocker.pod.is_empty(),
        })
    };
    let blockers: Vec<_> = status.blockers.iter().filter(|blocker| is_real(blocker)).cloned().collect();
    let exists = |counts: &&api::ComponentStatus| snapshot.object(Kind::DaemonSet, &counts.daemon_set).is_some();
    *status = api::Status {
        components: status.components.iter().filter(exists).cloned().collect(),
        blocker_count: blockers.len().try_into().unwrap_or(i32::MAX),
        blockers,
        notices: vec![
            "NVIDIA's operator runs here, and this is its verdict; `plan` shows what a switch would change".into(),
        ],
        ..stored.cloned().unwrap_or_default()
    };
}

/// Only the operator knows how its writes were answered, so that much comes from the stored status.
fn add_answers(snapshot: &Snapshot, key: &Key, status: &mut api::Status) {
    let stored = stored_status(snapshot, key);
    let Some(stored) = stored.filter(|stored| stored.observed_generation == status.observed_generation) else { return };
    let answers = [Reason::Forbidden, Reason::ObjectRejected, Reason::WriteFailed].map(Reason::name);
    let refusals: Vec<_> =
        stored.blockers.iter().filter(|blocker| answers.contains(&blocker.reason.as_str())).cloned().collect();
    if !refusals.is_empty() {
        status.blockers.retain(|blocker| blocker.reason != Reason::Applying.name());
        status.blockers.splice(..0, refusals);
        status.blocker_count = i32::try_from(status.blockers.len()).unwrap_or(i32::MAX);
        (status.state, status.conditions) = (stored.state, stored.conditions.clone());
    }
    for node in status.upgrade.iter_mut().flat_map(|upgrade| &mut upgrade.nodes) {
        let mut known = stored.upgrade.iter().flat_map(|upgrade| &upgrade.nodes);
        if let Some(known) = known.find(|known| (&known.name, &known.state) == (&node.name, &node.state)) {
            node.waiting_for.clone_from(&known.waiting_for);
        }
    }
}

fn stored_status<'s>(snapshot: &'s Snapshot, key: &Key) -> Option<&'s api::Status> {
    snapshot.resources().find(|(found, ..)| found == key).and_then(|(.., status)| status)
}
