//! Plans DeviceConfigs.

mod builds;
mod driver;
mod listing;
mod member;
mod membership;
mod policy;
mod release;
mod removal;
mod steps;
mod workers;

use serde_json::json;

use self::membership::remove_unselected;
use super::Pass;
use super::draft::Draft;
use super::objects::{self, Identity, Kept, component};
use super::status::{Place, Reason, Report, Verdict};
use crate::api::State;
use crate::api::amd::{Counts, DeviceConfigSpec};
use crate::hash::fingerprint;
use crate::model::Kind;
use crate::model::keys::amd::{self, NodeKeys};
use crate::operands::amd::{self as operands, Stack};
use crate::snapshot::Resource;

/// The longest that leaves the exporter's Service a valid name.
const LONGEST_NAME: usize = 46;
/// The longest name and namespace that leave the version label a valid key.
const LONGEST_WITH_NAMESPACE: usize = 47;
/// The longest name and namespace that KMM allows a Module.
const LONGEST_FOR_KMM: usize = 40;

struct Config<'a> {
    resource: &'a Resource<DeviceConfigSpec>,
    /// None if it cannot be carried out. Its nodes and objects then stay as they are.
    spec: Option<&'a DeviceConfigSpec>,
    keys: NodeKeys,
    selector_fingerprint: String,
    report: Report,
}

impl<'a> Config<'a> {
    fn new(pass: &Pass, resource: &'a Resource<DeviceConfigSpec>) -> Self {
        let mut report = pass.report(|kind| !kind.api_version().starts_with("nvidia.com/"));
        let spec = validate(resource, &pass.settings.namespace)
            .map_err(|problem| report.block(Reason::InvalidSetting, Place::default(), || problem))
            .ok();
        let selector_fingerprint = fingerprint(&json!(spec.map(|spec| &spec.selector)).to_string());
        Self { resource, spec, keys: NodeKeys::new(&resource.namespace, &resource.name), selector_fingerprint, report }
    }

    fn identity(&self) -> Identity<'a> {
        Identity::of(Kind::DeviceConfig, self.resource)
    }

    fn owns(&self, draft: &Draft) -> bool {
        draft.label(amd::OWNER) == Some(&self.resource.name)
    }
}

fn validate<'a>(resource: &'a Resource<DeviceConfigSpec>, namespace: &str) -> Result<&'a DeviceConfigSpec, String> {
    let spec = resource.spec.as_ref().map_err(String::clone)?;
    let longest = match spec.driver.enable {
        true if spec.driver.uses_kmm() => LONGEST_FOR_KMM.saturating_sub(namespace.len()),
        true => LONGEST_WITH_NAMESPACE.saturating_sub(namespace.len()),
        false => LONGEST_NAME,
    };
    if resource.namespace != namespace {
        Err(format!("metadata.namespace: the components' accounts are in the operator's; create it in {namespace}"))
    } else if resource.name.len() > longest {
        Err(format!("metadata.name becomes part of labels, so it may have at most {longest} characters"))
    } else if spec.selector.contains_key(amd::OWNER) {
        Err(format!("spec.selector: the operator sets {} from the selector; select on another label", amd::OWNER))
    } else {
        Ok(spec)
    }
}

