//! Short ways for a test to set a `World` up, to change it, and to ask what has become of it.

use lab::Node;
use serde_json::{Value, json};

use super::world::{NAMESPACE, PROTECTED, World, merge, text};
use crate::api::Status;
use crate::model::Kind;
use crate::operands::Settings;

impl World {
    /// A cluster with a policy that the operator has not acted on yet.
    pub fn new(nodes: &[Node], spec: Value) -> Self {
        let mut world = Self {
            settings: Settings { namespace: NAMESPACE.into(), serves_amd: true, ..Default::default() },
            now: 1_000_000,
            ..Default::default()
        };
        nodes.iter().for_each(|node| world.add_node(node));
        world.put(Kind::ClusterPolicy, "policy", json!({"spec": spec}));
        world.restart();
        world
    }

    /// A settled cluster with automatic upgrades, and no operand but the driver and the validator.
    pub fn with_driver(nodes: &[Node], driver: Value) -> Self {
        let off = json!({"enabled": false});
        let mut spec = json!({
            "toolkit": off, "devicePlugin": off, "gfd": off, "dcgm": off, "dcgmExporter": off, "migManager": off,
            "driver": {"upgradePolicy": {"autoUpgrade": true}},
        });
        merge(&mut spec["driver"], &driver);
        Self::new(nodes, spec).settled()
    }

    pub fn settled(mut self) -> Self {
        self.settle();
        self
    }

    pub fn pass_time(&mut self, seconds: i64) {
        self.now += seconds;
        self.settle();
    }

    pub fn reboot(&mut self, node: &str) {
        self.patch(Kind::Node, node, json!({"status": {"nodeInfo": {"bootID": format!("boot-{}", self.version)}}}));
    }

    pub fn add_node(&mut self, node: &Node) {
        let node = node.json();
        self.put(Kind::Node, text(&node["metadata"]["name"]), node.clone());
    }

    /// A GPU pod `train-NODE` and a plain pod `web-NODE` on each node.
    pub fn with_workloads(mut self) -> Self {
        for node in self.names(Kind::Node) {
            self.add_workload("train", &node, 1);
            self.add_workload("web", &node, 0);
        }
        self
    }

    pub fn add_workload(&mut self, role: &str, node: &str, gpus: u8) {
        self.put(Kind::Pod, &format!("default/{role}-{node}"), lab::workload("", node, gpus));
    }

    pub fn protect(&mut self, pod: &str) {
        self.patch(Kind::Pod, &format!("default/{pod}"), json!({"metadata": {"annotations": {PROTECTED: "true"}}}));
    }

    /// Patches the policy's spec, and settles.
    pub fn change(&mut self, spec: Value) {
        self.patch(Kind::ClusterPolicy, "policy", json!({"spec": spec}));
        self.settle();
    }

    /// Patches a node's labels, and settles.
    pub fn relabel(&mut self, node: &str, labels: Value) {
        self.patch(Kind::Node, node, json!({"metadata": {"labels": labels}}));
        self.settle();
    }

    pub fn label(&self, node: &str, key: &str) -> Option<&str> {
        self.get(Kind::Node, node)["metadata"]["labels"][key].as_str()
    }

    /// The DaemonSets that have a pod on the node.
    pub fn operands_on(&self, node: &str) -> Vec<&str> {
        let pods = self.all(Kind::Pod).filter(|pod| pod["metadata"]["annotations"]["node"] == node);
        pods.map(|pod| text(&pod["metadata"]["ownerReferences"][0]["name"])).collect()
    }

    pub fn cordoned(&self) -> Vec<&str> {
        self.all(Kind::Node)
            .filter(|node| node["spec"]["unschedulable"] == true)
            .map(|node| text(&node["metadata"]["name"]))
            .collect()
    }

    pub fn status_of(&self, kind: Kind, name: &str) -> Status {
        serde_json::from_value(self.get(kind, name)["status"].clone()).unwrap()
    }

    pub fn status(&self) -> Status {
        self.status_of(Kind::ClusterPolicy, "policy")
    }

    /// Fails unless the policy's status holds each of these words.
    #[track_caller]
    pub fn assert_says(&self, words: &[&str]) {
        self.assert_status(Kind::ClusterPolicy, "policy", words);
    }

    #[track_caller]
    pub fn assert_status(&self, kind: Kind, name: &str, words: &[&str]) {
        let status = self.get(kind, name)["status"].to_string();
        assert!(words.iter().all(|word| status.contains(word)), "{words:?} are not all in {status}");
    }
}
