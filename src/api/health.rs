//! What counts as a sick GPU, and what is done about one.

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Expectation, NodeTest, Occasion, ReadinessGate, Resources};

#[derive(Clone, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Health {
    /// `Report` only names a sick node, `Quarantine` also taints it, and `Repair` also drains and reboots it.
    pub action: HealthAction,
    /// Node conditions of any detector that mean a sick GPU; at most 100.
    pub conditions: Vec<HealthCondition>,
    /// A pod on each node that watches its ports and links. On NVIDIA's it also reads the kernel's log and asks `nvidia-smi`.
    pub agent: HealthAgent,
    /// What the agent does about an XID or an SXID, by its number, in place of what its table says; at most 1,000.
    pub xids: BTreeMap<String, XidAction>,
    /// Has a fault of NVIDIA's that asks for a `Reset` get one, before the node is rebooted.
    pub allow_reset: bool,
    /// The level of `dcgmi diag`, from 1 to 4, that a repaired node of NVIDIA's must pass. With 0 there is no such test.
    #[schemars(range(min = 0, max = 4))]
    pub diagnostic_level: i32,
    /// What nodes have to pass, and when; at most 16.
    pub tests: Vec<NodeTest>,
    /// What each node has at least, unless its pool says otherwise.
    pub expect: Expectation,
    /// A condition to set to `False` on a node that is parked and drained, so that Karpenter or Cluster API replaces it,
    /// such as `AcceleratedHardwareReady`.
    pub replacement_condition: String,
    /// While more nodes than this are sick or suspected, no further one is tainted or drained: a number, or a share that is rounded
    /// up; 20% when unset.
    pub max_unhealthy: Option<IntOrString>,
    /// How long a repair waits for protected pods before it evicts them, such as `2h`. Unset, it has no limit.
    pub protected_job_grace: String,
    /// How long a node may take to reboot; `45m` when unset.
    pub reboot_timeout: String,
}

impl Health {
    /// What is expected of a node whose pool expects `own`. Only the agent can count ports.
    pub fn expectation(&self, own: Expectation) -> Expectation {
        let ports = own.ports.or(self.expect.ports).filter(|_| self.agent.enabled);
        Expectation { gpus: own.gpus.or(self.expect.gpus), ports }
    }

    /// The settings that have no effect without another, each with whether it is set so, and why.
    pub fn idle_settings(&self, gate: &ReadinessGate) -> [(&'static str, bool, &'static str); 2] {
        let joins = self.tests.iter().any(|test| test.when.contains(&Occasion::Join));
        [
            ("health.tests' occasion Join", joins && gate.taint_key.is_empty(), "readinessGate.taintKey is not set"),
            ("health.expect.ports", self.expect.ports.is_some() && !self.agent.enabled, "health.agent.enabled is off"),
        ]
    }
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default)]
pub struct HealthAgent {
    /// Whether it runs. The chart's value of this name also grants it its rights.
    pub enabled: bool,
    /// CPU and memory for it and for `nvidia-smi`.
    pub resources: Resources,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize, Serialize, JsonSchema)]
pub enum XidAction {
    Ignore,
    Report,
    ResetWhenIdle,
    Reset,
    Reboot,
    Person,
}

impl XidAction {
    pub fn remedy(self) -> Option<Remedy> {
        match self {
            Self::Ignore | Self::Report => None,
            Self::ResetWhenIdle => Some(Remedy::ResetWhenIdle),
            Self::Reset => Some(Remedy::Reset),
            Self::Reboot => Some(Remedy::Reboot),
            Self::Person => Some(Remedy::Person),
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Deserialize, JsonSchema)]
pub enum HealthAction {
    #[default]
    Report,
    Quarantine,
    Repair,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct HealthCondition {
    /// The condition's type.
    pub r#type: String,
    /// The status that means a fault: `True` or `False`. `True` when unset.
    pub status: String,
    /// The reasons with which it means a fault. Unset, any does.
    pub reasons: Vec<String>,
    /// The reasons with which it means that the detector cannot tell, such as `DCGMError`.
    pub except_reasons: Vec<String>,
    /// How long it must hold to be believed, and be gone to have cleared, such as `1m`.
    pub r#for: String,
    /// How old its heartbeat may be before the detector counts as silent; `24h` when unset. Give `0s` for a detector
    /// that writes only changes.
    pub max_silence: String,
    /// `Reboot`; `Reset`, which is a reboot without `allowReset`; `ResetWhenIdle`, which lets the jobs end first; or
    /// `Person` to have the node drained and left.
    pub repair: Remedy,
}

// The gravest comes last, since it does all that the others would.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Deserialize, Serialize, JsonSchema)]
pub enum Remedy {
    ResetWhenIdle,
    Reset,
    #[default]
    Reboot,
    Person,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(default)]
pub struct SickNode {
    /// The node.
    pub name: String,
    /// `Reported`, `Quarantined`, `Repairing`, `Verifying` or `Parked`.
    pub state: String,
    /// What was seen.
    pub evidence: String,
    /// How often its GPUs have been reset for a fault in the last 30 days.
    pub resets: i32,
    /// How often it has been rebooted for a fault in the last 30 days.
    pub reboots: i32,
    /// What happens next, or has to.
    pub next: String,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(default)]
pub struct UncheckedNode {
    /// The node.
    pub name: String,
    /// Why its health is not known.
    pub why: String,
}
