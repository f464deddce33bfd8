//! Gives the nodes of a unit one time at which they evict their jobs, once all are fenced and the jobs have been told.

use std::collections::BTreeSet;

use super::{Limits, MemberId, Pool, Readiness, join};
use crate::plan::Pass;
use crate::plan::jobs::eviction::{LISTING, Workloads};
use crate::plan::jobs::gangs::is_at_stake;
use crate::plan::jobs::{self, notices};
use crate::plan::node::{Clearance, Draft, Phase};
use crate::plan::status::{Reason, Wait};
use crate::snapshot::{Vendor, WorkloadPod};

/// The words that follow "because" in what a job is told.
pub fn cause(node: &str, purposes: &[String]) -> String {
    format!("the node {node} is being drained for {}", join(purposes))
}

/// An admitted node, with the vendor whose GPUs it takes out of service. One job may have nodes of both.
type Admitted<'d, 'a> = (&'d Draft<'a>, Vendor);

fn cause_on((draft, vendor): Admitted) -> String {
    let purpose = draft.record.backlog.get(&vendor).map_or("planned work", |backlog| &backlog.purpose);
    cause(&draft.node.name, &[purpose.into()])
}

/// The pods that are to be told of these nodes' evictions, each with its node's cause.
fn audience<'a>(pass: &mut Pass<'a>, nodes: &[Admitted]) -> Result<Vec<(&'a WorkloadPod, String)>, Wait> {
    let (mut all, mut is_listed) = (Vec::new(), true);
    for node in nodes {
        let (pods, why) = (notices::audience(pass, node.0), cause_on(*node));
        is_listed &= pods.is_some();
        all.extend(pods.into_iter().flatten().map(|pod| (pod, why.clone())));
    }
    pass.notices.is_incomplete |= !is_listed;
    if is_listed { Ok(all) } else { Err("its jobs' pods to be listed".into()) }
}

/// Keeps the notices standing that the nodes' records hold, or may be about to.
pub fn keep_notices(pass: &mut Pass, drafts: &[Draft]) {
    let states = drafts.iter().filter_map(|draft| Some((draft, draft.record.disruption.as_ref()?)));
    for (draft, state) in states.filter(|(_, state)| state.phase.precedes_work()) {
        let Some(time) = state.clearance.and_then(Clearance::time) else {
            pass.notices.is_incomplete |=
                state.phase == Phase::Evict && Workloads::if_watched(pass, &draft.node.name).is_none();
            continue;
        };
        let pods = audience(pass, &[(draft, state.vendor)]).unwrap_or_default();
        pods.iter().for_each(|(pod, why)| _ = pass.notices.of_eviction(pod, time, why));
    }
}

/// By how many seconds a notice may fall short while the pods are being told.
fn leeway(notice: i64) -> i64 {
    (notice / 4).clamp(2, 60)
}

