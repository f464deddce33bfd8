//! Carries out a planned action.

use http::Method;
use serde_json::{Value, json};

use super::client::{Client, Error, JSON};
use super::managers;
use super::versions::convert;
use crate::json::{Shallow, is_too_deep};
use crate::model::{Action, Change, Key};
use crate::snapshot::Outcome;

pub async fn perform(client: &Client, action: &Action) -> Outcome {
    let Key { kind, name } = &action.key;
    let api_version = client.version_of(*kind).await;
    let path = client.path_in(api_version, *kind, name);
    let result = match &action.change {
        Change::Apply(body) => client.apply(&path, &convert(body, api_version)).await,
        Change::Rehearse(body) => {
            client
                .write(Method::PATCH, &format!("{path}?force=true&dryRun=All"), "application/apply-patch+yaml", body)
                .await
        }
        Change::TakeOver(body) => take_over(client, &path, &convert(body, api_version)).await,
        Change::Amend { version, patch } => merge(client, &path, json!(version.to_string()), patch.clone()).await,
        Change::Patch { version, edit } => merge(client, &path, json!(version.to_string()), edit.merge_patch()).await,
        Change::Annotate { uid, annotations } => {
            let patch = json!({"metadata": {"uid": uid, "annotations": annotations}});
            client.write(Method::PATCH, &path, "application/merge-patch+json", &patch).await
        }
        Change::Delete { uid } => {
            client.write(Method::DELETE, &path, JSON, &json!({"preconditions": {"uid": uid}})).await
        }
        Change::Evict { uid, grace_seconds, .. } => {
            let eviction = eviction(name, json!({"preconditions": {"uid": uid}, "gracePeriodSeconds": grace_seconds}));
            client.write(Method::POST, &format!("{path}/eviction"), JSON, &eviction).await
        }
        Change::RehearseEviction { uid } => {
            let eviction = eviction(name, json!({"preconditions": {"uid": uid}, "dryRun": ["All"]}));
            // A disruption budget has rules of its own.
            match client.write(Method::POST, &format!("{path}?dryRun=All"), JSON, &eviction).await {
                Err(error) if matches!(judge(&action.change, &error), Outcome::OverBudget(_)) => Ok(String::new()),
                answer => answer,
            }
        }
        Change::Condition(condition) => {
            let patch = json!({"status": {"conditions": [condition]}});
            client
                .write(Method::PATCH, &format!("{path}/status"), "application/strategic-merge-patch+json", &patch)
                .await
        }
        Change::Status { uid, status } => {
            let patch = json!([{"op": "test", "path": "/metadata/uid", "value": uid}, {"op": "add", "path": "/status", "value": status}]);
            client.write(Method::PATCH, &format!("{path}/status"), "application/json-patch+json", &patch).await
        }
    };
    result.map_or_else(|error| judge(&action.change, &error), Outcome::Done)
}

/// `path` begins with the pod's `namespace/name`.
fn eviction(path: &str, options: Value) -> Value {
    let metadata = json!({"name": path.split('/').nth(1)});
    json!({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": metadata, "deleteOptions": options})
}

async fn merge(client: &Client, path: &str, version: Value, mut patch: Value) -> Result<String, Error> {
    patch["metadata"]["resourceVersion"] = version;
    client.write(Method::PATCH, path, "application/merge-patch+json", &patch).await
}

async fn take_over(client: &Client, path: &str, body: &Value) -> Result<String, Error> {
    let Shallow(live) = client.read(path).await?;
    if let Some(entries) = managers::merged(&live).filter(|_| !is_too_deep(&live["metadata"])) {
        let version = live["metadata"]["resourceVersion"].clone();
        merge(client, path, version, json!({"metadata": {"managedFields": entries}})).await?;
    }
    client.apply(path, body).await
}

fn judge(change: &Change, error: &Error) -> Outcome {
    let Error::Answer(status) = error else { return Outcome::Unknown(error.to_string()) };
    let mut causes = status.details.iter().flat_map(|details| &details.causes);
    if let Some(budget) = causes.find(|cause| cause.reason == "DisruptionBudget") {
        return Outcome::OverBudget(budget.message.clone());
    }
    let message = status.message.clone();
    match status.code {
        404 | 409 if !matches!(change, Change::Apply(_) | Change::Rehearse(_)) => Outcome::Stale,
        400..500 => Outcome::Refused { message, lasting: error.is_lasting() },
        _ => Outcome::Unknown(message),
    }
}
