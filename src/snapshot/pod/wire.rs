//! The parts of a pod's JSON that any view reads. Every pod update is parsed, so short text stays off the heap.

use std::collections::BTreeMap;

use compact_str::CompactString;
use k8s_openapi::api::core::v1::NodeAffinity;
use k8s_openapi::jiff::Timestamp;
use serde::Deserialize;
use serde::de::IgnoredAny;

use crate::model::{Kind, Labels};
use crate::snapshot::object::Owner;

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Pod {
    pub metadata: Metadata,
    pub spec: Spec,
    pub status: Status,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Metadata {
    pub name: String,
    pub generate_name: String,
    pub namespace: String,
    pub uid: String,
    pub resource_version: CompactString,
    pub labels: Labels,
    pub annotations: Labels,
    pub owner_references: Vec<Owner>,
    pub creation_timestamp: CompactString,
    pub deletion_timestamp: Option<CompactString>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Spec {
    pub node_name: String,
    pub node_selector: Labels,
    pub runtime_class_name: CompactString,
    pub scheduler_name: CompactString,
    pub preemption_policy: CompactString,
    pub affinity: Affinity,
    pub init_containers: Vec<Container>,
    pub containers: Vec<Container>,
    pub volumes: Vec<Volume>,
    pub tolerations: Vec<Toleration>,
    pub resource_claims: Vec<IgnoredAny>,
    /// Kubernetes 1.35 names a pod's group in the first of these, and later releases in the second.
    pub workload_ref: Option<Box<WorkloadRef>>,
    pub scheduling_group: Option<Box<SchedulingGroup>>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct WorkloadRef {
    pub name: String,
    pub pod_group: String,
    pub pod_group_replica_key: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct SchedulingGroup {
    pub pod_group_name: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Toleration {
    pub key: CompactString,
    pub effect: CompactString,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Mount {
    pub name: CompactString,
    pub mount_path: CompactString,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Affinity {
    pub node_affinity: NodeAffinity,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Container {
    pub name: CompactString,
    pub image: String,
    pub env: Vec<Variable>,
    pub resources: Resources,
    pub volume_mounts: Vec<Mount>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Variable {
    pub name: CompactString,
    pub value: CompactString,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Resources {
    /// An extended resource cannot be requested without a limit, so this lists them all.
    pub limits: BTreeMap<String, String>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Volume {
    pub name: CompactString,
    pub empty_dir: Option<EmptyDir>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct EmptyDir {
    pub medium: CompactString,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Status {
    pub phase: CompactString,
    pub reason: CompactString,
    pub message: String,
    pub conditions: Vec<Condition>,
    pub init_container_statuses: Vec<ContainerStatus>,
    pub container_statuses: Vec<ContainerStatus>,
    pub start_time: Option<CompactString>,
    /// Set where the scheduler has made a claim for an extended resource. The spec lists no such claim.
    pub extended_resource_claim_status: Option<IgnoredAny>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Condition {
    /// The API server writes a time that is not set as null.
    pub last_transition_time: Option<CompactString>,
    pub r#type: CompactString,
    pub status: CompactString,
    pub message: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ContainerStatus {
    pub name: CompactString,
    pub ready: bool,
    pub restart_count: u32,
    pub state: State,
    pub last_state: State,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct State {
    pub waiting: Option<Waiting>,
    pub running: Option<IgnoredAny>,
    pub terminated: Option<Terminated>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Waiting {
    pub reason: CompactString,
    pub message: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Terminated {
    pub exit_code: i32,
    pub reason: CompactString,
    pub message: String,
}

impl Container {
    /// Whether it tells NVIDIA's runtime to give it no GPU. CUDA's images ask for all of them by default.
    pub fn hides_gpus(&self) -> bool {
        let variable = self.env.iter().rfind(|variable| variable.name == "NVIDIA_VISIBLE_DEVICES");
        variable.is_some_and(|variable| ["void", "none"].contains(&&*variable.value))
    }
}

impl Pod {
    /// In Unix seconds.
    pub fn created(&self) -> i64 {
        self.metadata.creation_timestamp.parse().map(Timestamp::as_second).unwrap_or_default()
    }

    pub fn has_finished(&self) -> bool {
        ["Succeeded", "Failed"].contains(&&*self.status.phase)
    }

    pub fn has_claims(&self) -> bool {
        !self.spec.resource_claims.is_empty() || self.status.extended_resource_claim_status.is_some()
    }

    /// Whether one of our resources owns it, as it owns a task's pod and those that the validator starts.
    pub fn works_for_us(&self) -> bool {
        self.controller().is_some_and(|owner| Kind::OURS.iter().any(|ours| ours.name() == owner.kind))
    }

    pub fn controller(&self) -> Option<&Owner> {
        self.metadata.owner_references.iter().find(|owner| owner.controller)
    }

    /// A pod whose DaemonSet was deleted with `--cascade=orphan` still belongs to the next one of that name.
    pub fn daemon_set(&self) -> Option<&str> {
        match self.controller() {
            Some(owner) => (owner.kind == "DaemonSet").then_some(&owner.name),
            None => {
                self.metadata.labels.get("pod-template-generation").and(self.metadata.generate_name.strip_suffix('-'))
            }
        }
    }

    /// Whether it tolerates a `NoSchedule` taint with this key.
    pub fn tolerates(&self, key: &str) -> bool {
        let is_for_it =
            |found: &Toleration| ["", key].contains(&&*found.key) && ["", "NoSchedule"].contains(&&*found.effect);
        self.spec.tolerations.iter().any(is_for_it)
    }

    /// Whether it selects its node on a deploy label that the driver manager pauses.
    pub fn is_operand(&self) -> bool {
        self.spec.node_selector.iter().any(|(key, _)| crate::model::keys::deploy::is_paused_for_upgrades(key))
    }

    pub fn all_containers(&self) -> impl Iterator<Item = &Container> {
        self.spec.init_containers.iter().chain(&self.spec.containers)
    }

    pub fn condition(&self, name: &str) -> Option<&Condition> {
        self.status.conditions.iter().find(|condition| condition.r#type == name)
    }

    /// The node that the pod runs on or, for a DaemonSet's pod that is not scheduled yet, is meant for.
    pub fn node(&self) -> Option<&str> {
        if !self.spec.node_name.is_empty() {
            return Some(&self.spec.node_name);
        }
        let required = self.spec.affinity.node_affinity.required_during_scheduling_ignored_during_execution.as_ref()?;
        let mut fields = required.node_selector_terms.iter().flat_map(|term| term.match_fields.iter().flatten());
        fields.find(|field| field.key == "metadata.name")?.values.as_ref()?.first().map(String::as_str)
    }
}
