//! AMD's components, a file for each. Names of objects, labels and accounts are those of AMD's GPU Operator v1.5.1.

pub mod config_manager;
mod device_plugin;
mod dra_driver;
mod exporter;
mod health_agent;
mod labeller;
pub mod module;
mod notices;
mod recipe;
#[cfg(test)]
mod script_tests;
mod stack;
pub mod test_runner;
pub mod workers;

pub use config_manager::default_profiles;
pub use notices::notices;
pub use recipe::System;
pub use stack::Stack;

use super::{Invalid, Operand};
use crate::api::Allocation;

type Build = fn(&Stack) -> Result<Operand, Invalid>;

/// The enabled components but the driver, by name, in the order in which they start on a node.
pub fn operands(stack: &Stack) -> Vec<(&'static str, Result<Operand, Invalid>)> {
    let spec = stack.spec;
    let components: [(_, _, Build); 7] = [
        ("node-labeller", spec.device_plugin.enable_node_labeller, labeller::build),
        ("dra-driver", spec.dra_driver.enable, dra_driver::build),
        ("device-plugin", spec.device_plugin.enable_device_plugin, device_plugin::build),
        ("metrics-exporter", spec.metrics_exporter.enable, exporter::build),
        ("test-runner", spec.test_runner.enable && spec.metrics_exporter.enable, test_runner::build),
        (config_manager::COMPONENT, spec.config_manager.enable, config_manager::build),
        ("health-agent", spec.health.agent.enabled, health_agent::build),
    ];
    components.into_iter().filter(|(_, enabled, _)| *enabled).map(|(name, _, build)| (name, build(stack))).collect()
}

/// The device plugin or the DRA driver, whether or not it is enabled.
pub fn plugin(stack: &Stack, allocation: Allocation) -> Result<Operand, Invalid> {
    if allocation == Allocation::Dra { dra_driver::build(stack) } else { device_plugin::build(stack) }
}
