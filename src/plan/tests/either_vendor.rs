//! A pool of either vendor, for the rules that hold for both.

use std::collections::BTreeMap;
use std::ops::{Deref, DerefMut};
use std::sync::{Arc, Mutex, OnceLock};

use lab::Node;
use serde_json::{Value, json};

use super::controllers::CONFIG;
use super::world::{BAD, NAMESPACE, NEW, OLD, World, merge, text};
use crate::api::{State, Status};
use crate::model::{Kind, keys};
use crate::snapshot::Vendor::{self, Amd, Nvidia};

pub const HOUR: i64 = 3600;
pub const DAY: i64 = 24 * HOUR;

/// A pool of either vendor, whose nodes are known by their numbers.
#[derive(Clone)]
pub struct Pool {
    pub world: World,
    pub vendor: Vendor,
}

impl Deref for Pool {
    type Target = World;

    fn deref(&self) -> &World {
        &self.world
    }
}

impl DerefMut for Pool {
    fn deref_mut(&mut self) -> &mut World {
        &mut self.world
    }
}

fn node(vendor: Vendor, number: usize) -> Node {
    let node = if vendor == Amd { Node::amd(&format!("amd-{number}")) } else { Node::gpu(&format!("gpu-{number}")) };
    node.label("rack", ["a", "b"][number % 2])
}

/// Builds the pools of one name only once, since that takes about half of a test's time.
pub fn cached(name: String, build: impl FnOnce() -> [Pool; 2]) -> [Pool; 2] {
    type Slot = Arc<OnceLock<[Pool; 2]>>;
    static BUILT: Mutex<BTreeMap<String, Slot>> = Mutex::new(BTreeMap::new());
    let slot = Arc::clone(BUILT.lock().unwrap().entry(name).or_default());
    slot.get_or_init(build).clone()
}

fn installed(count: usize) -> [Pool; 2] {
    let install = |vendor| {
        let nodes: Vec<_> = (0..count).map(|number| node(vendor, number)).collect();
        match vendor {
            Nvidia => Pool { vendor, world: World::with_driver(&nodes, json!({"version": OLD})) },
            Amd => Pool { vendor, world: World::amd(&nodes, json!({"driver": {"version": OLD}})) },
        }
    };
    cached(format!("installed {count}"), || [Nvidia, Amd].map(install))
}

/// One pool for each vendor, at midnight in UTC. Node N has a job with `gpus[N]` GPUs, or no job if that is 0.
pub fn pools(gpus: &[u8], policy: Value) -> [Pool; 2] {
    let prepare = |mut pool: Pool| {
        let vendor = pool.vendor;
        pool.now = 100 * DAY;
        let (mut all, budget) = (policy.clone(), if vendor == Amd { "maxUnavailableNodes" } else { "maxUnavailable" });
        merge(&mut all, &json!({budget: "100%", "rebootRequired": (vendor == Amd).then_some(false)}));
        pool.set_policy(all);
        for (number, gpus) in gpus.iter().enumerate().filter(|(_, gpus)| **gpus > 0) {
            let name = pool.name(number);
            pool.add_workload("train", &name, *gpus);
        }
        pool.gone.clear();
        pool
    };
    cached(format!("pools {gpus:?} {policy}"), || installed(gpus.len()).map(prepare))
}

impl Pool {
    pub fn name(&self, number: usize) -> String {
        format!("{}-{number}", if self.vendor == Amd { "amd" } else { "gpu" })
    }

    pub fn resource(&self) -> (Kind, String) {
        match self.vendor {
            Nvidia => (Kind::ClusterPolicy, "policy".into()),
            Amd => (Kind::DeviceConfig, format!("{NAMESPACE}/{CONFIG}")),
        }
    }

    pub fn write_spec(&mut self, spec: Value) {
        match self.vendor {
            Nvidia => self.patch(Kind::ClusterPolicy, "policy", json!({"spec": spec})),
            Amd => self.edit_config(CONFIG, spec),
        }
    }

    pub fn edit(&mut self, spec: Value) {
        self.write_spec(spec);
        self.settle();
    }

    pub fn set_policy(&mut self, policy: Value) {
        self.edit(json!({"driver": {"upgradePolicy": policy}}));
    }

    pub fn roll_out(&mut self, version: &str) {
        self.edit(json!({"driver": {"version": version}}));
    }

    pub fn annotate(&mut self, key: &str, value: Option<&str>) {
        let (kind, name) = self.resource();
        self.patch(kind, &name, json!({"metadata": {"annotations": {key: value}}}));
        self.settle();
    }

    pub fn approve(&mut self) {
        let (kind, name) = self.resource();
        let id = self.snapshot.rollouts(&crate::model::Key::new(kind, name)).unwrap().candidate("driver").unwrap().id();
        self.annotate(keys::APPROVED, Some(&id));
    }

    /// Passes enough time for a bad driver to fail. On AMD's nodes only a deadline shows the failure.
    pub fn await_failure(&mut self) {
        self.pass_time(2 * HOUR);
    }

