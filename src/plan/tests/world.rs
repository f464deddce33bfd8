//! A model of a cluster for the planner to act on: objects with versions, and watches that may lag.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;

use k8s_openapi::jiff::Timestamp;
use lab::host::{Host, Pace};
use lab::{Node, PodState};
use serde::Deserialize;
use serde_json::{Value, json};

pub use crate::json::{merge, text};
use crate::model::keys::{ON_TRIAL, TEMPLATE_GENERATION};
use crate::model::{Action, Change, Event, Key, Kind};
use crate::operands::Settings;
use crate::plan::{Plan, Shortcut};
use crate::snapshot::{Outcome, Row, Snapshot, Table, View};

pub const NAMESPACE: &str = "gpu";
pub const OLD: &str = "595.91.07";
pub const NEW: &str = "600.10.01";
/// Driver pods of this version crash.
pub const BAD: &str = lab::kmm::BAD_VERSION;
/// A driver of this version starts, and finds half the GPUs.
pub const HALF: &str = "500.0.0";
/// A device plugin of this version is ready, and offers nothing.
pub const BLIND: &str = "v9.9.9-blind";
/// No registry has this version.
pub const MISSING: &str = "404.0";
pub const READY: &str = r#""state":"ready""#;
pub const PROTECTED: &str = "gpu-operator/do-not-disrupt";

/// A watch: of a kind, of one node's or namespace's pods, or of all nodes' jobs.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Stream {
    Kind(Kind),
    Workloads(String),
    Namespace(String),
    Jobs,
}

#[derive(Clone, Default)]
pub struct World {
    pub objects: BTreeMap<Key, Value>,
    pub snapshot: Snapshot,
    pub shortcut: Shortcut,
    pub settings: Settings,
    pub now: i64,
    /// Events that the operator has not seen yet, each with whether it is a deletion.
    pub unseen: BTreeMap<Stream, VecDeque<(Arc<Value>, bool)>>,
    /// Whether a disruption budget protects every workload.
    pub protected: bool,
    /// Objects whose writes are refused.
    pub refused: BTreeSet<Key>,
    /// How long a pull takes.
    pub pull_seconds: i64,
    /// The Events that were published, oldest first.
    pub events: Vec<Event>,
    /// How many GPUs work in a machine, by node. A plugin offers what the driver finds of them. Any other node's plugin
    /// offers the node's capacity when it starts.
    pub gpus: BTreeMap<String, u8>,
    /// By node.
    pub hosts: BTreeMap<String, Host>,
    pub pace: Pace,
    /// By a pod's UID.
    pub forced: BTreeMap<String, PodState>,
    /// What fails: a DaemonSet's name makes its pods crash, and a container's name makes its task pod fail. `pull-NODE`
    /// fails that node's pulls, and `kmm-NODE` stops KMM there. No driver starts under `driver-NODE`, nor under
    /// `version-TEXT` one with that text in its image. `reset`, `test` and `run` make that task hang, and
    /// `failing-reset` and so on make it fail.
    pub stuck: BTreeSet<String>,
    /// The termination message of each node's tasks.
    pub last_words: BTreeMap<String, String>,
    /// The pods that were told to go, oldest first; a driver pod as `driver-NODE`.
    pub gone: Vec<String>,
    pub ever_cordoned: BTreeSet<String>,
    /// If set, the controllers look only at these nodes and at those in `changed`.
    pub focus: Option<BTreeSet<String>>,
    pub changed: BTreeSet<String>,
    /// Whether an object that can own others has been removed since garbage was last collected under a focus.
    pub has_lost_an_owner: bool,
    /// The keys of the pods that are on each node or meant for it, since looking through all pods is slow.
    pub pods_by_node: BTreeMap<String, BTreeSet<Key>>,
    /// The fingerprints of DaemonSets' templates, by UID and generation.
    pub revisions: BTreeMap<(String, Option<i64>), String>,
    /// Grows with every change.
    pub version: u64,
}

pub fn feed<V: View>(table: &mut Table<V>, object: &Value, is_gone: bool) {
    let row = Row::<V>::deserialize(object).unwrap();
    _ = if is_gone || !row.view.is_kept() { table.forget(&row) } else { table.observe(row) };
}

