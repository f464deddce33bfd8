//! Turns settings into the objects that run on the nodes. Nothing here looks at the cluster.

pub mod amd;
mod container;
mod daemon_set;
mod extras;
pub mod guard;
pub mod image;
pub mod maintenance;
pub mod node_test;
pub mod nvidia;
mod objects;
mod pod;
pub mod pull;
pub mod reboot;
mod script;
#[cfg(test)]
mod script_tree;
mod volume;

use std::collections::BTreeMap;

pub use daemon_set::DaemonSet;
pub use extras::typed;
pub use objects::Manifest;
pub use pod::RELEASE_LABELS;
pub use volume::Need;

use crate::model::Kind;

/// What the process was started with.
#[derive(Clone, Debug, Default)]
pub struct Settings {
    pub namespace: String,
    /// Environment variables such as `VALIDATOR_IMAGE`, for components whose resource names no image.
    pub images: BTreeMap<String, String>,
    /// Whether DeviceConfigs are ours to carry out.
    pub serves_amd: bool,
    /// Whether NVIDIA's resources and nodes are another operator's.
    pub only_amd: bool,
    pub serves_node_maintenance: bool,
    /// How many seconds before a cloud's maintenance its node is emptied. With 0 the clouds' notices are ignored.
    pub cloud_lead: i64,
}

impl Settings {
    /// The name of the chart's cluster role, which the names of our cluster-wide objects start with.
    pub fn cluster_name(&self) -> &'static str {
        if self.only_amd { "gpu-operator-amd" } else { "gpu-operator" }
    }

    pub fn serves(&self, kind: Kind) -> bool {
        match kind {
            _ if kind.is_only_for_amd() => self.serves_amd,
            _ if kind.is_mellanoxs() => self.serves_node_maintenance,
            _ => !(self.only_amd && Kind::OURS.contains(&kind)),
        }
    }
}

/// The objects of one component.
#[derive(Debug, Default)]
pub struct Operand {
    pub daemon_set: Option<DaemonSet>,
    pub objects: Vec<Manifest>,
}

/// A setting that nothing can be built from.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("{field}: {problem}")]
pub struct Invalid {
    pub field: String,
    /// What is wrong, and how to put it right.
    pub problem: String,
}

impl Invalid {
    pub fn new(field: impl Into<String>, problem: impl Into<String>) -> Self {
        Self { field: field.into(), problem: problem.into() }
    }
}

/// An empty setting means the default.
pub fn or<'a>(setting: &'a str, default: &'a str) -> &'a str {
    if setting.is_empty() { default } else { setting }
}

/// Kubernetes' types leave an empty list or map out.
fn unless_empty<T: Default + PartialEq>(value: T) -> Option<T> {
    (value != T::default()).then_some(value)
}

/// A host path setting. A relative one would be resolved against whatever directory the kubelet runs in.
fn absolute<'a>(field: &str, setting: &'a str, default: &'a str) -> Result<&'a str, Invalid> {
    let path = or(setting, default);
    if path.starts_with('/') { Ok(path) } else { Err(Invalid::new(field, format!("{path:?} must start with a slash"))) }
}

/// A field under `prefix`, whether it is set, and why it has no effect.
type Check<'a> = (&'a str, bool, &'a str);

fn without_effect(prefix: &str, checks: &[Check]) -> Vec<String> {
    let set = checks.iter().filter(|(_, is_set, _)| *is_set);
    set.map(|(field, _, why)| format!("{prefix}.{field} has no effect: {why}")).collect()
}
