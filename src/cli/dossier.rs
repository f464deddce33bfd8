//! `gpu-operator report NODE`: what a vendor asks for when a machine or a GPU is returned.

use serde_json::Value;

use super::Failure;
use super::history::{self, entries_as_table};
use super::live::now;
use super::output::plain;
use crate::cluster::Client;
use crate::json::{items, text};
use crate::model::history::{Entry, Happening, KEPT_SECONDS};
use crate::model::{Kind, keys};
use crate::plan::{Health, rfc3339};

const LABELS: [(&str, &str); 8] = [
    ("Instance type", "node.kubernetes.io/instance-type"),
    ("Machine", "nvidia.com/gpu.machine"),
    ("GPU", keys::GPU_PRODUCT),
    ("GPU", "amd.com/gpu.product-name"),
    ("GPUs", keys::GPU_COUNT),
    ("Driver", keys::DRIVER_VERSION),
    ("Driver", "amd.com/gpu.driver-version"),
    ("CUDA", "nvidia.com/cuda.runtime-version.full"),
];
const FIELDS: [(&str, &str); 5] = [
    ("Provider's ID", "/spec/providerID"),
    ("System UUID", "/status/nodeInfo/systemUUID"),
    ("System", "/status/nodeInfo/osImage"),
    ("Kernel", "/status/nodeInfo/kernelVersion"),
    ("Runtime", "/status/nodeInfo/containerRuntimeVersion"),
];

fn facts(node: &Value) -> String {
    let of_labels = LABELS.map(|(name, key)| (name, text(&node["metadata"]["labels"][key])));
    let of_fields = FIELDS.map(|(name, path)| (name, node.pointer(path).map_or("", text)));
    let mut conditions = items(&node["status"]["conditions"]);
    let agents = conditions.find(|found| found["type"] == keys::health::FAULT && found["status"] == "True");
    let evidence =
        Health::parse(text(&node["metadata"]["annotations"][keys::health::RECORD])).evidence().unwrap_or_default();
    let of_health =
        [("Present faults", evidence.as_str()), ("The agent says", agents.map_or("", |found| text(&found["message"])))];
    let all = of_labels.into_iter().chain(of_fields).chain(of_health).filter(|(_, value)| !value.is_empty());
    all.map(|(name, value)| format!("{:16}{}\n", format!("{name}:"), plain(value))).collect()
}

/// Gives nothing if neither the cluster nor the history knows a node of this name.
pub async fn of(client: &Client, name: &str) -> Result<Option<String>, Failure> {
    if !keys::is_object_name(name) {
        return Ok(None);
    }
    let (node, mut entries) = (client.get(Kind::Node, name).await?, history::read(client, KEPT_SECONDS).await?);
    entries.retain(|entry| entry.node == name);
    if node.is_none() && entries.is_empty() {
        return Ok(None);
    }
    entries.retain(|Entry { what, cause, .. }| {
        ["fault", "repair"].contains(&cause.as_str()) || *what == Happening::Failed
    });
    let facts = node.map_or("The node has been deleted.\n".into(), |node| facts(&node));
    let faults = if entries.is_empty() { "There was none.".into() } else { entries_as_table(&entries) };
    let days = KEPT_SECONDS / 86_400;
    Ok(Some(format!(
        "Node {name}, at {}\n\n{facts}\nFaults and repairs in the last {days} days:\n\n{faults}",
        rfc3339(now())
    )))
}
