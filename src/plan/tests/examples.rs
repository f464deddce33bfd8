//! Every field of a CRD, each with a valid value to try.

use serde_json::{Value, json};

use crate::json::{items, text};
use crate::model::{Kind, schema};

pub struct Field {
    /// From the spec down. `[]` stands for a list's item.
    pub path: Vec<String>,
    pub schema: Value,
    /// A spec with the required fields of the items and blocks along `path`.
    pub frame: Value,
}

/// The example for a block that counts as one field. Kubernetes' and Prometheus' own types are passed on whole. The
/// fields of windows and node pools make sense only together, and have tests of their own.
fn whole(name: &str) -> Option<Value> {
    Some(match name {
        "podSecurityContext" => json!({"fsGroup": 7}),
        "affinity" => json!({"podAffinity": {}}),
        "valueFrom" => json!({"fieldRef": {"fieldPath": "metadata.name"}}),
        "extraVolumes" => json!([{"name": "extra", "hostPath": {"path": "/x1"}}]),
        "extraVolumeMounts" => json!([{"name": "extra", "mountPath": "/x1"}]),
        "relabelings" | "metricRelabelings" => json!([{"targetLabel": "x1"}]),
        "nodePools" => json!([{"name": "x1"}]),
        "tests" => json!([{"name": "x1", "when": ["Repair"], "container": {"image": "x1"}}]),
        "expect" => json!({"gpus": 99}),
        "xids" => json!({"63": "Reboot"}),
        "windows" => json!([{"schedule": "0 0 1 1 *", "duration": "1h"}]),
        "nodeRemediationTaints" => json!([{"key": "x1", "effect": "NoSchedule"}]),
        _ if name.to_lowercase().ends_with("tolerations") => json!([{"key": "x1"}]),
        _ => return None,
    })
}

pub fn set(spec: &mut Value, path: &[String], value: Value) {
    let slot = path.iter().fold(spec, |block, step| match step.as_str() {
        "[]" if block.get(0).is_none() => {
            *block = json!([null]);
            &mut block[0]
        }
        "[]" => &mut block[0],
        field => &mut block[field],
    });
    *slot = value;
}

pub fn fields(kind: Kind) -> Vec<Field> {
    let (crd, mut found) = (schema::definition(kind), Vec::new());
    let spec = &crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["spec"];
    walk(Field { path: Vec::new(), schema: spec.clone(), frame: json!({}) }, &mut found);
    found
}

fn walk(mut field: Field, found: &mut Vec<Field>) {
    let below = |field: &Field, step: &str, schema: &Value| Field {
        path: [&field.path[..], &[step.into()]].concat(),
        schema: schema.clone(),
        frame: field.frame.clone(),
    };
    let schema = field.schema.clone();
    match (schema["properties"].as_object(), schema["items"]["properties"].is_object()) {
        _ if whole(field.name()).is_some() => found.push(field),
        (Some(inner), _) => {
            for name in items(&schema["required"]).map(text).filter(|name| inner[*name]["type"] == "string") {
                let path = below(&field, name, &Value::Null).path;
                set(&mut field.frame, &path, json!("x0"));
            }
            inner.iter().for_each(|(name, inner)| walk(below(&field, name, inner), found));
        }
        (None, true) => walk(below(&field, "[]", &schema["items"]), found),
        (None, false) => found.push(field),
    }
}

impl Field {
    pub fn name(&self) -> &str {
        self.path.last().map_or("", String::as_str)
    }

    /// Values to try, of which at least one is not the default.
    pub fn examples(&self) -> Vec<Value> {
        let (name, schema) = (self.name(), &self.schema);
        let is_path = ["Dir", "directory", "root", "rootFS", "Path"].iter().any(|end| name.ends_with(end));
        let one = match (name, text(&schema["type"])) {
            _ if whole(name).is_some() => whole(name).unwrap(),
            _ if schema["enum"].is_array() => return items(&schema["enum"]).cloned().collect(),
            (_, "boolean") => return vec![json!(true), json!(false)],
            ("nodePort", _) => json!(30001),
            ("maxUnhealthy", _) => json!(0),
            ("status", _) => json!("False"),
            (_, "integer" | "") => json!(2),
            ("limits" | "requests", _) => json!({"cpu": "1"}),
            ("devicePluginArguments", _) => json!({"resource_naming_strategy": "mixed"}),
            ("featureGates", _) => json!({"X": true}),
            (_, "object") => json!({"x1": "x1"}),
            ("deviceIDs", _) => json!(["74b5"]),
            (_, "array") => json!(["x1"]),
            ("imagePullPolicy", _) => json!("Never"),
            ("maxUnavailable", _) => json!("2"),
            ("soak" | "timeout" | "for" | "maxSilence" | "protectedJobGrace" | "rebootTimeout", _) => json!("5m"),
            ("evictAfter" | "notice", _) => json!("5m"),
            ("podSelector", _) => json!("app=web"),
            ("version", _) => json!("7.0.3"),
            _ if name.ends_with("URL") => json!("https://x1.example"),
            _ if is_path => json!("/x1"),
            _ => json!("x1"),
        };
        vec![one]
    }
}
