//! `health.tests`, with their text fields parsed.

use serde_json::json;

use crate::api::{NodeTest, Occasion};
use crate::hash::fingerprint;
use crate::model::keys;
use crate::operands::node_test::Program;
use crate::operands::{Invalid, maintenance, or};
use crate::plan::jobs::seconds;

/// Each test has its result in every node's annotation.
const MOST_TESTS: usize = 16;
const LONGEST_NAME: usize = 40;
const SHORTEST_PERIOD: i64 = 60;

#[derive(Clone)]
pub struct Test {
    pub name: String,
    pub program: Program,
    pub seconds: i64,
    pub when: Vec<Occasion>,
    /// In seconds.
    pub every: Option<i64>,
    /// The share of the median by which a figure may fall short.
    pub tolerance: f64,
}

impl Test {
    /// A test that only a repair calls for. The name of a test in `health.tests` has no space, so none is taken for it.
    pub fn after_repair(name: &str, program: Program, seconds: i64) -> Self {
        Self { name: format!("by {name}"), program, seconds, when: Vec::new(), every: None, tolerance: 1.0 }
    }

    pub fn falls_short(&self, figure: f64, usual: f64) -> bool {
        figure < usual - usual.abs() * self.tolerance
    }

    /// Tells what the test runs from what it ran before an edit.
    pub fn identity(&self) -> String {
        fingerprint(&match &self.program {
            Program::Container(spec) => {
                let env: Vec<_> = spec.env.iter().map(|variable| (&variable.name, &variable.value)).collect();
                json!([spec.image, spec.command, spec.args, env]).to_string()
            }
            Program::Diagnostics(level) => level.to_string(),
            Program::Amd(case) => case["Recipe"].to_string(),
        })
    }
}

/// How long a level of `dcgmi diag` may take. The levels need seconds, 2 minutes, 15 minutes and some hours.
pub fn diagnostic_minutes(level: i32) -> Option<i64> {
    [15, 20, 60, 360].into_iter().zip(1..).find(|(_, found)| *found == level).map(|(minutes, _)| minutes)
}

fn parse_one(spec: &NodeTest, field: &str) -> Result<Test, Invalid> {
    let invalid = |name: &str, problem: &str| Invalid::new(format!("{field}.{name}"), problem);
    if spec.name.len() > LONGEST_NAME || spec.name.contains('.') || !keys::is_object_name(&spec.name) {
        return Err(invalid("name", &format!("it must be 1 to {LONGEST_NAME} lower-case letters, digits and hyphens")));
    }
    let usual = format!("{}m", diagnostic_minutes(spec.diagnostic_level).unwrap_or(60));
    let limit = seconds(or(&spec.timeout, &usual), &format!("{field}.timeout"))?;
    if limit == 0 {
        return Err(invalid("timeout", "it must be a second or more, such as \"30m\""));
    }
    let program = match (&spec.container, spec.diagnostic_level, spec.recipe.as_str()) {
        (Some(container), 0, "") => {
            maintenance::check(container, &format!("{field}.container"))?;
            Program::Container(container.clone())
        }
        (None, level @ 1..=4, "") => Program::Diagnostics(level),
        (None, 0, recipe) if !recipe.is_empty() => Program::Amd(
            json!({"Framework": "RVS", "Recipe": recipe, "Iterations": 1, "StopOnFailure": true, "TimeoutSeconds": limit}),
        ),
        _ => return Err(Invalid::new(field, "give exactly one of container, diagnosticLevel and recipe")),
    };
    let every = (!spec.every.is_empty()).then(|| seconds(&spec.every, &format!("{field}.every"))).transpose()?;
    if every.is_some_and(|every| every < SHORTEST_PERIOD) {
        return Err(invalid("every", "it must be a minute or more, such as \"168h\""));
    }
    let percent = or(&spec.tolerance, "10%").strip_suffix('%').and_then(|number| number.parse::<f64>().ok());
    let Some(percent) = percent.filter(|percent| (0.0..=100.0).contains(percent)) else {
        return Err(invalid("tolerance", "it must be a share from 0% to 100%, such as \"10%\""));
    };
    Ok(Test {
        name: spec.name.clone(),
        program,
        seconds: limit,
        when: spec.when.clone(),
        every,
        tolerance: percent / 100.0,
    })
}

pub fn parse(specs: &[NodeTest]) -> Result<Vec<Test>, Invalid> {
    if specs.len() > MOST_TESTS {
        let problem = format!("there may be at most {MOST_TESTS}; have one container run several");
        return Err(Invalid::new("spec.health.tests", problem));
    }
    let test = |(index, spec): (usize, &NodeTest)| {
        let field = format!("spec.health.tests[{index}]");
        if specs[..index].iter().any(|earlier| earlier.name == spec.name) {
            return Err(Invalid::new(format!("{field}.name"), "an earlier test has it too; rename one"));
        }
        parse_one(spec, &field)
    };
    specs.iter().enumerate().map(test).collect()
}
