//! A node whose reboot has begun goes down whatever becomes of the cause that asked for it, or of the node's records.

use super::maintenance::Crew;
use crate::plan::Pass;
use crate::plan::disruption::{Cause, Next};
use crate::plan::node::Draft;
use crate::plan::queue::Queue;
use crate::snapshot::OperandPod;

const CAUSE: Cause = Cause { rank: 10, name: "shutdown" };
/// How long a node may go on reporting that it is ready once its reboot has begun.
pub const SHUTDOWN_SECONDS: i64 = 120;

pub fn has_started(pod: &OperandPod) -> bool {
    pod.ready || pod.task.as_ref().is_some_and(|task| task.ending.is_some())
}

/// Keeps each node from being released that is about to go down.
pub fn request<'a>(pass: &mut Pass<'a>, queue: &mut Queue<'a>, crew: &Crew, drafts: &[Draft<'a>]) {
    let is_reboot =
        |pod: &&OperandPod| pod.task.as_ref().is_some_and(|task| task.is_reboot && task.owner == crew.owner);
    for pod in pass.snapshot.pods.values().filter(is_reboot).filter(|pod| has_started(pod) && !pod.terminating) {
        let Some(draft) = drafts.iter().find(|draft| draft.node.name == pod.node) else { continue };
        let is_of_this_boot = (crew.reboot)(&pod.node, &draft.node.boot_id).is_ok_and(|it| it.key.name == pod.name);
        if is_of_this_boot
            && draft.disruption(crew.vendor).is_some()
            && !pass.has_come(pod.since.max(pod.created.as_second()).saturating_add(SHUTDOWN_SECONDS))
        {
            pass.tasks.insert(pod.name.to_string());
            queue.request(draft, crew.vendor, CAUSE, Next::Await("the node to reboot".into()));
        }
    }
}
