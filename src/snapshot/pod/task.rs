//! A pod that runs to an end.

use super::trouble::PULL_ERRORS;
use super::wire::{ContainerStatus, Pod};
use crate::model::{Kind, keys};
use crate::operands::pull;

const MODULE_LABEL: &str = "kmm.node.kubernetes.io/module.name";
/// The labels that mark a pod of KMM's that builds or signs, upstream and in AMD's fork.
const BUILD_LABELS: [(&str, [&str; 2]); 2] = [
    ("kmm.node.kubernetes.io/resource-type", ["BuildImage", "SignImage"]),
    ("kmm.node.kubernetes.io/pod-type", ["build", "sign"]),
];

#[derive(Clone, Debug, PartialEq)]
pub struct Task {
    /// The name of the resource that it works for.
    pub owner: String,
    /// Whether it builds or signs a driver for KMM. Any other task is ours.
    pub is_build: bool,
    pub is_test: bool,
    pub is_reboot: bool,
    pub ending: Option<Ending>,
    /// Whether the whole pod has ended. A sidecar that a webhook has added may outlive the task.
    pub has_stopped: bool,
    /// The termination message of its container, or else an exit code other than 0.
    pub last_words: Box<str>,
    /// The pull's progress, if the task is to pull images.
    pub pull: Option<Pulling>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Pulling {
    UnderWay,
    /// The message names the image and the registry's answer.
    Failing(String),
    Done,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Ending {
    Succeeded,
    /// Its program has failed.
    Failed,
    /// Its program could not be found or started.
    Unstartable,
    /// Its kubelet has refused, evicted or killed it, or has lost its containers in a reboot.
    Lost,
}

impl Task {
    pub(super) fn of(pod: &Pod) -> Option<Self> {
        let labels = &pod.metadata.labels;
        let is_build =
            BUILD_LABELS.iter().any(|(key, values)| labels.get(key).is_some_and(|found| values.contains(&found)));
        let is_pull = labels.get(keys::TASK) == Some(pull::TASK);
        let is_ours = |kind: &str| {
            kind == Kind::DeviceConfig.name()
                || (labels.get(keys::TASK).is_some() && Kind::OURS.iter().any(|ours| ours.name() == kind))
        };
        let owner = match is_build {
            true => labels.get(MODULE_LABEL)?,
            false => &pod.controller().filter(|owner| is_ours(&owner.kind))?.name,
        };
        let end = own_containers(pod).find_map(|container| container.state.terminated.as_ref());
        let last_words = match end {
            None if let Some(init) = failed_init(pod) => format!("its init container {} has failed", init.name).into(),
            Some(end) if end.message.trim().is_empty() && end.exit_code != 0 => {
                format!("exit code {}", end.exit_code).into()
            }
            end => end.map_or("", |end| end.message.trim()).into(),
        };
        let (ending, pull) = (ending(pod, is_build), is_pull.then(|| pulling(pod)));
        let has_stopped = ["Succeeded", "Failed"].contains(&pod.status.phase.as_str());
        let (is_test, is_reboot) = (is_test(pod), labels.get(keys::TASK) == Some("reboot"));
        Some(Self { owner: owner.into(), is_build, is_test, is_reboot, ending, has_stopped, last_words, pull })
    }

    /// The end of what its container has said, on one line.
    pub fn last_lines(&self) -> String {
        let tail =
            &self.last_words[self.last_words.ceil_char_boundary(self.last_words.len().saturating_sub(LONGEST_TAIL))..];
        tail.split_whitespace().collect::<Vec<_>>().join(" ")
    }
}

const LONGEST_TAIL: usize = 300;
/// The exit codes of a shell that cannot run or find a program, and of a runtime that cannot start one.
const NOT_STARTED: [i32; 3] = [126, 127, 128];
const UNKNOWN: &str = "ContainerStatusUnknown";
/// The exit codes of a program that SIGKILL or SIGTERM has ended.
const KILLED: [i32; 2] = [137, 143];

/// A kubelet pulls a container's image first, so any fault but a pull error shows that the image is there.
fn pulling(pod: &Pod) -> Pulling {
    let statuses = &pod.status.container_statuses;
    let failing = statuses.iter().find_map(|container| {
        let waiting = container.state.waiting.as_ref().filter(|waiting| PULL_ERRORS.contains(&&*waiting.reason))?;
        let image = &pod.spec.containers.iter().find(|spec| spec.name == container.name)?.image;
        // While it backs off, a kubelet repeats the last answer behind these words.
        let answer = waiting.message.trim_start_matches(&format!("Back-off pulling image {image:?}"));
        let answer =
            PULL_ERRORS.iter().fold(answer, |answer, error| answer.trim_start_matches(": ").trim_start_matches(error));
        let answer = answer.trim_start_matches(": ");
        Some(format!("the image {image} cannot be pulled{}{answer}", if answer.is_empty() { "" } else { ": " }))
    });
    let has_image = |container: &ContainerStatus| match (&container.state.waiting, &container.state.terminated) {
        (Some(waiting), _) => !["", "ContainerCreating", "PodInitializing", UNKNOWN].contains(&&*waiting.reason),
        (_, Some(end)) => end.reason != UNKNOWN,
        _ => container.state.running.is_some(),
    };
    let is_done = statuses.len() == pod.spec.containers.len() && statuses.iter().all(has_image);
    failing.map_or(if is_done { Pulling::Done } else { Pulling::UnderWay }, Pulling::Failing)
}

fn is_test(pod: &Pod) -> bool {
    pod.metadata.labels.get(keys::TASK) == Some("test")
}

/// The container of a task that is tried only once, which has the task's name, if a webhook has put others beside it.
fn beside_sidecars(pod: &Pod) -> Option<&ContainerStatus> {
    let task = pod.metadata.labels.get(keys::TASK).filter(|task| ["test", "run", "reset"].contains(task))?;
    let all = &pod.status.container_statuses;
    all.iter().find(|container| container.name == task && all.len() > 1)
}

fn failed_init(pod: &Pod) -> Option<&ContainerStatus> {
    let has_failed = |init: &&ContainerStatus| init.state.terminated.as_ref().is_some_and(|end| end.exit_code != 0);
    let has_run = own_containers(pod).any(|container| container.state.terminated.is_some());
    if has_run { None } else { pod.status.init_container_statuses.iter().find(has_failed) }
}

fn own_containers(pod: &Pod) -> impl Iterator<Item = &ContainerStatus> {
    beside_sidecars(pod).map_or(&pod.status.container_statuses[..], std::slice::from_ref).iter()
}

fn ending(pod: &Pod, is_build: bool) -> Option<Ending> {
    let status = &pod.status;
    let phase = match beside_sidecars(pod).and_then(|container| container.state.terminated.as_ref()) {
        Some(end) if end.exit_code == 0 => "Succeeded",
        Some(_) => "Failed",
        None => &status.phase,
    };
    let has_lost_a_container = own_containers(pod).any(|container| {
        container.state.waiting.as_ref().is_some_and(|waiting| waiting.reason == UNKNOWN)
            || container
                .state
                .terminated
                .as_ref()
                .is_some_and(|end| [UNKNOWN, "Unknown"].contains(&end.reason.as_str()))
    });
    let has_ended_with = |codes: &[i32]| {
        let mut ends = own_containers(pod).filter_map(|container| container.state.terminated.as_ref());
        !is_build && ends.any(|end| codes.contains(&end.exit_code))
    };
    match phase {
        // A test that a shutdown has cut short may still exit with 0.
        "Succeeded" if is_test(pod) && !status.reason.is_empty() => Some(Ending::Lost),
        "Succeeded" => Some(Ending::Succeeded),
        "Failed" if has_lost_a_container || has_ended_with(&KILLED) || !status.reason.is_empty() => Some(Ending::Lost),
        "Failed" if has_ended_with(&NOT_STARTED) || (!is_build && failed_init(pod).is_some()) => {
            Some(Ending::Unstartable)
        }
        "Failed" => Some(Ending::Failed),
        // The kubelet starts a container of ours again by itself.
        _ => (is_build && has_lost_a_container).then_some(Ending::Lost),
    }
}
