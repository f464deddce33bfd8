//! Tries the evictions of several pods out before any is made. If an admission policy or a webhook refused one, the
//! others would have lost their work for nothing.

use super::eviction::leaves_by_itself;
use crate::model::{Action, Change, Key, Kind};
use crate::plan::status::{Asked, Wait};
use crate::plan::{Pass, Purpose};
use crate::snapshot::WorkloadPod;

/// The answer is kept apart from those to other writes to the pod.
fn key(pod: &WorkloadPod) -> Key {
    Key::new(Kind::Pod, format!("{}/eviction", pod.path()))
}

fn ask(pass: &mut Pass, pod: &WorkloadPod) {
    let change = Change::RehearseEviction { uid: pod.uid.clone() };
    pass.plan.actions.push(Action::new(key(pod), change, "its node is to be drained"));
}

/// Says whether the API server has answered for all these pods.
pub fn is_answered(pass: &mut Pass, pods: &[&WorkloadPod]) -> bool {
    let mut is_answered = true;
    for pod in pods.iter().filter(|pod| !leaves_by_itself(pod)) {
        pass.plan.rehearsals.insert(key(pod));
        if pass.purpose == Purpose::Act && !pass.snapshot.rehearsed.contains(&key(pod)) {
            ask(pass, pod);
            is_answered &= pass.snapshot.rejections.contains_key(&key(pod));
        }
    }
    is_answered
}

/// The wait for a pod whose eviction has been refused. That is tried again for as long as the node waits.
///
/// A passing refusal counts only for a job's pod. KubeVirt gives one for a machine until a real eviction has moved it.
pub fn refusal(pass: &mut Pass, pods: &[&WorkloadPod]) -> Option<Wait> {
    let rejections = &pass.snapshot.rejections;
    let (pod, refusal) =
        pods.iter().filter(|pod| !rejections.is_empty() && !leaves_by_itself(pod)).find_map(|pod| {
            let is_job = pass.gpu_users.includes_for_any_vendor(&pod.usage) || pod.gang.is_some();
            Some((pod, rejections.get(&key(pod)).filter(|refusal| refusal.lasting || is_job)?))
        })?;
    ask(pass, pod);
    Some(Wait::asked(
        Asked::UnevictablePod,
        format!("pod {} to go: its eviction is refused: {}", pod.path(), refusal.message),
    ))
}
