//! Recognises a pod that is part of a job of several pods, from the pod alone.

use super::wire;
use crate::model::keys::jobs::JOB;
use crate::snapshot::object::Owner;

const JOB_SET: &str = "jobset.sigs.k8s.io/jobset-name";
const JOB_SET_UID: &str = "jobset.sigs.k8s.io/jobset-uid";
const KUEUE_WORKLOAD: &str = "kueue.x-k8s.io/workload";
const COMPLETION_INDEX: &str = "batch.kubernetes.io/job-completion-index";
/// The labels and annotations by which schedulers know a group.
const GROUPS: [&str; 5] = [
    "kueue.x-k8s.io/pod-group-name",
    "scheduling.x-k8s.io/pod-group",
    "scheduling.k8s.io/group-name",
    "scheduling.volcano.sh/group-name",
    "pod-group-name",
];

/// How a job's nodes are best taken.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Pace {
    Together,
    /// Kueue replaces one lost node of a workload with a topology, and evicts the workload if it loses a second.
    NodeByNode,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Gang {
    /// The name by which its owner knows it.
    pub name: Box<str>,
    /// Tells it from the namespace's other gangs, which may have the same name.
    pub id: Box<str>,
    pub pace: Pace,
}

fn mark<'p>(pod: &'p wire::Pod, key: &str) -> Option<&'p str> {
    let wire::Metadata { labels, annotations, .. } = &pod.metadata;
    labels.get(key).or_else(|| annotations.get(key)).filter(|value| !value.is_empty())
}

/// The name and the ID of a job that restarts whole when it loses a pod.
fn rigid(pod: &wire::Pod) -> Option<(String, String)> {
    let get = |key| mark(pod, key);
    let of_job_set = || Some((get(JOB_SET)?.into(), format!("jobset/{}", get(JOB_SET_UID).or(get(JOB_SET))?)));
    let of_kubeflow = || {
        let (name, operator) = (get("training.kubeflow.org/job-name")?, get("training.kubeflow.org/operator-name"));
        Some((name.into(), format!("kubeflow/{}/{name}", operator.unwrap_or_default())))
    };
    let of_leader_worker_set = || {
        let [set, index, key] =
            ["name", "group-index", "group-key"].map(|part| mark(pod, &format!("leaderworkerset.sigs.k8s.io/{part}")));
        let name = set.zip(index).map(|(set, index)| format!("{set}-{index}")).or(key.map(String::from))?;
        Some((name.clone(), format!("lws/{name}")))
    };
    get(JOB)
        .map(|name| (name.into(), format!("label/{name}")))
        .or_else(of_job_set)
        .or_else(of_kubeflow)
        .or_else(of_leader_worker_set)
}

/// The name and the ID of a job that may be able to replace one pod.
fn elastic(pod: &wire::Pod) -> Option<(String, String)> {
    let get = |key| mark(pod, key);
    let named = |system: &str, name: &str| (name.to_owned(), format!("{system}/{name}"));
    let controller = pod.controller();
    let of_indexed_job = || {
        let job = controller.filter(|owner| owner.kind == "Job");
        let name = get("batch.kubernetes.io/job-name").or(job.map(|job| &*job.name));
        let uid = get("batch.kubernetes.io/controller-uid").or(job.map(|job| &*job.uid));
        get(COMPLETION_INDEX).and(Some((name.or(uid)?.into(), format!("job/{}", uid.or(name)?))))
    };
    let of_kubernetes = || {
        let wire::Spec { workload_ref: workload, scheduling_group: group, .. } = &pod.spec;
        let of_workload = workload.as_ref().map(|found| {
            (found.name.clone(), format!("workload/{}/{}/{}", found.name, found.pod_group, found.pod_group_replica_key))
        });
        group.as_ref().map(|group| named("podgroup", &group.pod_group_name)).or(of_workload)
    };
    let of_scheduler = || {
        // A scheduler makes one group of a whole Deployment, whose replicas do not depend on each other.
        if controller.is_some_and(|owner| owner.kind == "ReplicaSet") {
            return None;
        }
        let of_group = || GROUPS.iter().find_map(|key| Some(named(key, get(key)?)));
        let of_kueue = || Some(named("kueue", get(KUEUE_WORKLOAD)?));
        of_kubernetes().or_else(of_group).or_else(of_kueue)
    };
    let of_controller = |key, system| Some(named(system, get(key)?));
    (of_controller("ray.io/cluster", "ray").or_else(|| of_controller("volcano.sh/job-name", "volcano")))
        .or_else(of_indexed_job)
        .or_else(of_scheduler)
}

impl Gang {
    pub(super) fn of(pod: &wire::Pod) -> Option<Self> {
        let has_topology = || {
            let is_topology = |key: &str| key.starts_with("kueue.x-k8s.io/podset-") && key.ends_with("-topology");
            pod.metadata.annotations.iter().any(|(key, _)| is_topology(key))
        };
        let ((name, id), pace) = match rigid(pod) {
            Some(job) => (job, Pace::Together),
            None => (elastic(pod)?, if has_topology() { Pace::NodeByNode } else { Pace::Together }),
        };
        Some(Self { name: name.into(), id: id.into(), pace })
    }
}

/// The object that stands for the pod's job, and so gets its Events.
pub(super) fn owner(pod: &wire::Pod) -> Option<Owner> {
    let of_job_set = mark(pod, JOB_SET).zip(mark(pod, JOB_SET_UID)).map(|(name, uid)| Owner {
        api_version: "jobset.x-k8s.io/v1alpha2".into(),
        kind: "JobSet".into(),
        name: name.into(),
        uid: uid.into(),
        controller: true,
    });
    of_job_set.or_else(|| pod.controller().cloned())
}
