//! Stands in for the DaemonSet controller, on nodes that are all alike. The real one goes through every node for each
//! event.

use std::sync::atomic::{AtomicUsize, Ordering};

use lab::{Cluster, NAMESPACE, Result};
use serde_json::{Value, json};

/// Tries again as a controller would, since an API server that is this busy lets a request time out now and then.
fn persist<T>(request: impl Fn() -> Result<T>) -> Result<T> {
    let report = |error: &lab::Error| eprintln!("  Trying again: {error}: {}", error.root_cause());
    (0..5).find_map(|_| request().inspect_err(report).ok()).map_or_else(&request, Ok)
}

/// The DaemonSets, each marked as seen by its controller.
fn observe(cluster: &Cluster) -> Result<Vec<Value>> {
    let path = format!("/apis/apps/v1/namespaces/{NAMESPACE}/daemonsets");
    let daemon_sets = cluster.api.list(&path)?;
    for daemon_set in &daemon_sets {
        let (name, generation) = (name_of(daemon_set), &daemon_set["metadata"]["generation"]);
        if daemon_set["status"]["observedGeneration"] != *generation {
            cluster
                .api
                .patch(&format!("{path}/{name}/status"), &json!({"status": {"observedGeneration": generation}}))?;
        }
    }
    Ok(daemon_sets)
}

fn name_of(object: &Value) -> &str {
    object["metadata"]["name"].as_str().unwrap_or_default()
}

fn make_pod(cluster: &Cluster, daemon_set: &Value, node: &str) -> Result<()> {
    static SERIAL: AtomicUsize = AtomicUsize::new(0);
    let (name, uid) = (name_of(daemon_set), &daemon_set["metadata"]["uid"]);
    let mut pod = daemon_set["spec"]["template"].clone();
    // With a name of its own, a pod whose creation has timed out cannot be made twice.
    let own_name = format!("{name}-{}", SERIAL.fetch_add(1, Ordering::Relaxed));
    pod["metadata"]["name"] = json!(own_name);
    pod["metadata"]["ownerReferences"] =
        json!([{"apiVersion": "apps/v1", "kind": "DaemonSet", "name": name, "uid": uid, "controller": true}]);
    pod["spec"]["nodeName"] = json!(node);
    let pods = format!("/api/v1/namespaces/{NAMESPACE}/pods");
    persist(|| match cluster.api.create(&pods, &pod) {
        Err(error) if cluster.api.get(&format!("{pods}/{own_name}"))?.is_null() => Err(error),
        _ => Ok(()),
    })
}

/// Gives each node a pod of every DaemonSet that selects the first.
pub fn make_pods(cluster: &Cluster, nodes: &[String]) -> Result<()> {
    let labels = cluster.api.get(&format!("/api/v1/nodes/{}", nodes[0]))?["metadata"]["labels"].take();
    for daemon_set in observe(cluster)? {
        let mut selector = daemon_set["spec"]["template"]["spec"]["nodeSelector"].as_object().into_iter().flatten();
        if selector.all(|(key, value)| labels[key] == *value) {
            cluster.api.in_parallel(nodes, |node| make_pod(cluster, &daemon_set, node))?;
        }
    }
    Ok(())
}

/// Makes a pod from the latest template for each pair of a DaemonSet's name and a node's.
pub fn replace_pods(cluster: &Cluster, lost: &[(String, String)]) -> Result<()> {
    let daemon_sets = persist(|| observe(cluster))?;
    cluster.api.in_parallel(lost, |(name, node)| {
        let owner = daemon_sets.iter().find(|daemon_set| name_of(daemon_set) == name);
        owner.map_or(Ok(()), |daemon_set| make_pod(cluster, daemon_set, node))
    })
}
