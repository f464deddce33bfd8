//! A deleted resource that waits for its jobs.

use super::{are_all_off, mark_of, marks};
use crate::api::Disruption;
use crate::model::keys::{COMPONENT, IGNORE_JOBS};
use crate::model::{Key, Kind};
use crate::plan::status::{Place, Reason, Report};
use crate::plan::{Pass, objects};
use crate::snapshot::{Object, Resource, Snapshot};

/// Kubernetes' finalizer on an object that was deleted with `--cascade=orphan`.
const ORPHAN: &str = "orphan";

/// Whether the resource's jobs are to be waited for. `settings` are missing where its spec cannot be read.
pub fn is_on<S>(snapshot: &Snapshot, resource: &Resource<S>, settings: Option<&Disruption>) -> bool {
    !resource.ignores_jobs
        && !are_all_off(snapshot)
        && settings.is_none_or(|settings| settings.deletion_waits_for_jobs != Some(false))
}

/// Whether deleting the resource would take anything from a node. It would not once its objects have been orphaned.
pub fn would_take_operands<S>(snapshot: &Snapshot, resource: &Resource<S>) -> bool {
    let mut owned = [Kind::DaemonSet, Kind::Module].into_iter().flat_map(|kind| snapshot.all(kind));
    !resource.has_finalizer(ORPHAN) && owned.any(|object| object.owners.iter().any(|owner| owner.uid == resource.uid))
}

/// The DaemonSets and Modules that a resource has left behind, or is leaving, by `--cascade=orphan`. So are those that were
/// guarded when their resource lost its finalizer to someone else, as it does in `kubectl replace`.
pub fn orphans(snapshot: &Snapshot) -> impl Iterator<Item = (Kind, &Object)> {
    fn is_orphaning<S>(resource: &Resource<S>, uid: &str) -> Option<bool> {
        (resource.uid == uid).then(|| resource.has_finalizer(ORPHAN))
    }
    let has_left = |uid: &str, object: &Object| {
        (snapshot.policies.values().find_map(|policy| is_orphaning(policy, uid)))
            .or_else(|| snapshot.gpu_clusters.values().find_map(|cluster| is_orphaning(cluster, uid)))
            .or_else(|| snapshot.device_configs.values().find_map(|config| is_orphaning(config, uid)))
            .unwrap_or_else(|| mark_of(snapshot, &object.uid).is_some())
    };
    let all = [Kind::DaemonSet, Kind::Module].into_iter();
    all.flat_map(|kind| snapshot.all(kind).map(move |object| (kind, object))).filter(move |(_, object)| {
        // An NVIDIADriver does nothing without a policy, so it looks after no object.
        let mut owners = object.owners.iter().filter(|owner| owner.kind != Kind::NvidiaDriver.name());
        owners.all(|owner| has_left(&owner.uid, object)) && object.annotation(COMPONENT).is_some()
    })
}

/// Reports the job that a deleted resource waits for, and what is wrong with the guards.
pub fn report<S>(pass: &Pass, kind: Kind, resource: &Resource<S>, report: &mut Report) {
    let namespace = &pass.settings.namespace;
    if are_all_off(pass.snapshot) {
        report.notices.push(format!(
            "no deletion waits for jobs while the namespace {namespace} has the annotation {IGNORE_JOBS}; remove it"
        ));
    }
    let written = [resource.key(kind), Key::new(Kind::Namespace, namespace)];
    for key in written.into_iter().chain(marks::policy_keys(pass.settings)) {
        objects::report_rejection(pass, &key, Place::default(), report);
    }
    if resource.terminating && resource.is_in_force() {
        let job = mark_of(pass.snapshot, &resource.uid).map_or("its jobs".into(), |job| format!("pod {job}"));
        report.block(Reason::Removing, Place::default(), || {
            format!(
                "it is deleted, and waits for {job} to end; to lift this guard, annotate it with {IGNORE_JOBS}=true"
            )
        });
    }
}
