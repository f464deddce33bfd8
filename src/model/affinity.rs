//! Whether a pod's required node affinity lets it onto a node.

use serde_json::Value;

use crate::json::items;

pub fn admits<'n>(affinity: &Value, node: &str, label: impl Fn(&str) -> Option<&'n str>) -> bool {
    let required = &affinity["nodeAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"];
    let is_met = |term: &Value| {
        let labels =
            items(&term["matchExpressions"]).map(|test| holds(test, label(test["key"].as_str().unwrap_or_default())));
        // The name is the only field that can be tested.
        let fields = items(&term["matchFields"]).map(|test| holds(test, Some(node)));
        labels.chain(fields).reduce(|a, b| a && b).unwrap_or(false)
    };
    required.is_null() || items(&required["nodeSelectorTerms"]).any(is_met)
}

fn holds(test: &Value, value: Option<&str>) -> bool {
    let is_listed = || value.is_some_and(|value| items(&test["values"]).any(|listed| listed == value));
    let number = |text: Option<&str>| text?.parse::<i64>().ok();
    let order = || Some(number(value)?.cmp(&number(test["values"][0].as_str())?));
    match test["operator"].as_str().unwrap_or_default() {
        "In" => is_listed(),
        "NotIn" => !is_listed(),
        "Exists" => value.is_some(),
        "DoesNotExist" => value.is_none(),
        "Gt" => order().is_some_and(|order| order.is_gt()),
        "Lt" => order().is_some_and(|order| order.is_lt()),
        _ => false,
    }
}
