//! The labels and annotations that the operator has put on a node, told from those of everyone else.

use serde_json::Value;

use super::pauses;
use super::role::deploy_labels;
use crate::api::MIG_DISABLED;
use crate::model::keys::upgrade::*;
use crate::model::{Edit, keys};
use crate::operands::nvidia::Setup;
use crate::operands::nvidia::pooled::POOLED;

/// Field managers whose labels count as ours: either operator, and the operands that pause and restore deploy labels.
const OUR_MANAGERS: [&str; 3] = ["gpu-operator", "driver-manager", "nvidia-mig-manager"];
/// Labels that nobody else has a reason to write.
const LABELS: [&str; 6] =
    [keys::POWER_LIMIT, keys::amd::OWNER, keys::amd::ALLOCATION, keys::DRIVER_VARIANT, keys::DRIVER_OWNER, STATE];
const ANNOTATIONS: [&str; 21] = [
    keys::FORMER_LABELS,
    keys::upkeep::PROGRESS,
    keys::MIG_PASSED,
    keys::MIG_HELD,
    keys::MIG_GIVEN,
    keys::health::RECORD,
    keys::health::MARKS,
    keys::health::WORD,
    keys::health::TESTS,
    keys::DISRUPTION,
    keys::GPUS,
    keys::MACHINE,
    keys::OWN_MARKS,
    keys::PAUSED_SINCE,
    keys::CHANGING_ROLE,
    keys::MIG_APPLIED,
    keys::MIG_CHANGING_SINCE,
    keys::GPU_MISSING_SINCE,
    ENABLED,
    FOREIGN_CORDON,
    FAILURE,
];

/// The edit that removes the operator's labels and annotations from a node, given whole as the API server has it.
pub fn leftovers(node: &Value) -> Edit {
    let metadata = &node["metadata"];
    let value = |key: &str| metadata["labels"][key].as_str();
    let writers = |key: &str| -> Vec<&str> {
        let entries = metadata["managedFields"].as_array().into_iter().flatten();
        let owners =
            entries.filter(|entry| entry["fieldsV1"]["f:metadata"]["f:labels"][format!("f:{key}")].is_object());
        owners.filter_map(|entry| entry["manager"].as_str()).collect()
    };
    // Where nobody is on record, only the default is likely to be ours.
    let may_be_our_profile = value(keys::MIG_CONFIG) == Some(MIG_DISABLED) || !writers(keys::MIG_CONFIG).is_empty();
    // Users set deploy labels too. A value that does not turn the operand on is their choice, whoever wrote it last.
    let is_switched_on = |value: &str| {
        let value = pauses::resumed(value);
        ["true", keys::deploy::IN_POOL].contains(&value.as_str())
            || value.starts_with("paused-for-")
            || Setup::parse(&value).is_some()
    };
    let shared = deploy_labels()
        .filter(|key| value(key).is_some_and(is_switched_on))
        .chain(
            POOLED
                .iter()
                .filter(|operand| value(operand.pool_label) == Some(keys::TURNED_OFF))
                .map(|operand| operand.deploy_label),
        )
        .chain(value(keys::GPU_PRESENT).map(|_| keys::GPU_PRESENT))
        .chain(may_be_our_profile.then_some(keys::MIG_CONFIG))
        .filter(|key| writers(key).iter().all(|writer| OUR_MANAGERS.contains(writer)));
    // AMD's labeller leaves its labels behind.
    let all = metadata["labels"].as_object().into_iter().flatten().map(|(key, _)| key.clone());
    let by_pattern = all.filter(|key| {
        key.starts_with(keys::WITHOUT)
            || key.starts_with(keys::POOL)
            || (value(keys::amd::OWNER).is_some() && keys::amd::is_from_labeller(key))
    });
    let labels =
        LABELS.into_iter().filter(|key| value(key).is_some()).chain(shared).map(String::from).chain(by_pattern);
    let own_marks = crate::json::text(&metadata["annotations"][keys::OWN_MARKS]);
    let marks = keys::AUTOSCALER_MARKS.into_iter().filter(|mark| own_marks.contains(mark));
    let annotations = ANNOTATIONS
        .into_iter()
        .chain(keys::amd::ANNOTATIONS)
        .chain(keys::earlier::all())
        .chain(marks)
        .filter(|key| metadata["annotations"][key].is_string());
    Edit {
        labels: labels.map(|key| (key, None)).collect(),
        annotations: annotations.map(|key| (key.into(), None)).collect(),
        ..Edit::default()
    }
}
