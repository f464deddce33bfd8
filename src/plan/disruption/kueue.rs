//! Kueue replaces one lost node of a workload with a topology, and evicts the whole workload if it loses a second.

use std::collections::{BTreeMap, BTreeSet};

use super::machine::Move;
use crate::plan::node::{Clearance, Disruption, Draft, Loss, Timing};
use crate::plan::status::Wait;
use crate::plan::{Pass, Purpose, jobs};
use crate::snapshot::{Vendor, WorkloadPod};

/// How long after a node's notice, its start or its release a Job may take to lose its pod there and to replace it.
const REPLACEMENT_SECONDS: i64 = 900;

/// The `namespace/name` of each workload in which Kueue would replace the node.
pub fn workloads_on(pass: &mut Pass, vendor: Vendor, draft: &Draft) -> Vec<String> {
    let pods = jobs::at_stake(pass, &draft.node.name, vendor);
    BTreeSet::from_iter(pods.into_iter().filter_map(|pod| pass.gangs().swapped_in(pod))).into_iter().collect()
}

fn needs_gpu(pod: &WorkloadPod) -> bool {
    (!pod.usage.gpus.is_empty() || pod.usage.has_claims()) && !pod.finished && !pod.usage.terminating
}

/// The value of `Disruption::job_sizes`.
pub fn job_sizes(pass: &mut Pass, vendor: Vendor, draft: &Draft) -> BTreeMap<String, usize> {
    let (pods, gangs) = (jobs::at_stake(pass, &draft.node.name, vendor), pass.gangs());
    let of_jobs = pods.into_iter().filter(|pod| pod.owner.as_ref().is_some_and(|owner| owner.kind == "Job"));
    let size =
        |pod| Some((gangs.swapped_in(pod)?, gangs.with(pod)?.1.pods.iter().filter(|job| needs_gpu(&job.pod)).count()));
    of_jobs.filter_map(size).collect()
}

/// Whether a Job that runs on has fewer than `size` pods. Its controller backs off for 10 s or more before it replaces
/// one, and nothing else shows that it lacks a pod meanwhile.
fn lacks_a_pod(pass: &mut Pass, workload: &str, size: usize) -> bool {
    let (gangs, namespace) = (pass.gangs(), workload.split('/').next().unwrap_or_default());
    pass.plan.watch_namespaces.insert(namespace.into());
    let is_its = |pod: &&WorkloadPod| needs_gpu(pod) && gangs.swapped_in(pod).as_deref() == Some(workload);
    pass.snapshot.namespaces.get(namespace).is_none_or(|pods| (1..size).contains(&pods.values().filter(is_its).count()))
}

/// Has a node that is released remember the Jobs whose pods it may have evicted.
pub(super) fn note_release(draft: &mut Draft, state: &Disruption, now: i64) {
    if !state.can_withdraw() {
        let losses =
            state.job_sizes.iter().map(|(workload, size)| (workload.clone(), Loss { size: *size, since: now }));
        draft.record.losses.extend(losses);
    }
}

/// Why a workload may not have all its nodes.
enum Gap {
    Unlisted,
    /// What has to happen first.
    Until(String),
}

impl Gap {
    fn wait(self, workload: &str) -> Wait {
        let what = if let Self::Until(what) = &self { what } else { "its job's pods to be listed" };
        format!("{what}, since Kueue replaces one node of the workload {workload} at a time").into()
    }
}

fn gap<'a>(pass: &mut Pass<'a>, pod: &'a WorkloadPod) -> Option<Gap> {
    let (gangs, snapshot) = (pass.gangs(), pass.snapshot);
    let (id, gang) = gangs.with(pod)?;
    if let Some(lost) = gang.pods.iter().find(|mate| snapshot.nodes.get(&mate.pod.node).is_some_and(|node| !node.ready))
    {
        return Some(Gap::Until(format!("the node {} to be ready", lost.pod.node)));
    }
    if pass.purpose == Purpose::Preview {
        return None;
    }
    // Only this list shows every pod that waits for a node.
    pass.plan.watch_namespaces.insert(pod.namespace.clone());
    let Some(pods) = snapshot.namespaces.get(&pod.namespace) else { return Some(Gap::Unlisted) };
    let mut mates =
        pods.values().filter(|mate| gangs.id(mate) == Some(id) && !mate.finished && !mate.usage.terminating);
    let is_placed = |mate: &WorkloadPod| gang.pods.iter().any(|placed| placed.pod.uid == mate.uid);
    mates
        .find(|mate| !mate.usage.gpus.is_empty() && !is_placed(mate))
        .map(|mate| Gap::Until(format!("pod {} to get a node", mate.path())))
}

