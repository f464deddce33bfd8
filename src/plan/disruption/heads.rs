//! Finds the pods without a GPU that planned work would take from jobs. Their nodes go with the jobs' other nodes.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use super::pool::members;
use super::{MemberId, Pool};
use crate::plan::jobs::Rules;
use crate::plan::jobs::eviction::{Workloads, is_head};
use crate::plan::jobs::gangs::GangId;
use crate::plan::node::{Draft, Timing};
use crate::plan::{Pass, Purpose};
use crate::snapshot::WorkloadPod;

#[derive(Default)]
pub struct Heads<'a> {
    /// All that any list shows, by node.
    listed: HashMap<&'a str, Vec<&'a WorkloadPod>>,
    /// The members that are to be emptied of more than their GPU pods, each with its rules and the heads that it loses.
    threatened: BTreeMap<MemberId, (Rules, Vec<&'a WorkloadPod>)>,
    hosts: HashMap<GangId<'a>, Vec<MemberId>>,
    /// The namespaces whose jobs may have heads that are not known yet.
    unlisted: BTreeSet<&'a str>,
}

impl<'a> Heads<'a> {
    pub fn find(pass: &mut Pass<'a>, pools: &[Pool<'a>], drafts: &[Draft<'a>]) -> Self {
        let (mut heads, snapshot) = (Self::default(), pass.snapshot);
        let mut threatened: Vec<_> = members(pools).filter(|(_, member)| member.threatens_jobs()).collect();
        if (threatened.is_empty() && snapshot.namespaces.is_empty()) || pass.gangs().is_empty() {
            return heads;
        }
        let (gangs, of_nodes) = (pass.gangs(), snapshot.workloads.keys());
        let of_nodes =
            of_nodes.filter_map(|node| Workloads::if_watched(pass, node)).flat_map(|pods| pods.select(|_| true));
        let of_namespaces = snapshot.namespaces.values().flat_map(|pods| pods.values());
        let pods = of_nodes.chain(of_namespaces.filter(|pod| !snapshot.workloads.contains_key(&*pod.node)));
        for pod in pods.filter(|pod| is_head(&gangs, &pass.gpu_users, pod)) {
            heads.listed.entry(&pod.node).or_default().push(pod);
        }
        // A node with both vendors' GPUs goes by the side that has begun.
        threatened.sort_by_key(|(_, member)| !member.phase.is_in_progress());
        for (id, member) in threatened {
            let (draft, changes) = (&drafts[member.node], Vec::from_iter(member.planned_changes()));
            let rules = member.rules_for(pass, &pools[id.0].rules, draft, Timing::Planned, &changes);
            if rules.evicts_more_than_jobs() {
                let lost = heads.on(&draft.node.name).iter().copied().filter(|pod| rules.takes_without_gpu(pod));
                let lost: Vec<_> = lost.collect();
                lost.iter()
                    .filter_map(|pod| gangs.id(pod))
                    .for_each(|gang| heads.hosts.entry(gang).or_default().push(id));
                heads.threatened.insert(id, (rules, lost));
            }
        }
        // The list of all jobs leaves such pods out. A preview has every node's own list.
        if !heads.threatened.is_empty() && pass.purpose != Purpose::Preview {
            heads.unlisted = gangs.namespaces();
            pass.plan.watch_namespaces.extend(heads.unlisted.iter().map(|namespace| (*namespace).into()));
            heads.unlisted.retain(|namespace| !snapshot.namespaces.contains_key(*namespace));
        }
        heads
    }

    /// The heads on a node, whatever is planned for it.
    pub fn on(&self, node: &str) -> &[&'a WorkloadPod] {
        self.listed.get(node).map_or(&[], Vec::as_slice)
    }

    pub fn lost_by(&self, member: MemberId) -> &[&'a WorkloadPod] {
        self.threatened.get(&member).map_or(&[], |(_, heads)| heads)
    }

    /// The member's rules, if those evict more than its GPU pods.
    pub fn rules_of(&self, member: MemberId) -> Option<&Rules> {
        self.threatened.get(&member).map(|(rules, _)| rules)
    }

    pub fn hosts(&self, gang: GangId<'a>) -> &[MemberId] {
        self.hosts.get(&gang).map_or(&[], Vec::as_slice)
    }

    pub fn are_known(&self, gang: GangId) -> bool {
        !self.unlisted.contains(gang.namespace)
    }

    /// Whether `lost_by` is complete.
    pub fn are_known_on(&self, member: MemberId) -> bool {
        self.unlisted.is_empty() || !self.threatened.contains_key(&member)
    }
}