pub fn assert_same(short: &Plan, full: &Plan) {
    assert_eq!((&short.actions, &short.verdicts), (&full.actions, &full.verdicts));
    let rest = |Plan { watch_workloads, watch_jobs, wake_at, singled_out, figures, missing, .. }: &Plan| {
        format!("{:?}", (watch_workloads, watch_jobs, wake_at, BTreeSet::from_iter(singled_out), figures, missing))
    };
    assert_eq!(rest(short), rest(full));
}

/// The node that a pod is on or is meant for.
pub fn node_of(pod: &Value) -> &str {
    let pin = "/spec/affinity/nodeAffinity/requiredDuringSchedulingIgnoredDuringExecution/nodeSelectorTerms/0/matchFields/0/values/0";
    pod["spec"]["nodeName"]
        .as_str()
        .or_else(|| pod.pointer(pin)?.as_str())
        .unwrap_or(text(&pod["metadata"]["annotations"]["node"]))
}

/// An affinity that leaves these nodes out.
pub fn avoiding(nodes: &[&str]) -> Value {
    let test = json!({"key": "kubernetes.io/hostname", "operator": "NotIn", "values": nodes});
    let terms = json!({"nodeSelectorTerms": [{"matchExpressions": [test]}]});
    json!({"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": terms}})
}

pub fn fleet(count: usize) -> Vec<Node> {
    (0..count).map(|index| Node::gpu(&format!("gpu-{index}"))).collect()
}

impl World {
    pub fn get(&self, kind: Kind, name: &str) -> &Value {
        self.objects.get(&Key::new(kind, name)).unwrap_or(&Value::Null)
    }

    pub fn entries(&self, kind: Kind) -> impl Iterator<Item = (&Key, &Value)> {
        self.objects.range(Key::new(kind, "")..).take_while(move |(key, _)| key.kind == kind)
    }

    pub fn all(&self, kind: Kind) -> impl Iterator<Item = &Value> {
        self.entries(kind).map(|(_, object)| object)
    }

    pub fn names(&self, kind: Kind) -> Vec<String> {
        self.all(kind).map(|object| text(&object["metadata"]["name"]).into()).collect()
    }

    /// Creates or replaces an object. A pod's name is `namespace/name`.
    pub fn put(&mut self, kind: Kind, name: &str, mut object: Value) {
        let old = self.get(kind, name);
        let generation = old["metadata"]["generation"].as_i64().unwrap_or_default()
            + i64::from(old.is_null() || old["spec"] != object["spec"]);
        // The fraction keeps objects of one second in order.
        let created = Timestamp::new(self.now, self.version as i32).unwrap();
        let fresh = json!({"uid": format!("uid-{}", self.version), "creationTimestamp": format!("{created:.9}")});
        let origin = if old.is_null() { &fresh } else { &old["metadata"] };
        let metadata = json!({
            "name": name.rsplit('/').next(), "uid": origin["uid"], "creationTimestamp": origin["creationTimestamp"],
            "generation": generation, "resourceVersion": old["metadata"]["resourceVersion"],
        });
        merge(&mut object["metadata"], &metadata);
        if kind == Kind::DaemonSet {
            let templates = text(&old["metadata"]["annotations"][TEMPLATE_GENERATION]).parse().unwrap_or(0);
            let templates = templates + u32::from(old["spec"]["template"] != object["spec"]["template"]);
            object["metadata"]["annotations"][TEMPLATE_GENERATION] = json!(templates.to_string());
        }
        if let Some((namespace, _)) = name.split_once('/') {
            object["metadata"]["namespace"] = json!(namespace);
        }
        if object != *old {
            self.announce(kind, &mut object, false);
            let (key, node) = (Key::new(kind, name), node_of(&object).to_owned());
            if let Some(old) = self.objects.insert(key.clone(), object) {
                self.forget_pod(&key, &old);
            }
            if kind == Kind::Pod {
                self.pods_by_node.entry(node).or_default().insert(key);
            }
        }
    }

    pub fn patch(&mut self, kind: Kind, name: &str, patch: Value) {
        let mut object = self.get(kind, name).clone();
        merge(&mut object, &patch);
        self.put(kind, name, object);
    }

    pub fn remove(&mut self, kind: Kind, name: &str) {
        if let Some(mut object) = self.objects.remove(&Key::new(kind, name)) {
            self.announce(kind, &mut object, true);
            self.forget_pod(&Key::new(kind, name), &object);
            self.has_lost_an_owner |= kind != Kind::Pod;
        }
    }