/// Holds an admitted node back if one of its workloads has lost another node meanwhile. A job that goes whole may have
/// lost its other pods already, and then the node follows them.
pub(super) fn hold_back(pass: &mut Pass, state: &Disruption, draft: &Draft) -> Option<Move> {
    if state.timing != Timing::Planned || state.swapped_in.is_empty() || !state.can_withdraw() {
        return None;
    }
    let (pods, gangs) = (jobs::at_stake(pass, &draft.node.name, state.vendor), pass.gangs());
    let is_cleared = state.clearance.is_some_and(Clearance::is_final);
    if is_cleared && pods.iter().any(|pod| gangs.with(pod).is_some_and(|(_, gang)| gang.goes_together)) {
        return None;
    }
    pods.into_iter().find_map(|pod| {
        let workload = gangs.swapped_in(pod)?;
        Some(match gap(pass, pod)? {
            Gap::Unlisted => Move::Wait(Gap::Unlisted.wait(&workload).what),
            gap => Move::Withdraw(gap.wait(&workload)),
        })
    })
}

/// The workloads that are losing a node to us or have yet to replace it, each with that node's name.
#[derive(Default)]
pub struct Swaps {
    under_way: BTreeMap<String, String>,
    unreplaced: BTreeMap<String, String>,
}

impl Swaps {
    pub fn of(pass: &mut Pass, drafts: &mut [Draft]) -> Self {
        let mut swaps = Self::default();
        for draft in drafts {
            let mut is_unreplaced = |workload: &String, Loss { size, since }: Loss| {
                let is_unreplaced =
                    !pass.has_come(since.saturating_add(REPLACEMENT_SECONDS)) && lacks_a_pod(pass, workload, size);
                swaps.unreplaced.extend(is_unreplaced.then(|| (workload.clone(), draft.node.name.clone())));
                is_unreplaced
            };
            draft.record.losses.retain(|workload, loss| is_unreplaced(workload, *loss));
            let Some(state) = &draft.record.disruption else { continue };
            if state.phase.is_in_progress() {
                swaps.add(&state.swapped_in, draft);
            } else if !state.can_withdraw() {
                // A node that is held or has failed may not be released for days.
                let since = state.clearance.and_then(Clearance::time).unwrap_or(state.started);
                state
                    .job_sizes
                    .iter()
                    .for_each(|(workload, size)| _ = is_unreplaced(workload, Loss { size: *size, since }));
            }
        }
        swaps
    }

    pub fn add(&mut self, workloads: &[String], draft: &Draft) {
        self.under_way.extend(workloads.iter().map(|workload| (workload.clone(), draft.node.name.clone())));
    }

    /// What the node waits for, if one of its workloads lacks a node already.
    pub fn wait(&self, pass: &mut Pass, vendor: Vendor, draft: &Draft) -> Option<Wait> {
        if pass.gangs().is_empty() {
            return None;
        }
        jobs::at_stake(pass, &draft.node.name, vendor).into_iter().find_map(|pod| {
            let workload = pass.gangs().swapped_in(pod)?;
            let what = match (self.under_way.get(&workload), self.unreplaced.get(&workload)) {
                (Some(node), _) if *node != draft.node.name => format!("the node {node}"),
                (_, Some(node)) => format!("its job to replace its pod from the node {node}"),
                _ => return Some(gap(pass, pod)?.wait(&workload)),
            };
            Some(Gap::Until(what).wait(&workload))
        })
    }
}
