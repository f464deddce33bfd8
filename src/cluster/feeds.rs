//! Which kinds are watched. A kind that only some clusters serve or need is watched only there.

use std::collections::BTreeSet;

use crate::api::ClusterPolicySpec;
use crate::model::Kind::{self, *};
use crate::model::keys;
use crate::operands::nvidia::dra::kubelet_plugin;
use crate::snapshot::{Object, Snapshot, Usage};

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
    // What a policy has made for DRA is watched until it has gone.
    let policies = || snapshot.policies.values();
    let is_of_policy = |live: &Object| policies().any(|policy| live.owners.iter().any(|owner| owner.uid == policy.uid));
    let has_dra = snapshot.gpu_clusters.len() > 0
        || policies().any(|policy| policy.spec.as_ref().is_ok_and(ClusterPolicySpec::wants_dra))
        || snapshot.object(DaemonSet, kubelet_plugin::NAME).is_some_and(is_of_policy)
        || snapshot.all(DeviceClass).any(is_of_policy);
    if has_dra {
        kinds.extend(Kind::FOR_DRA);
        kinds.insert(DeviceTaintRule);
    }
    let mut of_amd = snapshot.device_configs.values().filter_map(|config| config.spec.as_ref().ok());
    let is_leaving = || snapshot.all(DaemonSet).any(|live| live.annotation(keys::COMPONENT) == Some("dra-driver"));
    if has_dra || of_amd.any(|spec| spec.dra_driver.enable) || is_leaving() {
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
