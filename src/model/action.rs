//! What a plan asks for, as data.

use std::collections::BTreeMap;

use litemap::LiteMap;
use serde_json::{Value, json};

use super::{Event, Key, Kind, Taint, keys};

#[derive(Clone, Debug, PartialEq)]
pub struct Action {
    /// A pod's name is `namespace/name`.
    pub key: Key,
    pub change: Change,
    pub reason: String,
    /// Published once the change is made.
    pub events: Vec<Event>,
}

#[derive(Clone, Debug, PartialEq, Hash)]
pub enum Change {
    /// Server-side apply.
    Apply(Value),
    /// The same as a dry run, which shows whether the API server would admit the object.
    Rehearse(Value),
    /// Takes over the fields of NVIDIA's operator in an object that we have not applied yet, and then applies it.
    TakeOver(Value),
    /// A merge patch of an adopted object or of a resource, which fails if the object has changed since `version`.
    Amend {
        version: u64,
        patch: Value,
    },
    /// A merge patch of an object that is not ours, which fails if the object has changed since `version`.
    Patch {
        version: u64,
        edit: Edit,
    },
    /// Sets annotations of a workload's pod, or with `None` removes them.
    Annotate {
        uid: String,
        annotations: BTreeMap<&'static str, Option<String>>,
    },
    Delete {
        uid: String,
    },
    /// `budgets` describes the disruption budgets in the pod's namespace. When they change, a refused eviction may
    /// succeed.
    Evict {
        uid: String,
        budgets: String,
        grace_seconds: Option<i64>,
    },
    /// An eviction as a dry run. The key's name ends in `/eviction`.
    RehearseEviction {
        uid: String,
    },
    /// Sets one of a node's conditions, and leaves the others.
    Condition(Value),
    /// Replaces the status of one of our resources.
    Status {
        uid: String,
        status: Value,
    },
}

/// Values to set, or with `None` to remove. The start of a rollout has a few for every node, for which a tree is too large.
pub type Changes = LiteMap<String, Option<String>>;

#[derive(Clone, Debug, Default, PartialEq, Hash)]
pub struct Edit {
    pub labels: Changes,
    pub annotations: Changes,
    pub unschedulable: Option<bool>,
    /// Replaces the node's whole list of taints.
    pub taints: Option<Vec<Taint>>,
}

impl Edit {
    pub fn label(mut self, key: &str, value: Option<&str>) -> Self {
        self.labels.insert(key.into(), value.map(String::from));
        self
    }

    pub fn annotation(mut self, key: &str, value: Option<&str>) -> Self {
        self.annotations.insert(key.into(), value.map(String::from));
        self
    }

    pub fn merge_patch(&self) -> Value {
        let [labels, annotations] = [&self.labels, &self.annotations].map(BTreeMap::from_iter);
        let mut patch = json!({"metadata": {"labels": labels, "annotations": annotations}});
        if let Some(unschedulable) = self.unschedulable {
            patch["spec"] = json!({"unschedulable": unschedulable.then_some(true)});
        }
        if let Some(taints) = &self.taints {
            patch["spec"]["taints"] = json!(taints);
        }
        patch
    }
}

impl Action {
    pub fn new(key: Key, change: Change, reason: impl Into<String>) -> Self {
        Self { key, change, reason: reason.into(), events: Vec::new() }
    }

    pub fn is_status(&self) -> bool {
        matches!(self.change, Change::Status { .. })
    }

    /// Whether the action does nothing but store the count of a node's GPUs.
    pub fn only_counts(&self) -> bool {
        let Change::Patch { edit: Edit { labels, annotations, unschedulable: None, taints: None }, .. } = &self.change
        else {
            return false;
        };
        labels.is_empty() && annotations.keys().all(|key| keys::COUNT.contains(&key.as_str()))
    }

    /// Whether the action could take a pod away. Any write to a node counts, since a changed label can do that too.
    pub fn can_disturb(&self) -> bool {
        matches!(self.change, Change::Delete { .. } | Change::Evict { .. }) || self.key.kind == Kind::Node
    }

    /// Actions of one stage may run together, but only after those of earlier stages: a binding needs its role, a pod
    /// its account, and a pod or a claim with admin access its namespace's labels.
    pub fn stage(&self) -> u8 {
        match (matches!(self.change, Change::Apply(_) | Change::TakeOver(_)), self.key.kind) {
            (true, Kind::RoleBinding | Kind::ClusterRoleBinding | Kind::ResourceClaimTemplate) => 1,
            (true, Kind::DaemonSet | Kind::Deployment) => 2,
            (true, _) | (_, Kind::Namespace) => 0,
            _ => 3,
        }
    }
}