    fn forget_pod(&mut self, key: &Key, pod: &Value) {
        self.pods_by_node.get_mut(node_of(pod)).into_iter().for_each(|pods| _ = pods.remove(key));
    }

    fn announce(&mut self, kind: Kind, object: &mut Value, is_gone: bool) {
        self.version += 1;
        object["metadata"]["resourceVersion"] = json!(self.version.to_string());
        self.changed
            .insert(if kind == Kind::Node { text(&object["metadata"]["name"]) } else { node_of(object) }.into());
        if object["spec"]["unschedulable"] == true {
            self.ever_cordoned.insert(text(&object["metadata"]["name"]).into());
        }
        let event = Arc::new(object.clone());
        let (node, namespace) = (text(&object["spec"]["nodeName"]), text(&object["metadata"]["namespace"]));
        let of_pods = || [Stream::Workloads(node.into()), Stream::Jobs, Stream::Namespace(namespace.into())];
        for stream in [Stream::Kind(kind)].into_iter().chain((kind == Kind::Pod).then(of_pods).into_iter().flatten()) {
            self.unseen.entry(stream).and_modify(|events| events.push_back((event.clone(), is_gone)));
        }
    }

    /// Shows the operator up to `count` events of one watch.
    pub fn deliver(&mut self, stream: &Stream, count: usize) {
        let (Some(events), snapshot) = (self.unseen.get_mut(stream), &mut self.snapshot) else { return };
        for (object, is_gone) in events.drain(..count.min(events.len())) {
            match stream {
                Stream::Kind(Kind::ClusterPolicy) => feed(&mut snapshot.policies, &object, is_gone),
                Stream::Kind(Kind::NvidiaDriver) => feed(&mut snapshot.drivers, &object, is_gone),
                Stream::Kind(Kind::GpuCluster) => feed(&mut snapshot.gpu_clusters, &object, is_gone),
                Stream::Kind(Kind::ClusterVersion) => feed(&mut snapshot.openshift.versions, &object, is_gone),
                Stream::Kind(Kind::Proxy) => feed(&mut snapshot.openshift.proxies, &object, is_gone),
                Stream::Kind(Kind::ImageStream) => feed(&mut snapshot.openshift.toolkits, &object, is_gone),
                Stream::Kind(Kind::DeviceConfig) => feed(&mut snapshot.device_configs, &object, is_gone),
                Stream::Kind(Kind::Maintenance) => feed(&mut snapshot.maintenances, &object, is_gone),
                Stream::Kind(Kind::NodeMaintenance) => feed(&mut snapshot.node_maintenances, &object, is_gone),
                Stream::Kind(Kind::NodeModulesConfig) => feed(&mut snapshot.node_modules, &object, is_gone),
                Stream::Kind(Kind::ResourceClaim) => feed(&mut snapshot.claims, &object, is_gone),
                Stream::Kind(Kind::ResourceSlice) => feed(&mut snapshot.slices, &object, is_gone),
                Stream::Kind(Kind::Node) => feed(&mut snapshot.nodes, &object, is_gone),
                Stream::Kind(Kind::Event) => feed(&mut snapshot.create_failures, &object, is_gone),
                Stream::Kind(Kind::Pod) if object["metadata"]["namespace"] != NAMESPACE => {}
                Stream::Kind(Kind::Pod) => feed(&mut snapshot.pods, &object, is_gone),
                Stream::Kind(kind) => feed(snapshot.objects.entry(*kind).or_default(), &object, is_gone),
                Stream::Jobs => feed(snapshot.jobs.get_or_insert_default(), &object, is_gone),
                Stream::Namespace(name) => feed(snapshot.namespaces.entry(name.clone()).or_default(), &object, is_gone),
                Stream::Workloads(node) => feed(snapshot.workloads.entry(node.clone()).or_default(), &object, is_gone),
            }
        }
    }

    pub fn catch_up(&mut self) {
        for stream in self.unseen.keys().cloned().collect::<Vec<_>>() {
            self.deliver(&stream, usize::MAX);
        }
    }

