//! The views of a Maintenance, and of the NodeMaintenance with which other operators ask for a node.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use k8s_openapi::jiff::Timestamp;
use serde::Deserialize;
use serde_json::Value;

use super::{Row, View};
use crate::api::{MaintenanceSpec, MaintenanceStatus};
use crate::json::{Shallow, items, text};

fn created(metadata: &Value) -> i64 {
    // A manifest that is only previewed has no time yet, and concerns every node that there is.
    text(&metadata["creationTimestamp"]).parse().map_or(i64::MAX, Timestamp::as_second)
}

#[derive(Clone, Debug, PartialEq)]
pub struct Maintenance {
    pub name: String,
    pub uid: String,
    pub generation: i64,
    /// In Unix seconds.
    pub created: i64,
    /// A deletion that waits for someone's finalizer ends the maintenance too.
    pub terminating: bool,
    pub spec: Result<MaintenanceSpec, String>,
    pub status: MaintenanceStatus,
}

impl View for Maintenance {
    type Wire = Shallow;

    fn row(Shallow(body): Shallow) -> Row<Self> {
        let (metadata, spec) = (&body["metadata"], serde_path_to_error::deserialize(&body["spec"]));
        let view = Self {
            name: text(&metadata["name"]).into(),
            uid: text(&metadata["uid"]).into(),
            generation: metadata["generation"].as_i64().unwrap_or_default(),
            created: created(metadata),
            terminating: !metadata["deletionTimestamp"].is_null(),
            spec: spec.map_err(|error| format!("spec cannot be read: {error}")),
            status: MaintenanceStatus::deserialize(&body["status"]).unwrap_or_default(),
        };
        Row::new(view.name.clone(), text(&metadata["resourceVersion"]), view)
    }

    fn is_minor_change(&self, before: Option<&Self>) -> bool {
        before.is_some_and(|before| *before == Self { status: before.status.clone(), ..self.clone() })
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct NodeMaintenance {
    /// Its `namespace/name`.
    pub path: String,
    pub uid: String,
    pub generation: i64,
    /// In Unix seconds.
    pub created: i64,
    pub finalizers: Vec<String>,
    pub terminating: bool,
    pub requestor: String,
    pub has_further_requestors: bool,
    pub node: String,
    pub drains: bool,
    /// The selector of the pods that may finish first, and for how many seconds unless that is 0.
    pub awaited: (String, i64),
    pub conditions: Vec<Condition>,
}

impl NodeMaintenance {
    pub fn has_failed(&self) -> bool {
        self.conditions.iter().any(|found| found.type_ == "RequestorFailed" && found.status == "True")
    }

    /// A deleted request keeps its node while another requestor is at work there, or one has left it broken.
    pub fn is_over(&self) -> bool {
        self.terminating && !self.has_further_requestors && !self.has_failed()
    }
}

impl View for NodeMaintenance {
    type Wire = Shallow;

    fn row(Shallow(body): Shallow) -> Row<Self> {
        let (metadata, spec) = (&body["metadata"], &body["spec"]);
        let awaited = &spec["waitForPodCompletion"];
        let view = Self {
            path: format!("{}/{}", text(&metadata["namespace"]), text(&metadata["name"])),
            uid: text(&metadata["uid"]).into(),
            generation: metadata["generation"].as_i64().unwrap_or_default(),
            created: created(metadata),
            finalizers: Vec::deserialize(&metadata["finalizers"]).unwrap_or_default(),
            terminating: !metadata["deletionTimestamp"].is_null(),
            requestor: text(&spec["requestorID"]).into(),
            has_further_requestors: items(&spec["additionalRequestors"]).next().is_some(),
            node: text(&spec["nodeName"]).into(),
            drains: spec["drainSpec"].is_object(),
            awaited: (text(&awaited["podSelector"]).into(), awaited["timeoutSeconds"].as_i64().unwrap_or_default()),
            conditions: Vec::deserialize(&body["status"]["conditions"]).unwrap_or_default(),
        };
        Row::new(view.path.clone(), text(&metadata["resourceVersion"]), view)
    }
}