pub fn plan(pass: &mut Pass) {
    let snapshot = pass.snapshot;
    let mut configs: Vec<_> = snapshot.device_configs.values().map(|resource| Config::new(pass, resource)).collect();
    configs.sort_by_key(|config| (&config.resource.created, &config.resource.name));
    if pass.can_see(&[Kind::DeviceConfig, Kind::Module, Kind::NodeModulesConfig]) {
        let mut ours: Vec<_> =
            configs.iter_mut().filter(|config| config.resource.namespace == pass.settings.namespace).collect();
        let mut drafts = pass.drafts(|node| !ours.is_empty() || node.labels.get(amd::OWNER).is_some());
        membership::settle(pass, &mut ours, &mut drafts);
        let is_openshift = drafts.iter().any(|draft| draft.label(amd::OPENSHIFT_OS).is_some());
        for config in &mut ours {
            carry_out(pass, config, is_openshift, &mut drafts);
        }
        let mut nobodys = Report::new(pass.purpose);
        for draft in drafts {
            let owner = ours.iter_mut().find(|config| config.owns(&draft));
            pass.write(draft, owner.map_or(&mut nobodys, |config| &mut config.report));
        }
    }
    for Config { resource, report, .. } in &configs {
        let ready = || Verdict::new(State::Ready, "OperatorReady", "every component is ready");
        pass.conclude(
            Kind::DeviceConfig,
            resource,
            &Verdict::blocked(Kind::DeviceConfig, report).unwrap_or_else(ready),
            report,
        );
    }
}

fn carry_out<'a>(pass: &mut Pass<'a>, config: &mut Config<'a>, is_openshift: bool, drafts: &mut [Draft<'a>]) {
    let resource = config.resource;
    let Some(spec) = config.spec else {
        if resource.terminating {
            removal::plan(pass, config, drafts);
        }
        return;
    };
    let keys = NodeKeys::new(&resource.namespace, &resource.name);
    let stack = Stack { name: &resource.name, namespace: &resource.namespace, spec, keys: &keys, is_openshift };
    pass.kept = Kept::default();
    config.report.notices = operands::notices(spec);
    let nodes = drafts.iter().filter(|draft| config.owns(draft)).count();
    let is_contested = config.report.has(Reason::ConflictingNodeSelector);
    if nodes == 0 && !resource.terminating && !is_contested {
        config
            .report
            .block(Reason::NoMatchingNodes, Place::default(), || "no node has the labels in spec.selector".into());
    }

    driver::plan(pass, config, &stack, drafts);
    builds::plan(pass, &resource.name, &mut config.report);
    if resource.terminating {
        return removal::plan(pass, config, drafts);
    }
    if nodes == 0 && objects::owned_by(pass.snapshot, &resource.uid).next().is_none() {
        return;
    }
    removal::hold(pass, config, spec, drafts);
    // A DaemonSet cannot leave a contested node out, and without KMM its pods would go for want of KMM's label.
    if is_contested || config.report.has(Reason::PrerequisiteNotMet) {
        return;
    }
    plan_components(pass, config, &stack, drafts);
    objects::prune(pass, &resource.uid, &mut config.report);

    let report = &mut config.report;
    let counts = |name: &str| {
        report.components.iter().find(|counts| counts.name == name).map(|counts| Counts {
            nodes_matching_selector_number: i32::try_from(nodes).unwrap_or(i32::MAX),
            desired_number: counts.desired,
            available_number: counts.ready,
        })
    };
    [report.amd.driver, report.amd.device_plugin, report.amd.metrics_exporter, report.amd.config_manager] =
        [driver::COMPONENT, "device-plugin", "metrics-exporter", "config-manager"].map(counts);
}

fn plan_components(pass: &mut Pass, config: &mut Config, stack: &Stack, drafts: &mut [Draft]) {
    if let Some(profiles) = operands::default_profiles(stack) {
        objects::seed(pass, profiles, &mut config.report);
    }
    for (component, operand) in operands::operands(stack) {
        let ownership = config.identity().owning(component);
        component::plan(pass, &ownership, operand, true, drafts, &mut config.report);
    }
    let spec = stack.spec;
    for draft in drafts.iter_mut().filter(|draft| config.owns(draft)) {
        let is_gone = |draft: &Draft, suffix| draft.pod_of(&format!("{}-{suffix}", stack.name)).is_none();
        if !spec.device_plugin.enable_node_labeller && is_gone(draft, "node-labeller") {
            remove_unselected(pass, draft, amd::is_from_labeller);
        }
        if !spec.test_runner.enable && is_gone(draft, "test-runner") {
            remove_unselected(pass, draft, amd::is_from_test_runner);
        }
    }
}
