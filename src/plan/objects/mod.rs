//! Applies the objects that are wanted and differ, and prunes ours that are not wanted.

pub mod adoption;
pub mod component;
pub mod diff;
pub mod differences;
pub mod readiness;
pub mod template;

use std::collections::BTreeSet;

use serde_json::{Value, json};

use self::diff::is_contained;
use super::status::{Place, Reason, Report};
use super::{Pass, Purpose};
use crate::api::Status;
use crate::hash::fingerprint;
use crate::model::{Action, Change, Key, Kind, keys};
use crate::operands::{DaemonSet, Manifest, Need, Operand};
use crate::snapshot::{Object, Resource, Snapshot};

/// The component that an object belongs to, and the resources that own it.
#[derive(Clone)]
pub struct Ownership {
    pub component: String,
    pub owners: Vec<Value>,
}

impl Ownership {
    /// Sets the owners of a pod that does a task, which is neither compared nor pruned.
    pub fn own(&self, mut pod: Manifest) -> Manifest {
        pod.body["metadata"]["ownerReferences"] = json!(self.owners);
        pod
    }
}

/// One of our resources, as an owner.
#[derive(Clone, Copy)]
pub struct Identity<'a> {
    pub kind: Kind,
    pub name: &'a str,
    pub uid: &'a str,
    /// Its status, if that describes the present spec.
    pub status: Option<&'a Status>,
}

impl<'a> Identity<'a> {
    pub fn of<S>(kind: Kind, resource: &'a Resource<S>) -> Self {
        let status = resource.status.as_ref().filter(|status| status.observed_generation == resource.generation);
        Self { kind, name: &resource.name, uid: &resource.uid, status }
    }

    pub fn reference(self, controller: bool) -> Value {
        json!({
            "apiVersion": self.kind.api_version(), "kind": self.kind.name(), "name": self.name, "uid": self.uid,
            "controller": controller, "blockOwnerDeletion": controller,
        })
    }

    pub fn owning(self, component: &str) -> Ownership {
        Ownership { component: component.into(), owners: vec![self.reference(true)] }
    }
}

/// What must not be pruned.
#[derive(Default)]
pub struct Kept {
    pub objects: BTreeSet<Key>,
    /// Components that could not be built, or that still serve a node. Whatever they have stays as it is.
    pub components: BTreeSet<String>,
}

/// Brings an operand's objects up to date, all but its DaemonSet.
pub fn ensure_support(pass: &mut Pass, ownership: &Ownership, operand: &Operand, report: &mut Report) {
    for manifest in &operand.objects {
        ensure(pass, ownership, manifest, report);
    }
}

/// Brings a DaemonSet up to date, and says whether it already is.
///
/// It is left alone while something that its pods need is missing, or a working pod would make way for one that
/// cannot start.
pub fn ensure_daemon_set(pass: &mut Pass, ownership: &Ownership, daemon_set: &DaemonSet, report: &mut Report) -> bool {
    for variable in &daemon_set.overruled {
        report.notices.push(format!(
            "the variable {variable} of {} has no effect: another setting decides it",
            ownership.component
        ));
    }
    let unmet = daemon_set
        .needs
        .iter()
        .filter(|need| !is_met(pass, need, Place::component(&ownership.component), report))
        .count();
    // Our own write can fail too. The DaemonSet controller's back-off after a refused pod grows to many minutes, and the
    // account's arrival does not end it.
    let is_to_come = |key: &Key| pass.snapshot.object(key.kind, &key.name).is_none() && pass.writes(key);
    let account = daemon_set.account();
    let mut needed = account.iter().chain(daemon_set.needs.iter().map(|need| &need.key));
    if unmet > 0 || needed.any(is_to_come) {
        pass.kept.components.insert(ownership.component.clone());
        return false;
    }
    ensure(pass, ownership, &daemon_set.manifest(), report)
}

