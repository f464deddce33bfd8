//! What NVIDIA's operator would do to a cluster that it got back.

use std::collections::BTreeSet;

use crate::api::Status;
use crate::model::keys::{self, upgrade};
use crate::model::{Key, Kind};
use crate::operands::nvidia::driver::{PROVEN, Platform};
use crate::plan::causes::operand::GUARDED;
use crate::plan::nvidia::driver::pools::VGPU_COMPONENT;
use crate::plan::nvidia::driver::variants::digest_of;
use crate::snapshot::{GpuUsers, Object, OperandPod, Snapshot, Vendor};

/// Whether NVIDIA's operator has no such DaemonSet. Under a ClusterPolicy it makes one for all operating systems.
fn is_only_ours(driver: &Object) -> bool {
    let platform = driver.annotation(keys::PLATFORM).and_then(Platform::parse);
    let is_for_a_further_os = |platform: Platform| {
        platform.kernel.is_none() && platform.rhcos.is_none() && !driver.name.ends_with("-daemonset")
    };
    driver.name.ends_with(PROVEN)
        || (!driver.daemon_set().node_selector.contains_key(keys::DRIVER_OWNER)
            && platform.is_some_and(is_for_a_further_os))
}

/// What no label can hold back, each with what to do about it. The snapshot has all nodes' jobs.
pub fn obstacles(snapshot: &Snapshot, verdicts: &[(Key, Status)]) -> Vec<String> {
    let mut found = Vec::new();
    for (key, status) in verdicts.iter().filter(|(key, _)| !key.kind.is_only_for_amd()) {
        let nodes = status.upgrade.clone().unwrap_or_default();
        // A node that is waiting to change pools would be moved at once.
        if nodes.in_progress + nodes.waiting + nodes.failed > 0 {
            found.push(format!("{key} has an unfinished rollout; let it end, or take its change back"));
        }
    }
    let has_pools_settings = |key: &str| key.starts_with(keys::POOL) || key == keys::POWER_LIMIT;
    if let Some(node) = snapshot.nodes.values().find(|node| node.labels.iter().any(|(key, _)| has_pools_settings(key)))
    {
        found.push(format!(
            "NVIDIA's operator has no nodePools, and {} is in one; remove them, and wait until all is ready",
            node.name
        ));
    }
    let (jobs, users) = (snapshot.jobs.iter().flat_map(|jobs| jobs.values()), GpuUsers::of(snapshot));
    let busy: BTreeSet<_> =
        jobs.filter(|job| users.includes(&job.pod.usage, Vendor::Nvidia)).map(|job| &*job.pod.node).collect();
    for pod in snapshot.pods.values().filter(|pod| busy.contains(pod.node.as_str())) {
        let Some(live) = snapshot.object(Kind::DaemonSet, &pod.daemon_set) else { continue };
        let component = live.annotation(keys::COMPONENT).unwrap_or_default();
        let is_amds = live.owners.iter().any(|owner| owner.kind == Kind::DeviceConfig.name());
        let has_clients = !is_amds && (component == VGPU_COMPONENT || GUARDED.contains(&component));
        let fate = match live.annotation(keys::NVIDIA_HASH) {
            None if pod.driver.is_some() && is_only_ours(live) => "has no place for",
            None if has_clients => "would restart",
            _ => continue,
        };
        found.push(format!("NVIDIA's operator {fate} the pod {}; drain {}", pod.name, pod.node));
    }
    found
}

/// Whether a driver pod installs what NVIDIA's operator now asks of its DaemonSet.
pub fn is_unchanged(live: &Object, pod: &OperandPod) -> Result<(), String> {
    if live.annotation(keys::NVIDIA_HASH).is_none() || !live.observed {
        return Err(format!("NVIDIA's operator has not taken DaemonSet {} yet; try again once it runs", live.name));
    }
    if pod.driver.as_ref().is_some_and(|driver| driver.digest == digest_of(live)) {
        return Ok(());
    }
    Err(format!(
        "NVIDIA's operator wants another driver than the one that runs; correct its values, or remove the node's label {} \
         to have it upgraded",
        upgrade::SKIP
    ))
}
