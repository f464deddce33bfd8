//! One of our custom resources.

use std::collections::BTreeMap;
use std::fmt::Debug;

use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value, json};

use super::rollout::{HasPools, Rollouts};
use super::{ChartDefaults, Row, View, dormant, last_applied};
use crate::api::Status;
use crate::json::{DEEPEST, Shallow, is_too_deep, merge};
use crate::model::{Key, Kind, keys};

#[derive(Clone, Debug, PartialEq)]
pub struct Resource<S> {
    pub name: String,
    /// Empty for every kind but DeviceConfig.
    pub namespace: String,
    pub uid: String,
    pub generation: i64,
    /// RFC 3339 in UTC, which sorts as text.
    pub created: String,
    pub terminating: bool,
    pub finalizers: Vec<String>,
    pub is_from_helm: bool,
    /// The annotation `keys::IGNORE_JOBS`.
    pub ignores_jobs: bool,
    /// The blocks of the spec that `keys::DEFERRED_SPEC` adds to.
    pub deferred_blocks: Vec<String>,
    /// The paths in `keys::DORMANT_VALUES`.
    pub dormant_values: Vec<String>,
    /// `keys::IGNORED_VALUES`.
    pub ignored_values: BTreeMap<String, Vec<String>>,
    /// A near miss in the manifest of a spec that is in effect already. One in a new spec makes `spec` an error.
    pub misspelt_key: Option<String>,
    pub chart_defaults: ChartDefaults,
    /// The entries of `keys::DORMANT_FIELDS` that still hold.
    pub dormant_fields: Map<String, Value>,
    /// If it has fields that a switch would make dormant: their record, and the spec without them.
    pub at_a_switch: Option<Box<(String, S)>>,
    pub rollouts: Rollouts,
    /// For each pool that is asked for a new driver, the spec with the pool's proven driver in its place.
    pub proven: BTreeMap<&'static str, S>,
    /// A spec that cannot be read is kept as the reason, so that it is reported and does not look deleted.
    pub spec: Result<S, String>,
    pub status: Option<Status>,
}

impl<S> Resource<S> {
    fn path(&self) -> String {
        if self.namespace.is_empty() { self.name.clone() } else { format!("{}/{}", self.namespace, self.name) }
    }

    pub fn key(&self, kind: Kind) -> Key {
        Key::new(kind, self.path())
    }

    pub fn has_finalizer(&self, name: &str) -> bool {
        self.finalizers.iter().any(|found| found == name)
    }

    /// Whether it has not been deleted, or its deletion still waits for jobs.
    pub fn is_in_force(&self) -> bool {
        !self.terminating || self.has_finalizer(keys::JOBS_FINALIZER)
    }

    /// Does what recording its dormant fields would.
    pub(super) fn set_dormant_aside(&mut self) {
        if let Some(found) = self.at_a_switch.take() {
            self.spec = Ok(found.1);
        }
    }
}

fn read_spec<S: HasPools + DeserializeOwned>(spec: &Value) -> Result<S, String> {
    if is_too_deep(spec) {
        return Err(format!("spec cannot be read: it nests more than {DEEPEST} levels deep; remove that field"));
    }
    let read = serde_path_to_error::deserialize(spec).map_err(|error| error.to_string());
    read.and_then(|mut read: S| read.complete(spec).map(|()| read))
        .map_err(|error| format!("spec cannot be read: {error}"))
}

/// An annotation that holds a JSON object.
fn read_annotation(metadata: &Value, key: &str) -> serde_json::Result<Map<String, Value>> {
    serde_json::from_str(metadata["annotations"][key].as_str().unwrap_or("{}"))
}

