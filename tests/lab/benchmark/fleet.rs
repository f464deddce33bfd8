//! A cluster of full-size nodes with workloads, and what has become of them.

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use lab::{Cluster, IDLE, NAMESPACE, Node, Result, workload};
use serde_json::{Value, json};

/// A node counts as labelled once it has this one.
pub const DEPLOY_LABEL: &str = "nvidia.com/gpu.deploy.driver";

#[derive(Default)]
pub struct Seen {
    pub labelled: HashSet<String>,
    /// The nodes that have reached the end of an upgrade from one of its other states.
    pub upgraded: HashSet<String>,
    pub tainted: HashSet<String>,
    states: HashMap<String, Value>,
    pub ready_operands: HashSet<String>,
    /// The DaemonSet and the node of each operand pod that has gone.
    pub lost_operands: Vec<(String, String)>,
}

#[derive(Clone, Default)]
pub struct Progress(Arc<Mutex<Seen>>);

impl Progress {
    pub fn of(cluster: &Cluster) -> Self {
        let (progress, nodes) = (Self::default(), &cluster.api);
        let (of_nodes, of_pods) = (progress.clone(), progress.clone());
        nodes.watch("v1", "nodes", move |node, is_gone| {
            let (name, labels) = (node["metadata"]["name"].as_str().unwrap_or_default(), &node["metadata"]["labels"]);
            let (mut seen, state) = (of_nodes.seen(), &labels["nvidia.com/gpu-driver-upgrade-state"]);
            if is_gone {
                seen.labelled.remove(name);
            } else if labels[DEPLOY_LABEL].is_string() {
                seen.labelled.insert(name.into());
            }
            _ = if node["spec"]["taints"].is_array() {
                seen.tainted.insert(name.into())
            } else {
                seen.tainted.remove(name)
            };
            let before = seen.states.insert(name.into(), state.clone()).unwrap_or_default();
            if *state == "upgrade-done" && before.is_string() && before != *state {
                seen.upgraded.insert(name.into());
            }
        });
        cluster.observe_pods(move |pod, is_gone| {
            let (owner, node) = (&pod["metadata"]["ownerReferences"][0], &pod["spec"]["nodeName"]);
            let mut conditions = pod["status"]["conditions"].as_array().into_iter().flatten();
            if pod["metadata"]["namespace"] != NAMESPACE || owner["kind"] != "DaemonSet" {
                return;
            }
            if is_gone {
                let [owner, node] = [&owner["name"], node].map(|name| name.as_str().unwrap_or_default().to_owned());
                of_pods.seen().lost_operands.push((owner, node));
            } else if conditions.any(|found| found["type"] == "Ready" && found["status"] == "True") {
                of_pods.seen().ready_operands.insert(pod["metadata"]["uid"].to_string());
            }
        });
        progress
    }

    pub fn seen(&self) -> MutexGuard<'_, Seen> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

pub fn node(name: &str) -> Node {
    Node::gpu(name).full_size()
}

/// A GPU pod and a plain one on each node, and `others` more that only take up room.
pub fn start_workloads(cluster: &Cluster, nodes: &[String], others: usize) -> Result<()> {
    let usual = nodes.iter().flat_map(|node| [(format!("train-{node}"), node, 1), (format!("web-{node}"), node, 0)]);
    let more = nodes.iter().cycle().take(others).enumerate().map(|(index, node)| (format!("other-{index}"), node, 0));
    cluster.api.in_parallel(&usual.chain(more).collect::<Vec<_>>(), |(name, node, gpus)| {
        let mut pod = workload(name, node, *gpus);
        if name.starts_with("other-") {
            pod["spec"]["schedulerName"] = json!(IDLE);
        }
        cluster.api.create("/api/v1/namespaces/default/pods", &pod).map(drop)
    })
}
