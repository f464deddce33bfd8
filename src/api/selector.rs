//! Selectors of nodes, for which nothing at all means every node. So one that was left blank must not look like that.

use std::collections::BTreeMap;

use serde::{Deserialize, Deserializer};

use super::StringMap;

/// The only key of a selector that was written as null, or with nothing but nulls. No node has such a label.
pub const BLANK_SELECTOR: &str = "(null)";
pub const BLANK_SELECTOR_PROBLEM: &str = "it is null or misspelt, or all its values are null";

/// Reads a selector without its null values, which is how the API server stores any other mapping.
pub fn read_selector<'de, D: Deserializer<'de>>(deserializer: D) -> Result<StringMap, D::Error> {
    let written = Option::<BTreeMap<String, Option<String>>>::deserialize(deserializer)?;
    let is_meant_empty = written.as_ref().is_some_and(BTreeMap::is_empty);
    let mut labels: StringMap = written.into_iter().flatten().filter_map(|(key, value)| Some((key, value?))).collect();
    if labels.is_empty() && !is_meant_empty {
        labels.insert(BLANK_SELECTOR.into(), String::new());
    }
    Ok(labels)
}
