//! AMD's `remediationWorkflow`, read as further rules.

use serde::Deserialize;
use serde_json::json;

use super::policy::{Policy, Rule, Treatment};
use super::suite::Test;
use super::{COMPONENT, RECENT_SECONDS};
use crate::api::amd::Remediation;
use crate::api::{HealthAction, Remedy};
use crate::model::{Key, Kind, Taint, keys};
use crate::operands::node_test::Program;
use crate::operands::{Invalid, Need, or};
use crate::plan::jobs::seconds;
use crate::plan::status::{Place, Reason, Report};
use crate::plan::{Pass, objects};
use crate::yaml;

const FIELD: &str = "spec.remediationWorkflow";
const ENTRY: &str = "workflow";
/// The time that the runner gets on top of its test's own, to start and to report.
const MARGIN_SECONDS: i64 = 900;
/// node-problem-detector writes `False` as it starts, so AMD's workflow wants two such readings a minute apart.
const CLEAR_SECONDS: i64 = 60;

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Mapping {
    node_condition: String,
    workflow_template: String,
    validation_tests_profile: Tests,
    physical_action_needed: bool,
    skip_reboot_step: bool,
    recovery_policy: Recovery,
    notify_remediation_message: String,
    notify_test_failure_message: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Tests {
    framework: String,
    recipe: String,
    iterations: u16,
    stop_on_failure: bool,
    timeout_seconds: u32,
}

impl Tests {
    fn test(self, condition: &str) -> Option<Test> {
        let (iterations, each) =
            (self.iterations.max(1), Some(self.timeout_seconds).filter(|each| *each > 0).unwrap_or(3600));
        let case = json!({
            "Framework": self.framework, "Recipe": self.recipe, "Iterations": iterations,
            "StopOnFailure": self.stop_on_failure, "TimeoutSeconds": each,
        });
        let seconds = i64::from(iterations) * i64::from(each) + MARGIN_SECONDS;
        (!self.framework.is_empty() && !self.recipe.is_empty())
            .then(|| Test::after_repair(condition, Program::Amd(case), seconds))
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Recovery {
    max_allowed_runs_per_window: usize,
    window_size: String,
}

fn rules(settings: &Remediation, name: &str, text: &str, notices: &mut Vec<String>) -> Result<Vec<Rule>, Invalid> {
    let field = format!("the key {ENTRY} of ConfigMap {name}");
    let unreadable = |why: String| Invalid::new(&field, format!("{why}; it must be a YAML list of mappings"));
    let list = yaml::read(text).map_err(unreadable)?.values.into_iter().next();
    let list = list.ok_or_else(|| unreadable("it is empty".into()))?;
    let mappings: Vec<Mapping> =
        serde_path_to_error::deserialize(list).map_err(|error| unreadable(error.to_string()))?;
    let reboot_seconds = seconds(or(&settings.reboot_timeout, "15m"), &format!("{FIELD}.rebootTimeout"))?;
    let rule = |mapping: Mapping| {
        let (condition, recovery) = (mapping.node_condition, mapping.recovery_policy);
        if !keys::is_label_value(&condition) {
            return Err(Invalid::new(
                &field,
                format!("the nodeCondition {condition:?} must be {}", keys::LABEL_VALUE_RULE),
            ));
        }
        if !["", "default-template"].contains(&mapping.workflow_template.as_str()) {
            notices.push(format!(
                "the workflowTemplate of {condition} has no effect: every repair takes the default steps"
            ));
        }
        let own = settings.node_remediation_taints.iter().map(|taint| Taint {
            key: taint.key.clone(),
            value: taint.value.clone().unwrap_or_default(),
            effect: taint.effect.clone(),
            time_added: None,
        });
        let default = Taint {
            key: keys::amd::SICK_TAINT.into(),
            value: condition.clone(),
            effect: "NoSchedule".into(),
            time_added: None,
        };
        let runs = Some(recovery.max_allowed_runs_per_window).filter(|runs| *runs > 0).unwrap_or(3);
        let treatment = Treatment {
            action: HealthAction::Repair,
            remedy: if mapping.physical_action_needed || mapping.skip_reboot_step {
                Remedy::Person
            } else {
                Remedy::Reboot
            },
            taints: if own.len() == 0 { vec![default] } else { own.collect() },
            labels: settings.node_remediation_labels.clone(),
            needs_approval: !settings.auto_start_workflow,
            skips_reboot: mapping.skip_reboot_step,
            most_attempts: (runs, seconds(or(&recovery.window_size, "300m"), &format!("{field}, windowSize"))?),
            reboot_seconds,
            test: mapping.validation_tests_profile.test(&condition),
            notifications: Some([mapping.notify_remediation_message, mapping.notify_test_failure_message]),
        };
        Ok(Rule {
            condition,
            status: "True".into(),
            reasons: Vec::new(),
            except_reasons: Vec::new(),
            seconds: 0,
            clear_seconds: CLEAR_SECONDS,
            silent_seconds: RECENT_SECONDS,
            treatment,
        })
    };
    mappings.into_iter().map(rule).collect()
}

impl Policy {
    /// Gives nothing while the mappings cannot be read, since a fault that is not looked for would pass for cured.
    pub fn with_workflow(mut self, pass: &Pass, settings: &Remediation, report: &mut Report) -> Option<Self> {
        let (name, place) = (&settings.config.name, Place::component(COMPONENT));
        if !settings.enable {
            return Some(self);
        }
        if name.is_empty() {
            report.notices.push(format!("{FIELD} has no effect: config names no ConfigMap"));
            return Some(self);
        }
        let need = Need { key: Key::new(Kind::ConfigMap, name), entries: vec![ENTRY.into()] };
        let found =
            objects::is_met(pass, &need, place, report).then(|| pass.snapshot.object(Kind::ConfigMap, name))??;
        let rules = rules(settings, name, found.workflow.as_deref().unwrap_or_default(), &mut report.notices);
        self.rules
            .extend(rules.map_err(|invalid| report.block(Reason::InvalidSetting, place, || invalid.to_string())).ok()?);
        Some(self)
    }
}
