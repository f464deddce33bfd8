//! The operands that a node pool can have a DaemonSet of its own for.
//!
//! The main DaemonSet selects the nodes whose deploy label is `true`. A pool's node has another value there, so a new
//! pool changes no existing pod template. A pool's pod keeps the label `app`, by which NVIDIA's managers wait for it.

use super::{mig_manager, toolkit, validator};
use crate::model::keys::{self, deploy};
use crate::operands::DaemonSet;

pub struct Pooled {
    /// These components select on the same deploy label, and so move together.
    pub components: &'static [&'static str],
    /// The main DaemonSet of the first of `components`.
    pub daemon_set: &'static str,
    pub deploy_label: &'static str,
    /// On a node: which variant runs there, `keys::TURNED_OFF` or `keys::MOVING`.
    pub pool_label: &'static str,
}

pub const TOOLKIT: &str = "toolkit";
pub const VALIDATOR: &str = "validator";
pub const PLUGIN: &str = "device-plugin";
pub const GFD: &str = "gfd";

macro_rules! pooled {
    ($($components:expr, $daemon_set:expr, $deploy_label:expr, $name:literal;)*) => {
        [$(Pooled {
            components: $components,
            daemon_set: $daemon_set,
            deploy_label: $deploy_label,
            pool_label: concat!("gpu-operator/pool.", $name),
        }),*]
    };
}

pub const POOLED: [Pooled; 7] = pooled! {
    &[TOOLKIT], toolkit::DAEMON_SET, deploy::TOOLKIT, "toolkit";
    &[PLUGIN, "mps"], super::device_plugin::DAEMON_SET, deploy::DEVICE_PLUGIN, "device-plugin";
    &[VALIDATOR], validator::NAME, deploy::VALIDATOR, "validator";
    &[GFD], super::gfd::NAME, deploy::GFD, "gfd";
    &["dcgm"], "nvidia-dcgm", deploy::DCGM, "dcgm";
    &["dcgm-exporter"], "nvidia-dcgm-exporter", deploy::DCGM_EXPORTER, "dcgm-exporter";
    &["mig-manager"], mig_manager::NAME, deploy::MIG_MANAGER, "mig-manager";
};

const INFIX: &str = "-pool-";

pub fn name_for(main: &str, variant: &str) -> String {
    format!("{main}{INFIX}{variant}")
}

/// Whether a DaemonSet is `main`, or a pool's variant of it. The toolkit also has one for each further runtime.
pub fn is_of(daemon_set: &str, main: &str) -> bool {
    daemon_set
        .strip_prefix(main)
        .is_some_and(|rest| rest.is_empty() || rest.starts_with(INFIX) || main == toolkit::DAEMON_SET)
}

pub fn variant_of(daemon_set: &str) -> Option<&str> {
    Some(daemon_set.split_once(INFIX)?.1)
}

impl Pooled {
    /// Whether the MIG manager ends each run by setting the deploy label to `true`, whatever it was.
    pub fn is_reset_by_mig_manager(&self) -> bool {
        [deploy::DEVICE_PLUGIN, deploy::GFD, deploy::DCGM, deploy::DCGM_EXPORTER].contains(&self.deploy_label)
    }

    /// Turns a DaemonSet that was built with a pool's settings into one for the nodes of `variant` alone.
    pub fn confine(&self, daemon_set: &mut DaemonSet, variant: &str) {
        // The manager pauses `deploy::CLIENT` too, and on that the pods stay while the operator restores their label.
        let is_reset = self.is_reset_by_mig_manager();
        let (gate, value) = if is_reset { (deploy::CLIENT, "true") } else { (self.deploy_label, deploy::IN_POOL) };
        let mut selector = daemon_set.node_selector.clone();
        selector.remove(self.deploy_label);
        selector.extend([(gate.into(), value.into()), (self.pool_label.into(), variant.into())]);
        daemon_set.select_nodes(selector);
        daemon_set.branch_off(name_for(daemon_set.app(), variant), keys::POOL, variant);
    }
}