    pub fn join(&mut self, number: usize) {
        let joining = node(self.vendor, number).os("ubuntu", "24.04").kernel("6.8.1");
        self.add_node(&joining);
        self.settle();
    }

    pub fn job(&self, number: usize) -> String {
        format!("train-{}", self.name(number))
    }

    pub fn edit_job(&mut self, number: usize, patch: Value) {
        let path = format!("default/{}", self.job(number));
        self.patch(Kind::Pod, &path, patch);
    }

    /// Makes one job of these nodes' pods.
    pub fn gang(&mut self, name: &str, numbers: &[usize]) {
        let labels =
            json!({"jobset.sigs.k8s.io/jobset-name": name, "jobset.sigs.k8s.io/jobset-uid": format!("uid-{name}")});
        numbers.iter().for_each(|number| self.edit_job(*number, json!({"metadata": {"labels": labels}})));
    }

    /// The numbers of the nodes that new pods are steered away from.
    pub fn steered(&self) -> String {
        let is_steered = |node: &&Value| node["spec"]["taints"].to_string().contains(keys::jobs::STEERING_TAINT);
        self.all(Kind::Node)
            .filter(is_steered)
            .filter_map(|node| text(&node["metadata"]["name"]).chars().last())
            .collect()
    }

    pub fn label_node(&mut self, number: usize, key: &str, value: Option<&str>) {
        let name = self.name(number);
        self.patch(Kind::Node, &name, json!({"metadata": {"labels": {key: value}}}));
    }

    /// Settles, and gives the nodes that were fenced each time that jobs were evicted, and the most that were being
    /// changed at once.
    pub fn watch_evictions(&mut self) -> (Vec<String>, usize) {
        let (mut batches, mut most, mut quiet) = (Vec::new(), 0, 0);
        while quiet < 5 {
            let (before, fenced) = (self.version, self.fenced());
            if self.reconcile().iter().any(|action| matches!(action.change, crate::model::Change::Evict { .. })) {
                batches.push(fenced);
            }
            let records = self.all(Kind::Node).map(|node| text(&node["metadata"]["annotations"][keys::DISRUPTION]));
            most = most.max(records.filter(|record| record.contains(r#""applied":{""#)).count());
            self.run_controllers();
            quiet = if self.version == before { quiet + 1 } else { 0 };
        }
        batches.dedup();
        (batches, most)
    }

    pub fn protect_job(&mut self, number: usize) {
        let job = self.job(number);
        self.protect(&job);
    }

    pub fn end_job(&mut self, number: usize) {
        let path = format!("default/{}", self.job(number));
        self.remove(Kind::Pod, &path);
        self.settle();
    }

    /// A letter for each node's driver: old, new, bad, or `-` for none.
    pub fn versions(&self) -> String {
        let letter = |node: String| {
            let image = match self.vendor {
                Nvidia => self.driver_pod(&node).map_or("", |pod| text(&pod["spec"]["containers"][0]["image"])),
                Amd => text(&self.module(&node)["config"]["containerImage"]),
            };
            [(OLD, 'o'), (NEW, 'n'), (BAD, 'b')]
                .into_iter()
                .find(|(version, _)| image.contains(version))
                .map_or('-', |found| found.1)
        };
        self.names(Kind::Node).into_iter().map(letter).collect()
    }

    /// The numbers of the nodes that have lost a pod whose name starts with `pod`, oldest first.
    pub fn lost(&self, pod: &str) -> String {
        self.gone.iter().filter(|name| name.starts_with(pod)).filter_map(|name| name.chars().last()).collect()
    }

    pub fn fenced(&self) -> String {
        self.cordoned().into_iter().chain(self.tainted()).filter_map(|name| name.chars().last()).collect()
    }

    pub fn status(&self) -> Status {
        let (kind, name) = self.resource();
        self.status_of(kind, &name)
    }

    /// The reason of `Stalled` if that holds, and otherwise the state with the reasons of the pending work.
    pub fn verdict(&self) -> String {
        let status = self.status();
        let stalled = status.conditions.iter().find(|found| found.type_ == "Stalled" && found.status == "True");
        let state = if status.state == State::Ready { "ready" } else { "notReady" };
        let pending = status.pending.iter().map(|pending| format!(" {}", pending.reason));
        stalled.map_or_else(|| state.to_owned() + &pending.collect::<String>(), |stalled| stalled.reason.clone())
    }

    #[track_caller]
    pub fn assert_is(&self, versions: &str, fenced: &str, verdict: &str) {
        let found = [self.versions(), self.fenced(), self.verdict()];
        assert_eq!(found, [versions, fenced, verdict], "{:?}: {}", self.vendor, json!(self.status()));
    }

    #[track_caller]
    pub fn assert_mentions(&self, words: &[&str]) {
        let (kind, name) = self.resource();
        self.assert_status(kind, &name, words);
    }

    pub fn pulls(&self) -> Vec<&Value> {
        self.all(Kind::Pod).filter(|pod| pod["metadata"]["labels"][keys::TASK] == "pull").collect()
    }
}