pub fn is_met(pass: &Pass, need: &Need, place: Place, report: &mut Report) -> bool {
    let Need { key, entries } = need;
    if pass.kept.objects.contains(key) {
        return true;
    }
    let Some(live) = pass.snapshot.object(key.kind, &key.name) else {
        report_missing(pass, need.clone(), place, report);
        return false;
    };
    // Only the names of Secrets are read.
    let has = |entry| live.entries.contains(entry) || live.binary_entries.contains(entry);
    let missing = entries.iter().find(|entry| key.kind == Kind::ConfigMap && !has(entry));
    if let Some(entry) = missing {
        report.missing.push(need.clone());
        report.block(Reason::MissingConfigMap, place, || format!("{key} has no key {entry:?}; add it"));
    }
    missing.is_none()
}

pub fn report_missing(pass: &Pass, need: Need, place: Place, report: &mut Report) {
    let key = &need.key;
    let reason = if key.kind == Kind::Secret { Reason::MissingSecret } else { Reason::MissingConfigMap };
    report.block(reason, place, || {
        format!("{key} does not exist; create it in the namespace {}", pass.settings.namespace)
    });
    report.missing.push(need);
}

/// Applies an object if it differs, and says whether it is up to date.
pub fn ensure(pass: &mut Pass, ownership: &Ownership, manifest: &Manifest, report: &mut Report) -> bool {
    let (key, place) = (&manifest.key, Place::component(&ownership.component));
    let is_new = pass.kept.objects.insert(key.clone());
    if !is_new || !pass.snapshot.objects.contains_key(&key.kind) {
        return false;
    }
    let live = pass.snapshot.object(key.kind, &key.name);
    if let Some(live) = live {
        match control(manifest, live) {
            Control::Ours => {}
            Control::Serves => return true,
            Control::Conflict(why) => {
                report.block(Reason::ObjectConflict, place, || format!("{key} {why}"));
                return false;
            }
        }
        if let Some(adoption) = adoption::judge(live, manifest) {
            return adoption::adopt(pass, ownership, manifest, adoption, report);
        }
    }

    let body = stamped(manifest, ownership);
    let applied = body["metadata"]["annotations"][keys::APPLIED].as_str();
    let is_foreign = live
        .is_some_and(|live| live.annotation(keys::APPLIED).is_none() || live.annotation(keys::NVIDIA_HASH).is_some());
    let reason = match live {
        None => "it is missing",
        Some(_) if is_foreign => "it is taken over",
        Some(live) if live.annotation(keys::APPLIED) != applied => "its settings have changed",
        // Only the metadata of Secrets is read.
        Some(_) if key.kind == Kind::Secret => return true,
        // The API server drops their fields whose feature gates are off, and only the operator has seen it do so.
        Some(_)
            if pass.purpose != Purpose::Act && matches!(key.kind, Kind::DeviceClass | Kind::ResourceClaimTemplate) =>
        {
            return true;
        }
        Some(live)
            if is_contained(&body, &live.body) || pass.snapshot.accepted.get(key) == Some(&live.fingerprint()) =>
        {
            return true;
        }
        Some(_) => "it was edited",
    };
    if !report_rejection(pass, key, place, report) {
        report.block(Reason::Applying, place, || format!("{key} is being applied"));
    }
    let change = if is_foreign { Change::TakeOver(body) } else { Change::Apply(body) };
    pass.plan.actions.push(Action::new(key.clone(), change, reason));
    false
}

/// Reports that the last write to `key` failed, if it did.
pub fn report_rejection(pass: &Pass, key: &Key, place: Place, report: &mut Report) -> bool {
    let rejection = pass.snapshot.rejections.get(key);
    if let Some(rejection) = rejection {
        let reason = if rejection.lasting { Reason::ObjectRejected } else { Reason::WriteFailed };
        report.block(reason, place, || format!("{key}: {}", rejection.message));
    }
    rejection.is_some()
}

enum Control {
    Ours,
    /// The object is someone else's, and does the job.
    Serves,
    Conflict(String),
}

pub fn is_our_kind(kind: &str) -> bool {
    Kind::OURS.iter().any(|ours| ours.name() == kind)
}

fn control(manifest: &Manifest, live: &Object) -> Control {
    if live.owners.iter().any(|owner| is_our_kind(&owner.kind)) {
        return Control::Ours;
    }
    // k3s and others make RuntimeClasses of their own, which must outlive the policy.
    if manifest.key.kind == Kind::RuntimeClass {
        let (found, wanted) = (&live.body["handler"], &manifest.body["handler"]);
        let fix = "delete it, or choose another name with spec.operator.runtimeClass";
        return if found == wanted {
            Control::Serves
        } else {
            Control::Conflict(format!("has the handler {found}, not {wanted}; {fix}"))
        };
    }
    match live.owners.iter().find(|owner| owner.controller) {
        Some(owner) => Control::Conflict(format!("belongs to {} {}; remove it there", owner.kind, owner.name)),
        None => Control::Ours,
    }
}

