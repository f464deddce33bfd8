//! What DRA needs of a cluster, and the order in which the parts of a GPUCluster go.

use crate::api::DraPolicy;
use crate::model::{Kind, keys};
use crate::plan::Pass;
use crate::plan::guards::deletion;
use crate::plan::objects::{self, Kept};
use crate::plan::status::{Place, Reason, Report};
use crate::snapshot::{Resource, Vendor};

/// Says whether the cluster serves the DRA API, and reports it if not.
pub fn is_possible(pass: &Pass, report: &mut Report) -> bool {
    let is_served = |kind| pass.snapshot.objects.contains_key(&kind) || pass.snapshot.unseen.contains_key(&kind);
    let is_possible = is_served(Kind::DeviceClass) && is_served(Kind::ResourceClaimTemplate);
    if !is_possible {
        report.block(Reason::PrerequisiteNotMet, Place::default(), || {
            "the cluster does not serve resource.k8s.io; upgrade it to Kubernetes 1.34, or use the device plugin".into()
        });
    }
    is_possible
}

/// Removes the operands that hold claims, and keeps the kubelet plugin until no pod does: none could end without it.
pub fn remove(pass: &mut Pass, resource: &Resource<DraPolicy>, report: &mut Report) {
    let snapshot = pass.snapshot;
    // Its objects are orphaned, or it never ran.
    if !deletion::would_take_operands(snapshot, resource) {
        objects::set_finalizer(pass, Kind::GpuCluster, resource, keys::DRA_FINALIZER, false, report);
        return report
            .block(Reason::Removing, Place::default(), || "it is deleted, and waits for its finalizers to go".into());
    }
    let owned = || objects::owned_by(snapshot, &resource.uid).map(|(_, object)| object);
    let claiming: Vec<_> = owned().filter(|object| object.daemon_set().has_claims).collect();
    let components = owned().filter_map(|object| object.annotation(keys::COMPONENT));
    let others =
        components.filter(|name| claiming.iter().all(|object| object.annotation(keys::COMPONENT) != Some(name)));
    pass.kept = Kept { components: others.map(String::from).collect(), ..Kept::default() };
    objects::prune(pass, &resource.uid, report);

    let held =
        snapshot.claims.values().find(|claim| claim.vendors.contains(&Vendor::Nvidia) && !claim.holders.is_empty());
    let awaited = match (claiming.first(), snapshot.pods.values().find(|pod| pod.has_claims), held) {
        (Some(daemon_set), ..) => format!("DaemonSet {} to go", daemon_set.name),
        (_, Some(pod), _) => format!("the pod {} to go", pod.name),
        _ if snapshot.unseen.contains_key(&Kind::ResourceClaim) => "the ResourceClaims to be listed".into(),
        (.., Some(claim)) => format!("the pods that hold the ResourceClaim {} to end", claim.name),
        _ => {
            objects::set_finalizer(pass, Kind::GpuCluster, resource, keys::DRA_FINALIZER, false, report);
            "its finalizers to go".into()
        }
    };
    report.block(Reason::Removing, Place::default(), || format!("it is deleted, and waits for {awaited}"));
}
