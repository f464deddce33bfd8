//! Builds the CustomResourceDefinitions from the API types.

use schemars::{JsonSchema, generate::SchemaSettings};
use serde_json::{Value, json};

use super::core_fields;
use crate::api::amd::{AmdStatus, DeviceConfigSpec};
use crate::api::{
    ClusterPolicySpec, GPU_CLUSTER_NAME, GpuClusterSpec, MaintenanceSpec, MaintenanceStatus, NvidiaDriverSpec,
    POOL_BLOCKS, Status,
};
use crate::json::merge;
use crate::model::Kind;

pub fn all() -> [Value; 5] {
    [cluster_policy(), nvidia_driver(), gpu_cluster(), device_config(), maintenance()]
}

fn cluster_policy() -> Value {
    let about = "Sets up a cluster's NVIDIA GPU nodes. The oldest policy counts, and any other is ignored.";
    let mut spec = schema::<ClusterPolicySpec>();
    for block in POOL_BLOCKS {
        let mut copy = spec["properties"][block].clone();
        strip(&mut copy);
        // A pool cannot set these fields, which are about objects that all nodes share.
        merge(&mut copy["properties"], &json!({"service": null, "serviceMonitor": null, "hostPort": null}));
        copy["description"] =
            json!(format!("Merged over `spec.{block}`, whose fields it has. A list replaces the policy's."));
        spec["properties"]["nodePools"]["items"]["properties"][block] = copy;
    }
    let (had_one, has_one) = (has_labels("old.nodeSelector"), has_labels("pool.nodeSelector"));
    spec["properties"]["nodePools"]["x-kubernetes-validations"] = keeps_selector(
        &format!("self.all(pool, {has_one} || !oldSelf.exists(old, old.name == pool.name && {had_one}))"),
        "a pool's nodeSelector",
        "select on kubernetes.io/os: linux",
    );
    definition(Kind::ClusterPolicy, &[], about, spec, (None, ".spec.driver.version"))
}

fn has_labels(selector: &str) -> String {
    format!("(has({selector}) && size({selector}) > 0)")
}

/// Refuses an edit that leaves a selector empty. A misspelt key or a null is dropped before the operator sees it.
fn keeps_selector(rule: &str, what: &str, for_all: &str) -> Value {
    let message =
        format!("{what} would be empty, and so select every node; check its spelling, or if that is meant, {for_all}");
    json!([{"rule": rule, "message": message}])
}

/// In a pool's copy of a block, a default would win over the policy's setting, and a description would repeat one.
fn strip(schema: &mut Value) {
    merge(schema, &json!({"default": null, "description": null}));
    schema.get_mut("items").into_iter().for_each(strip);
    schema
        .get_mut("properties")
        .and_then(Value::as_object_mut)
        .into_iter()
        .flatten()
        .for_each(|(_, field)| strip(field));
}

/// Whether a schema is a node pool's copy of one of the policy's blocks.
pub fn is_copy(schema: &Value) -> bool {
    crate::json::text(&schema["description"]).starts_with("Merged over `spec.")
}

fn nvidia_driver() -> Value {
    let about =
        "A driver for some of the GPU nodes. It counts when the ClusterPolicy sets `driver.useNvidiaDriverCRD`.";
    let mut spec = schema::<NvidiaDriverSpec>();
    // The image block is shared with every component, and has a stored default only here.
    spec["properties"]["image"]["default"] = json!("nvcr.io/nvidia/driver");
    let (had_one, has_one) = (has_labels("oldSelf.nodeSelector"), has_labels("self.nodeSelector"));
    spec["x-kubernetes-validations"] = keeps_selector(
        &format!("{has_one} || !{had_one} || (has(self.default) && self.default)"),
        "spec.nodeSelector",
        "set spec.default",
    );
    let default_column = json!({"name": "Default", "type": "boolean", "jsonPath": ".spec.default"});
    definition(
        Kind::NvidiaDriver,
        &["nvd", "nvdriver", "nvdrivers"],
        about,
        spec,
        (Some(default_column), ".spec.version"),
    )
}

