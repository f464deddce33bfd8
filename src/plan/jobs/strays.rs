//! Jobs whose Node has been deleted while its machine runs on. Its kubelet registers it again, without our labels, and
//! its pods are still there unless Kubernetes' garbage collector has come for them, which takes about a minute.

use crate::model::keys::{GPU_PRESENT, amd};
use crate::plan::Pass;
use crate::snapshot::{Job, Node};

/// How long a node that has registered may take to be found as a GPU node, and its agent to report.
const DISCOVERY_SECONDS: i64 = 900;

pub fn has_just_registered(pass: &mut Pass, node: &Node, after: i64) -> bool {
    node.created > after && !pass.has_come(node.created.saturating_add(DISCOVERY_SECONDS))
}

/// Whether the job runs on a machine that no plan has in view. `pass` must have every node.
pub fn is_stray(pass: &mut Pass, job: &Job) -> bool {
    let is_unknown = |node: &Node| node.labels.get(GPU_PRESENT).is_none() && node.labels.get(amd::OWNER).is_none();
    let node = pass.snapshot.nodes.get(&job.pod.node);
    !job.pod.node.is_empty()
        && node.is_none_or(|node| is_unknown(node) && has_just_registered(pass, node, job.pod.created))
}

pub fn has_any(pass: &mut Pass) -> bool {
    let mut jobs = pass.snapshot.jobs.iter().flat_map(|jobs| jobs.values());
    let has_any = jobs.any(|job| pass.gpu_users.includes_for_any_vendor(&job.pod.usage) && is_stray(pass, job));
    pass.plan.watch_jobs |= has_any;
    has_any
}
