//! What an upgrade would do to a node, told in one go.

use serde::Serialize;

use super::eviction::{self, Workloads};
use super::rules::Rules;
use super::{State, Upgradable};
use crate::plan::Pass;

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Replacement {
    pub node: String,
    /// The new driver's image, or nothing if the node is to have no driver.
    pub image: Option<String>,
    /// The jobs that may finish first.
    pub waits_for: Vec<String>,
    pub evicts: Vec<String>,
    /// Why the driver would not be replaced as things are.
    pub obstacle: Option<String>,
}

/// Adds a node's replacement to the plan, and says whether it would go through.
pub fn foresee(pass: &mut Pass, rules: &Rules, member: &impl Upgradable, image: Option<String>) -> bool {
    let node = &member.node().name;
    let Some(workloads) = Workloads::of(pass, node) else { return false };
    let mut replacement = Replacement { node: node.clone(), image, ..Default::default() };
    let is_waiting = member.observed() <= State::Required;
    let jobs = workloads.jobs(rules);
    match (
        member.obstacle().or_else(|| rules.pause()).filter(|_| is_waiting),
        eviction::to_be_evicted(rules, &workloads, &jobs),
    ) {
        (Some(what), _) => replacement.obstacle = Some(format!("it waits for {what}")),
        (None, Err(why)) => replacement.obstacle = Some(format!("it is cordoned and then fails: {why}")),
        (None, Ok(pods)) => {
            [replacement.waits_for, replacement.evicts] =
                [jobs, pods].map(|pods| pods.iter().map(|pod| pod.path()).collect());
        }
    }
    let goes_through = replacement.obstacle.is_none();
    pass.plan.replacements.push(replacement);
    goes_through
}
