//! The view of a pod as something that may use a GPU, and that an upgrade may have to evict.

use std::time::Duration;

use k8s_openapi::jiff::Timestamp;

use super::gang::{self, Gang};
use super::{Task, wire};
use crate::model::keys::jobs::{self, slinky};
use crate::model::{Labels, keys};
use crate::snapshot::object::Owner;
use crate::snapshot::{Row, Vendor, View};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Controller {
    /// Nothing would create the pod again.
    None,
    /// A DaemonSet or the kubelet, which would put the pod straight back on its node.
    Node,
    /// A DaemonSet that selects on a `gpu.deploy` label, which the driver manager pauses by itself.
    Operand,
    /// The DaemonSet that NVIDIA's DRA driver runs for a compute domain. Its pod leaves once the domain's jobs have.
    ComputeDomain,
    /// One of our resources, for a test. The pod gives way by itself.
    Test,
    Other,
}

impl Controller {
    /// Whether evicting the pod would get it off its node.
    pub fn allows_eviction(self) -> bool {
        matches!(self, Self::None | Self::Other)
    }
}

/// For how long a pod has asked not to be evicted.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Protection {
    None,
    /// In Unix seconds.
    Until(i64),
    Always,
}

impl Protection {
    /// As in Karpenter, a duration counts from the pod's start, and protects a pod that has not started yet. Whoever has
    /// written something that cannot be read, such as `2d` or `yes`, has meant to protect the pod.
    fn of(annotation: &str, started: Option<i64>) -> Option<Self> {
        if ["", "false", "no", "off", "0"].iter().any(|word| annotation.trim().eq_ignore_ascii_case(word)) {
            return None;
        }
        let Ok(duration) = annotation.parse::<kube::core::Duration>() else { return Some(Self::Always) };
        let seconds = i64::try_from(Duration::from(duration).as_secs()).ok();
        let seconds = seconds.filter(|seconds| *seconds > 0 && !duration.is_negative())?;
        Some(started.map_or(Self::Always, |started| Self::Until(started.saturating_add(seconds))))
    }

    pub fn holds_at(self, now: i64) -> bool {
        match self {
            Self::None => false,
            Self::Until(end) => now < end,
            Self::Always => true,
        }
    }
}

/// What a pod keeps in `emptyDir` volumes, which an eviction destroys. The most valuable comes last.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Scratch {
    None,
    /// Memory at `/dev/shm`, through which its processes talk to each other.
    SharedMemory,
    Files,
}

impl Scratch {
    fn of(pod: &wire::Pod) -> Self {
        let of_volume = |volume: &wire::Volume| {
            let mounts = pod.all_containers().flat_map(|container| &container.volume_mounts);
            let is_shm = || {
                mounts
                    .filter(|mount| mount.name == volume.name)
                    .any(|mount| mount.mount_path.trim_end_matches('/') == "/dev/shm")
            };
            Some(if volume.empty_dir.as_ref()?.medium == "Memory" && is_shm() {
                Self::SharedMemory
            } else {
                Self::Files
            })
        };
        pod.spec.volumes.iter().filter_map(of_volume).max().unwrap_or(Self::None)
    }
}

/// The state of a pod that Slinky runs as a Slurm node.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Slurm {
    Busy,
    /// Slurm may start a job in it at any time.
    Idle,
    /// It is idle, and Slurm starts nothing in it.
    Drained,
}

impl Slurm {
    fn of(pod: &wire::Pod) -> Option<Self> {
        let is_slinkys = pod.metadata.labels.has_prefix(slinky::PREFIX)
            || pod.controller().is_some_and(|owner| owner.api_version.starts_with("slinky.slurm.net/"));
        let is = |state: &str| {
            pod.condition(&format!("SlurmNodeState{state}")).is_some_and(|condition| condition.status == "True")
        };
        is_slinkys.then(|| {
            if pod.metadata.labels.is_true(slinky::BUSY) || ["Allocated", "Mixed", "Completing"].into_iter().any(is) {
                Self::Busy
            } else if is("Drain") {
                Self::Drained
            } else {
                Self::Idle
            }
        })
    }
}

/// How a pod gets at GPUs, and what stands in the way of its eviction.
#[derive(Clone, Debug, PartialEq)]
pub struct Usage {
    /// The makers of the GPUs that it requests or mounts.
    pub gpus: Vec<Vendor>,
    /// Its UID, if it has resource claims. A claim names its holders by that.
    pub claimant: Option<Box<str>>,
    /// Its runtime class, if that can make it a job.
    pub runtime_class: Option<Box<str>>,
    pub controller: Controller,
    pub protection: Protection,
    pub scratch: Scratch,
    pub terminating: bool,
    pub slurm: Option<Slurm>,
    tolerates_cordon: bool,
    tolerates_amd_taint: bool,
}

