//! Finds the selectors that were lost on their way into the cluster. `kubectl apply` and Argo CD drop a null before they
//! send a resource, and the API server drops a misspelt key, but their record of the manifest still has both.

use serde_json::Value;

use crate::api::{BLANK_SELECTOR_PROBLEM, Status};
use crate::json::{items, text};
use crate::model::Kind;
use crate::suggest::closest;

const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";

/// Makes each selector in `spec` null that is empty only by accident.
pub fn restore(spec: &mut Value, metadata: &Value, status: Option<&Status>) {
    // To block a spec that is in effect already would prevent nothing, and leave new nodes without a driver.
    let is_in_effect = status.is_some_and(|status| {
        metadata["generation"] == status.observed_generation
            && !status.blockers.iter().any(|blocker| blocker.message.contains(BLANK_SELECTOR_PROBLEM))
    });
    if is_in_effect {
        return;
    }
    let manifest: Value = serde_json::from_str(text(&metadata["annotations"][LAST_APPLIED])).unwrap_or_default();
    let written = &manifest["spec"];
    match Kind::OURS.into_iter().find(|kind| manifest["kind"] == kind.name()) {
        Some(Kind::NvidiaDriver) => restore_one(spec, written, "nodeSelector"),
        Some(Kind::DeviceConfig) => restore_one(spec, written, "selector"),
        Some(Kind::ClusterPolicy) => {
            for pool in spec.get_mut("nodePools").and_then(Value::as_array_mut).into_iter().flatten() {
                if let Some(written) = items(&written["nodePools"]).find(|written| written["name"] == pool["name"]) {
                    restore_one(pool, written, "nodeSelector");
                }
            }
        }
        _ => {}
    }
}

fn restore_one(stored: &mut Value, written: &Value, field: &str) {
    let (Some(stored), Some(written)) = (stored.as_object_mut(), written.as_object()) else { return };
    let is_lost = match written.get(field) {
        Some(Value::Object(labels)) => !labels.is_empty() && labels.values().all(Value::is_null),
        Some(_) => true,
        None => written.keys().any(|key| !stored.contains_key(key) && closest(key, [field].into_iter()).is_some()),
    };
    if is_lost && stored.get(field).and_then(Value::as_object).is_none_or(|labels| labels.is_empty()) {
        stored.insert(field.into(), Value::Null);
    }
}
