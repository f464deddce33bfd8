//! Which kinds are watched. A kind that only some clusters serve or need is watched only there.

use std::collections::BTreeSet;

use crate::model::Kind::{self, *};
use crate::snapshot::{Snapshot, Usage};

pub fn always() -> impl Iterator<Item = Kind> {
    [ClusterPolicy, NvidiaDriver, Node, Pod, PodDisruptionBudget, Event, Namespace, Secret, Archive]
        .into_iter()
        .chain(Kind::APPLIED)
}

/// The kinds that are watched for as long as their CRDs exist.
pub const ONCE_DEFINED: [Kind; 9] = [
    GpuCluster,
    ServiceMonitor,
    ClusterVersion,
    DeviceConfig,
    Module,
    NodeModulesConfig,
    Maintenance,
    NodeMaintenance,
    MaintenanceOperatorConfig,
];

/// The kinds to watch now besides `always`. `defined` are those of `ONCE_DEFINED` whose CRDs exist.
pub fn optional(snapshot: &Snapshot, defined: &BTreeSet<Kind>) -> BTreeSet<Kind> {
    let mut kinds = defined.clone();
    if snapshot.gpu_clusters.values().next().is_some() {
        kinds.extend(Kind::FOR_DRA);
    }
    let mut of_amd = snapshot.device_configs.values().filter_map(|config| config.spec.as_ref().ok());
    if snapshot.gpu_clusters.len() > 0 || of_amd.any(|spec| spec.dra_driver.enable) {
        kinds.insert(ResourceSlice);
    }
    if snapshot.openshift.detect().is_some() {
        kinds.extend([Proxy, ImageStream, SecurityContextConstraints, PrometheusRule]);
    }
    let of_nodes = snapshot.workloads.values().flat_map(|pods| pods.values()).map(|pod| &pod.usage);
    let of_jobs = snapshot.jobs.iter().flat_map(|jobs| jobs.values()).map(|job| &job.pod.usage);
    let has_claims = of_nodes.chain(of_jobs).any(Usage::has_claims);
    if has_claims || snapshot.gpu_clusters.values().any(|cluster| cluster.terminating) {
        kinds.insert(ResourceClaim);
    }
    kinds
}

/// Whether the kind's list and the traffic of its watch grow with the fleet.
pub fn is_busy(kind: Kind) -> bool {
    [Node, Pod].contains(&kind)
}