fn gpu_cluster() -> Value {
    let about = "Offers a cluster's NVIDIA GPUs through Dynamic Resource Allocation, in place of a ClusterPolicy.";
    let mut crd =
        definition(Kind::GpuCluster, &["gc"], about, schema::<GpuClusterSpec>(), (None, ".spec.draDriver.version"));
    crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["x-kubernetes-validations"] = json!([{
        "rule": format!("self.metadata.name == '{GPU_CLUSTER_NAME}'"),
        "message": format!("a cluster has one GPUCluster: set metadata.name to {GPU_CLUSTER_NAME}"),
    }]);
    crd
}

fn device_config() -> Value {
    let about = "Sets up AMD GPU nodes. It must be in the operator's namespace.";
    let mut spec = schema::<DeviceConfigSpec>();
    spec["x-kubernetes-validations"] = keeps_selector(
        &format!("{} || !{}", has_labels("self.selector"), has_labels("oldSelf.selector")),
        "spec.selector",
        &format!("select on {}", crate::model::keys::amd::GPU),
    );
    let mut crd = definition(Kind::DeviceConfig, &["gpue"], about, spec, (None, ".spec.driver.version"));
    // AMD's operator requires neither a spec nor a state, and must be able to take its resources back.
    let changes = json!({"required": null, "properties": {"status": {"required": null, "properties": schema::<AmdStatus>()["properties"]}}});
    merge(&mut crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"], &changes);
    crd
}

fn maintenance() -> Value {
    let about =
        "Has GPU nodes drained through the queue, to be rebooted, to run a container, or to be held for a person.";
    let mut spec = schema::<MaintenanceSpec>();
    spec["properties"]["action"]["x-kubernetes-validations"] =
        json!([{"rule": "self == oldSelf", "message": "it cannot be changed; make another Maintenance"}]);
    let mut crd = definition(Kind::Maintenance, &[], about, spec, (None, ""));
    let version = &mut crd["spec"]["versions"][0];
    let column = |name, kind, path| json!({"name": name, "type": kind, "jsonPath": path});
    let (age, why) = (version["additionalPrinterColumns"][1].take(), version["additionalPrinterColumns"][3].take());
    version["additionalPrinterColumns"] = json!([
        column("Action", "string", ".spec.action"),
        column("Status", "string", ".status.state"),
        column("Done", "integer", ".status.done"),
        column("Waiting", "integer", ".status.waiting"),
        column("Reason", "string", ".spec.reason"),
        age,
        why,
    ]);
    version["schema"]["openAPIV3Schema"]["properties"]["status"] = schema::<MaintenanceStatus>();
    crd
}

/// `columns` holds an extra printer column, if the kind has one, and the path of its driver's version.
fn definition(kind: Kind, short_names: &[&str], about: &str, spec: Value, columns: (Option<Value>, &str)) -> Value {
    let (group, version) = kind.api_version().split_once('/').unwrap();
    let mut names = json!({"kind": kind.name(), "plural": kind.plural(), "singular": kind.name().to_lowercase()});
    if !short_names.is_empty() {
        names["shortNames"] = json!(short_names);
    }
    let state = json!({"name": "Status", "type": "string", "jsonPath": ".status.state"});
    let age = json!({"name": "Age", "type": "date", "jsonPath": ".metadata.creationTimestamp"});
    let why = json!({
        "name": "Message", "type": "string", "priority": 1, "jsonPath": ".status.conditions[?(@.type==\"Ready\")].message",
    });
    // The driver's column comes after the age, since scripts read the earlier columns by position.
    let driver = json!({"name": "Driver", "type": "string", "jsonPath": columns.1});
    let columns: Vec<_> = [Some(state), columns.0, Some(age), Some(driver), Some(why)].into_iter().flatten().collect();
    json!({
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": kind.definition()},
        "spec": {
            "group": group,
            "scope": if kind.is_namespaced() { "Namespaced" } else { "Cluster" },
            "names": names,
            "versions": [{
                "name": version,
                "served": true,
                "storage": true,
                "subresources": {"status": {}},
                "additionalPrinterColumns": columns,
                "schema": {"openAPIV3Schema": {
                    "type": "object",
                    "description": about,
                    "required": ["spec"],
                    "properties": {"spec": spec, "status": schema::<Status>()},
                }},
            }],
        },
    })
}

fn schema<T: JsonSchema>() -> Value {
    let settings = SchemaSettings::openapi3().with(|settings| {
        settings.inline_subschemas = true;
        settings.meta_schema = None;
    });
    let mut schema = settings.into_generator().into_root_schema_for::<T>().to_value();
    tidy(&mut schema, "", false);
    schema
}

/// Turns what schemars derives into a structural schema. `in_core` is set inside an embedded Kubernetes type.
fn tidy(schema: &mut Value, name: &str, in_core: bool) {
    let Some(rules) = schema.as_object_mut() else { return };
    let in_core = rules.remove("x-core").is_some() || in_core;
    if rules.remove("x-stored").is_none() {
        rules.remove("default");
    }
    rules.remove("title");
    // A nullable field would store an explicit null instead of taking its default.
    rules.remove("nullable");
    if let Some(Value::Array(choices)) = rules.get_mut("enum") {
        choices.retain(|choice| !choice.is_null());
    }
    if let Some(Value::String(text)) = rules.get_mut("description") {
        *text = text.replace('\n', " ");
    }
    for key in ["items", "additionalProperties"] {
        if let Some(Value::Object(element)) = rules.get_mut(key) {
            element.remove("description");
        }
        if let Some(element) = rules.get_mut(key) {
            tidy(element, name, in_core);
        }
    }
    for (field, child) in rules.get_mut("properties").and_then(Value::as_object_mut).into_iter().flatten() {
        if in_core {
            child["description"] = json!(core_fields::describe(name, field));
        }
        tidy(child, field, in_core);
    }
    // The API server would drop a null, and what is left of a selector then selects every node.
    if rules.remove("x-selector").is_some() {
        merge(schema, &json!({"nullable": true, "additionalProperties": {"nullable": true}}));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn undescribed(schema: &Value, path: &str) -> Vec<String> {
        let fields = schema.get("items").unwrap_or(schema)["properties"].as_object().into_iter().flatten();
        fields
            .filter(|(_, field)| !is_copy(field))
            .flat_map(|(name, field)| {
                let path = format!("{path}.{name}");
                let mut found = undescribed(field, &path);
                found.extend(field["description"].as_str().is_none_or(str::is_empty).then_some(path));
                found
            })
            .collect()
    }

    /// `UPDATE_CRDS=1 cargo test --lib schema` rewrites the copies.
    #[test]
    fn the_crds_in_the_repository_are_current() {
        for crd in all() {
            let text = format!(
                "# Generated from src/api by `UPDATE_CRDS=1 cargo test --lib schema`.\n{}",
                crate::yaml::to_string(&crd)
            );
            let subchart = if crd["spec"]["group"] == "amd.com" { "charts/amd/" } else { "" };
            for directory in ["crds", &format!("charts/gpu-operator/{subchart}crds")] {
                let path = format!(
                    "{}/{directory}/{}.yaml",
                    env!("CARGO_MANIFEST_DIR"),
                    crd["metadata"]["name"].as_str().unwrap()
                );
                if std::env::var_os("UPDATE_CRDS").is_some() {
                    std::fs::write(&path, &text).unwrap();
                }
                assert!(std::fs::read_to_string(&path).unwrap() == text, "{path} is stale; see its first line");
            }
        }
    }

    #[test]
    fn every_field_has_a_description() {
        for crd in all() {
            assert_eq!(undescribed(&crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"], ""), [""; 0]);
        }
    }

    #[test]
    fn each_crd_fits_the_annotation_that_kubectl_apply_writes_twice_over() {
        for crd in all() {
            assert!(crd.to_string().len() < 262_144 / 2);
        }
    }
}
