//! A resource's `health`, with its text fields parsed.

use super::COMPONENT;
use crate::api::{Health, HealthAction, Remedy, StringMap};
use crate::model::{Taint, keys};
use crate::operands::{Invalid, or};
use crate::plan::disruption::{Limit, seconds};
use crate::plan::status::{Place, Reason, Report};

/// What is done about a fault.
#[derive(Clone)]
pub struct Treatment {
    pub action: HealthAction,
    pub remedy: Remedy,
    pub taints: Vec<Taint>,
    pub labels: StringMap,
    /// Whether a repair waits for a person's word.
    pub needs_approval: bool,
    /// A node is given up after this many reboots within that many seconds.
    pub most_reboots: (usize, i64),
    pub reboot_seconds: i64,
}

/// A node condition that means a fault.
pub struct Rule {
    pub condition: String,
    pub status: String,
    pub seconds: i64,
    pub treatment: Treatment,
}

pub struct Policy {
    pub(super) rules: Vec<Rule>,
    /// For the faults that need no rule.
    pub(super) treatment: Treatment,
    pub(super) max_unhealthy: Limit,
    pub(super) grace: i64,
}

impl Policy {
    /// Gives nothing for one that cannot be read. Its nodes then stay as they are.
    pub fn new(health: &Health, report: &mut Report) -> Option<Self> {
        let place = Place::component(COMPONENT);
        Self::parse(health).map_err(|invalid| report.block(Reason::InvalidSetting, place, || invalid.to_string())).ok()
    }

    fn parse(health: &Health) -> Result<Self, Invalid> {
        let treatment = Treatment {
            action: health.action,
            remedy: Remedy::Reboot,
            taints: vec![Taint { key: keys::health::TAINT.into(), effect: "NoSchedule".into(), ..Taint::default() }],
            labels: StringMap::new(),
            needs_approval: false,
            most_reboots: (3, 24 * 3600),
            reboot_seconds: seconds(or(&health.reboot_timeout, "45m"), "spec.health.rebootTimeout")?,
        };
        let rules = health.conditions.iter().enumerate().map(|(index, condition)| {
            let (field, status) = (format!("spec.health.conditions[{index}]"), or(&condition.status, "True"));
            if ["", "Ready", keys::health::CONDITION].contains(&condition.r#type.as_str()) {
                return Err(Invalid::new(
                    format!("{field}.type"),
                    "name a condition that a detector of GPU faults writes",
                ));
            }
            if !["True", "False"].contains(&status) {
                return Err(Invalid::new(format!("{field}.status"), "it must be \"True\" or \"False\", in quotes"));
            }
            Ok(Rule {
                condition: condition.r#type.clone(),
                status: status.into(),
                seconds: seconds(&condition.r#for, &format!("{field}.for"))?,
                treatment: Treatment { remedy: condition.repair, ..treatment.clone() },
            })
        });
        let limit = health.max_unhealthy.as_ref().map(|limit| Limit::parse(limit, "spec.health.maxUnhealthy"));
        Ok(Self {
            rules: rules.collect::<Result<_, _>>()?,
            max_unhealthy: limit.unwrap_or(Ok(Limit::Percent(20)))?,
            grace: seconds(&health.protected_job_grace, "spec.health.protectedJobGrace")?,
            treatment,
        })
    }
}
