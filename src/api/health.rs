//! What counts as a sick GPU, and what is done about one.

use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Health {
    /// `Report` only names a sick node, `Quarantine` also taints it, and `Repair` also empties and reboots it.
    pub action: HealthAction,
    /// Node conditions of any detector that mean a sick GPU.
    pub conditions: Vec<HealthCondition>,
    /// While more nodes than this are sick, no further one is tainted or emptied: a number, or a share that is rounded
    /// up; 20% when unset.
    pub max_unhealthy: Option<IntOrString>,
    /// How long a repair waits for protected pods before it evicts them, such as `2h`. Unset, it has no limit.
    pub protected_job_grace: String,
    /// How long a node may take to reboot; `45m` when unset.
    pub reboot_timeout: String,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize, JsonSchema)]
pub enum HealthAction {
    #[default]
    Report,
    Quarantine,
    Repair,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default)]
pub struct HealthCondition {
    /// The condition's type.
    pub r#type: String,
    /// The status that means a fault: `True` or `False`. `True` when unset.
    pub status: String,
    /// How long it must hold, such as `1m`.
    pub r#for: String,
    /// `Reboot`, or `Person` to have the node emptied and left. `Reset` is carried out as a reboot.
    pub repair: Remedy,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize, JsonSchema)]
pub enum Remedy {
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
    /// How often it has been rebooted lately.
    pub reboots: i32,
    /// What happens next, or has to.
    pub next: String,
}
