//! Stands in for the DaemonSet controller, on nodes that are all alike. The real one goes through every node for each
//! event.

use lab::{Cluster, NAMESPACE, Result};
use serde_json::{Value, json};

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
    let (name, uid) = (name_of(daemon_set), &daemon_set["metadata"]["uid"]);
    let mut pod = daemon_set["spec"]["template"].clone();
    pod["metadata"]["generateName"] = json!(format!("{name}-"));
    pod["metadata"]["ownerReferences"] =
        json!([{"apiVersion": "apps/v1", "kind": "DaemonSet", "name": name, "uid": uid, "controller": true}]);
    pod["spec"]["nodeName"] = json!(node);
    cluster.api.create(&format!("/api/v1/namespaces/{NAMESPACE}/pods"), &pod).map(drop)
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
    let daemon_sets = observe(cluster)?;
    cluster.api.in_parallel(lost, |(name, node)| {
        let owner = daemon_sets.iter().find(|daemon_set| name_of(daemon_set) == name);
        owner.map_or(Ok(()), |daemon_set| make_pod(cluster, daemon_set, node))
    })
}
