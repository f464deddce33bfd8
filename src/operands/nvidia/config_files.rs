//! Checks the files that users write for the device plugin and for the DCGM exporter, by those programs' own rules.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use crate::json::items;
use crate::mig::{Finding, Severity};
use crate::model::schema;
use crate::yaml;

const MOST_FINDINGS: usize = 20;
const METRIC_TYPES: [&str; 5] = ["gauge", "counter", "histogram", "summary", "label"];

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Checked {
    /// With a `Malformed` finding the program would not start. An `Error` is a mistake that it silently ignores.
    pub findings: Vec<Finding>,
    pub uses_mps: bool,
    /// The resources that the plugin shares, by the names that they have without sharing.
    pub shared: BTreeMap<String, Shared>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Shared {
    pub replicas: u32,
    /// Whether the resource's name gets the suffix `.shared`.
    pub is_renamed: bool,
}

impl Checked {
    pub fn refusal(&self) -> Option<&str> {
        self.findings.iter().find(|finding| finding.severity == Severity::Malformed).map(|finding| &*finding.text)
    }

    fn of(findings: impl IntoIterator<Item = (Severity, String)>) -> Self {
        let findings = findings.into_iter().take(MOST_FINDINGS).map(|(severity, text)| Finding { severity, text });
        Self { findings: findings.collect(), ..Self::default() }
    }
}

fn plugin_schema() -> Value {
    let block = |properties: Value| json!({"type": "object", "properties": properties});
    let any = |names: &str| names.split(' ').map(|name| (name, Value::Null)).collect::<Value>();
    let mut resource = block(json!({
        "name": {"type": "string"}, "replicas": {"type": "integer", "minimum": 2}, "rename": null, "devices": null,
    }));
    resource["required"] = json!(["name", "replicas"]);
    let mut strategy = block(json!({
        "renameByDefault": {"type": "boolean"}, "failRequestsGreaterThanOne": {"type": "boolean"},
        "resources": {"type": "array", "items": resource},
    }));
    strategy["required"] = json!(["resources"]);
    let mut flags = any(
        "migStrategy failOnInitError mpsRoot nvidiaDriverRoot nvidiaDevRoot gdrcopyEnabled gdsEnabled mofedEnabled \
         useNodeFeatureAPI deviceDiscoveryStrategy",
    );
    flags["plugin"] = block(any(
        "passDeviceSpecs deviceListStrategy deviceIDStrategy cdiAnnotationPrefix nvidiaCTKPath containerDriverRoot \
         sharedDevicesAllocationPolicy",
    ));
    flags["gfd"] = block(any("oneshot noTimestamp sleepInterval outputFile machineTypeFile"));
    block(json!({
        "version": {"enum": ["v1", ""]}, "flags": block(flags), "resources": null, "imex": block(any("channelIDs required")),
        "sharing": block(json!({"timeSlicing": strategy, "mps": strategy})),
    }))
}

/// The checks of `timeSlicing` or `mps` that the schema cannot express.
fn strategy_findings(name: &str, strategy: &Value) -> Vec<(Severity, String)> {
    let path = format!("sharing.{name}.resources");
    let mut found = Vec::from_iter(
        (strategy["resources"] == json!([])).then(|| (Severity::Malformed, format!("{path}: it is empty"))),
    );
    for (index, resource) in items(&strategy["resources"]).enumerate() {
        let is_set = |field: &&str| resource.get(field).is_some_and(|value| value != "all");
        let ignored = ["rename", "devices"].into_iter().filter(is_set);
        found.extend(
            ignored.map(|field| {
                (Severity::Warning, format!("{path}[{index}].{field} has no effect: the plugin ignores it"))
            }),
        );
    }
    found
}

/// Checks one entry of the device plugin's ConfigMap.
pub fn check_plugin(text: &str) -> Checked {
    let mut config = match yaml::read(text) {
        Ok(documents) => documents.values.into_iter().next().unwrap_or(json!({})),
        Err(why) => return Checked::of([(Severity::Malformed, format!("it is not valid YAML: {why}"))]),
    };
    let violations = schema::check(&mut config, &plugin_schema()).into_iter().map(|violation| {
        let severity = if violation.is_unknown_field() { Severity::Error } else { Severity::Malformed };
        let parts = [yaml::spell(&violation.path), violation.problem];
        (severity, parts.into_iter().filter(|part| !part.is_empty()).collect::<Vec<_>>().join(": "))
    });
    let mut findings: Vec<_> = violations.collect();
    findings.extend(["timeSlicing", "mps"].iter().flat_map(|name| strategy_findings(name, &config["sharing"][name])));
    findings.sort_by_key(|(severity, _)| std::cmp::Reverse(*severity));
    let uses_mps = config["sharing"]["mps"].is_object();
    let shared = shared_by(&config["sharing"][if uses_mps { "mps" } else { "timeSlicing" }]);
    Checked { uses_mps, shared, ..Checked::of(findings) }
}

fn shared_by(strategy: &Value) -> BTreeMap<String, Shared> {
    let shared = |resource: &Value| {
        let (name, replicas) = (resource["name"].as_str()?, resource["replicas"].as_u64()?.try_into().ok()?);
        let name = format!("nvidia.com/{}", name.trim_start_matches("nvidia.com/"));
        Some((name, Shared { replicas, is_renamed: strategy["renameByDefault"] == true }))
    };
    items(&strategy["resources"]).filter_map(shared).collect()
}

/// Checks the exporter's list of metrics. Whether DCGM has a field of each name is not known here.
pub fn check_metrics(text: &str) -> Checked {
    let mut reader =
        csv::ReaderBuilder::new().has_headers(false).flexible(true).comment(Some(b'#')).from_reader(text.as_bytes());
    let fault = |record: csv::StringRecord| {
        let fields: Vec<_> = record.iter().map(|field| field.trim_matches(' ')).collect();
        let problem = match fields[..] {
            [name, ..] if fields.len() == 3 && !name.to_uppercase().starts_with("DCGM_") => {
                "it names no field of DCGM".into()
            }
            [name, kind, _] if !name.starts_with("DCGM_EXP_") && !METRIC_TYPES.contains(&kind) => {
                format!("its type {kind:?} must be one of {}", METRIC_TYPES.join(", "))
            }
            [_, _, _] => return None,
            _ => {
                format!("it has {} columns, and must have a field, a type and a help text without commas", fields.len())
            }
        };
        Some((Severity::Malformed, format!("the line that starts with {:?}: {problem}", fields.first()?)))
    };
    Checked::of(reader.records().flatten().filter_map(fault))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn first(checked: Checked) -> Option<(Severity, String)> {
        checked.findings.into_iter().next().map(|finding| (finding.severity, finding.text))
    }

    #[test]
    fn a_plugin_config_is_refused_where_the_plugin_would_refuse_it() {
        let sharing =
            |resource: &str| format!("version: v1\nsharing:\n  timeSlicing:\n    resources:\n    - {resource}\n");
        for sound in ["", "version: v1", "flags: {migStrategy: none}", &sharing("{name: nvidia.com/gpu, replicas: 4}")]
        {
            assert_eq!(first(check_plugin(sound)), None, "{sound}");
        }
        for (text, severity, words) in [
            (sharing("{name: gpu, replicas: ["), Severity::Malformed, "not valid YAML"),
            (sharing("{name: gpu, replicas: 0}"), Severity::Malformed, "resources[0].replicas: it must be at least 2"),
            (sharing("{name: gpu, replicas: '4'}"), Severity::Malformed, "a whole number"),
            (sharing("{name: gpu, replica: 4}"), Severity::Malformed, "the field replicas is required"),
            (sharing("{name: gpu, replicas: 4, rename: x}"), Severity::Warning, "rename has no effect"),
            ("sharing: {timeSlising: {}}".into(), Severity::Error, "did you mean timeSlicing?"),
            ("sharing: {mps: {resources: []}}".into(), Severity::Malformed, "it is empty"),
            ("version: v2".into(), Severity::Malformed, "version: it must be one of"),
            ("just words".into(), Severity::Malformed, "it must be a mapping"),
        ] {
            let (found, message) = first(check_plugin(&text)).unwrap();
            assert!(found == severity && message.contains(words), "{text}: {found:?} {message}");
        }
    }

    #[test]
    fn a_metrics_file_needs_three_columns_and_a_known_type() {
        let sound = "# Clocks, in MHz\r\n\r\nDCGM_FI_DEV_SM_CLOCK, gauge,\"Clock, of the SM\"\r\nDCGM_EXP_XID_ERRORS_COUNT, gauge, Errors\n";
        assert_eq!(first(check_metrics(sound)), None);
        for (line, words) in [
            ("DCGM_FI_DEV_SM_CLOCK, gauge", "it has 2 columns"),
            ("DCGM_FI_DEV_SM_CLOCK, gauge, Clock, in MHz", "it has 4 columns"),
            ("DCGM_FI_DEV_SM_CLOCK, guage, Clock", "\"guage\" must be one of"),
            ("field, type, help", "no field of DCGM"),
        ] {
            assert!(check_metrics(line).refusal().unwrap().contains(words), "{line}");
        }
    }
}
