//! Which of a resource's versions are there only because they are the chart's defaults.

use serde::Deserialize;
use serde_json::Value;

use crate::api::StringMap;
use crate::json::{items, text};
use crate::model::keys;

/// The annotation `keys::DEFAULT_VERSIONS`.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct ChartDefaults {
    /// The chart's version, which the value `acceptDefaults` must name.
    pub chart: String,
    /// The default versions, by the path of their field.
    pub versions: StringMap,
}

impl ChartDefaults {
    pub(super) fn read(metadata: &Value) -> Self {
        let annotation = text(&metadata["annotations"][keys::DEFAULT_VERSIONS]);
        let mut defaults: Self = serde_json::from_str(annotation).unwrap_or_default();
        defaults.versions.retain(|field, _| !is_set_by_hand(metadata, field));
        defaults
    }
}

/// Whether a field was last written by others than the tool that applied the chart. `kubectl patch` leaves the
/// annotation in place, yet the version that it sets has been chosen.
fn is_set_by_hand(metadata: &Value, field: &str) -> bool {
    let sets = items(&metadata["managedFields"]).map(|entry| &entry["fieldsV1"]);
    let owners: Vec<_> = sets.filter(|set| has_field(set, field.split('.'))).collect();
    let has_annotation = |set: &&Value| has_field(set, ["metadata", "annotations", keys::DEFAULT_VERSIONS]);
    !owners.is_empty() && !owners.iter().any(has_annotation)
}

fn has_field<'p>(set: &Value, path: impl IntoIterator<Item = &'p str>) -> bool {
    path.into_iter().try_fold(set, |set, name| set.get(format!("f:{name}"))).is_some()
}