impl<S: HasPools + DeserializeOwned + Clone + PartialEq + Debug + Send + 'static> View for Resource<S> {
    type Wire = Shallow;

    fn row(Shallow(body): Shallow) -> Row<Self> {
        let metadata = &body["metadata"];
        let text = |field: &str| metadata[field].as_str().unwrap_or_default().to_owned();
        let mut spec = body.get("spec").cloned().unwrap_or(json!({}));
        let deferred = read_annotation(metadata, keys::DEFERRED_SPEC).map_err(|error| {
            format!("the annotation {} cannot be read: {error}; run `helm upgrade` again", keys::DEFERRED_SPEC)
        });
        if let Some(patch) = deferred.as_ref().ok().filter(|patch| !patch.is_empty()) {
            merge(&mut spec, &patch.clone().into());
        }
        let status = Status::deserialize(&body["status"]).ok();
        let (manifest, is_new) = (last_applied::read(metadata), !last_applied::is_in_effect(metadata, status.as_ref()));
        manifest.iter().filter(|_| is_new).for_each(|manifest| last_applied::restore_selectors(&mut spec, manifest));
        let mut misspelt_key = manifest.and_then(last_applied::misspelt_key);
        let spelling = misspelt_key.take_if(|_| is_new).map_or(Ok(()), Err);
        let recorded = read_annotation(metadata, keys::DORMANT_FIELDS).unwrap_or_default();
        let asleep = dormant::set_aside(&mut spec, &|path, mark| recorded.get(path).is_some_and(|found| found == mark));
        let at_a_switch = || {
            let mut spec = spec.clone();
            let record = Some(dormant::set_aside(&mut spec, &|_, _| true)).filter(|record| !record.is_empty())?;
            Some(Box::new((json!(record).to_string(), read_spec(&spec).ok()?)))
        };
        let rollouts = Rollouts::read::<S>(&metadata["annotations"], &spec);
        let earlier = rollouts.earlier_specs::<S>(&spec);
        let resource = Self {
            name: text("name"),
            namespace: text("namespace"),
            uid: text("uid"),
            generation: metadata["generation"].as_i64().unwrap_or_default(),
            created: text("creationTimestamp"),
            terminating: !metadata["deletionTimestamp"].is_null(),
            finalizers: Vec::deserialize(&metadata["finalizers"]).unwrap_or_default(),
            is_from_helm: metadata["labels"][keys::MANAGED_BY] == "Helm",
            ignores_jobs: metadata["annotations"][keys::IGNORE_JOBS] == "true",
            deferred_blocks: deferred.iter().flat_map(Map::keys).cloned().collect(),
            dormant_values: read_annotation(metadata, keys::DORMANT_VALUES)
                .iter()
                .flat_map(Map::keys)
                .cloned()
                .collect(),
            ignored_values: serde_json::from_str(crate::json::text(&metadata["annotations"][keys::IGNORED_VALUES]))
                .unwrap_or_default(),
            misspelt_key,
            chart_defaults: ChartDefaults::read(metadata),
            dormant_fields: asleep,
            at_a_switch: recorded.is_empty().then(at_a_switch).flatten(),
            proven: earlier.filter_map(|(pool, spec)| Some((pool, read_spec(&spec).ok()?))).collect(),
            rollouts,
            spec: spelling.and(deferred).and_then(|_| read_spec(&spec)),
            status,
        };
        Row::new(resource.path(), &text("resourceVersion"), resource)
    }

    /// A new status is our own, whose event often comes before the answer to the write.
    fn is_minor_change(&self, before: Option<&Self>) -> bool {
        before.is_some_and(|before| *before == Self { status: before.status.clone(), ..self.clone() })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::api::NvidiaDriverSpec;

    #[test]
    fn only_a_change_to_the_status_can_wait() {
        let view = |version: &str, state: &str| {
            Resource::<NvidiaDriverSpec>::row(Shallow(
                json!({"metadata": {"name": "policy"}, "spec": {"version": version}, "status": {"state": state}}),
            ))
            .view
        };
        let before = view("1", "notReady");
        assert_ne!(view("1", "ready"), before);
        assert!(view("1", "ready").is_minor_change(Some(&before)));
        assert!(!view("2", "ready").is_minor_change(Some(&before)));
        assert!(!Resource { terminating: true, ..before.clone() }.is_minor_change(Some(&before)));
        assert!(!before.is_minor_change(None));
    }
}
