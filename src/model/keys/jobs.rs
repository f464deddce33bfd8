//! The keys through which the operator talks to jobs and to their schedulers.

/// A pod's label: the pods of a namespace with one value are one job. On an Event, an annotation: the job's name.
pub const JOB: &str = "gpu-operator/job";
/// On an Event about a job: the node that it concerns.
pub const NODE: &str = "gpu-operator/node";
/// On a pod: when its job will be evicted, in RFC 3339.
pub const EVICTION_TIME: &str = "gpu-operator/eviction-time";
/// On a pod, with the value `true`: it need not be given the rest of its notice.
pub const READY: &str = "gpu-operator/ready-for-eviction";
/// On a pod: what its node waits to be emptied for.
pub const PLANNED: &str = "gpu-operator/planned-work";
/// The key of the `PreferNoSchedule` taint on a node that waits for planned work.
pub const STEERING_TAINT: &str = "gpu-operator/pending-work";

/// The reasons of the Events that a job gets.
pub mod reason {
    pub const PLANNED: &str = "GPUWorkPlanned";
    pub const CANCELLED: &str = "GPUWorkCancelled";
    pub const DONE: &str = "GPUWorkDone";
    pub const NOTICE: &str = "GPUEvictionNotice";
    pub const NOTICE_WITHDRAWN: &str = "GPUEvictionWithdrawn";
    pub const EVICTION: &str = "GPUEviction";
    pub const SICK: &str = "GPUUnhealthy";
}

/// Slinky runs each Slurm node as a pod.
pub mod slinky {
    pub const PREFIX: &str = "nodeset.slinky.slurm.net/";
    /// A pod's label, with the value `true` while Slurm runs a job in it.
    pub const BUSY: &str = "nodeset.slinky.slurm.net/pod-protect";
    /// On a cordoned node: the reason that Slurm shows for its drain.
    pub const CORDON_REASON: &str = "nodeset.slinky.slurm.net/node-cordon-reason";
    /// On a node, with the value `true`: its cordon and `CORDON_REASON` are ours.
    pub const OWN_CORDON: &str = "gpu-operator/slurm-cordon";
}
