//! Puts the nodes that share a job into one unit, so that planned work interrupts the job once.

use std::collections::{BTreeMap, BTreeSet, HashMap, VecDeque};

use super::pool::members;
use super::{Heads, Member, MemberId, Pool, Readiness};
use crate::operands::or;
use crate::plan::Pass;
use crate::plan::jobs::eviction::{self, Workloads};
use crate::plan::jobs::gangs::is_at_stake;
use crate::plan::jobs::{self, Load};
use crate::plan::node::{Draft, Timing};
use crate::plan::status::{Asked, Wait};
use crate::snapshot::{Job, WorkloadPod};

/// A node that could start if it were the only one.
pub struct Candidate<'a> {
    pub id: MemberId,
    /// The index of the node's draft.
    pub node: usize,
    pub load: Load<'a>,
    pub timing: Timing,
    /// See `Member::has_only_appointment`.
    pub is_appointed: bool,
    /// What the node waits for even with a slot. It may pull meanwhile.
    pub later: Option<Wait>,
}

#[derive(Default)]
pub struct Unit<'a> {
    /// The nodes of one job are neighbours here, so that a budget which holds only the first splits few jobs.
    pub candidates: Vec<Candidate<'a>>,
    /// The nodes that have been admitted, and still have their jobs.
    pub begun: Vec<MemberId>,
    /// The GPUs of all its jobs, on any node.
    pub gpus: u64,
    /// What one of its nodes waits for before it could follow the others.
    pub hindrance: Option<Wait>,
}

struct Linker<'l, 'a> {
    pools: &'l [Pool<'a>],
    drafts: &'l [Draft<'a>],
    /// The candidates and the begun nodes that are in no unit yet.
    candidates: BTreeMap<MemberId, Candidate<'a>>,
    begun: BTreeSet<MemberId>,
    /// By name, the nodes whose jobs planned work is to evict. A node has a member for each of its vendors.
    threatened: HashMap<&'a str, Vec<MemberId>>,
    heads: &'l Heads<'a>,
}

/// The wait for a disruption budget that would keep one node's pod while the other nodes' went.
fn exhausted_budget(pass: &Pass, pod: &WorkloadPod) -> Option<Wait> {
    let budget = eviction::exhausted_budget(pass, pod)?;
    let what = format!("the disruption budget {}/{} to let pod {} go", budget.namespace, budget.name, pod.path());
    Some(Wait::asked(Asked::UnevictablePod, what))
}

