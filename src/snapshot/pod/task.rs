//! A pod that runs to an end.

use super::wire::Pod;
use crate::model::Kind;

const MODULE_LABEL: &str = "kmm.node.kubernetes.io/module.name";
/// The labels that mark a pod of KMM's that builds or signs, upstream and in AMD's fork.
const BUILD_LABELS: [(&str, [&str; 2]); 2] = [
    ("kmm.node.kubernetes.io/resource-type", ["BuildImage", "SignImage"]),
    ("kmm.node.kubernetes.io/pod-type", ["build", "sign"]),
];

#[derive(Clone, Debug, PartialEq)]
pub struct Task {
    /// The name of the DeviceConfig that it works for.
    pub owner: String,
    /// Whether it is KMM's, and not ours.
    pub is_build: bool,
    pub ending: Option<Ending>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Ending {
    Succeeded,
    /// Its program has failed.
    Failed,
    /// Its kubelet has refused or evicted it, or has lost its containers in a reboot.
    Lost,
}

impl Task {
    pub(super) fn of(pod: &Pod) -> Option<Self> {
        let labels = &pod.metadata.labels;
        let is_build =
            BUILD_LABELS.iter().any(|(key, values)| labels.get(key).is_some_and(|found| values.contains(&found)));
        let owner = match is_build {
            true => labels.get(MODULE_LABEL)?,
            false => &pod.controller().filter(|owner| owner.kind == Kind::DeviceConfig.name())?.name,
        };
        Some(Self { owner: owner.into(), is_build, ending: ending(pod, is_build) })
    }
}

fn ending(pod: &Pod, is_build: bool) -> Option<Ending> {
    const UNKNOWN: &str = "ContainerStatusUnknown";
    let status = &pod.status;
    let has_lost_a_container = status.container_statuses.iter().any(|container| {
        container.state.waiting.as_ref().is_some_and(|waiting| waiting.reason == UNKNOWN)
            || container
                .state
                .terminated
                .as_ref()
                .is_some_and(|end| [UNKNOWN, "Unknown"].contains(&end.reason.as_str()))
    });
    match status.phase.as_str() {
        "Succeeded" => Some(Ending::Succeeded),
        "Failed" if has_lost_a_container || !status.reason.is_empty() => Some(Ending::Lost),
        "Failed" => Some(Ending::Failed),
        // The kubelet starts a container of ours again by itself.
        _ => (is_build && has_lost_a_container).then_some(Ending::Lost),
    }
}
