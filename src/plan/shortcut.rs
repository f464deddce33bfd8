//! Shortens a plan: of each group of settled nodes that are alike, only the first is planned, and it counts for all.
//!
//! A node is settled if it is in service, its operands are ready, and the last plan had nothing to do or say about it.
//! It stays so until it or one of its pods, slices or modules changes. Any other change unsettles all nodes, since a
//! selector can name a node and a ConfigMap can be one node's own. The planner's tests compare each shortened plan with
//! the full one.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::hash::{BuildHasher, RandomState};
use std::mem::swap;
use std::sync::Arc;

use arcstr::ArcStr;

use super::node::{Draft, Phase};
use super::{Plan, Purpose, plan_for, with_guards};
use crate::model::{Kind, keys};
use crate::operands::Settings;
use crate::snapshot::{Node, OperandPod, RowChange, Snapshot, Vendor};

/// Copying or planning this many nodes costs next to nothing.
pub const FEW: usize = 32;

/// Whether so few of the nodes need planning that it pays to leave the others out.
fn is_few(count: usize, snapshot: &Snapshot) -> bool {
    count <= FEW.max(snapshot.nodes.len() / 4)
}

/// Whether the planner reads a label whatever the settings. It reads any other only for a user's selector, whose effect
/// shows in a settled node's pods and in the labels that it has from us. So zones, racks and cliques split no group.
fn is_always_read(key: &str) -> bool {
    const DOMAINS: [&str; 5] = ["nvidia.com", "amd.com", "node.kubernetes.io", "openshift.io", "gpu-operator"];
    let domain = key.split('/').next().unwrap_or_default();
    (DOMAINS.iter().any(|known| domain.contains(known)) && key != keys::CLIQUE) || key.contains("maintenance")
}

/// The index of settled nodes, kept between plans. There is none while shortening would not pay or is not safe.
#[derive(Clone, Default)]
pub struct Shortcut(Option<Index>);

#[derive(Clone, Default)]
struct Index {
    /// The settled nodes, by the hash of all that a plan can read of them but their identity.
    groups: HashMap<u64, Arc<BTreeSet<String>>>,
    /// Each settled node's group and operand pods.
    settled: HashMap<String, (u64, Vec<ArcStr>)>,
    other_nodes: BTreeSet<String>,
    other_pods: BTreeSet<ArcStr>,
    /// The hasher has a random key, so nobody can make two groups collide.
    hasher: RandomState,
}

impl Shortcut {
    /// Returns what the full `plan` would. This takes the snapshot's record of changes, and leaves the rest as it was.
    pub fn plan(&mut self, snapshot: &mut Snapshot, settings: &Settings, now: i64) -> Plan {
        let (nodes, pods) = (snapshot.nodes.take_changes(), snapshot.pods.take_changes());
        let (slices, is_local) = (snapshot.slices.take_changes(), !snapshot.take_other_changes());
        let modules = snapshot.node_modules.take_changes();
        let short = self.0.take().filter(|_| is_local).and_then(|mut index| {
            let others = slices?.into_iter().map(|(key, _)| key).chain(modules?.into_iter().map(|(key, _)| key));
            index.unsettle(snapshot, nodes?, pods?, &Vec::from_iter(others));
            Some((index.plan(snapshot, settings, now)?, Some(index)))
        });
        let (plan, index) = short.unwrap_or_else(|| {
            let plan = plan_for(Purpose::Act, snapshot, settings, now);
            let unsettled = || snapshot.nodes.values().filter(|node| !may_settle(node, &plan)).count();
            let pays = !needs_every_node(snapshot, &plan) && is_few(unsettled(), snapshot);
            (plan, pays.then(|| Index::with_none_settled(snapshot)))
        });
        self.0 = index;
        self.0.iter_mut().for_each(|index| index.settle(snapshot, &plan));
        with_guards(plan, snapshot, settings, now)
    }
}

/// Whether no node may be left out. A rollout chooses its canaries among all nodes, the record of failures names nodes,
/// the removal of a GPUCluster or a DeviceConfig waits for each pod, and a plan that could not see a kind has not shown any node to be
/// settled.
fn needs_every_node(snapshot: &Snapshot, plan: &Plan) -> bool {
    !snapshot.unseen.is_empty()
        || snapshot.gpu_clusters.values().any(|cluster| cluster.terminating)
        || snapshot.device_configs.values().any(|config| config.terminating)
        || plan.verdicts.iter().any(|(key, status)| {
            !status.rollouts.is_empty() || snapshot.rollouts(key).is_some_and(|record| !record.failures.is_empty())
        })
}

fn may_settle(node: &Node, plan: &Plan) -> bool {
    let is_in_service = |draft: Draft| {
        !draft.is_unavailable() && !draft.is_being_disrupted() && draft.phase(Vendor::Nvidia) == Phase::Idle
    };
    !plan.singled_out.contains(&node.name) && is_in_service(Draft::new(node, 0, Vec::new(), 0))
}

impl Index {
    fn with_none_settled(snapshot: &Snapshot) -> Self {
        let other_nodes = snapshot.nodes.with_keys().map(|(key, _)| key.into()).collect();
        Self {
            other_nodes,
            other_pods: snapshot.pods.values().map(|pod| pod.name.clone()).collect(),
            ..Self::default()
        }
    }

