//! Finds the pods without a GPU that planned work would take from jobs. Their nodes go with the jobs' other nodes.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use super::units::MemberId;
use crate::plan::jobs::Rules;
use crate::plan::jobs::eviction::{Workloads, is_head};
use crate::plan::jobs::gangs::GangId;
use crate::plan::{Pass, Purpose};
use crate::snapshot::WorkloadPod;

#[derive(Default)]
pub struct Heads<'a> {
    on_node: BTreeMap<MemberId, Vec<&'a WorkloadPod>>,
    of_gang: HashMap<GangId<'a>, Vec<MemberId>>,
    /// The namespaces whose jobs may have heads that are not known yet.
    unlisted: BTreeSet<&'a str>,
}

impl<'a> Heads<'a> {
    /// `nodes` has the members that are to be emptied of more than their GPU pods, each with its rules.
    pub fn find(pass: &mut Pass<'a>, nodes: &HashMap<&'a str, (MemberId, Rules)>) -> Self {
        let (mut heads, gangs, snapshot) = (Self::default(), pass.gangs(), pass.snapshot);
        let watched = snapshot.workloads.keys().filter(|node| nodes.contains_key(node.as_str()));
        let watched = watched.filter_map(|node| Workloads::if_watched(pass, node));
        let mut pods: Vec<_> = watched.flat_map(|pods| pods.select(|_| true)).collect();
        // The list of all jobs leaves such pods out. A preview has every node's own list.
        if !nodes.is_empty() && pass.purpose != Purpose::Preview {
            for namespace in gangs.namespaces() {
                pass.plan.watch_namespaces.insert(namespace.into());
                match snapshot.namespaces.get(namespace) {
                    Some(listed) => {
                        pods.extend(listed.values().filter(|pod| !snapshot.workloads.contains_key(&*pod.node)))
                    }
                    None => _ = heads.unlisted.insert(namespace),
                }
            }
        }
        for pod in pods.into_iter().filter(|pod| is_head(&gangs, &pass.gpu_users, pod)) {
            if let (Some((member, rules)), Some(gang)) = (nodes.get(&*pod.node), gangs.id(pod))
                && rules.evicts_without_gpu(pod)
            {
                heads.on_node.entry(*member).or_default().push(pod);
                heads.of_gang.entry(gang).or_default().push(*member);
            }
        }
        heads
    }

    pub fn on(&self, member: MemberId) -> &[&'a WorkloadPod] {
        self.on_node.get(&member).map_or(&[], Vec::as_slice)
    }

    pub fn hosts(&self, gang: GangId<'a>) -> &[MemberId] {
        self.of_gang.get(&gang).map_or(&[], Vec::as_slice)
    }

    pub fn are_known(&self, gang: GangId) -> bool {
        !self.unlisted.contains(gang.namespace)
    }
}
