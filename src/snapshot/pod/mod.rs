//! The views of a pod: as an operand, and as something that an upgrade may have to evict.

mod gang;
mod holder;
mod job;
mod task;
mod trouble;
mod wire;
mod workload;

use std::hash::Hash;

use arcstr::ArcStr;
pub use gang::Pace;
pub use holder::Holder;
pub use job::Job;
use k8s_openapi::jiff::Timestamp;
pub use task::{Ending, Pulling, Task};
pub use trouble::{Trouble, TroubleKind};
pub use workload::{Controller, Protection, Scratch, Slurm, Usage, WorkloadPod};

use super::{Object, Row, Snapshot, View};
use crate::model::{Labels, keys, shared_name};
use crate::operands::image;
use crate::operands::nvidia::driver;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct OperandPod {
    pub name: ArcStr,
    pub uid: String,
    pub node: ArcStr,
    /// Empty if no DaemonSet has made the pod.
    pub daemon_set: ArcStr,
    /// When it was created, by the API server's clock.
    pub created: Timestamp,
    pub ready: bool,
    /// Since when it has been ready, or not, in Unix seconds by its node's clock.
    pub since: i64,
    pub terminating: bool,
    /// Whether it is one of ours that reaches GPUs through DRA.
    pub has_claims: bool,
    /// Whether it runs AMD's own operator.
    pub is_amds_operator: bool,
    pub trouble: Option<Box<Trouble>>,
    pub driver: Option<Box<Installed>>,
    /// Its annotation `keys::TEMPLATE`.
    pub template: Option<ArcStr>,
    /// Its label `keys::POD_GENERATION`.
    pub generation: Option<u32>,
    pub task: Option<Box<Task>>,
}

/// What a driver pod installs, and what of it can be changed in place.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Installed {
    /// The digest of the driver's settings. Before v26.3 NVIDIA's operator sets none, and the image's tag stands in.
    pub digest: String,
    /// The tag of the first container's image.
    pub tag: Box<str>,
    pub labels: Labels,
    pub annotations: Labels,
}

impl OperandPod {
    pub fn template(&self) -> &str {
        self.template.as_deref().unwrap_or_default()
    }

    /// Whether it has its DaemonSet's present template.
    pub fn is_current(&self, daemon_set: &Object) -> bool {
        self.generation == daemon_set.annotation(keys::TEMPLATE_GENERATION).and_then(|text| text.parse().ok())
    }

    /// What the kubelet says of an image that it cannot get.
    pub fn failing_pull(&self) -> Option<&str> {
        let trouble = self.trouble.as_ref()?;
        (trouble.kind == TroubleKind::ImagePull && !self.terminating).then_some(&trouble.message)
    }

    /// Whether it belongs to a node's stack. The namespace has other pods too, such as the operator's.
    pub fn is_operand(&self) -> bool {
        !self.daemon_set.is_empty() || self.driver.is_some()
    }

    /// What ready operands of one kind have in common. A driver's annotations are left out, since they can hold the
    /// pod's address.
    pub fn without_identity(&self) -> impl Hash {
        let driver = self.driver.as_ref().map(|driver| (&driver.digest, &driver.tag));
        (&self.daemon_set, &self.template, self.generation, driver, self.has_claims, self.is_amds_operator)
    }
}

impl View for OperandPod {
    type Wire = wire::Pod;

    fn row(pod: wire::Pod) -> Row<Self> {
        let metadata = &pod.metadata;
        let seconds = |time: &str| time.parse().map(Timestamp::as_second).unwrap_or_default();
        let readiness = pod.condition("Ready");
        let ready = readiness.is_some_and(|condition| condition.status == "True");
        let is_driver = driver::is_driver(|key| metadata.labels.get(key));
        let main = pod.spec.containers.first();
        let tag = main.map_or("", |main| image::tag(&main.image));
        let installed = || Installed {
            digest: pod
                .all_containers()
                .find_map(|container| container.env.iter().rfind(|variable| variable.name == driver::DIGEST_VARIABLE))
                .map(|variable| variable.value.as_str())
                .or(metadata.annotations.get(keys::DIGEST))
                .or(main.filter(|main| main.name == driver::DRIVER_CONTAINER).map(|_| tag))
                .unwrap_or_default()
                .into(),
            tag: tag.into(),
            labels: metadata.labels.clone(),
            annotations: metadata.annotations.clone(),
        };
        let view = Self {
            name: metadata.name.as_str().into(),
            uid: metadata.uid.clone(),
            node: shared_name(pod.node().unwrap_or_default()),
            daemon_set: shared_name(pod.daemon_set().unwrap_or_default()),
            created: metadata.creation_timestamp.parse().unwrap_or_default(),
            ready,
            since: readiness.and_then(|condition| condition.last_transition_time.as_deref()).map_or(0, seconds),
            terminating: metadata.deletion_timestamp.is_some(),
            has_claims: !pod.spec.resource_claims.is_empty() && pod.is_operand(),
            is_amds_operator: keys::amd::OPERATOR_LABELS
                .iter()
                .all(|(key, value)| metadata.labels.get(key) == Some(value)),
            trouble: if ready { None } else { trouble::diagnose(&pod).map(Box::new) },
            driver: is_driver.then(installed).map(Box::new),
            template: metadata.annotations.get(keys::TEMPLATE).map(shared_name),
            generation: metadata.labels.get(keys::POD_GENERATION).and_then(|text| text.parse().ok()),
            task: Task::of(&pod).map(Box::new),
        };
        Row::new(view.name.clone(), &metadata.resource_version, view)
    }

    /// An installation changes thousands of operands' pods. A task's pod is different, since a node waits for its end.
    /// So is a driver that stops, whose successor may have to come from another DaemonSet.
    fn is_minor_change(&self, _before: Option<&Self>) -> bool {
        self.task.is_none() && !(self.driver.is_some() && self.terminating)
    }

    fn is_awaited(&self, snapshot: &Snapshot) -> bool {
        self.ready && snapshot.is_held_back(&self.node)
    }
}
