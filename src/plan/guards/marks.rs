//! Keeps the finalizers, the namespace's marks and the admission policy in step with the jobs.
//!
//! A mark names one job and stays until that job ends, so a busy cluster costs a write only now and then.

use std::cell::LazyCell;
use std::collections::{BTreeMap, HashSet};
use std::rc::Rc;

use serde_json::json;

use super::{are_all_off, deletion, is_needed_by_jobs, mark_of, namespace};
use crate::api::Disruption;
use crate::model::keys::{self, IN_USE, JOBS_FINALIZER, amd, deploy};
use crate::model::{Action, Change, Edit, Key, Kind};
use crate::operands::{Settings, guard};
use crate::plan::Pass;
use crate::plan::causes::maintenance;
use crate::plan::jobs::strays;
use crate::plan::objects::{self, Ownership};
use crate::plan::status::Report;
use crate::snapshot::{Job, Object, Resource, Snapshot, Task, Vendor};

const COMPONENT: &str = "guard";
/// Kubernetes' finalizer on an object that was deleted in the foreground.
const FOREGROUND: &str = "foregroundDeletion";
pub const POLICY_KINDS: [Kind; 2] = [Kind::ValidatingAdmissionPolicy, Kind::ValidatingAdmissionPolicyBinding];

/// Which changes to the cluster's jobs would change a mark.
#[derive(Clone, Debug, Default)]
pub struct Witnesses {
    /// The `namespace/name` of each job that a mark names.
    named: Vec<String>,
    /// Whether a resource has no job, so that any new one may be its first.
    is_one_lacking: bool,
}

impl Witnesses {
    pub fn are_affected_by(&self, job: &str) -> bool {
        self.is_one_lacking || self.named.iter().any(|named| named == job)
    }
}

pub fn policy_keys(settings: &Settings) -> [Key; 2] {
    POLICY_KINDS.map(|kind| Key::new(kind, guard::name(settings)))
}

/// `pass` must have every node, since a job on any of them counts.
pub fn plan(pass: &mut Pass) {
    let snapshot = pass.snapshot;
    let kinds: Vec<_> = Kind::OURS.into_iter().chain([Kind::Module]).collect();
    if snapshot.jobs.is_none() || !pass.can_see(&kinds) {
        return;
    }
    let mut marks = BTreeMap::new();
    for policy in snapshot.policies.values() {
        guard(pass, Kind::ClusterPolicy, policy, policy.spec.as_ref().ok().map(|spec| &spec.disruption), &mut marks);
    }
    for cluster in snapshot.gpu_clusters.values() {
        guard(pass, Kind::GpuCluster, cluster, cluster.spec.as_ref().ok().map(|spec| &spec.0.disruption), &mut marks);
    }
    for config in snapshot.device_configs.values().filter(|config| config.namespace == pass.settings.namespace) {
        guard(pass, Kind::DeviceConfig, config, config.spec.as_ref().ok().map(|spec| &spec.disruption), &mut marks);
    }
    guard_orphans(pass, &mut marks);
    apply_policy(pass, !marks.is_empty());
    write(pass, marks);
}

fn owned<'a>(pass: &Pass<'a>, uid: &'a str) -> impl Iterator<Item = (Kind, &'a Object)> + use<'a> {
    objects::owned_by(pass.snapshot, uid).filter(|(kind, object)| is_needed_by_jobs(*kind, object))
}