impl Usage {
    pub(super) fn of(pod: &wire::Pod) -> Self {
        let limits = pod.all_containers().flat_map(|container| &container.resources.limits);
        let is_amds =
            |mount: &wire::Mount| ["/dev/dri", "/dev/kfd"].iter().any(|path| mount.mount_path.starts_with(path));
        let mounts_amd = pod.all_containers().flat_map(|container| &container.volume_mounts).any(is_amds);
        let requested = limits.filter(|(_, count)| *count != "0").filter_map(|(name, _)| Vendor::of_resource(name));
        let gpus: Vec<_> = requested.chain(mounts_amd.then_some(Vendor::Amd)).collect();
        // AMD's upgrades taint a node, which unlike a cordon keeps most DaemonSets off it.
        let tolerates_amd_taint = pod.tolerates(keys::amd::UPGRADE_TAINT);
        let stays_off = gpus.contains(&Vendor::Amd) && !gpus.contains(&Vendor::Nvidia) && !tolerates_amd_taint;
        let controller = match pod.controller().map(|owner| owner.kind.as_str()) {
            Some("DaemonSet") if pod.is_operand() => Controller::Operand,
            Some("DaemonSet") if pod.metadata.labels.get(keys::COMPUTE_DOMAIN).is_some() => Controller::ComputeDomain,
            Some("DaemonSet") if stays_off => Controller::Other,
            // A NodeModulesConfig owns the pods that load a module for KMM.
            Some("DaemonSet" | "Node" | "NodeModulesConfig") => Controller::Node,
            Some(_) if pod.works_for_us() && pod.metadata.labels.get(keys::TASK) == Some("test") => Controller::Test,
            Some(_) if Task::of(pod).is_some_and(|task| !task.is_build) => Controller::Node,
            Some(_) => Controller::Other,
            None => Controller::None,
        };
        // A node's own pod never ends. Unless it requests a GPU it is no job, or it would hold every node for ever.
        let can_end = controller.allows_eviction() && !pod.works_for_us();
        let started = pod.status.start_time.as_ref().and_then(|time| time.parse().ok()).map(Timestamp::as_second);
        let annotations = keys::DO_NOT_DISRUPT.iter().filter_map(|key| pod.metadata.annotations.get(key));
        let slurm = Slurm::of(pod);
        let of_slurm = (slurm == Some(Slurm::Busy)).then_some(Protection::Always);
        let longest = annotations.filter_map(|annotation| Protection::of(annotation, started)).chain(of_slurm).max();
        let protection = if can_end || !gpus.is_empty() { longest } else { None };
        let class = &pod.spec.runtime_class_name;
        let has_class = can_end && !class.is_empty() && !pod.all_containers().all(wire::Container::hides_gpus);
        Self {
            gpus,
            claimant: pod.has_claims().then(|| pod.metadata.uid.as_str().into()),
            runtime_class: has_class.then(|| class.as_str().into()),
            controller,
            protection: protection.unwrap_or(Protection::None),
            // The volumes of a Slurm node hold only its sockets and logs.
            scratch: if slurm.is_some() { Scratch::None } else { Scratch::of(pod) },
            slurm,
            terminating: pod.metadata.deletion_timestamp.is_some(),
            tolerates_cordon: pod.tolerates("node.kubernetes.io/unschedulable"),
            tolerates_amd_taint,
        }
    }

    /// Whether it holds GPUs and runs nothing on them, so that evicting it from a cordoned node costs no work.
    pub fn is_idle_worker(&self) -> bool {
        matches!(self.slurm, Some(Slurm::Idle | Slurm::Drained))
    }

    pub fn has_claims(&self) -> bool {
        self.claimant.is_some()
    }

    /// Whether the pod could be scheduled onto a node that is being emptied for this vendor.
    pub fn passes_fence_of(&self, vendor: Vendor) -> bool {
        match vendor {
            Vendor::Nvidia => self.tolerates_cordon,
            Vendor::Amd => self.tolerates_amd_taint,
        }
    }
}

/// What the operator has told a pod in its annotations, and the pod's answer.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Told {
    pub eviction_time: Option<String>,
    pub planned: Option<String>,
    pub is_ready: bool,
}

impl Told {
    fn of(annotations: &Labels) -> Option<Box<Self>> {
        let [eviction_time, planned] =
            [jobs::EVICTION_TIME, jobs::PLANNED].map(|key| annotations.get(key).map(String::from));
        (eviction_time.is_some() || planned.is_some())
            .then(|| Box::new(Self { eviction_time, planned, is_ready: annotations.is_true(jobs::READY) }))
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct WorkloadPod {
    pub namespace: String,
    pub name: String,
    pub uid: String,
    /// Empty for a pod that has none yet.
    pub node: Box<str>,
    pub labels: Labels,
    pub finished: bool,
    /// In Unix seconds.
    pub created: i64,
    /// When the grace period of its deletion ends, in Unix seconds.
    pub due_to_end: Option<i64>,
    pub usage: Usage,
    pub gang: Option<Box<Gang>>,
    /// The object that stands for its job.
    pub owner: Option<Box<Owner>>,
    pub told: Option<Box<Told>>,
}

impl WorkloadPod {
    pub fn path(&self) -> String {
        format!("{}/{}", self.namespace, self.name)
    }
}

impl View for WorkloadPod {
    type Wire = wire::Pod;

    fn row(pod: wire::Pod) -> Row<Self> {
        let view = Self {
            usage: Usage::of(&pod),
            created: pod.created(),
            due_to_end: pod
                .metadata
                .deletion_timestamp
                .as_ref()
                .and_then(|time| time.parse().ok())
                .map(Timestamp::as_second),
            finished: pod.has_finished(),
            gang: Gang::of(&pod).map(Box::new),
            owner: gang::owner(&pod).map(Box::new),
            told: Told::of(&pod.metadata.annotations),
            namespace: pod.metadata.namespace,
            name: pod.metadata.name,
            uid: pod.metadata.uid,
            node: pod.spec.node_name.into(),
            labels: pod.metadata.labels,
        };
        Row::new(view.path(), &pod.metadata.resource_version, view)
    }
}
