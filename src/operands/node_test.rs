//! The pod that tests a node's GPUs.

use k8s_openapi::api::core::v1 as core;
use serde_json::{Value, json};

use super::image::Image;
use super::maintenance::Runner;
use super::pod::Pod;
use super::volume::Volume;
use super::{Invalid, Manifest, Settings, reboot};
use crate::api::{NodeTest, TaskContainer};
use crate::json::merge;

/// What a test runs.
#[derive(Clone, Debug)]
pub enum Program {
    Container(TaskContainer),
    /// A level of `dcgmi diag`.
    Diagnostics(i32),
    /// A test case of AMD's runner.
    Amd(Value),
}

/// How a test's pod comes to its node.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Seat {
    /// The node takes no jobs, so the pod is put there.
    Reserved,
    /// The pod goes through the scheduler, which gives its GPUs to any job that wants them. Were it put on the node, a job
    /// that is bound in the same instant could be refused by the kubelet.
    Borrowed,
}

impl Runner<'_> {
    pub fn images_of(self, tests: &[NodeTest]) -> impl Iterator<Item = Result<Image, Invalid>> {
        tests.iter().filter_map(move |test| Some(self.image(test.container.as_ref()?)))
    }

    /// `run` tells the pod from the node's earlier ones.
    pub fn test(&self, spec: &TaskContainer, node: &str, run: &str) -> Result<Pod, Invalid> {
        // NCCL needs more shared memory than a container has by default.
        let memory = core::EmptyDirVolumeSource { medium: Some("Memory".into()), size_limit: None };
        let shared = Volume::custom(core::Volume { name: "shm".into(), empty_dir: Some(memory), ..Default::default() });
        let container = self.container("test", spec)?.mount(shared.at("/dev/shm"));
        let pod = reboot::single_try("gpu", "test", self.account, node, run, container);
        Ok(pod.spec(|spec| spec.automount_service_account_token = Some(false)))
    }
}

/// Has a test's pod request these devices, each as a resource and its count.
pub fn seat(mut pod: Manifest, seat: Seat, devices: &[(&str, u32)], settings: &Settings) -> Manifest {
    let spec = &mut pod.body["spec"];
    let limits: Value = devices.iter().map(|(resource, count)| (*resource, count.to_string())).collect();
    let own = json!({"resources": {"limits": limits}, "terminationMessagePolicy": "FallbackToLogsOnError"});
    merge(&mut spec["containers"][0], &own);
    // With no grace the pod would be gone before its container, and the kubelet would refuse the job that follows.
    spec["terminationGracePeriodSeconds"] = json!(1);
    // Only the scheduler allocates a claim.
    if seat == Seat::Borrowed || spec["resourceClaims"].is_array() {
        let field = json!({"key": "metadata.name", "operator": "In", "values": [spec["nodeName"]]});
        let terms = json!({"nodeSelectorTerms": [{"matchFields": [field]}]});
        let affinity = json!({"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": terms}});
        merge(spec, &json!({"nodeName": null, "affinity": affinity}));
    }
    if seat == Seat::Borrowed {
        // The chart makes it, below any job's and below the -10 under which Cluster Autoscaler ignores a pod.
        spec["priorityClassName"] = json!(format!("{}-test", settings.cluster_name()));
        let annotations = json!({"cluster-autoscaler.kubernetes.io/safe-to-evict": "true"});
        merge(&mut pod.body["metadata"], &json!({"annotations": annotations}));
    }
    pod
}
