//! What the operator knows of the cluster: slim views that hold only what planning reads.

mod chart_defaults;
mod claim;
mod content;
mod daemon_set;
mod dormant;
mod gpu_users;
mod last_applied;
mod maintenance;
mod modules;
mod node;
mod object;
mod openshift;
mod outcome;
mod pod;
mod pretend;
mod profiles;
mod resource;
mod rollout;
mod slice;
mod table;
mod vendor;

use std::collections::{BTreeMap, BTreeSet};

use self::openshift::OpenShiftViews;
use crate::api::amd::DeviceConfigSpec;
use crate::api::{ClusterPolicySpec, Disruption, DraPolicy, NvidiaDriverSpec, Status};
use crate::model::{Key, Kind, keys};
pub use chart_defaults::ChartDefaults;
pub use claim::Claim;
pub use content::Content;
pub use gpu_users::GpuUsers;
pub use maintenance::{Maintenance, NodeMaintenance};
pub use modules::{KernelMapping, LiveModule, Loaded, NodeModules};
pub use node::{Node, Offer};
pub use object::{CreateFailure, DisruptionBudget, Object};
pub use outcome::{Outcome, WatchFault};
pub use pod::{
    Controller, Ending, Holder, Job, OperandPod, Pace, Protection, Pulling, Scratch, Slurm, Task, TroubleKind, Usage,
    WorkloadPod,
};
pub use resource::Resource;
pub use rollout::{Candidate, Context, Described, Rollback, Rollout, Rollouts};
pub use slice::{Device, Slice, devices_of};
pub use table::{Row, RowChange, Table, View};
pub use vendor::Vendor;

#[derive(Clone, Debug, Default)]
pub struct Snapshot {
    pub policies: Table<Resource<ClusterPolicySpec>>,
    pub drivers: Table<Resource<NvidiaDriverSpec>>,
    pub gpu_clusters: Table<Resource<DraPolicy>>,
    /// DeviceConfigs are keyed by `namespace/name`.
    pub device_configs: Table<Resource<DeviceConfigSpec>>,
    pub maintenances: Table<Maintenance>,
    /// They are keyed by `namespace/name`, and watched only if the operator is to serve them.
    pub node_maintenances: Table<NodeMaintenance>,
    pub nodes: Table<Node>,
    pub node_modules: Table<NodeModules>,
    pub openshift: OpenShiftViews,
    /// The pods in the operator's namespace.
    pub pods: Table<OperandPod>,
    /// The kinds that we apply or refer to. A kind that the cluster does not serve is absent.
    pub objects: BTreeMap<Kind, Table<Object>>,
    /// Why DaemonSets could not create pods.
    pub create_failures: Table<CreateFailure>,
    pub budgets: Table<DisruptionBudget>,
    /// All pods of each node that the last plan asked about, once they have been listed.
    pub workloads: BTreeMap<String, Table<WorkloadPod>>,
    /// All pods of each namespace that the last plan asked about, which it does while a gang there has notice.
    pub namespaces: BTreeMap<String, Table<WorkloadPod>>,
    /// The pods of all nodes that may use GPUs or are protected, once they have been listed.
    pub jobs: Option<Table<Job>>,
    /// Claims are watched only while a pod in `workloads` or `jobs` has one, or a GPUCluster is being deleted.
    pub claims: Table<Claim>,
    /// Slices are watched only while a resource has a DRA driver.
    pub slices: Table<Slice>,
    /// The kinds that cannot be watched, with the API server's answer.
    pub unseen: BTreeMap<Kind, (WatchFault, String)>,
    /// The writes that failed when last tried.
    pub rejections: BTreeMap<Key, Rejection>,
    /// How many writes have been recorded.
    pub writes: u64,
    /// A fingerprint of what the API server made of each apply. An admission webhook may have changed our fields, and
    /// applying them again would only repeat that.
    pub accepted: BTreeMap<Key, String>,
    /// The objects whose dry run has succeeded.
    pub rehearsed: BTreeSet<Key>,
    /// The `namespace/name` of the pods whose eviction has succeeded.
    pub evicted: BTreeSet<String>,
    /// Nodes with a write that got no answer, and the version that it was made against. It may yet have been applied.
    pub in_doubt: BTreeMap<String, u64>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Rejection {
    pub message: String,
    /// Whether trying again is of no use until someone acts.
    pub lasting: bool,
    /// The value of `Snapshot::writes` at the failure, so a later rejection has a greater one.
    pub serial: u64,
}

impl Snapshot {
    pub fn object(&self, kind: Kind, name: &str) -> Option<&Object> {
        self.objects.get(&kind)?.get(name)
    }

    pub fn all(&self, kind: Kind) -> impl Iterator<Item = &Object> {
        self.objects.get(&kind).into_iter().flat_map(Table::values)
    }

    /// Each of our resources, with its version and its stored status.
    pub fn resources(&self) -> impl Iterator<Item = (Key, u64, Option<&Status>)> {
        fn of<S: PartialEq>(
            kind: Kind,
            table: &Table<Resource<S>>,
        ) -> impl Iterator<Item = (Key, u64, Option<&Status>)> {
            table
                .with_versions()
                .map(move |(version, resource)| (resource.key(kind), version, resource.status.as_ref()))
        }
        of(Kind::ClusterPolicy, &self.policies)
            .chain(of(Kind::NvidiaDriver, &self.drivers))
            .chain(of(Kind::GpuCluster, &self.gpu_clusters))
            .chain(of(Kind::DeviceConfig, &self.device_configs))
    }