fn guard<'a, S>(
    pass: &mut Pass<'a>,
    kind: Kind,
    resource: &'a Resource<S>,
    settings: Option<&Disruption>,
    marks: &mut BTreeMap<String, String>,
) {
    let snapshot = pass.snapshot;
    let is_about_to_adopt = || !resource.terminating && deletion::orphans(snapshot).next().is_some();
    // No finalizer can be added to a resource that is deleted already.
    let is_guarded = resource.is_in_force()
        && deletion::is_on(snapshot, resource, settings)
        && (deletion::would_take_operands(snapshot, resource) || is_about_to_adopt());
    let job = if is_guarded { witness(pass, kind, resource) } else { None };
    pass.plan.witnesses.is_one_lacking |= is_guarded && job.is_none();
    pass.plan.witnesses.named.extend(job.map(|(path, _)| path.into()));
    let witness = job.map(|(path, job)| format!("{path} on {}", job.pod.node));
    let witness = witness.or_else(|| is_guarded.then(|| maintenance_under_way(pass, &resource.name))?);
    if let Some(witness) = &witness {
        let objects = owned(pass, &resource.uid).filter(|(_, object)| can_be_kept(snapshot, object));
        let uids = objects.map(|(_, object)| &object.uid).chain([&resource.uid]);
        marks.extend(uids.map(|uid| (format!("{IN_USE}{uid}"), witness.clone())));
    }
    // The garbage collector takes the objects of a resource that is deleted in the foreground, whatever other
    // finalizers that has. Without its own finalizer it waits for the resource to go.
    let (finalizer, is_wanted) = match &witness {
        Some(_) if resource.terminating => (FOREGROUND, false),
        // The marks go first, since objects that are marked when their resource goes count as orphans.
        None if mark_of(snapshot, &resource.uid).is_some() => return,
        _ => (JOBS_FINALIZER, witness.is_some()),
    };
    objects::set_finalizer(pass, kind, resource, finalizer, is_wanted, &mut Report::new(pass.purpose));
}

/// Names a container of a maintenance, which would go with its resource and might leave firmware half written.
fn maintenance_under_way(pass: &Pass, owner: &str) -> Option<String> {
    let is_running = |task: &Task| task.owner == owner && task.ending.is_none();
    let mut pods = pass.snapshot.pods.with_prefix(maintenance::POD_PREFIX);
    let pod = pods.find(|pod| pod.ready && !pod.terminating && pod.task.as_deref().is_some_and(is_running))?;
    Some(format!("{}/{} on {}", pass.settings.namespace, pod.name, pod.node))
}

/// Without the admission policy, as before Kubernetes 1.30, a mark would not keep an object.
fn can_be_kept(snapshot: &Snapshot, object: &Object) -> bool {
    POLICY_KINDS.iter().all(|kind| snapshot.objects.contains_key(kind))
        && !object.terminating
        && object.annotation(keys::IGNORE_JOBS) != Some("true")
}

/// Marks each orphan for the oldest job on the nodes that it serves.
fn guard_orphans(pass: &mut Pass, marks: &mut BTreeMap<String, String>) {
    let snapshot = pass.snapshot;
    let Some(jobs) = snapshot.jobs.as_ref().filter(|_| !are_all_off(snapshot)) else { return };
    let orphans = deletion::orphans(snapshot);
    for (kind, orphan) in orphans.filter(|(kind, live)| is_needed_by_jobs(*kind, live) && can_be_kept(snapshot, live)) {
        let nodes: HashSet<&str> = if kind == Kind::Module {
            let served = snapshot.nodes.values().filter(|node| node.labels.get(amd::OWNER) == Some(&orphan.name));
            served.map(|node| &*node.name).collect()
        } else {
            snapshot.pods.values().filter(|pod| pod.daemon_set == orphan.name).map(|pod| &*pod.node).collect()
        };
        let uses_a_gpu = |job: &Job| {
            [Vendor::Nvidia, Vendor::Amd].iter().any(|vendor| pass.gpu_users.includes(&job.pod.usage, *vendor))
        };
        let served = jobs.with_keys().filter(|(_, job)| nodes.contains(&*job.pod.node) && uses_a_gpu(job));
        match served.min_by_key(|(_, job)| job.pod.created) {
            Some((path, job)) => {
                pass.plan.witnesses.named.push(path.into());
                marks.insert(format!("{IN_USE}{}", orphan.uid), format!("{path} on {}", job.pod.node));
            }
            None => pass.plan.witnesses.is_one_lacking = true,
        }
    }
}

