//! Views of the objects that we apply or refer to.

use std::sync::{Arc, LazyLock};

use serde::Deserialize;
use serde_json::Value;

use super::daemon_set::DaemonSetView;
use super::{Content, WorkloadPod};
use super::{Row, View, profiles};
use crate::hash::fingerprint;
use crate::json::{Lean, Shallow, text};
use crate::mig;
use crate::model::keys;
use crate::model::selector::Selector;

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Owner {
    pub api_version: compact_str::CompactString,
    pub kind: String,
    pub name: String,
    pub uid: String,
    pub controller: bool,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Object {
    pub name: String,
    pub uid: String,
    pub owners: Vec<Owner>,
    pub terminating: bool,
    /// The keys of a ConfigMap's `data`, and of its `binaryData`.
    pub entries: Vec<String>,
    pub binary_entries: Vec<String>,
    pub content: Content,
    /// The MIG profiles in a ConfigMap.
    pub profiles: Option<Arc<mig::File>>,
    /// The entry `workflow` of a ConfigMap, which lists the conditions of AMD's remediation.
    pub workflow: Option<String>,
    /// The entries in the ConfigMap that the history is being added to.
    pub journal: Option<Arc<str>>,
    /// The object without status and bookkeeping. Null for most objects of others, since only their existence matters.
    pub body: Value,
    daemon_set: Option<Box<DaemonSetView>>,
    /// Whether a DaemonSet's controller has seen its latest spec.
    pub observed: bool,
    /// Whether all of a DaemonSet's pods have its latest template.
    pub rolled_out: bool,
    /// Whether a Deployment has a ready pod.
    pub available: bool,
    /// Whether the API server serves a CustomResourceDefinition's kind.
    pub established: bool,
}

impl Object {
    pub fn annotation(&self, key: &str) -> Option<&str> {
        self.body["metadata"]["annotations"][key].as_str()
    }

    pub fn fingerprint(&self) -> String {
        fingerprint(&self.body.to_string())
    }

    /// The view is empty if the object has no pod template.
    pub fn daemon_set(&self) -> &DaemonSetView {
        static NONE: LazyLock<DaemonSetView> = LazyLock::new(DaemonSetView::default);
        self.daemon_set.as_deref().unwrap_or(&NONE)
    }

    /// An annotation of a DaemonSet's pod template.
    pub fn template_annotation(&self, key: &str) -> Option<&str> {
        self.daemon_set().pod_annotations.get(key).map(String::as_str)
    }

    /// A DaemonSet's pod template as JSON, for comparing with ours.
    pub fn template(&self) -> &Value {
        &self.body["spec"]["template"]
    }
}

impl View for Object {
    type Wire = Lean;

    fn row(Lean(mut body): Lean) -> Row<Self> {
        let (metadata, status) = (&body["metadata"], &body["status"]);
        let version = text(&metadata["resourceVersion"]).to_owned();
        let count = |field: &str| status[field].as_i64().unwrap_or_default();
        let keys_of = |field: &str| body[field].as_object().into_iter().flat_map(|map| map.keys().cloned()).collect();
        let mut object = Self {
            name: text(&metadata["name"]).into(),
            uid: text(&metadata["uid"]).into(),
            owners: Vec::deserialize(&metadata["ownerReferences"]).unwrap_or_default(),
            terminating: !metadata["deletionTimestamp"].is_null(),
            entries: keys_of("data"),
            binary_entries: keys_of("binaryData"),
            content: Content::of(&body),
            profiles: profiles::of(&body),
            workflow: body["data"]["workflow"].as_str().map(String::from),
            journal: match text(&metadata["labels"][keys::upkeep::HISTORY]) {
                keys::upkeep::ARCHIVE => None,
                _ => body["data"][keys::upkeep::ENTRIES].as_str().map(Arc::from),
            },
            observed: count("observedGeneration") >= metadata["generation"].as_i64().unwrap_or_default(),
            rolled_out: count("updatedNumberScheduled") >= count("desiredNumberScheduled"),
            available: count("availableReplicas") > 0,
            established: status["conditions"]
                .as_array()
                .into_iter()
                .flatten()
                .any(|condition| condition["type"] == "Established" && condition["status"] == "True"),
            daemon_set: DaemonSetView::of(&body).map(Box::new),
            body: Value::Null,
        };
        // List items carry no `kind`, so DaemonSets, RuntimeClasses, Namespaces and Modules are known by their fields.
        let is_read_whoever_owns_it = ["/spec/template", "/handler", "/status/phase", "/spec/moduleLoader"]
            .iter()
            .any(|path| body.pointer(path).is_some());
        if is_read_whoever_owns_it || metadata["annotations"][keys::COMPONENT].is_string() {
            remove(&mut body, &["apiVersion", "kind", "status"]);
            remove(&mut body["metadata"], &["managedFields", "resourceVersion", "generation"]);
            object.body = body;
        }
        Row::new(object.name.clone(), &version, object)
    }
}

fn remove(value: &mut Value, fields: &[&str]) {
    if let Some(map) = value.as_object_mut() {
        map.retain(|field, _| !fields.contains(&field.as_str()));
    }
}

/// An Event that says why a DaemonSet could not create a pod, as when Pod Security Admission refuses it.
#[derive(Clone, Debug, PartialEq)]
pub struct CreateFailure {
    pub daemon_set_uid: String,
    pub message: String,
}

impl View for CreateFailure {
    type Wire = Shallow;

    fn row(Shallow(event): Shallow) -> Row<Self> {
        // The message starts with the pod's name, which differs at each attempt.
        let message = event["message"].as_str().unwrap_or_default();
        let cause = message
            .split_once("\" is ")
            .or_else(|| message.split_once("Error creating: "))
            .map_or(message, |(_, cause)| cause);
        let view = Self { daemon_set_uid: text(&event["involvedObject"]["uid"]).into(), message: cause.into() };
        Row::new(text(&event["metadata"]["name"]), text(&event["metadata"]["resourceVersion"]), view)
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct DisruptionBudget {
    pub namespace: String,
    pub name: String,
    pub generation: i64,
    /// How many of its pods may go now.
    pub allowed: usize,
    /// A budget without a selector covers no pod.
    selector: Option<Selector>,
}

impl DisruptionBudget {
    pub fn covers(&self, pod: &WorkloadPod) -> bool {
        pod.namespace == self.namespace && self.selector.as_ref().is_some_and(|selector| selector.matches(&pod.labels))
    }
}

impl View for DisruptionBudget {
    type Wire = Shallow;

    fn row(Shallow(budget): Shallow) -> Row<Self> {
        let (metadata, status) = (&budget["metadata"], &budget["status"]);
        let view = Self {
            namespace: text(&metadata["namespace"]).into(),
            name: text(&metadata["name"]).into(),
            generation: status["observedGeneration"].as_i64().unwrap_or_default(),
            allowed: usize::deserialize(&status["disruptionsAllowed"]).unwrap_or_default(),
            selector: Selector::of_object(&budget["spec"]["selector"]),
        };
        Row::new(format!("{}/{}", view.namespace, view.name), text(&metadata["resourceVersion"]), view)
    }
}