impl<'a> Linker<'_, 'a> {
    fn name(&self, (pool, place): MemberId) -> &'a str {
        &self.drafts[self.pools[pool].members[place].node].node.name
    }

    fn pods_at_stake(&self, pass: &mut Pass<'a>, id: MemberId) -> Vec<&'a WorkloadPod> {
        [&jobs::at_stake(pass, self.name(id), self.pools[id.0].rules.vendor), self.heads.lost_by(id)].concat()
    }

    /// The wait for a disruption budget that keeps a pod which is no job on a node, once that node's pods are listed.
    fn budget_of_a_neighbour(&self, pass: &mut Pass<'a>, id: MemberId) -> Option<Wait> {
        let node = self.name(id);
        let (rules, workloads) = (self.heads.rules_of(id)?, Workloads::if_watched(pass, node)?);
        let mut pods = workloads.must_go(rules, i64::MAX).into_iter().filter(|pod| !eviction::leaves_by_itself(pod));
        let wait = pods.find_map(|pod| exhausted_budget(pass, pod))?;
        // Only this watch shows the pod, so it must stay open for as long as the unit waits.
        pass.plan.watch_workloads.insert(node.into());
        Some(wait)
    }

    /// The member whose planned work would evict a pod. A node with both vendors' GPUs is in one unit at a time.
    fn threat_to(&self, pass: &Pass, job: &Job) -> Option<MemberId> {
        let members = self.threatened.get(&*job.pod.node)?.iter().copied();
        let members = members.filter(|id| is_at_stake(&pass.gpu_users, &job.pod, self.pools[id.0].rules.vendor));
        members.min_by_key(|(pool, place)| !self.pools[*pool].members[*place].phase.is_in_progress())
    }

    /// Moves a node into the unit, and says whether it could be moved.
    fn take(&mut self, id: MemberId, unit: &mut Unit<'a>) -> bool {
        let (is_begun, candidate) = (self.begun.remove(&id), self.candidates.remove(&id));
        let is_taken = is_begun || candidate.is_some();
        unit.begun.extend(is_begun.then_some(id));
        unit.candidates.extend(candidate);
        is_taken
    }

    fn unit_from(&mut self, pass: &mut Pass<'a>, first: MemberId) -> Option<Unit<'a>> {
        let (mut unit, gangs) = (Unit::default(), pass.gangs());
        let (mut queue, mut seen) = (VecDeque::from([first]), BTreeSet::from([self.name(first)]));
        let (mut counted, mut over_budget, mut left_out) = (BTreeSet::new(), None, Vec::new());
        self.take(first, &mut unit).then_some(())?;
        while let Some(id) = queue.pop_front() {
            for pod in self.pods_at_stake(pass, id) {
                over_budget = over_budget.or_else(|| exhausted_budget(pass, pod));
                let Some((job, gang)) = gangs.with(pod).filter(|(id, _)| counted.insert(*id)) else { continue };
                unit.gpus += gang.gpus;
                if !gang.goes_together {
                    continue;
                }
                let mates = gang.pods.iter().filter(|mate| !pass.departed.contains(&mate.pod.uid));
                let mates =
                    mates.filter_map(|mate| self.threat_to(pass, mate)).chain(self.heads.hosts(job).iter().copied());
                let mates: Vec<_> = mates.filter(|mate| seen.insert(self.name(*mate))).collect();
                for mate in mates {
                    if self.take(mate, &mut unit) {
                        queue.push_back(mate);
                    } else {
                        left_out.push((mate, pod));
                    }
                }
            }
            let vendor = self.pools[id.0].rules.vendor;
            let single = pass.jobs_on(self.name(id)).unwrap_or_default().into_iter().map(|(_, job)| job);
            let single =
                single.filter(|job| gangs.id(&job.pod).is_none() && is_at_stake(&pass.gpu_users, &job.pod, vendor));
            unit.gpus += single.map(|job| u64::from(pass.gpu_users.size_of(job))).sum::<u64>();
        }
        // A canary goes without the nodes that wait for one, in any pool, or none could ever go in a fleet of large jobs.
        let awaits_canary = |member: &Member| member.waiting_for.asked == Some(Asked::Canary);
        let pools: BTreeSet<_> =
            unit.begun.iter().chain(unit.candidates.iter().map(|it| &it.id)).map(|id| id.0).collect();
        let has_canary =
            !left_out.is_empty() && pools.iter().any(|pool| self.pools[*pool].members.iter().any(awaits_canary));
        unit.hindrance = left_out.into_iter().find_map(|(mate, pod)| {
            let member = &self.pools[mate.0].members[mate.1];
            let (node, job, its) = (self.name(mate), gangs.name(pod), or(&member.waiting_for.what, "its turn"));
            let what = format!("the node {node}, which also runs the job {}/{job} and waits for {its}", pod.namespace);
            (!(has_canary && awaits_canary(member))).then(|| Wait { what, fault: None, ..member.waiting_for.clone() })
        });
        if unit.begun.is_empty() && !counted.iter().all(|job| self.heads.are_known(*job)) {
            unit.hindrance.get_or_insert("its jobs' pods to be listed".into());
        }
        if unit.begun.len() + unit.candidates.len() > 1 {
            let mut members = unit.begun.iter().chain(unit.candidates.iter().map(|candidate| &candidate.id));
            let hindrance = over_budget.or_else(|| members.find_map(|id| self.budget_of_a_neighbour(pass, *id)));
            unit.hindrance = unit.hindrance.take().or(hindrance);
        }
        Some(unit)
    }
}

fn alone(candidate: Candidate) -> Unit {
    Unit { gpus: candidate.load.gpus.into(), candidates: vec![candidate], ..Unit::default() }
}

/// A node that asks and is no candidate must have been told what it waits for.
pub fn form<'a>(
    pass: &mut Pass<'a>,
    pools: &[Pool<'a>],
    drafts: &[Draft<'a>],
    heads: &Heads<'a>,
    candidates: Vec<Candidate<'a>>,
) -> Vec<Unit<'a>> {
    let state = |(pool, place): MemberId| drafts[pools[pool].members[place].node].disruption(pools[pool].rules.vendor);
    let is_begun =
        |id: &MemberId| state(*id).is_some_and(|state| state.timing == Timing::Planned && state.phase.precedes_work());
    // A node that will go down anyway waits for no other.
    let is_linked = |(pool, place): &MemberId| !pools[*pool].members[*place].has_deadline();
    let (begun, lone): (BTreeSet<_>, BTreeSet<_>) =
        members(pools).map(|(id, _)| id).filter(is_begun).partition(is_linked);
    let by_themselves = |ids: BTreeSet<MemberId>| {
        let waiting = ids.into_iter().filter(|id| pools[id.0].members[id.1].readiness != Readiness::Unknown);
        waiting.map(|id| Unit { begun: vec![id], ..Unit::default() })
    };
    if (begun.is_empty() && candidates.is_empty()) || pass.gangs().is_empty() {
        return by_themselves(&begun | &lone).chain(candidates.into_iter().map(alone)).collect();
    }
    let mut threatened = HashMap::<_, Vec<_>>::new();
    for (id, member) in members(pools).filter(|(id, member)| member.threatens_jobs() && is_linked(id)) {
        threatened.entry(drafts[member.node].node.name.as_str()).or_default().push(id);
    }
    let (linked, others): (Vec<_>, Vec<_>) = candidates.into_iter().partition(|candidate| {
        candidate.timing == Timing::Planned
            && is_linked(&candidate.id)
            && pools[candidate.id.0].members[candidate.id.1].threatens_jobs()
    });
    let firsts: Vec<_> = begun.iter().copied().chain(linked.iter().map(|candidate| candidate.id)).collect();
    let candidates = linked.into_iter().map(|candidate| (candidate.id, candidate)).collect();
    let mut linker = Linker { pools, drafts, candidates, begun, threatened, heads };
    let linked = firsts.into_iter().filter_map(|first| linker.unit_from(pass, first));
    linked.chain(by_themselves(lone)).chain(others.into_iter().map(alone)).collect()
}
