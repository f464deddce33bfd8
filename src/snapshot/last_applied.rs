//! Finds what was lost on its way into the cluster. `kubectl apply` and Argo CD drop a null before they send a resource,
//! and the API server drops a misspelt key, but their record of the manifest still has both.

use serde_json::Value;

use crate::api::{BLANK_SELECTOR_PROBLEM, Status};
use crate::json::{items, text};
use crate::model::{Kind, schema};
use crate::suggest::closest;
use crate::yaml;

const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";
const MISSPELT_ADVICE: &str = "Correct it, and apply the file again";

/// The kind and the manifest that are on record.
pub fn read(metadata: &Value) -> Option<(Kind, Value)> {
    let manifest: Value = serde_json::from_str(text(&metadata["annotations"][LAST_APPLIED])).ok()?;
    Some((Kind::OURS.into_iter().find(|kind| manifest["kind"] == kind.name())?, manifest))
}

/// To block a spec that is in effect already would prevent nothing, and leave new nodes without a driver.
pub fn is_in_effect(metadata: &Value, status: Option<&Status>) -> bool {
    let is_about_a_loss = |message: &str| message.contains(BLANK_SELECTOR_PROBLEM) || message.contains(MISSPELT_ADVICE);
    status.is_some_and(|status| {
        metadata["generation"] == status.observed_generation
            && !status.blockers.iter().any(|blocker| is_about_a_loss(&blocker.message))
    })
}

/// Names the manifest's first key that is a near miss of a real one.
pub fn misspelt_key((kind, mut manifest): (Kind, Value)) -> Option<String> {
    let found = schema::conform(kind, &mut manifest).into_iter().find(schema::Violation::is_near_miss)?;
    Some(format!("{}: {} {MISSPELT_ADVICE}", yaml::spell(&found.path), found.problem))
}

/// Makes each selector in `spec` null that is empty only by accident.
pub fn restore_selectors(spec: &mut Value, (kind, manifest): &(Kind, Value)) {
    let written = &manifest["spec"];
    match kind {
        Kind::NvidiaDriver => restore_one(spec, written, "nodeSelector"),
        Kind::DeviceConfig => restore_one(spec, written, "selector"),
        Kind::ClusterPolicy => {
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
