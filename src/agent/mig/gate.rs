//! Decides whether a run of the manager may start. The manager evicts nothing, and would partition GPUs under jobs.

use serde_json::json;

use crate::api::MIG_DISABLED;
use crate::cluster::Client;
use crate::hash::fingerprint;
use crate::mig::entry::Entry;
use crate::model::{Kind, keys};
use crate::plan::is_emptied_for_its_driver;
use crate::snapshot::{GpuUsers, Job, Node, Vendor, View};

/// The value of `keys::MIG_PASSED` for the node's label. `entries` are known only for a profile of the user's.
pub fn mark(node: &Node, entries: Option<&Vec<Entry>>) -> String {
    fingerprint(&json!([node.labels.get(keys::MIG_CONFIG), entries]).to_string())
}

/// Whether applying the label would leave the GPUs as they are, or put back what a reboot has undone.
pub fn changes_nothing(node: &Node, mark: &str) -> bool {
    let label = |key| node.labels.get(key);
    let is_as_before =
        node.annotations.get(keys::MIG_PASSED) == Some(mark) && label(keys::MIG_STATE) != Some(keys::MIG_FAILED);
    let stays_whole = label(keys::MIG_CONFIG) == Some(MIG_DISABLED) && !node.has_mig_devices();
    is_as_before || stays_whole || label(keys::MIG_CONFIG).is_none_or(str::is_empty)
}

/// What a change of the layout has to wait for.
pub async fn awaited(client: &Client, node: &Node) -> Result<Option<String>, String> {
    if node.annotations.is_true(keys::IGNORE_JOBS) {
        return Ok(None);
    }
    // The two managers pause the same labels, and each would lift the other's pause.
    if is_emptied_for_its_driver(node) {
        return Ok(Some("the upgrade of its driver".into()));
    }
    let on_node = format!("spec.nodeName={}", node.name);
    let pods = client.list_cached(Kind::Pod, "", &on_node).await.map_err(|error| error.to_string())?;
    let users = GpuUsers::default();
    let mut jobs = pods.into_iter().map(Job::row);
    let job = jobs.find(|job| job.view.is_kept() && users.includes(&job.view.pod.usage, Vendor::Nvidia));
    Ok(job.map(|job| format!("pod {}", job.key)))
}
