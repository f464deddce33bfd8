//! NVIDIA's stack, a file for each operand.
//!
//! Names of DaemonSets, containers, accounts and `app` labels are looked up by NVIDIA's images, and cannot change.

mod cluster_wide;
pub mod config_files;
mod config_manager;
mod dcgm;
pub mod dcgm_exporter;
pub mod device_plugin;
pub mod dra;
pub mod driver;
mod gfd;
pub mod health_agent;
mod images;
mod mig_agent;
pub mod mig_manager;
pub mod mps;
mod node_status_exporter;
mod notices;
pub mod openshift;
pub(super) mod own_image;
pub mod pooled;
pub mod power;
pub mod repair;
mod runtime;
pub mod sandbox;
#[cfg(test)]
mod script_tests;
mod stack;
pub mod toolkit;
pub mod validator;

pub use images::image_variables;
pub use mig_agent::INSTALLER as MIG_AGENT_INSTALLER;
pub use notices::{driver_notices, policy_notices};
pub use runtime::{Runtime, Setup};
pub use stack::Stack;

use super::{Invalid, Operand};

/// A component's name, whether it is enabled, and how to build it.
type Entry = (&'static str, bool, fn(&Stack) -> Result<Operand, Invalid>);

/// The enabled components but the driver, by name.
pub fn operands(stack: &Stack) -> Vec<(&'static str, Result<Operand, Invalid>)> {
    let enabled = components(stack).into_iter().filter(|(_, enabled, _)| *enabled);
    enabled.map(|(name, _, build)| (name, build(stack).map(|operand| openshift::admit(stack, operand)))).collect()
}

/// Builds the component `name`, if it is enabled. Given a `setup`, it builds the toolkit for that setup.
pub fn operand(stack: &Stack, name: &str, setup: Option<Setup>) -> Option<Result<Operand, Invalid>> {
    let (.., build) = components(stack).into_iter().find(|(found, enabled, _)| *found == name && *enabled)?;
    let built = setup.map_or_else(|| build(stack), |setup| toolkit::build_for(stack, setup));
    Some(built.map(|operand| openshift::admit(stack, operand)))
}

/// What the disabled components would consist of.
pub fn disabled_operands(stack: &Stack) -> Vec<Operand> {
    let disabled = components(stack).into_iter().filter(|(_, enabled, _)| !enabled);
    disabled.filter_map(|(.., build)| build(stack).ok()).collect()
}

/// Lists the components in the order in which they start on a node.
fn components(stack: &Stack) -> Vec<Entry> {
    let policy = stack.policy;
    let plugin = policy.device_plugin.component.on_unless_disabled();
    let monitoring: [Entry; 4] = [
        ("dcgm", policy.dcgm.component.on_unless_disabled(), dcgm::build),
        ("dcgm-exporter", policy.dcgm_exporter.component.on_unless_disabled(), dcgm_exporter::build),
        ("health-agent", policy.health.agent.enabled, health_agent::build),
        ("openshift-monitoring", stack.openshift.is_some(), openshift::monitoring),
    ];
    if let Some(driver) = &policy.dra {
        return [&dra::components(driver)[..], &monitoring].concat();
    }
    let first: [Entry; 7] = [
        ("runtime-classes", true, cluster_wide::runtime_classes),
        ("operator-metrics", true, cluster_wide::operator_metrics),
        ("toolkit", policy.toolkit.component.on_unless_disabled(), toolkit::build),
        ("device-plugin", plugin, device_plugin::build),
        ("mps", plugin, mps::build),
        ("validator", true, validator::build),
        ("gfd", policy.gfd.on_unless_disabled(), gfd::build),
    ];
    let last: [Entry; 2] = [
        ("mig-manager", policy.mig_manager.component.on_unless_disabled(), mig_manager::build),
        ("node-status-exporter", policy.node_status_exporter.on_if_enabled(), node_status_exporter::build),
    ];
    [&first[..], &monitoring, &last, &sandbox::components(policy)].concat()
}