/// Tells the pods, and gives the time once all of them have it. Until then the time moves on with the clock, so that no
/// delay of ours shortens a notice.
fn tell<'a>(pass: &mut Pass<'a>, pods: &[(&'a WorkloadPod, String)], notice: i64) -> Result<i64, Wait> {
    let latest = pass.now.saturating_add(notice);
    let told = pods.iter().filter_map(|(pod, _)| notices::time_told(pod));
    let time = told.filter(|time| (latest - leeway(notice)..=latest).contains(time)).max().unwrap_or(latest);
    // The other pods would be told a new time again and again while this one is refused.
    if let Some((pod, why, refusal)) =
        pods.iter().find_map(|(pod, why)| Some((pod, why, notices::rejection(pass, pod)?)))
        && !pass.notices.of_eviction(pod, time, why)
    {
        let advice = "if the right to patch pods is missing, set the chart's value rbac.notices";
        let what = format!("pod {} to be told of its eviction; {advice}: {}", pod.path(), refusal.message);
        return Err(Wait { fault: Some(Reason::UpgradeBlocked), ..what.into() });
    }
    let untold = pods.iter().filter(|(pod, why)| !pass.notices.of_eviction(pod, time, why)).count();
    if untold == 0 { Ok(time) } else { Err("its jobs to be told".into()) }
}

/// The clearance for nodes that are all ready to evict, or what they wait for.
fn decide<'a>(pass: &mut Pass<'a>, limits: &Limits, nodes: &[Admitted]) -> Result<Clearance, Wait> {
    let states = || nodes.iter().filter_map(|(draft, vendor)| draft.disruption(*vendor));
    let given = states().filter_map(|state| state.clearance).min();
    let notice =
        nodes.iter().map(|(draft, vendor)| limits.planned_terms(*vendor, draft).notice).max().unwrap_or_default();
    if given.is_none() {
        // The unit was made from the list of all jobs, which may be behind a node's own.
        for (draft, vendor) in nodes.iter().copied() {
            let listed = jobs::at_stake(pass, &draft.node.name, vendor);
            let mut pods = Workloads::of(pass, &draft.node.name).ok_or(LISTING)?.at_stake(vendor).into_iter();
            if pods.any(|pod| pass.gangs().id(pod).is_some() && listed.iter().all(|known| known.uid != pod.uid)) {
                return Err(jobs::LISTING.into());
            }
        }
    }
    match given {
        None if notice == 0 => Ok(Clearance::Now),
        None => {
            let pods = audience(pass, nodes)?;
            tell(pass, &pods, notice).map(Clearance::At)
        }
        Some(Clearance::At(time)) if time > pass.now => {
            let mut pods = audience(pass, nodes)?;
            // A job's GPU pods answer for it, if it has any.
            let gangs = pass.gangs();
            let has_gpu = |pod: &WorkloadPod| states().any(|state| is_at_stake(&pass.gpu_users, pod, state.vendor));
            let with_gpus: BTreeSet<_> =
                pods.iter().filter(|(pod, _)| has_gpu(pod)).map(|(pod, _)| gangs.id(pod)).collect();
            pods.retain(|(pod, _)| has_gpu(pod) || !with_gpus.contains(&gangs.id(pod)));
            let are_ready = pods.iter().all(|(pod, _)| pod.told.as_ref().is_some_and(|told| told.is_ready));
            Ok(if are_ready { Clearance::Due(pass.now) } else { Clearance::At(time) })
        }
        Some(Clearance::At(time)) => Ok(Clearance::Due(time)),
        Some(given) => Ok(given),
    }
}

/// Takes a notice back, so that it is given anew once a further node has joined these.
pub(super) fn revoke(begun: &[MemberId], pools: &[Pool], drafts: &mut [Draft]) {
    for (pool, place) in begun {
        drafts[pools[*pool].members[*place].node].record.disruption.iter_mut().for_each(|state| state.clearance = None);
    }
}

/// `begun` are the nodes of a unit that no further node is about to join.
pub(super) fn give(pass: &mut Pass, limits: &Limits, begun: &[MemberId], pools: &mut [Pool], drafts: &mut [Draft]) {
    let members = || begun.iter().map(|(pool, place)| &pools[*pool].members[*place]);
    let any = |readiness| members().any(|member| member.readiness == readiness);
    if any(Readiness::Held) {
        // The notice is given anew once the job that holds a node has ended.
        for member in members() {
            let Some(state) = &mut drafts[member.node].record.disruption else { continue };
            state.clearance.take_if(|given| member.readiness == Readiness::Held || !given.is_final());
        }
        return;
    }
    if any(Readiness::Unknown) || !any(Readiness::Waiting) {
        return;
    }
    let admitted = |(pool, place): &MemberId| (&drafts[pools[*pool].members[*place].node], pools[*pool].rules.vendor);
    let decision = decide(pass, limits, &Vec::from_iter(begun.iter().map(admitted)));
    for (pool, place) in begun {
        let member = &mut pools[*pool].members[*place];
        match (&decision, &mut drafts[member.node].record.disruption) {
            (Ok(clearance), Some(state)) => state.clearance = Some(*clearance),
            (Err(wait), _) if member.readiness == Readiness::Waiting => member.waiting_for = wait.clone(),
            _ => {}
        }
    }
}
