//! Gives the nodes of a unit one time at which they evict their jobs, once all are fenced and the jobs have been told.

use super::units::MemberId;
use super::{Limits, Pool, Readiness, join};
use crate::plan::Pass;
use crate::plan::jobs::eviction::{LISTING, Workloads};
use crate::plan::jobs::gangs::is_at_stake;
use crate::plan::jobs::{self, notices};
use crate::plan::node::{Clearance, Draft};
use crate::plan::status::{Reason, Wait};
use crate::snapshot::{Vendor, WorkloadPod};

/// The words that follow "because" in what a job is told.
pub fn cause(node: &str, purposes: &[String]) -> String {
    format!("the node {node} is being emptied for {}", join(purposes))
}

fn cause_on(draft: &Draft, vendor: Vendor) -> String {
    let purpose = draft.record.backlog.get(&vendor).map_or("planned work", |backlog| &backlog.purpose);
    cause(&draft.node.name, &[purpose.into()])
}

/// Keeps the notices standing that the nodes' records hold.
pub fn keep_notices(pass: &mut Pass, drafts: &[Draft]) {
    for (draft, state) in drafts.iter().filter_map(|draft| Some((draft, draft.record.disruption.as_ref()?))) {
        let Some(Clearance::At(time)) = state.clearance.filter(|_| state.phase.precedes_work()) else { continue };
        let (pods, why) = (notices::audience(pass, &draft.node.name, state.vendor), cause_on(draft, state.vendor));
        pass.notices.is_incomplete |= pods.is_none();
        pods.into_iter().flatten().for_each(|pod| _ = pass.notices.of_eviction(pod, time, &why));
    }
}

/// Tells the pods, and gives the time once all of them have it. Until then the time moves on with the clock, so that no
/// delay of ours shortens a notice.
fn tell<'a>(pass: &mut Pass<'a>, pods: &[&'a WorkloadPod], notice: i64, why: &str) -> Result<i64, Wait> {
    let latest = pass.now.saturating_add(notice);
    let fresh = latest - (notice / 4).clamp(2, 60)..=latest;
    let time = pods.iter().filter_map(|pod| notices::time_told(pod)).filter(|time| fresh.contains(time)).max();
    let time = time.unwrap_or(latest);
    // The other pods would be told a new time again and again while this one is refused.
    if let Some((pod, refusal)) = pods.iter().find_map(|pod| Some((pod, notices::rejection(pass, pod)?)))
        && !pass.notices.of_eviction(pod, time, why)
    {
        let advice = "the chart's value rbac.notices grants the right to patch pods";
        let what = format!("pod {} to be told of its eviction; {advice}: {}", pod.path(), refusal.message);
        return Err(Wait { fault: Some(Reason::UpgradeBlocked), ..what.into() });
    }
    let untold = pods.iter().filter(|pod| !pass.notices.of_eviction(pod, time, why)).count();
    if untold == 0 { Ok(time) } else { Err("its jobs to be told".into()) }
}

/// The clearance for nodes that are all ready to evict, or what they wait for.
fn decide<'a>(pass: &mut Pass<'a>, limits: &Limits, nodes: &[&Draft], vendor: Vendor) -> Result<Clearance, Wait> {
    let given = nodes.iter().filter_map(|draft| draft.disruption(vendor)?.clearance).min();
    let notice = nodes.iter().map(|draft| limits.planned_terms(vendor, draft).notice).max().unwrap_or_default();
    if given.is_none() {
        // The unit was made from the list of all jobs, which may be behind a node's own.
        for draft in nodes {
            let listed = jobs::at_stake(pass, &draft.node.name, vendor);
            let pods = Workloads::of(pass, &draft.node.name).ok_or(LISTING)?;
            let mut pods = pods.select(|pod| is_at_stake(&pass.gpu_users, pod, vendor)).into_iter();
            if pods.any(|pod| pass.gangs().id(pod).is_some() && listed.iter().all(|known| known.uid != pod.uid)) {
                return Err(jobs::LISTING.into());
            }
        }
    }
    let audience = |pass: &mut Pass<'a>| {
        let all: Vec<_> = nodes.iter().map(|draft| notices::audience(pass, &draft.node.name, vendor)).collect();
        all.into_iter().collect::<Option<Vec<_>>>().map(|all| all.concat()).ok_or("its jobs' pods to be listed")
    };
    match given {
        None if notice == 0 => Ok(Clearance::Now),
        None => {
            let pods = audience(pass)?;
            tell(pass, &pods, notice, &cause_on(nodes[0], vendor)).map(Clearance::At)
        }
        Some(Clearance::At(time)) if time > pass.now => {
            let is_ready = |pod: &&WorkloadPod| pod.told.as_ref().is_some_and(|told| told.is_ready);
            let pods = audience(pass)?;
            let mut with_gpus = pods.iter().filter(|pod| is_at_stake(&pass.gpu_users, pod, vendor));
            Ok(Clearance::At(if with_gpus.all(is_ready) { pass.now } else { time }))
        }
        Some(given) => Ok(given),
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
            state.clearance.take_if(|given| member.readiness == Readiness::Held || *given > Clearance::At(pass.now));
        }
        return;
    }
    if any(Readiness::Unknown) || !any(Readiness::Waiting) {
        return;
    }
    let nodes: Vec<_> = members().map(|member| &drafts[member.node]).collect();
    let decision = decide(pass, limits, &nodes, pools[begun[0].0].rules.vendor);
    for (pool, place) in begun {
        let member = &mut pools[*pool].members[*place];
        match (&decision, &mut drafts[member.node].record.disruption) {
            (Ok(clearance), Some(state)) => state.clearance = Some(*clearance),
            (Err(wait), _) if member.readiness == Readiness::Waiting => member.waiting_for = wait.clone(),
            _ => {}
        }
    }
}
