//! The planner: from a snapshot and the time to actions and statuses. It uses no client, clock or environment.

mod action;
mod affinity;
mod amd;
mod components;
mod diff;
mod dra;
mod draft;
mod drivers;
mod edits;
pub mod fields;
mod forecast;
mod gate;
mod health;
mod leftovers;
mod mig;
mod namespace;
mod node_labels;
mod nvidia;
mod objects;
mod openshift;
mod pass;
mod pauses;
mod platforms;
mod pools;
mod reason;
mod report;
mod role;
mod runtimes;
mod selector;
mod shedding;
mod status;
mod taints;
mod takeover;
#[cfg(test)]
mod tests;
mod upgrade;
mod validators;
mod variants;

use std::collections::BTreeSet;

pub use action::{Action, Change, Edit, Event, StatusUpdate};
pub use forecast::{Fate, Forecast, Restart, forecast};
pub use leftovers::leftovers;
use nvidia::PolicyPass;
use pass::Pass;
pub use reason::Reason;
pub use report::shorten;
pub use upgrade::Replacement;

use crate::api::{State, Status, UpgradeStatus};
use crate::kind::Key;
use crate::operands::{Need, Settings};
use crate::snapshot::Snapshot;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Purpose {
    Act,
    /// The same, with no limit on the lists in a status.
    Explain,
    /// The same again, with each node's upgrade told whole in place of its next step.
    Preview,
}

#[derive(Debug, Default)]
pub struct Plan {
    pub actions: Vec<Action>,
    pub statuses: Vec<StatusUpdate>,
    /// The nodes whose pods the next plan needs to see.
    pub watch_workloads: BTreeSet<String>,
    /// When a time-out falls due, in Unix seconds.
    pub wake_at: Option<i64>,
    pub figures: Figures,
    /// Each resource's status, whether or not that needs a write.
    pub verdicts: Vec<(Key, Status)>,
    pub missing: Vec<Need>,
    /// Only in a preview.
    pub replacements: Vec<Replacement>,
    /// Only in a preview: images that are needed, but are in no pod template.
    pub further_images: BTreeSet<String>,
}

/// What the metrics show.
#[derive(Debug, Default)]
pub struct Figures {
    /// The state of the policy, if there is one that can be read.
    pub state: Option<State>,
    pub gpu_nodes: usize,
    pub has_nfd_labels: bool,
    pub auto_upgrade: bool,
    pub upgrades: UpgradeStatus,
    /// How many more nodes could start an upgrade now.
    pub upgrade_slots: usize,
    pub toolkit: openshift::ToolkitFigures,
    /// How many blockers each resource has, by reason.
    pub blockers: Vec<(Key, Reason, i32)>,
}

pub fn plan(snapshot: &Snapshot, settings: &Settings, now: i64) -> Plan {
    plan_for(Purpose::Act, snapshot, settings, now)
}

pub fn plan_for(purpose: Purpose, snapshot: &Snapshot, settings: &Settings, now: i64) -> Plan {
    let mut pass = Pass::new(purpose, snapshot, settings, now);
    nvidia::plan(&mut pass);
    if settings.serves_amd {
        amd::plan(&mut pass);
    }
    pass.plan.actions.sort_by_key(Action::stage);
    pass.plan
}
