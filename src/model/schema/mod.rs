//! Checks a resource against its CRD and fills in the defaults, as the API server would.

#[cfg(test)]
mod core_fields;
#[cfg(test)]
mod crd;
#[cfg(test)]
mod reference;

use std::sync::OnceLock;

use serde_json::Value;

use super::Kind;
use crate::suggest::{did_you_mean, is_near_miss};
use crate::yaml::{self, Step};

/// In the order of `Kind::DEFINED`.
const CRDS: [&str; Kind::DEFINED.len()] = [
    include_str!("../../../crds/clusterpolicies.nvidia.com.yaml"),
    include_str!("../../../crds/nvidiadrivers.nvidia.com.yaml"),
    include_str!("../../../crds/gpuclusters.nvidia.com.yaml"),
    include_str!("../../../crds/deviceconfigs.amd.com.yaml"),
    include_str!("../../../crds/maintenances.gpu-operator.io.yaml"),
];

/// The CRD of one of our kinds.
pub fn definition(kind: Kind) -> Value {
    let text = Kind::DEFINED.into_iter().zip(CRDS).find_map(|(ours, text)| (ours == kind).then_some(text));
    yaml::read(text.unwrap_or_default()).expect("the tests install these files").values.pop().unwrap_or_default()
}

#[derive(Debug)]
pub struct Violation {
    pub path: Vec<Step>,
    pub problem: String,
}

const UNKNOWN_FIELD: &str = "there is no such field";

impl Violation {
    pub fn is_unknown_field(&self) -> bool {
        self.problem.starts_with(UNKNOWN_FIELD)
    }

    /// Whether it is an unknown field that can hardly be anything but the one that `problem` suggests.
    pub fn is_near_miss(&self) -> bool {
        let meant = self.problem.strip_suffix('?').and_then(|rest| rest.rsplit(' ').next());
        matches!((self.path.last(), meant), (Some(Step::Field(written)), Some(meant))
            if self.is_unknown_field() && is_near_miss(written, meant))
    }
}

/// Checks a resource against its CRD, and fills in the defaults. `kind` must be in `Kind::DEFINED`.
pub fn conform(kind: Kind, resource: &mut Value) -> Vec<Violation> {
    static SCHEMAS: [OnceLock<Value>; Kind::DEFINED.len()] = [const { OnceLock::new() }; Kind::DEFINED.len()];
    let index = Kind::DEFINED.iter().position(|ours| *ours == kind).unwrap_or_default();
    let schema = SCHEMAS[index].get_or_init(|| {
        let mut schema = definition(kind)["spec"]["versions"][0]["schema"]["openAPIV3Schema"].take();
        for field in ["apiVersion", "kind", "metadata", "status"] {
            schema["properties"][field] = Value::Null;
        }
        schema
    });
    check(resource, schema)
}

/// Checks any value against a schema in the dialect of CRDs, and fills in the defaults.
pub fn check(value: &mut Value, schema: &Value) -> Vec<Violation> {
    let mut checker = Checker::default();
    checker.check(value, schema);
    checker.violations
}

#[derive(Default)]
struct Checker {
    path: Vec<Step>,
    violations: Vec<Violation>,
}

impl Checker {
    fn refuse(&mut self, problem: String) {
        self.violations.push(Violation { path: self.path.clone(), problem });
    }

    fn within(&mut self, step: Step, check: impl FnOnce(&mut Self)) {
        self.path.push(step);
        check(self);
        self.path.pop();
    }

    fn check(&mut self, value: &mut Value, schema: &Value) {
        if let Some(problem) = wrong_type(value, schema).or_else(|| out_of_range(value, schema)) {
            return self.refuse(problem);
        }
        match value {
            Value::Array(items) => {
                for (index, item) in items.iter_mut().enumerate() {
                    self.within(Step::Item(index), |checker| checker.check(item, &schema["items"]));
                }
            }
            Value::Object(_) if !schema.is_null() && schema["x-kubernetes-preserve-unknown-fields"] != true => {
                self.check_fields(value, schema);
            }
            _ => {}
        }
    }

    fn check_fields(&mut self, object: &mut Value, schema: &Value) {
        let Some(fields) = object.as_object_mut() else { return };
        let known = || schema["properties"].as_object().into_iter().flatten();
        let rules_of = |name: &str| schema["properties"].get(name).or(schema.get("additionalProperties"));
        fields.retain(|name, value| !value.is_null() || rules_of(name).is_some_and(|rules| rules["nullable"] == true));
        for (name, default) in known().filter_map(|(name, rules)| Some((name, rules.get("default")?))) {
            fields.entry(name).or_insert_with(|| default.clone());
        }
        let required = schema["required"].as_array().into_iter().flatten().filter_map(Value::as_str);
        for name in required.filter(|name| !fields.contains_key(*name)) {
            let hint = if schema["properties"][name]["type"] == "object" {
                format!("; `{name}: {{}}` will do")
            } else {
                String::new()
            };
            self.refuse(format!("the field {name} is required{hint}"));
        }
        for (name, value) in fields {
            self.within(Step::Field(name.clone()), |checker| match rules_of(name) {
                Some(_) if value.is_null() => {}
                Some(rules) => checker.check(value, rules),
                None => checker
                    .refuse(format!("{UNKNOWN_FIELD}{}", did_you_mean(name, known().map(|(name, _)| name.as_str())))),
            });
        }
    }
}

fn wrong_type(value: &Value, schema: &Value) -> Option<String> {
    let (fits, wanted) = match schema["type"].as_str().unwrap_or_default() {
        _ if schema["x-kubernetes-int-or-string"] == true => {
            (value.is_i64() || value.is_string(), "a whole number, or text in quotes")
        }
        "string" if value.is_number() || value.is_boolean() => (false, "text; put it in quotes"),
        "string" => (value.is_string(), "text"),
        "integer" => (value.is_i64(), "a whole number"),
        "boolean" => (value.is_boolean(), "true or false"),
        "array" => (value.is_array(), "a list"),
        "object" => (value.is_object(), "a mapping"),
        _ => return None,
    };
    (!fits).then(|| format!("it must be {wanted}"))
}

fn out_of_range(value: &Value, schema: &Value) -> Option<String> {
    if let Some(choices) = schema["enum"].as_array().filter(|choices| !choices.contains(value)) {
        return Some(format!(
            "it must be one of {}",
            choices.iter().map(Value::to_string).collect::<Vec<_>>().join(", ")
        ));
    }
    let length = value.as_array().map(Vec::len).or(value.as_str().map(|text| text.chars().count()));
    for (rule, unit) in [("maxItems", "items"), ("maxLength", "characters")] {
        if let Some(most) = schema[rule].as_u64().filter(|most| length.is_some_and(|length| length as u64 > *most)) {
            return Some(format!("it may have at most {most} {unit}"));
        }
    }
    let number = value.as_f64()?;
    let least =
        schema["minimum"].as_f64().filter(|least| number < *least).map(|least| format!("it must be at least {least}"));
    least.or_else(|| {
        schema["maximum"].as_f64().filter(|most| number > *most).map(|most| format!("it must be at most {most}"))
    })
}