/// The job that the resource's mark names, or else its oldest, which is likely to last longest.
fn witness<'a, S>(pass: &mut Pass<'a>, kind: Kind, resource: &'a Resource<S>) -> Option<(&'a str, &'a Job)> {
    let (snapshot, jobs) = (pass.snapshot, pass.snapshot.jobs.as_ref()?);
    let vendor = if kind == Kind::DeviceConfig { Vendor::Amd } else { Vendor::Nvidia };
    // A node that has left a DeviceConfig's selector keeps its DRA driver for as long as it has jobs.
    let plugin = owned(pass, &resource.uid).find(|(kind, _)| *kind == Kind::DaemonSet);
    let former_nodes = LazyCell::new(|| {
        let pods = snapshot.pods.values().filter(|pod| plugin.is_some_and(|(_, live)| pod.daemon_set == live.name));
        HashSet::<_>::from_iter(pods.map(|pod| &*pod.node))
    });
    let is_served = |node: &str| {
        snapshot.nodes.get(node).is_some_and(|found| match (vendor, found.labels.get(amd::OWNER)) {
            (Vendor::Nvidia, _) => {
                [deploy::DRIVER, deploy::CLIENT, deploy::DRA_DRIVER].iter().any(|key| found.labels.get(key).is_some())
            }
            (Vendor::Amd, Some(owner)) if owner == resource.name => true,
            (Vendor::Amd, _) => former_nodes.contains(node),
        })
    };
    let users = Rc::clone(&pass.gpu_users);
    let was_guarded = resource.has_finalizer(JOBS_FINALIZER);
    let mut is_its = |(_, job): &(&str, &Job)| {
        users.includes(&job.pod.usage, vendor)
            && (is_served(&job.pod.node) || (was_guarded && strays::is_stray(pass, job)))
    };
    let named = mark_of(snapshot, &resource.uid).and_then(|mark| mark.split(' ').next());
    let current = named.and_then(|path| Some((path, jobs.get(path)?))).filter(&mut is_its);
    current.or_else(|| jobs.with_keys().filter(is_its).min_by_key(|(_, job)| job.pod.created))
}

/// The policy is there before the first job, since the API server takes a second to load one. On an idle cluster it
/// goes with the chart's cluster role. On a busy one it has no owner, so that it outlives a pruned chart.
fn apply_policy(pass: &mut Pass, is_busy: bool) {
    let (snapshot, settings) = (pass.snapshot, pass.settings);
    let role = snapshot.object(Kind::ClusterRole, settings.cluster_name());
    let owner = role.map(|role| {
        let kind = Kind::ClusterRole;
        json!({"apiVersion": kind.api_version(), "kind": kind.name(), "name": role.name, "uid": role.uid})
    });
    let ownership =
        Ownership { component: COMPONENT.into(), owners: if is_busy { Vec::new() } else { Vec::from_iter(owner) } };
    for manifest in guard::policy(settings) {
        objects::ensure(pass, &ownership, &manifest, &mut Report::new(pass.purpose));
    }
}

/// The edit that takes all marks but those that are `kept` off the namespace.
pub fn removal(snapshot: &Snapshot, kept: &BTreeMap<String, String>) -> Edit {
    let stored = namespace(snapshot).and_then(|live| live.body["metadata"]["annotations"].as_object());
    let spent = stored.into_iter().flatten().filter(|(key, _)| key.starts_with(IN_USE) && !kept.contains_key(*key));
    spent.fold(Edit::default(), |edit, (key, _)| edit.annotation(key, None))
}

fn write(pass: &mut Pass, marks: BTreeMap<String, String>) {
    let Some(live) = namespace(pass.snapshot) else { return };
    let mut edit = removal(pass.snapshot, &marks);
    let new = marks.into_iter().filter(|(key, job)| live.annotation(key) != Some(job));
    edit.annotations.extend(new.map(|(key, job)| (key, Some(job))));
    let version = pass.snapshot.objects.get(&Kind::Namespace).and_then(|table| table.version(&live.name));
    if let Some(version) = version
        && !edit.annotations.is_empty()
    {
        let (key, change) = (Key::new(Kind::Namespace, &live.name), Change::Patch { version, edit });
        pass.plan.actions.push(Action::new(key, change, "its marks must name jobs that run"));
    }
}