    /// Drops a watch's unseen events, and lists its objects instead.
    pub fn relist(&mut self, stream: Stream) {
        let snapshot = &mut self.snapshot;
        match &stream {
            Stream::Kind(Kind::ClusterPolicy) => snapshot.policies = Table::default(),
            Stream::Kind(Kind::NvidiaDriver) => snapshot.drivers = Table::default(),
            Stream::Kind(Kind::Node) => snapshot.nodes = Table::default(),
            Stream::Kind(Kind::Event) => snapshot.create_failures = Table::default(),
            Stream::Kind(Kind::Pod) => snapshot.pods = Table::default(),
            Stream::Kind(
                kind @ (Kind::GpuCluster
                | Kind::DeviceConfig
                | Kind::Maintenance
                | Kind::NodeMaintenance
                | Kind::NodeModulesConfig
                | Kind::ResourceClaim
                | Kind::ResourceSlice
                | Kind::ClusterVersion
                | Kind::Proxy
                | Kind::ImageStream),
            ) => snapshot.forget(*kind),
            Stream::Kind(kind) => drop(snapshot.objects.insert(*kind, Table::default())),
            Stream::Jobs => snapshot.jobs = Some(Table::default()),
            Stream::Namespace(name) => drop(snapshot.namespaces.insert(name.clone(), Table::default())),
            Stream::Workloads(node) => drop(snapshot.workloads.insert(node.clone(), Table::default())),
        }
        let kind = if let Stream::Kind(kind) = stream { kind } else { Kind::Pod };
        let listed = self.entries(kind).filter(|(_, object)| match &stream {
            Stream::Kind(_) | Stream::Jobs => true,
            Stream::Namespace(name) => object["metadata"]["namespace"] == *name,
            Stream::Workloads(node) => object["spec"]["nodeName"] == *node,
        });
        self.unseen.insert(stream.clone(), listed.map(|(_, object)| (Arc::new(object.clone()), false)).collect());
        self.deliver(&stream, usize::MAX);
    }

    /// Starts the operator afresh, with nothing but what is in the cluster.
    pub fn restart(&mut self) {
        use Kind::*;
        (self.snapshot, self.shortcut, self.unseen) = Default::default();
        for kind in [Node, Pod, Secret, Namespace, Event, Module, NodeModulesConfig, ResourceClaim, ResourceSlice]
            .into_iter()
            .chain([ClusterVersion, Proxy, ImageStream, SecurityContextConstraints, PrometheusRule, ServiceMonitor])
            .chain(Kind::FOR_DRA)
            .chain(Kind::DEFINED)
            .chain([NodeMaintenance, Archive])
            .chain(Kind::APPLIED)
        {
            self.relist(Stream::Kind(kind));
        }
    }

    /// Plans from what the operator has seen, and opens the watches that the plan asks for.
    pub fn plan(&mut self) -> Plan {
        let plan = self.shortcut.plan(&mut self.snapshot, &self.settings, self.now);
        // A replay in a large fleet would spend nearly all its time on these, so it compares a sample.
        if plan.drafted < self.snapshot.nodes.len() && (self.focus.is_none() || self.version.is_multiple_of(50)) {
            assert_same(&plan, &crate::plan::plan(&self.snapshot, &self.settings, self.now));
        }
        plan.forget_rejections(&mut self.snapshot);
        self.snapshot.workloads.retain(|node, _| plan.watch_workloads.contains(node));
        self.snapshot.namespaces.retain(|name, _| plan.watch_namespaces.contains(name));
        let of_nodes = plan.watch_workloads.iter().cloned().map(Stream::Workloads);
        let wanted: BTreeSet<_> =
            of_nodes.chain(plan.watch_namespaces.iter().cloned().map(Stream::Namespace)).collect();
        self.unseen.retain(|stream, _| matches!(stream, Stream::Kind(_) | Stream::Jobs) || wanted.contains(stream));
        for stream in wanted {
            if !self.unseen.contains_key(&stream) {
                self.relist(stream);
            }
        }
        if self.snapshot.jobs.is_none() {
            self.relist(Stream::Jobs);
        }
        plan
    }

