//! What runs on a node's GPUs, and waiting for it to end.

use super::eviction::{self, Workloads};
use crate::model::keys::IGNORE_JOBS;
use crate::plan::node::Draft;
use crate::plan::status::{Asked, Wait};
use crate::plan::{Pass, Purpose};
use crate::snapshot::Vendor;

pub const LISTING: &str = "the cluster's jobs to be listed";
/// How many nodes' pods are watched at a time just to learn whether the nodes are idle.
const MOST_WATCHES: usize = 200;

/// What emptying a node would cost. It decides the order, while the machine looks at the node's own pods before it
/// evicts any.
#[derive(Clone, Copy, Default)]
pub struct Load<'a> {
    pub gpus: u32,
    /// A protected pod's `namespace/name`.
    pub protected: Option<&'a str>,
}

impl<'a> Load<'a> {
    pub fn is_idle(self) -> bool {
        self.gpus == 0 && self.protected.is_none()
    }

    pub fn on(pass: &mut Pass<'a>, node: &str) -> Option<Self> {
        let jobs = pass.jobs_on(node)?;
        let users = jobs.iter().filter(|(_, job)| pass.gpu_users.includes_for_any_vendor(&job.usage));
        let gpus = users.map(|(_, job)| job.size).fold(0, u32::saturating_add);
        let protected = jobs.iter().find(|(_, job)| pass.is_protected(job.usage.protection));
        Some(Self { gpus, protected: protected.map(|(path, _)| *path) })
    }
}

/// The jobs on a node's GPUs, as in `pod NAMESPACE/NAME and 2 more`, if it has any. It fails until the node's pods have
/// been listed.
fn jobs_on(pass: &mut Pass, draft: &Draft, vendor: Vendor) -> Result<Option<String>, Wait> {
    let (node, is_fenced) = (draft.node.name.as_str(), draft.is_being_disrupted());
    // Among many nodes, the busy ones would take all the watches and keep the idle ones from being looked at.
    if pass.plan.watch_workloads.len() >= MOST_WATCHES / 2 && !is_fenced {
        let jobs = pass.jobs_on(node).unwrap_or_default();
        if let Some((path, _)) = jobs.iter().find(|(_, job)| pass.gpu_users.includes(&job.usage, vendor)) {
            return Ok(Some(format!("pod {path}")));
        }
    }
    let watched = &pass.plan.watch_workloads;
    let has_turn = is_fenced || watched.len() < MOST_WATCHES || watched.contains(node) || pass.purpose != Purpose::Act;
    let users = has_turn.then(|| Workloads::of(pass, node)).flatten().ok_or(eviction::LISTING)?.using(vendor);
    Ok((!users.is_empty()).then(|| eviction::describe(pass, &users)))
}

pub fn protected(path: &str) -> Wait {
    Wait::asked(Asked::ProtectedJob, format!("the protected pod {path} to end"))
}

/// The wait of a change for which no job is evicted.
pub fn running(jobs: &str) -> Wait {
    Wait::asked(Asked::RunningJob, format!("{jobs} to end, or the annotation {IGNORE_JOBS}=true on the node"))
}

/// Succeeds once `change` can be made without harming a job, or a person has said that it may.
pub fn await_end(pass: &mut Pass, draft: &Draft, vendor: Vendor, change: &str) -> Result<(), Wait> {
    if draft.flag(IGNORE_JOBS) {
        return Ok(());
    }
    let Some(jobs) = jobs_on(pass, draft, vendor)? else { return Ok(()) };
    pass.plan.awaiting_jobs.entry(draft.node.name.clone()).or_insert_with(|| change.into());
    Err(running(&jobs))
}
