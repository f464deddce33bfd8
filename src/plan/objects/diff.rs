//! Whether a live object still has the fields that we applied. What others add to it is theirs.

use serde_json::Value;

/// Lists that an apply merges, and the field that their items are matched by. Every other list is replaced whole.
pub fn merge_key(list: &str) -> Option<&'static str> {
    match list {
        "containers" | "initContainers" | "env" | "volumes" | "imagePullSecrets" | "ports" => Some("name"),
        "volumeMounts" => Some("mountPath"),
        "ownerReferences" => Some("uid"),
        _ => None,
    }
}

/// The API server's defaults, as JSON.
const DEFAULTS: [(&str, &str); 15] = [
    ("apiVersion", r#""v1""#),
    ("dnsPolicy", r#""ClusterFirst""#),
    ("protocol", r#""TCP""#),
    ("scheme", r#""HTTP""#),
    ("schedulerName", r#""default-scheduler""#),
    ("restartPolicy", r#""Always""#),
    ("terminationMessagePath", r#""/dev/termination-log""#),
    ("terminationMessagePolicy", r#""File""#),
    ("revisionHistoryLimit", "10"),
    ("defaultMode", "420"),
    ("terminationGracePeriodSeconds", "30"),
    ("timeoutSeconds", "1"),
    ("periodSeconds", "10"),
    ("successThreshold", "1"),
    ("failureThreshold", "3"),
];

pub fn is_default(field: &str, value: &Value) -> bool {
    DEFAULTS.contains(&(field, &value.to_string()))
}

pub fn is_contained(wanted: &Value, live: &Value) -> bool {
    field_is_contained("", wanted, live)
}

fn field_is_contained(field: &str, wanted: &Value, live: &Value) -> bool {
    match (wanted, live) {
        (Value::Object(wanted), _) => wanted.iter().all(|(key, value)| match field {
            // The snapshot keeps a live object's body without these two fields.
            "" if key == "apiVersion" || key == "kind" => true,
            "limits" | "requests" => {
                *value == live[key] || quantity(value).is_some_and(|amount| quantity(&live[key]) == Some(amount))
            }
            "labels" | "annotations" | "data" | "nodeSelector" => *value == live[key],
            _ => field_is_contained(key, value, &live[key]),
        }),
        (Value::Array(wanted), Value::Array(live)) => match merge_key(field) {
            Some(key) => {
                // Both lists are mostly in the same order, so each search starts after the last find.
                let mut start = 0;
                wanted.iter().all(|item| {
                    let is_it = |index: &usize| {
                        live[*index][key] == item[key] && field_is_contained(field, item, &live[*index])
                    };
                    (start..live.len()).chain(0..start).find(is_it).inspect(|found| start = found + 1).is_some()
                })
            }
            None => {
                wanted.len() == live.len()
                    && wanted.iter().zip(live).all(|(item, other)| field_is_contained(field, item, other))
            }
        },
        // The API server leaves empty values out.
        (_, Value::Null) => {
            wanted.is_null()
                || wanted == ""
                || wanted == false
                || wanted == 0
                || wanted.as_array().is_some_and(Vec::is_empty)
        }
        _ => wanted == live,
    }
}

/// A quantity in thousandths, since the API server respells `1000m` as `1`.
pub fn quantity(value: &Value) -> Option<i128> {
    crate::model::quantity::milli(value.as_str()?)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::is_contained;

    #[test]
    fn defaults_and_other_peoples_additions_are_no_difference() {
        let wanted = json!({"containers": [{"name": "a", "env": [{"name": "E", "value": ""}]}]});
        let live = json!({"dnsPolicy": "ClusterFirst", "containers": [{"name": "mesh"}, {"name": "a", "env": [{"name": "X"}, {"name": "E"}]}]});
        assert!(is_contained(&wanted, &live));
    }

    #[test]
    fn an_edit_to_one_of_our_fields_is_a_difference() {
        let wanted = json!({"labels": {"l": ""}, "containers": [{"name": "a", "args": ["x"]}]});
        for live in [
            json!({"labels": {"l": ""}, "containers": [{"name": "a", "args": ["x", "y"]}]}),
            json!({"labels": {"l": ""}, "containers": [{"name": "b", "args": ["x"]}]}),
            json!({"labels": {"l": ""}, "containers": [{"name": "a"}]}),
            json!({"containers": [{"name": "a", "args": ["x"]}]}),
        ] {
            assert!(!is_contained(&wanted, &live), "{live}");
        }
    }

    #[test]
    fn quantities_are_compared_by_amount() {
        let same = |a: &str, b: &str| is_contained(&json!({"limits": {"r": a}}), &json!({"limits": {"r": b}}));
        assert!(
            same("1000m", "1")
                && same("0.5", "500m")
                && same("1024Mi", "1Gi")
                && same("1.5Gi", "1536Mi")
                && same("1e3", "1k")
        );
        assert!(!same("1G", "1Gi") && !same("lots", "1"));
    }
}
