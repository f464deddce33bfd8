//! The view that tells what emptying a pod's node would cost. It is kept for every pod that may use a GPU.

use super::{Controller, Protection, Usage, WorkloadPod, wire};
use crate::snapshot::{Row, Vendor, View};

#[derive(Clone, Debug, PartialEq)]
pub struct Job {
    /// How many GPUs, or parts of one, it requests. A resource claim counts as one, and so does a pod that requests none.
    pub size: u32,
    /// Whether it requests GPUs as a resource, and does not only claim or mount them.
    pub has_request: bool,
    /// Whose GPUs it waits for, if it has no node and its scheduler would not preempt a test for it.
    pub in_line_for: Option<Vendor>,
    /// Its `node` is also empty if it has ended, or belongs to the GPUs' own software.
    pub pod: WorkloadPod,
}

impl View for Job {
    type Wire = wire::Pod;

    fn row(pod: wire::Pod) -> Row<Self> {
        let limits = pod.spec.containers.iter().flat_map(|container| &container.resources.limits);
        let counts = limits.filter(|(name, _)| Vendor::of_resource(name).is_some());
        let has_request = counts.clone().any(|(_, count)| count != "0");
        let claims = pod.spec.resource_claims.len().try_into().unwrap_or(u32::MAX);
        let size = counts.filter_map(|(_, count)| count.parse().ok()).fold(claims, u32::saturating_add).max(1);
        let may_preempt =
            ["", "default-scheduler"].contains(&&*pod.spec.scheduler_name) && pod.spec.preemption_policy != "Never";
        let is_ours = pod.works_for_us();
        let Row { key, version, view: mut pod } = WorkloadPod::row(pod);
        let is_job = !pod.finished
            && !is_ours
            && !matches!(pod.usage.controller, Controller::Operand | Controller::ComputeDomain);
        let is_in_line = is_job && pod.node.is_empty() && !pod.usage.terminating && !may_preempt;
        let in_line_for = pod.usage.gpus.first().copied().filter(|_| is_in_line);
        // A pod that waits for a node uses no GPU yet, but it protects the rest of its job.
        if pod.node.is_empty() || !is_job {
            (pod.usage.gpus, pod.usage.claimant, pod.usage.runtime_class) = Default::default();
        }
        if !is_job {
            (pod.node, pod.usage.protection, pod.told) = ("".into(), Protection::None, None);
        }
        Row { key, version, view: Self { size, has_request, in_line_for, pod } }
    }

    fn is_kept(&self) -> bool {
        let Usage { gpus, claimant, runtime_class, protection, .. } = &self.pod.usage;
        let may_use_gpu = !gpus.is_empty() || claimant.is_some() || runtime_class.is_some();
        may_use_gpu || *protection != Protection::None || self.pod.told.is_some() || self.in_line_for.is_some()
    }

    fn is_minor_change(&self, _before: Option<&Self>) -> bool {
        true
    }
}
