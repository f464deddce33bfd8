//! A resource's `health`, with its text fields parsed.

use super::suite::{self, Test};
use super::{COMPONENT, RECENT_SECONDS};
use crate::api::{Health, HealthAction, Remedy, StringMap};
use crate::model::{Taint, keys};
use crate::operands::node_test::Program;
use crate::operands::{Invalid, or};
use crate::plan::jobs::{Limit, seconds};
use crate::plan::node::exam::FAILED_TEST;
use crate::plan::status::{Place, Reason, Report};

const RESERVED: [&str; 4] = ["Ready", keys::health::CONDITION, keys::health::FAULT, FAILED_TEST];
/// Each rule is tried on each node in every plan.
const MOST_CONDITIONS: usize = 100;

/// What is done about a fault.
#[derive(Clone)]
pub struct Treatment {
    pub action: HealthAction,
    pub remedy: Remedy,
    pub taints: Vec<Taint>,
    pub labels: StringMap,
    /// Whether a repair waits for a person's word.
    pub needs_approval: bool,
    /// Whether AMD's label that resumes a repair leads to another test, and to no reboot.
    pub skips_reboot: bool,
    /// A node is parked after this many attempts within that many seconds, or after twice as many within a month.
    pub most_attempts: (usize, i64),
    pub reboot_seconds: i64,
    /// What a node must pass once it has been emptied, besides those of `health.tests` that follow a repair.
    pub test: Option<Test>,
    /// Set where the Events follow AMD's: the text for the fault, and the text for a failed test. Either may be empty.
    pub notifications: Option<[String; 2]>,
}

/// A node condition that means a fault.
pub struct Rule {
    pub condition: String,
    pub status: String,
    pub reasons: Vec<String>,
    pub except_reasons: Vec<String>,
    /// How long the status must hold, how long it must have been gone, and how long the detector may go without
    /// reporting, where 0 means no limit.
    pub seconds: i64,
    pub clear_seconds: i64,
    pub silent_seconds: i64,
    pub treatment: Treatment,
}

pub struct Policy {
    pub(super) rules: Vec<Rule>,
    /// The treatment of the faults that need no rule.
    pub(super) treatment: Treatment,
    pub(super) tests: Vec<Test>,
    pub(super) max_unhealthy: Limit,
    pub(super) grace: i64,
    /// The condition that has a node replaced.
    pub(super) replacement: Option<String>,
}

impl Policy {
    /// Reports settings that cannot be read, and returns nothing for them. The resource's nodes then stay as they are.
    pub fn new(health: &Health, report: &mut Report) -> Option<Self> {
        let place = Place::component(COMPONENT);
        Self::parse(health).map_err(|invalid| report.block(Reason::InvalidSetting, place, || invalid.to_string())).ok()
    }

    pub(super) fn treatments(&self) -> impl Iterator<Item = &Treatment> {
        self.rules.iter().map(|rule| &rule.treatment).chain([&self.treatment])
    }

    /// Finds one of `health.tests`, or a treatment's.
    pub(super) fn test(&self, name: &str) -> Option<&Test> {
        let of_treatments = self.treatments().filter_map(|treatment| treatment.test.as_ref());
        self.tests.iter().chain(of_treatments).find(|test| test.name == name)
    }

    pub(super) fn uses_taint(&self, key: &str) -> bool {
        self.treatments().any(|treatment| treatment.taints.iter().any(|taint| taint.key == key))
    }

    /// Has every repaired node pass this level of `dcgmi diag`, unless that is 0.
    pub fn with_diagnostics(mut self, level: i32) -> Self {
        let test = suite::diagnostic_minutes(level)
            .map(|minutes| Test::after_repair("diagnosticLevel", Program::Diagnostics(level), minutes * 60));
        let treatments = self.rules.iter_mut().map(|rule| &mut rule.treatment);
        treatments.chain([&mut self.treatment]).for_each(|treatment| treatment.test.clone_from(&test));
        self
    }

    fn parse(health: &Health) -> Result<Self, Invalid> {
        if health.conditions.len() > MOST_CONDITIONS {
            let problem = format!(
                "there may be at most {MOST_CONDITIONS}; have the detector sum its faults up in fewer conditions"
            );
            return Err(Invalid::new("spec.health.conditions", problem));
        }
        let replacement = health.replacement_condition.as_str();
        if RESERVED.contains(&replacement) || !(replacement.is_empty() || keys::is_label_key(replacement)) {
            let problem = "name a condition that only your autoscaler reads, such as AcceleratedHardwareReady";
            return Err(Invalid::new("spec.health.replacementCondition", problem));
        }
        let treatment = Treatment {
            action: health.action,
            remedy: Remedy::Reboot,
            taints: vec![Taint { key: keys::health::TAINT.into(), effect: "NoSchedule".into(), ..Taint::default() }],
            labels: StringMap::new(),
            needs_approval: false,
            skips_reboot: false,
            most_attempts: (3, 24 * 3600),
            test: None,
            notifications: None,
            reboot_seconds: seconds(or(&health.reboot_timeout, "45m"), "spec.health.rebootTimeout")?,
        };
        let rules = health.conditions.iter().enumerate().map(|(index, condition)| {
            let (field, status) = (format!("spec.health.conditions[{index}]"), or(&condition.status, "True"));
            if RESERVED.contains(&condition.r#type.as_str()) || ["", replacement].contains(&condition.r#type.as_str()) {
                return Err(Invalid::new(
                    format!("{field}.type"),
                    "name a condition that another detector of GPU faults writes, and that is not the replacementCondition",
                ));
            }
            if !["True", "False"].contains(&status) {
                return Err(Invalid::new(format!("{field}.status"), "it must be \"True\" or \"False\", in quotes"));
            }
            let lasts = seconds(&condition.r#for, &format!("{field}.for"))?;
            Ok(Rule {
                condition: condition.r#type.clone(),
                status: status.into(),
                reasons: condition.reasons.clone(),
                except_reasons: condition.except_reasons.clone(),
                seconds: lasts,
                clear_seconds: lasts,
                silent_seconds: match condition.max_silence.as_str() {
                    "" => RECENT_SECONDS,
                    text => seconds(text, &format!("{field}.maxSilence"))?,
                },
                treatment: Treatment { remedy: condition.repair, ..treatment.clone() },
            })
        });
        let limit = health.max_unhealthy.as_ref().map(|limit| Limit::parse(limit, "spec.health.maxUnhealthy"));
        Ok(Self {
            rules: rules.collect::<Result<_, _>>()?,
            tests: suite::parse(&health.tests)?,
            max_unhealthy: limit.unwrap_or(Ok(Limit::Percent(20)))?,
            grace: seconds(&health.protected_job_grace, "spec.health.protectedJobGrace")?,
            replacement: Some(replacement.into()).filter(|_| !replacement.is_empty()),
            treatment,
        })
    }
}