    pub fn write(&mut self, action: &Action) -> Outcome {
        let Key { kind, name } = &action.key;
        let name =
            &if *kind == Kind::Pod && !name.contains('/') { format!("{NAMESPACE}/{name}") } else { name.clone() };
        let live = self.get(*kind, name).clone();
        match &action.change {
            _ if self.refused.contains(&action.key) && !action.is_status() => {
                return Outcome::Refused { message: "denied by a webhook".into(), lasting: true };
            }
            Change::Rehearse(_) | Change::RehearseEviction { .. } => {}
            Change::Apply(body) | Change::TakeOver(body) => {
                let mut body = body.clone();
                merge(&mut body, &json!({"status": live["status"]}));
                self.put(*kind, name, body);
            }
            Change::Patch { version, .. } | Change::Amend { version, .. }
                if live["metadata"]["resourceVersion"] != *version.to_string() =>
            {
                return Outcome::Stale;
            }
            Change::Condition(condition) => self.set_condition(name, condition.clone()),
            Change::Amend { patch, .. } => self.patch(*kind, name, patch.clone()),
            Change::Patch { edit, .. } => self.patch(*kind, name, edit.merge_patch()),
            Change::Delete { uid }
            | Change::Evict { uid, .. }
            | Change::Annotate { uid, .. }
            | Change::Status { uid, .. }
                if live["metadata"]["uid"] != *uid =>
            {
                return Outcome::Stale;
            }
            Change::Annotate { annotations, .. } => {
                self.patch(*kind, name, json!({"metadata": {"annotations": annotations}}))
            }
            Change::Evict { .. } if self.protected => {
                return Outcome::OverBudget("the budget keep-training allows none".into());
            }
            Change::Delete { .. } | Change::Evict { .. } if *kind == Kind::Pod => {
                let limits = ["/spec/disruption/protectedJobs/timeout", "/spec/health/protectedJobGrace"];
                let has_limit =
                    self.objects.values().any(|found| limits.iter().any(|path| found.pointer(path).is_some()));
                assert!(has_limit || live["metadata"]["annotations"][PROTECTED] != "true", "{name} is protected");
                self.terminate(name);
            }
            Change::Delete { .. } | Change::Evict { .. } => self.remove(*kind, name),
            Change::Status { status, .. } => {
                self.put(*kind, name, json!({"metadata": live["metadata"], "spec": live["spec"], "status": status}))
            }
        }
        self.events.extend(action.events.iter().cloned());
        let answer = self.get(*kind, name);
        let outcome = Outcome::Done(answer.to_string());
        if *kind != Kind::Pod
            && answer["metadata"]["deletionTimestamp"].is_string()
            && answer["metadata"]["finalizers"] == json!([])
        {
            self.remove(*kind, name);
        }
        outcome
    }

    /// One plan from an up-to-date snapshot, with all its writes. Returns them.
    pub fn reconcile(&mut self) -> Vec<Action> {
        self.catch_up();
        let Plan { actions, statuses, .. } = self.plan();
        let actions: Vec<_> = actions.into_iter().chain(statuses.into_iter().map(|update| update.action)).collect();
        for action in &actions {
            let outcome = self.write(action);
            self.snapshot.record(action, &outcome);
        }
        actions
    }

    /// Runs the operator and Kubernetes until neither changes anything, or until `stop` holds.
    pub fn run_until(&mut self, stop: impl Fn(&Self) -> bool) {
        let (mut quiet, mut trials) = (0, 0);
        for _ in 0..500 + 20 * self.entries(Kind::Node).count() {
            let (before, watches) = (self.version, Vec::from_iter(self.unseen.keys().cloned()));
            let has_written = !self.reconcile().is_empty();
            self.run_controllers();
            quiet = match self.version == before && !self.hosts.values().any(|host| host.is_busy) {
                // A refused write or a new watch changes no object, but may change the next plans.
                true if has_written || !self.unseen.keys().eq(&watches) => quiet + 1,
                true => 3,
                false => 0,
            };
            // The trial of an operand takes a few seconds, which no test should have to count.
            let is_on_trial = |found: &Value| found["metadata"]["annotations"][ON_TRIAL].is_string();
            let is_tried_for_pool = |policy: &Value| policy["status"].to_string().contains("another node to work");
            if quiet == 3
                && trials < 3
                && (self.all(Kind::DaemonSet).any(is_on_trial) || self.all(Kind::ClusterPolicy).any(is_tried_for_pool))
            {
                (self.now, quiet, trials) = (self.now + 12, 0, trials + 1);
            }
            if quiet == 3 || stop(self) {
                return;
            }
        }
        panic!("nothing settles: {:#?}", self.reconcile());
    }

    pub fn settle(&mut self) {
        self.run_until(|_| false);
    }

    pub fn set_condition(&mut self, node: &str, condition: Value) {
        let all = crate::json::items(&self.get(Kind::Node, node)["status"]["conditions"]);
        let conditions: Vec<_> =
            all.filter(|other| other["type"] != condition["type"]).chain([&condition]).cloned().collect();
        self.patch(Kind::Node, node, json!({"status": {"conditions": conditions}}));
    }
}
