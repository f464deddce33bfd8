//! Takes over the fields that a vendor's operator wrote.
//!
//! A vendor's operator writes with updates, and an apply removes only fields that an earlier apply under the same name
//! has set. So its entries in `managedFields` are merged into ours first; else a variable or a volume that we drop
//! would stay for ever.

use serde_json::{Value, json};

use crate::model::keys::FIELD_MANAGER;

/// Whether we take an entry of `managedFields` for ours. NVIDIA's operator uses our manager's name. AMD's operator,
/// like a tool that restores a backup, is recognised by having set the owner references.
fn is_ours(entry: &&Value) -> bool {
    entry["subresource"].is_null()
        && (entry["manager"] == FIELD_MANAGER
            || (entry["operation"] == "Update" && entry["fieldsV1"]["f:metadata"]["f:ownerReferences"].is_object()))
}

/// The set of an object's fields that go if we apply it without them.
pub fn owned_fields(object: &Value) -> Value {
    fields_of(object, |entry| is_ours(&entry))
}

/// The set of the fields in some entries of an object's `managedFields`.
pub fn fields_of(object: &Value, is_wanted: impl Fn(&Value) -> bool) -> Value {
    // An empty set would stand for the whole object.
    let mut set = json!({".": {}});
    let entries = object["metadata"]["managedFields"].as_array().into_iter().flatten();
    entries.filter(|entry| is_wanted(entry)).for_each(|entry| unite(&mut set, &entry["fieldsV1"]));
    set
}

/// The object's `managedFields` with the vendor's entries merged into one of ours, or `None` if the vendor has none.
pub fn merged(object: &Value) -> Option<Vec<Value>> {
    let entries = object["metadata"]["managedFields"].as_array()?;
    let (ours, others): (Vec<_>, Vec<_>) = entries.iter().partition(is_ours);
    let mut entry = (*ours.iter().find(|entry| entry["operation"] == "Update")?).clone();
    ours.iter().for_each(|other| unite(&mut entry["fieldsV1"], &other["fieldsV1"]));
    // KMM writes under the same manager name as AMD's operator, so its finalizer is in this entry. We must not own it.
    if let Some(Value::Object(metadata)) = entry.pointer_mut("/fieldsV1/f:metadata") {
        metadata.remove("f:finalizers");
    }
    (entry["manager"], entry["operation"]) = (json!(FIELD_MANAGER), json!("Apply"));
    Some(others.into_iter().cloned().chain([entry]).collect())
}

/// In a set of fields, an empty mapping stands for the field itself, as the key `.` does beside its children.
fn unite(set: &mut Value, other: &Value) {
    let (Some(fields), Some(others)) = (set.as_object_mut(), other.as_object()) else { return };
    if fields.is_empty() != others.is_empty() {
        fields.insert(".".into(), json!({}));
    }
    for (field, children) in others {
        unite(fields.entry(field).or_insert_with(|| children.clone()), children);
    }
}
