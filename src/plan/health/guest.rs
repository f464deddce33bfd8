//! AMD's GPUs on a node that has NVIDIA's too. A node has one record and is rebooted whole, so NVIDIA's resource looks
//! after both. Each vendor's operands tolerate our taint only if their own resource asks for it, so the milder of the two
//! actions holds for a fault of AMD's.

use std::collections::{BTreeMap, BTreeSet};

use super::policy::{Policy, Rule, Treatment};
use super::{COMPONENT, signals};
use crate::api::amd::DeviceConfigSpec;
use crate::api::{HealthAction, SickNode};
use crate::model::keys::amd::OWNER;
use crate::model::keys::health::RECORD;
use crate::plan::Pass;
use crate::plan::node::Draft;
use crate::plan::node::count::Supply;
use crate::plan::node::health::Health;
use crate::plan::status::{Place, Reason, Report};
use crate::snapshot::{Resource, Vendor};

/// What a DeviceConfig looks for on such a node, in the terms of NVIDIA's resource.
pub struct Guest {
    pub(super) rules: Vec<Rule>,
    /// The treatment of the faults that need no rule.
    pub(super) treatment: Treatment,
}

impl Guest {
    fn new(host: &Policy, own: Policy) -> Self {
        let treat = |own: &Treatment| {
            let most = if own.needs_approval { HealthAction::Quarantine } else { HealthAction::Repair };
            let action = host.treatment.action.min(own.action).min(most);
            Treatment { action, remedy: own.remedy, ..host.treatment.clone() }
        };
        let rules = own.rules.into_iter().filter(|own| host.rules.iter().all(|rule| rule.condition != own.condition));
        Self {
            rules: rules.map(|rule| Rule { treatment: treat(&rule.treatment), ..rule }).collect(),
            treatment: treat(&own.treatment),
        }
    }
}

/// By the DeviceConfig's name. One whose settings cannot be read has none, and says so in its own status.
#[derive(Default)]
pub struct Guests(BTreeMap<String, Option<Guest>>);

impl Guests {
    pub fn of(pass: &Pass, host: &Policy, drafts: &[Draft]) -> Self {
        let owners: BTreeSet<_> = drafts.iter().filter_map(|draft| draft.label(OWNER)).collect();
        let configs = pass.snapshot.device_configs.values();
        let configs =
            configs.filter(|found| found.namespace == pass.settings.namespace && owners.contains(&*found.name));
        let guest = |config: &Resource<DeviceConfigSpec>| {
            let (spec, unheard) = (config.spec.as_ref().ok()?, &mut Report::new(pass.purpose));
            let own = Policy::new(&spec.health, unheard)?.with_workflow(pass, &spec.remediation_workflow, unheard)?;
            Some(Guest::new(host, own))
        };
        Self(configs.map(|config| (config.name.clone(), guest(config))).collect())
    }

    pub fn on(&self, draft: &Draft) -> Option<&Guest> {
        self.0.get(draft.label(OWNER)?)?.as_ref()
    }

    /// Whether the node has a fault that nothing looks for at the moment, and which would therefore pass for cured.
    pub fn miss_a_fault_of(&self, host: &Policy, draft: &Draft) -> bool {
        let is_hosts = |detector: &str| {
            signals::OF_EVERY_NODE.contains(&detector) || host.rules.iter().any(|rule| rule.condition == detector)
        };
        draft.label(OWNER).and_then(|name| self.0.get(name)).is_some_and(Option::is_none)
            && Health::of(draft.node).believed().any(|fault| !is_hosts(&fault.detector))
    }
}

/// Keeps the DeviceConfig from being ready over such a node while AMD's GPUs are sick.
pub fn report(pass: &mut Pass, policy: &Policy, draft: &Draft, report: &mut Report) {
    let (name, health) = (&draft.node.name, Health::parse(draft.annotation(RECORD).unwrap_or_default()));
    let is_amds = |detector: &str| {
        [signals::MISSING_AMD_GPUS, signals::EXPORTER].contains(&detector)
            || policy.rules.iter().any(|rule| rule.condition == detector)
    };
    let is_released = health.dismissals.iter().any(|found| found.detector == signals::MISSING_AMD_GPUS);
    let mut block = |text: String| report.block(Reason::GPUUnhealthy, Place::node(COMPONENT, name), || text);
    match (health.believed().find(|fault| is_amds(&fault.detector)), draft.supply(Vendor::Amd)) {
        _ if draft.is_held() => {}
        (Some(fault), _) => block(format!("{}; the status of NVIDIA's resource says what is done", fault.evidence)),
        (None, Supply::Short(short)) if !is_released && short.grace_seconds == 0 && !draft.is_being_disrupted() => {
            let (state, evidence) = ("Reported".to_owned(), short.evidence());
            let next = "it waits for NVIDIA's resource to be carried out".to_owned();
            block(format!("{evidence}; {next}"));
            if health.evidence().is_none() {
                pass.plan.figures.sick_nodes.push((name.clone(), state.clone()));
                report.sick_nodes.push(SickNode { name: name.clone(), state, evidence, next, ..SickNode::default() });
            }
        }
        (None, Supply::Short(short)) if !is_released => report.leave_unchecked(name, &short.evidence()),
        (None, _) => {}
    }
}