    /// `others` are the keys of further rows that have changed, each of which begins with its node's name.
    fn unsettle(
        &mut self,
        snapshot: &Snapshot,
        nodes: Vec<RowChange<Node>>,
        pods: Vec<RowChange<OperandPod>>,
        others: &[ArcStr],
    ) {
        let versions =
            pods.iter().flat_map(|(key, before)| snapshot.pods.get(key).into_iter().chain(before.as_deref()));
        let of_others = others.iter().filter_map(|key| key.split('/').next());
        for node in nodes.iter().map(|(name, _)| &**name).chain(versions.map(|pod| &*pod.node)).chain(of_others) {
            let Some((group, pods)) = self.settled.remove(node) else { continue };
            if self
                .groups
                .get_mut(&group)
                .map(Arc::make_mut)
                .is_some_and(|names| names.remove(node) && names.is_empty())
            {
                self.groups.remove(&group);
            }
            self.other_nodes.insert(node.into());
            self.other_pods.extend(pods);
        }
        self.other_nodes.extend(nodes.into_iter().map(|(name, _)| name.to_string()));
        self.other_pods.extend(pods.into_iter().map(|(name, _)| name));
        self.other_nodes.retain(|name| snapshot.nodes.get(name).is_some());
        self.other_pods.retain(|name| snapshot.pods.get(name).is_some());
    }

    /// Gives nothing if it would not pay, or if the settled nodes turn out to be concerned.
    fn plan(&self, snapshot: &mut Snapshot, settings: &Settings, now: i64) -> Option<Plan> {
        if !is_few(self.other_nodes.len() + self.groups.len(), snapshot) {
            return None;
        }
        let firsts: Vec<_> = self.groups.values().filter_map(|members| Some((members.first()?, members))).collect();
        let mut nodes = snapshot
            .nodes
            .part(self.other_nodes.iter().chain(firsts.iter().map(|(name, _)| *name)).map(String::as_str));
        firsts.iter().for_each(|(name, members)| nodes.edit(name, |node| node.stands_for = Some(Arc::clone(members))));
        let pods_of_firsts = firsts.iter().filter_map(|(name, _)| self.settled.get(*name)).flat_map(|(_, pods)| pods);
        let mut pods = snapshot.pods.part(self.other_pods.iter().chain(pods_of_firsts).map(ArcStr::as_str));

        let mut exchange = |snapshot: &mut Snapshot| {
            swap(&mut snapshot.nodes, &mut nodes);
            swap(&mut snapshot.pods, &mut pods);
        };
        exchange(snapshot);
        let plan = plan_for(Purpose::Act, snapshot, settings, now);
        exchange(snapshot);
        let is_concerned = firsts.iter().any(|(name, _)| plan.singled_out.contains(*name));
        // An object can serve some nodes of a group and not others, so it is changed only with all of them in view.
        let changes_objects = plan.actions.iter().any(|action| ![Kind::Node, Kind::Pod].contains(&action.key.kind));
        (!is_concerned && !changes_objects && !needs_every_node(snapshot, &plan)).then_some(plan)
    }

    fn settle(&mut self, snapshot: &Snapshot, plan: &Plan) {
        let mut operands = BTreeMap::<_, Vec<_>>::new();
        for pod in self.other_pods.iter().filter_map(|name| snapshot.pods.get(name)).filter(|pod| pod.is_operand()) {
            operands.entry(pod.node.as_str()).or_default().push(pod);
        }
        let mut kinds = HashMap::new();
        for name in std::mem::take(&mut self.other_nodes) {
            let pods = operands.remove(name.as_str()).unwrap_or_default();
            let works = pods.iter().all(|pod| pod.ready && !pod.terminating && pod.task.is_none());
            let Some(node) = snapshot.nodes.get(&name).filter(|node| works && may_settle(node, plan)) else {
                self.other_nodes.insert(name);
                continue;
            };
            let kind = *kinds.entry(node.labels.shared_address()).or_insert_with(|| {
                self.hasher.hash_one(Vec::from_iter(node.labels.shared().filter(|(key, _)| is_always_read(key))))
            });
            let group = self.group_of(snapshot, node, kind, &pods);
            let pods = pods.iter().filter_map(|pod| self.other_pods.take(&pod.name)).collect();
            Arc::make_mut(self.groups.entry(group).or_default()).insert(name.clone());
            self.settled.insert(name, (group, pods));
        }
    }

    /// `kind` is the hash of the node's labels.
    fn group_of(&self, snapshot: &Snapshot, node: &Node, kind: u64, pods: &[&OperandPod]) -> u64 {
        let mut pods: Vec<_> = pods.iter().map(|pod| self.hasher.hash_one(pod.without_identity())).collect();
        pods.sort_unstable();
        let published = [Vendor::Nvidia, Vendor::Amd].map(|vendor| {
            let published = snapshot.slices.published(&node.name, vendor);
            let gpus = published.gpus(&[]);
            (gpus.usable, gpus.known, published.is_partial)
        });
        let modules = snapshot.node_modules.get(&node.name).map(|modules| modules.without_identity(&node.boot_id));
        self.hasher.hash_one((kind, node.without_identity(), pods, published, modules))
    }
}
