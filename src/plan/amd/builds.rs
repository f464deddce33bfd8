//! KMM's pods that build and sign a driver's image. KMM starts no other while one that has failed exists.

use super::driver::COMPONENT;
use crate::plan::Pass;
use crate::plan::status::{Place, Reason, Report};
use crate::snapshot::{Ending, Task};

/// Deletes a pod that its node has lost, which makes KMM try again, and names one whose build has failed.
pub fn plan(pass: &mut Pass, module: &str, report: &mut Report) {
    let snapshot = pass.snapshot;
    for pod in snapshot.pods.values() {
        let Some(Task { is_build: true, owner, ending, .. }) = pod.task.as_deref() else { continue };
        let is_node_ready = snapshot.nodes.get(&pod.node).is_none_or(|node| node.ready);
        let problem = match ending {
            _ if owner != module => continue,
            Some(Ending::Succeeded) => continue,
            _ if !is_node_ready => "KMM's build waits for its node to be ready or deleted",
            Some(Ending::Lost) => {
                if !pod.terminating {
                    pass.delete_pod(pod, "its node has lost it");
                }
                "KMM's build was lost, and starts again once the pod has gone"
            }
            Some(Ending::Failed | Ending::Unstartable) => {
                "KMM's build has failed; read its log, and delete the pod to try again"
            }
            None => continue,
        };
        let place = Place { component: COMPONENT, node: &pod.node, pod: &pod.name };
        report.block(Reason::DriverBuildFailed, place, || problem.into());
    }
}

pub fn is_running(pass: &Pass, module: &str) -> bool {
    let mut tasks = pass.snapshot.pods.values().filter_map(|pod| pod.task.as_deref());
    tasks.any(|task| task.is_build && task.owner == module && task.ending.is_none())
}