    /// The `disruption` block of each resource that is in force and can be read.
    pub fn disruption_settings(&self) -> impl Iterator<Item = (Key, &Disruption)> {
        let policies = self.policies.values().filter(|policy| policy.is_in_force());
        let policy = policies.min_by_key(|policy| (&policy.created, &policy.name));
        let of_policy =
            policy.and_then(|found| Some((found.key(Kind::ClusterPolicy), &found.spec.as_ref().ok()?.disruption)));
        let of_clusters = self.gpu_clusters.values().filter_map(|found| {
            let DraPolicy(policy) = found.spec.as_ref().ok()?;
            Some((found.key(Kind::GpuCluster), &policy.disruption))
        });
        let configs = self.device_configs.values();
        let of_configs =
            configs.filter_map(|found| Some((found.key(Kind::DeviceConfig), &found.spec.as_ref().ok()?.disruption)));
        of_policy.into_iter().chain(of_clusters).chain(of_configs)
    }

    /// The UID and generation of each of our resources. They differ whenever a spec does.
    pub fn generations(&self) -> Vec<(String, i64)> {
        fn of<S: PartialEq>(table: &Table<Resource<S>>) -> impl Iterator<Item = (String, i64)> {
            table.values().map(|resource| (resource.uid.clone(), resource.generation))
        }
        of(&self.policies)
            .chain(of(&self.drivers))
            .chain(of(&self.gpu_clusters))
            .chain(of(&self.device_configs))
            .chain(self.maintenances.values().map(|found| (found.uid.clone(), found.generation)))
            .chain(self.node_maintenances.values().map(|found| (found.uid.clone(), found.generation)))
            .collect()
    }

    /// Whether a spec or an object has changed since the last call. The statuses of our resources and of DaemonSets
    /// follow the nodes, and do not count.
    pub fn take_other_changes(&mut self) -> bool {
        fn of<V: View>(table: &mut Table<V>) -> bool {
            table.take_any_change(|before, now| now.is_minor_change(Some(before)))
        }
        let of_objects = self.objects.iter_mut().fold(false, |any, (kind, table)| {
            any | table.take_any_change(|before, now| *kind == Kind::DaemonSet && before.body == now.body)
        });
        let OpenShiftViews { versions, proxies, toolkits } = &mut self.openshift;
        let of_resources =
            of(&mut self.policies) | of(&mut self.drivers) | of(&mut self.gpu_clusters) | of(&mut self.device_configs);
        let of_requests = of(&mut self.maintenances) | of(&mut self.node_maintenances);
        of_objects | of_resources | of_requests | of(versions) | of(proxies) | of(toolkits)
    }

    pub fn resource_version(&self, key: &Key) -> Option<u64> {
        match key.kind {
            Kind::Maintenance => self.maintenances.version(&key.name),
            Kind::NodeMaintenance => self.node_maintenances.version(&key.name),
            _ => self.resources().find_map(|(found, version, _)| (found == *key).then_some(version)),
        }
    }

    pub fn rollouts(&self, Key { kind, name }: &Key) -> Option<&Rollouts> {
        Some(match kind {
            Kind::ClusterPolicy => &self.policies.get(name)?.rollouts,
            Kind::NvidiaDriver => &self.drivers.get(name)?.rollouts,
            Kind::GpuCluster => &self.gpu_clusters.get(name)?.rollouts,
            _ => &self.device_configs.get(name)?.rollouts,
        })
    }

    /// Drops a kind that the cluster does not serve, or that is no longer needed.
    pub fn forget(&mut self, kind: Kind) {
        self.unseen.remove(&kind);
        match kind {
            Kind::DeviceConfig => self.device_configs = Table::default(),
            Kind::Maintenance => self.maintenances = Table::default(),
            Kind::NodeMaintenance => self.node_maintenances = Table::default(),
            Kind::GpuCluster => self.gpu_clusters = Table::default(),
            Kind::ClusterVersion => self.openshift.versions = Table::default(),
            Kind::Proxy => self.openshift.proxies = Table::default(),
            Kind::ImageStream => self.openshift.toolkits = Table::default(),
            Kind::NodeModulesConfig => self.node_modules = Table::default(),
            Kind::ResourceClaim => self.claims = Table::default(),
            Kind::ResourceSlice => self.slices = Table::default(),
            _ => drop(self.objects.remove(&kind)),
        }
    }

    /// Whether the node has a startup taint, which goes when its GPUs first work.
    pub fn is_joining(&self, node: &Node) -> bool {
        let policies = self.policies.values().filter_map(|policy| policy.spec.as_ref().ok());
        let clusters = self.gpu_clusters.values().filter_map(|cluster| Some(&cluster.spec.as_ref().ok()?.0));
        let of_amd = self.device_configs.values().filter_map(|config| Some(&config.spec.as_ref().ok()?.readiness_gate));
        let mut gates = policies.chain(clusters).map(|policy| &policy.readiness_gate).chain(of_amd);
        gates.any(|gate| node.taints.iter().any(|taint| taint.key == gate.taint_key))
    }

    /// Whether the node has a taint that goes when its operands work.
    pub fn is_held_back(&self, node: &str) -> bool {
        let is_quarantined = |node: &Node| node.taints.iter().any(|taint| taint.key == keys::health::TAINT);
        self.nodes.get(node).is_some_and(|node| self.is_joining(node) || is_quarantined(node))
    }

    /// Whether the pod has the template that its DaemonSet is trying out.
    pub fn is_on_trial(&self, pod: &OperandPod) -> bool {
        let live = self.object(Kind::DaemonSet, &pod.daemon_set);
        live.is_some_and(|live| live.annotation(keys::ON_TRIAL).is_some() && pod.is_current(live))
    }

    pub fn is_in_doubt(&self, node: &str) -> bool {
        self.in_doubt.get(node).is_some_and(|version| self.nodes.version(node) == Some(*version))
    }
}