/// The body to apply. Its fingerprint shows when a field has been dropped, which comparing our fields alone would not.
fn stamped(manifest: &Manifest, ownership: &Ownership) -> Value {
    let mut body = manifest.body.clone();
    if manifest.key.kind == Kind::DaemonSet {
        template::name_manager(&mut body);
    }
    body["metadata"]["ownerReferences"] = json!(ownership.owners);
    body["metadata"]["annotations"][keys::COMPONENT] = json!(ownership.component);
    body["metadata"]["annotations"][keys::APPLIED] = json!(fingerprint(&body.to_string()));
    body
}

/// Creates an object whose content is then someone else's, if it is missing.
pub fn seed(pass: &mut Pass, Manifest { key, body }: Manifest, report: &mut Report) {
    if pass.snapshot.object(key.kind, &key.name).is_none() && !pass.writes(&key) {
        report_rejection(pass, &key, Place::default(), report);
        pass.plan.actions.push(Action::new(key.clone(), Change::Apply(body), "it is missing"));
    }
    pass.kept.objects.insert(key);
}

/// The objects that we applied for the resource with this UID.
pub fn owned_by<'a>(snapshot: &'a Snapshot, uid: &'a str) -> impl Iterator<Item = (Kind, &'a Object)> {
    let all = snapshot.objects.iter().flat_map(|(kind, table)| table.values().map(move |object| (*kind, object)));
    all.filter(move |(_, object)| {
        object.owners.iter().any(|owner| owner.uid == uid) && object.annotation(keys::COMPONENT).is_some()
    })
}

/// Whether we applied the object for an NVIDIADriver.
pub fn is_of_a_pool(object: &Object) -> bool {
    object.annotation(keys::COMPONENT).is_some_and(|component| component.starts_with("driver/"))
}

/// Deletes those of a resource's objects that are no longer wanted.
pub fn prune(pass: &mut Pass, uid: &str, report: &mut Report) {
    // Earlier releases gave each pool a cluster role. Our rights do not cover those names, so they go with their
    // owners.
    let is_out_of_reach =
        |kind, object| matches!(kind, Kind::ClusterRole | Kind::ClusterRoleBinding) && is_of_a_pool(object);
    let owned = owned_by(pass.snapshot, uid);
    for (kind, object) in owned.filter(|(kind, object)| !object.terminating && !is_out_of_reach(*kind, object)) {
        let (key, component) = (Key::new(kind, &object.name), object.annotation(keys::COMPONENT).unwrap_or_default());
        if !pass.kept.objects.contains(&key) && !pass.kept.components.contains(component) {
            report_rejection(pass, &key, Place::component(component), report);
            pass.plan.actions.push(Action::new(
                key,
                Change::Delete { uid: object.uid.clone() },
                "it is no longer wanted",
            ));
        }
    }
}

pub fn set_finalizer<S>(
    pass: &mut Pass,
    kind: Kind,
    resource: &Resource<S>,
    finalizer: &str,
    wanted: bool,
    report: &mut Report,
) {
    let (key, has_it) = (resource.key(kind), resource.has_finalizer(finalizer));
    // A second patch of the same version would only be overtaken.
    let is_due = has_it != wanted && pass.purpose != Purpose::Preview && !pass.writes(&key);
    if let Some(version) = pass.snapshot.resource_version(&key).filter(|_| is_due) {
        let others = resource.finalizers.iter().map(String::as_str).filter(|name| *name != finalizer);
        let patch = json!({"metadata": {"finalizers": others.chain(wanted.then_some(finalizer)).collect::<Vec<_>>()}});
        let reason = if wanted { "its parts must go in order" } else { "its parts have gone" };
        report_rejection(pass, &key, Place::default(), report);
        pass.plan.actions.push(Action::new(key, Change::Amend { version, patch }, reason));
    }
}
