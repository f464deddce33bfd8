//! Keeps a copy of a resource's rollout annotations in a ConfigMap. `kubectl replace` drops the annotations, which would
//! roll a condemned driver out again, and a saved manifest brings old ones back, which would revive a rollback.

use serde_json::{Map, Value, json};

use crate::model::{Action, Change, Key, Kind, keys};
use crate::operands::Manifest;
use crate::plan::objects::{self, Ownership};
use crate::plan::status::{Place, Reason, Report};
use crate::plan::{Pass, Purpose};

fn key_for(resource: &Key) -> Key {
    let name = resource.name.rsplit('/').next().unwrap_or_default();
    Key::new(Kind::ConfigMap, format!("gpu-rollouts-{}-{name}", resource.kind.name().to_lowercase()))
}

pub(super) fn serial(annotations: &Value) -> u64 {
    annotations[keys::ROLLOUTS_SERIAL].as_str().and_then(|text| text.parse().ok()).unwrap_or_default()
}

/// The annotations that the resource should have in place of its own, if those are older than the copy.
fn lost(pass: &Pass, resource: &Key) -> Option<Value> {
    let (own, key) = (&pass.snapshot.rollouts(resource)?.annotations, key_for(resource));
    let copy = &pass.snapshot.object(key.kind, &key.name)?.body["metadata"]["annotations"];
    let is_lost = serial(own) < serial(copy)
        || (serial(own) == serial(copy) && own[keys::ROLLOUTS].is_null() && !copy[keys::ROLLOUTS].is_null());
    // A pause that only the new manifest has is meant.
    let is_new_pause = |key: &str| [keys::PAUSED, keys::FLEET_PAUSED].contains(&key) && copy[key].is_null();
    let restored = keys::ROLLOUT_ANNOTATIONS.into_iter().filter(|key| !is_new_pause(key));
    is_lost.then(|| restored.map(|key| (key, copy[key].clone())).collect())
}

/// Says whether the resource has its record. If not, this puts it back, and nothing may be planned from the resource.
pub fn restore(pass: &mut Pass, resource: &Key, report: &mut Report) -> bool {
    let (Some(annotations), Some(version)) = (lost(pass, resource), pass.snapshot.resource_version(resource)) else {
        return true;
    };
    if pass.purpose == Purpose::Preview {
        return true;
    }
    if !objects::report_rejection(pass, resource, Place::default(), report) {
        let message = || format!("the record of the rollouts of the {resource} is being restored");
        report.block(Reason::Applying, Place::default(), message);
    }
    let change = Change::Amend { version, patch: json!({"metadata": {"annotations": annotations}}) };
    pass.plan.actions.push(Action::new(resource.clone(), change, "it has lost the record of its rollouts"));
    false
}

/// Raises the serial after a pause or another command, and says whether that is still to be seen. A manifest that was
/// saved before the command would otherwise pass for one that takes it back.
fn number_a_command(pass: &mut Pass, resource: &Key, own: &Value, copy: &Value) -> bool {
    let is_due = serial(own) == serial(copy)
        && serial(own) < u64::MAX
        && keys::ROLLOUT_ANNOTATIONS.iter().any(|key| own[key] != copy[key]);
    if let Some(version) = pass.snapshot.resource_version(resource).filter(|_| is_due && !pass.writes(resource)) {
        let next = (serial(own) + 1).to_string();
        let change =
            Change::Amend { version, patch: json!({"metadata": {"annotations": {keys::ROLLOUTS_SERIAL: next}}}) };
        pass.plan.actions.push(Action::new(resource.clone(), change, "it has been given a command"));
    }
    is_due
}

/// Brings the copy up to date. There is none before the resource has a record.
pub fn save(pass: &mut Pass, resource: &Key, ownership: &Ownership, report: &mut Report) {
    let (key, place) = (key_for(resource), Place::component(&ownership.component));
    let own = pass.snapshot.rollouts(resource).map(|rollouts| &rollouts.annotations).unwrap_or(&Value::Null);
    let copy = pass.snapshot.object(key.kind, &key.name).map(|copy| &copy.body["metadata"]["annotations"]);
    if pass.purpose == Purpose::Preview
        || (own[keys::ROLLOUTS].is_null() && copy.is_none())
        || copy.is_some_and(|copy| number_a_command(pass, resource, own, copy))
    {
        pass.kept.objects.insert(key);
        return;
    }
    let annotations: Map<_, _> = own.as_object().cloned().unwrap_or_default();
    let manifest = Manifest::new(key.kind, &key.name, json!({"metadata": {"annotations": annotations}}));
    // A copy that lags a moment behind keeps no GPU from working.
    objects::ensure(pass, ownership, &manifest, &mut Report::new(pass.purpose));
    objects::report_rejection(pass, &key, place, report);
}
