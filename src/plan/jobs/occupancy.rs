//! What runs on a node's GPUs, and waiting for it to end.

use super::OnJobs;
use super::eviction::{self, Workloads};
use super::gangs::is_at_stake;
use crate::model::keys::IGNORE_JOBS;
use crate::plan::node::Draft;
use crate::plan::status::{Asked, Wait, rfc3339};
use crate::plan::{Pass, Purpose};
use crate::snapshot::{Vendor, WorkloadPod};

pub const LISTING: &str = "the cluster's jobs to be listed";
/// How many nodes' pods are watched at a time just to learn whether the nodes are idle.
const MOST_WATCHES: usize = 200;

/// What emptying a node would cost. It decides the order, while the machine looks at the node's own pods before it
/// evicts any.
#[derive(Clone, Copy, Default)]
pub struct Load<'a> {
    pub gpus: u32,
    /// The `namespace/name` of a pod that protects one of the node's jobs. It may be on another node.
    pub protected: Option<&'a str>,
}

impl<'a> Load<'a> {
    pub fn is_idle(self) -> bool {
        self.gpus == 0 && self.protected.is_none()
    }

    pub fn on(pass: &mut Pass<'a>, node: &str) -> Option<Self> {
        let jobs = pass.jobs_on(node)?;
        let users = jobs.iter().filter(|(_, job)| {
            pass.gpu_users.includes_for_any_vendor(&job.pod.usage) && !job.pod.usage.is_idle_worker()
        });
        let gpus = users.map(|(_, job)| pass.gpu_users.size_of(job)).fold(0, u32::saturating_add);
        let own = jobs.iter().find(|(_, job)| pass.is_protected(job.pod.usage.protection)).map(|(path, _)| *path);
        let mut protected = own.or_else(|| jobs.iter().find_map(|(_, job)| protector(pass, &job.pod)));
        if protected.is_none()
            && let Some(workloads) = Workloads::if_watched(pass, node)
        {
            // Only this watch shows a gang's pod without a GPU, so it must stay open for as long as the node waits.
            protected = workloads.select(|_| true).into_iter().find_map(|pod| protector(pass, pod));
            pass.plan.watch_workloads.extend(protected.map(|_| node.into()));
        }
        Some(Self { gpus, protected })
    }
}

/// The `namespace/name` of a pod that protects this pod's gang.
pub(super) fn protector<'a>(pass: &mut Pass<'a>, pod: &'a WorkloadPod) -> Option<&'a str> {
    let (protection, path) = pass.gangs().with(pod).filter(|_| !pod.usage.terminating)?.1.protector?;
    pass.is_protected(protection).then_some(path)
}

/// The pods whose work would be lost if the node were emptied, as far as the list of all jobs shows them.
pub fn at_stake<'a>(pass: &mut Pass<'a>, node: &str, vendor: Vendor) -> Vec<&'a WorkloadPod> {
    let pods = pass.jobs_on(node).unwrap_or_default().into_iter().map(|(_, job)| &job.pod);
    pods.filter(|pod| is_at_stake(&pass.gpu_users, pod, vendor) && !pass.departed.contains(&pod.uid)).collect()
}

/// The jobs on a node's GPUs, as in `pod NAMESPACE/NAME and 2 more`, if it has any. It fails until the node's pods have
/// been listed.
fn jobs_on(pass: &mut Pass, draft: &Draft, vendor: Vendor) -> Result<Option<String>, Wait> {
    let (node, is_fenced) = (draft.node.name.as_str(), draft.is_being_disrupted());
    // Among many nodes, the busy ones would take all the watches and keep the idle ones from being looked at.
    if pass.plan.watch_workloads.len() >= MOST_WATCHES / 2 && !is_fenced {
        let jobs = pass.jobs_on(node).unwrap_or_default();
        if let Some((path, _)) = jobs.iter().find(|(_, job)| pass.gpu_users.includes(&job.pod.usage, vendor)) {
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
pub fn running(jobs: &str, on_jobs: OnJobs) -> Wait {
    let (until, end) = match on_jobs {
        OnJobs::AwaitUntil(time) => (Some(time), format!("disruption.evictAfter to run out at {}", rfc3339(time))),
        OnJobs::LetEnd => (None, "`kubectl gpu repair`".into()),
        _ => (None, format!("the annotation {IGNORE_JOBS}=true on the node")),
    };
    Wait::asked(Asked::RunningJob, format!("{jobs} to end, or {end}")).until(until)
}

/// Succeeds once `change` can be made without harming a job, or a person has said that it may.
pub fn await_end(pass: &mut Pass, draft: &Draft, vendor: Vendor, change: &str) -> Result<(), Wait> {
    if draft.flag(IGNORE_JOBS) {
        return Ok(());
    }
    let Some(jobs) = jobs_on(pass, draft, vendor)? else { return Ok(()) };
    pass.plan.awaiting_jobs.entry(draft.node.name.clone()).or_insert_with(|| change.into());
    Err(running(&jobs, OnJobs::Await))
}
