//! Stands in for Kernel Module Management, by the rules of its ordered upgrades, and for what AMD's workers do.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use anyhow::Result;
use serde_json::{Value, json};

use crate::text;

use crate::{Api, Cluster, NAMESPACE};

const API: &str = "kmm.sigs.x-k8s.io/v1beta1";
/// Images of this version fail to build.
pub const BAD_VERSION: &str = "666.0.0";

pub fn ready_label(namespace: &str, name: &str) -> String {
    format!("kmm.node.kubernetes.io/{namespace}.{name}.ready")
}

/// Kubernetes turns both a cordon and a node's silence into taints.
fn tolerates(module: &Value, node: &Value) -> bool {
    let implied = [
        (node["spec"]["unschedulable"] == true, "node.kubernetes.io/unschedulable"),
        (!crate::host::is_ready(node), "node.kubernetes.io/not-ready"),
    ];
    let set = node["spec"]["taints"].as_array().into_iter().flatten().map(|taint| text(&taint["key"]));
    let mut taints = set.chain(implied.into_iter().filter_map(|(holds, key)| holds.then_some(key)));
    let tolerations = || module["spec"]["tolerations"].as_array().into_iter().flatten();
    taints.all(|key| tolerations().any(|toleration| ["", key].contains(&text(&toleration["key"]))))
}

/// What the node has of a Module after one more step: an entry of its NodeModulesConfig's status, or null.
///
/// `module` is null if there is none, and `loaded` is what the node has now.
pub fn step(namespace: &str, name: &str, module: &Value, node: &Value, loaded: &Value) -> Value {
    let (labels, info) = (&node["metadata"]["labels"], &node["status"]["nodeInfo"]);
    let (container, kernel) = (&module["spec"]["moduleLoader"]["container"], &info["kernelVersion"]);
    let version = &labels[format!("kmm.node.kubernetes.io/version-module.{namespace}.{name}")];
    let is_selected =
        module["spec"]["selector"].as_object().is_some_and(|all| all.iter().all(|(key, value)| labels[key] == *value));
    let mapping =
        container["kernelMappings"].as_array().into_iter().flatten().find(|mapping| mapping["literal"] == *kernel);
    let is_wanted = is_selected && version.is_string() && tolerates(module, node);
    let Some(mapping) = mapping.filter(|_| is_wanted) else { return Value::Null };
    if *version != container["version"] {
        // A node that is left behind keeps what it has, through a reboot too.
        let mut kept = if loaded["version"] == *version { loaded.clone() } else { return Value::Null };
        kept["bootId"] = info["bootID"].clone();
        return kept;
    }
    let image = text(&mapping["containerImage"])
        .replace("${KERNEL_FULL_VERSION}", text(kernel))
        .replace("$MOD_NAMESPACE", namespace);
    let wanted = json!({
        "namespace": namespace, "name": name, "version": version, "bootId": info["bootID"],
        "config": {"containerImage": image, "kernelVersion": kernel, "modprobe": container["modprobe"]},
    });
    // A module with another config is unloaded first. After a reboot the same module is loaded again, and the node's
    // label stays meanwhile.
    if (loaded.is_null() || loaded["config"] == wanted["config"]) && !image.contains(BAD_VERSION) {
        wanted
    } else {
        Value::Null
    }
}

/// If this is the pod that reboots its node, the patch that gives the node a new boot ID.
pub fn reboot(pod: &Value) -> Option<Value> {
    let container = Some(&pod["spec"]["containers"][0]).filter(|container| container["name"] == "reboot")?;
    Some(json!({"status": {"nodeInfo": {"bootID": format!("{}+", text(&container["env"][0]["value"]))}}}))
}

/// The stand-in for KMM, which runs until it is dropped.
pub struct Kmm {
    /// The nodes whose driver was unloaded, oldest first, each with the GPU pods that were on it.
    pub unloads: Arc<Mutex<Vec<(String, usize)>>>,
    stop: Arc<AtomicBool>,
    thread: Option<JoinHandle<()>>,
}

impl Cluster {
    /// Installs KMM's kinds, and serves the Module with this name.
    pub fn run_kmm(&self, name: &'static str) -> Result<Kmm> {
        self.serve_kind(API, "Module", "modules", "Namespaced")?;
        self.serve_kind(API, "NodeModulesConfig", "nodemodulesconfigs", "Cluster")?;
        let mut kmm = Kmm { unloads: Arc::default(), stop: Arc::default(), thread: None };
        let (api, unloads, stop) = (self.api.clone(), Arc::clone(&kmm.unloads), Arc::clone(&kmm.stop));
        kmm.thread = Some(thread::spawn(move || {
            while !stop.load(Ordering::Relaxed) {
                // A request that fails is made again in the next round.
                let _ = round(&api, name, &unloads);
                thread::sleep(Duration::from_millis(200));
            }
        }));
        Ok(kmm)
    }
}

fn round(api: &Api, name: &str, unloads: &Mutex<Vec<(String, usize)>>) -> Result<()> {
    let configs = format!("/apis/{API}/nodemodulesconfigs");
    // The nodes are read first, so that none is labelled for a newer Module than the one read here.
    let nodes = api.list("/api/v1/nodes")?;
    let module = api.get(&format!("/apis/{API}/namespaces/{NAMESPACE}/modules/{name}"))?;
    for node in nodes {
        let (node_name, label) = (text(&node["metadata"]["name"]), ready_label(NAMESPACE, name));
        let (path, config) = (format!("/api/v1/nodes/{node_name}"), api.get(&format!("{configs}/{node_name}"))?);
        let pods = api.list(&format!("/api/v1/pods?fieldSelector=spec.nodeName%3D{node_name}"))?;
        let loaded = &config["status"]["modules"][0];
        let next = step(NAMESPACE, name, &module, &node, loaded);
        if next != *loaded {
            if config.is_null() {
                api.create(
                    &configs,
                    &json!({"apiVersion": API, "kind": "NodeModulesConfig", "metadata": {"name": node_name}}),
                )?;
            }
            api.patch(
                &format!("{configs}/{node_name}"),
                &json!({"status": {"modules": next.is_object().then_some([&next])}}),
            )?;
            if let Ok(mut unloads) = unloads.lock() {
                let jobs = pods.iter().filter(|pod| pod["metadata"]["labels"]["app"] == "train").count();
                unloads.extend(next.is_null().then(|| (node_name.into(), jobs)));
            }
        }
        if node["metadata"]["labels"][&label].is_null() != next.is_null() {
            api.patch(&path, &json!({"metadata": {"labels": {label: next.is_object().then_some("")}}}))?;
        }
        if let Some(patch) = pods.iter().find_map(reboot) {
            api.patch(&format!("{path}/status"), &patch)?;
        }
    }
    Ok(())
}

impl Drop for Kmm {
    fn drop(&mut self) {
        self.stop.store(true, Ordering::Relaxed);
        let _ = self.thread.take().map(JoinHandle::join);
    }
}
