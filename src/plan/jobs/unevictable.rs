//! The pods that may not be evicted. While a node has one, none of its pods is evicted, since the rest would lose their
//! work for nothing.

use std::fmt;

use super::eviction::{self, Workloads, leaves_by_itself};
use super::{OnJobs, Rules, dry_run, running};
use crate::plan::Pass;
use crate::plan::node::{Draft, Phase};
use crate::plan::status::{Asked, Reason, Wait};
use crate::snapshot::{Controller, Usage, Vendor, WorkloadPod};

/// The block of the upgrade policy that an eviction goes by.
#[derive(Clone, Copy)]
pub enum Method {
    PodDeletion,
    Drain,
}

pub struct Unevictable {
    /// The pod's `namespace/name`.
    pod: String,
    /// What is in the way and how to remove it, as words that follow the pod's name.
    why: String,
    controller: Controller,
    fault: Option<Reason>,
}

impl fmt::Display for Unevictable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "pod {} {}", self.pod, self.why)
    }
}

impl Unevictable {
    fn new(pass: &Pass, rules: &Rules, pod: String, usage: &Usage, why: String) -> Self {
        // The next such pod lands on the node as well, so not even a cordon by hand would ever empty it.
        let fault = passes_fence(pass, usage, rules).then_some(Reason::UpgradeBlocked);
        Self { pod, why, controller: usage.controller, fault }
    }

    /// A job ends by itself, so waiting for one is no fault. A DaemonSet's pod never does.
    fn into_wait(self) -> Wait {
        let asked = self.controller.allows_eviction().then_some(Asked::UnevictablePod);
        Wait { what: format!("pod {} to go: it {}", self.pod, self.why), asked, until: None, fault: self.fault }
    }
}

fn passes_fence(pass: &Pass, pod: &Usage, rules: &Rules) -> bool {
    pod.controller == Controller::Other
        && pod.passes_fence_of(rules.vendor)
        && pass.gpu_users.includes(pod, rules.vendor)
}

fn objection(pass: &Pass, pod: &Usage, rules: &Rules, method: Method) -> Option<String> {
    let (settings, block) = match method {
        Method::PodDeletion => (&rules.settings.pod_deletion.eviction, rules.eviction_block),
        Method::Drain => (&rules.settings.drain.eviction, "drain"),
    };
    let field = rules.field;
    Some(match pod.controller {
        Controller::Operand => "would come straight back, and no other driver follows; stop it".into(),
        Controller::Node if pod.gpus.contains(&Vendor::Amd) => "would come straight back; stop it".into(),
        Controller::Node => {
            "would come straight back; stop it, or make it select nodes on nvidia.com/gpu.deploy.client".into()
        }
        _ if passes_fence(pass, pod, rules) => {
            "tolerates the node's cordon or taint, and would come straight back; stop it, or narrow its tolerations"
                .into()
        }
        Controller::None if !settings.force => format!("has no controller; delete it, or set {field}.{block}.force"),
        _ if pod.scratch > rules.expendable && !settings.delete_empty_dir => {
            format!("has an emptyDir; delete it, or set {field}.{block}.deleteEmptyDir")
        }
        _ => return None,
    })
}

/// The eviction API refuses a pod under two disruption budgets, whatever they allow.
fn overlap(pass: &Pass, pod: &WorkloadPod) -> Option<String> {
    let mut budgets = pass.snapshot.budgets.values().filter(|budget| budget.covers(pod));
    let (first, second) = (&budgets.next()?.name, &budgets.next()?.name);
    Some(format!("is under the disruption budgets {first} and {second}, so it cannot be evicted; keep it under one"))
}

pub fn among(pass: &Pass, pods: &[&WorkloadPod], rules: &Rules, method: Method) -> Option<Unevictable> {
    pods.iter().filter(|pod| !leaves_by_itself(pod)).find_map(|pod| {
        let why = objection(pass, &pod.usage, rules, method).or_else(|| overlap(pass, pod))?;
        Some(Unevictable::new(pass, rules, pod.path(), &pod.usage, why))
    })
}

/// What keeps the node from being emptied, even by a drain. The pods in `awaited` are left to end by themselves.
pub fn on(pass: &Pass, rules: &Rules, workloads: &Workloads, awaited: &[&WorkloadPod]) -> Option<Unevictable> {
    let [gpu_users, drained] = [workloads.must_go(rules, i64::MAX), workloads.drained(rules, i64::MAX)]
        .map(|pods| pods.into_iter().filter(|pod| !awaited.contains(pod)).collect::<Vec<_>>());
    let found = among(pass, &gpu_users, rules, Method::PodDeletion)?;
    if rules.settings.drain.enable && gpu_users.iter().all(|pod| leaves_by_itself(pod) || drained.contains(pod)) {
        return among(pass, &drained, rules, Method::Drain);
    }
    Some(found)
}

/// What planned work waits for on a node that it would otherwise cordon in vain.
pub fn wait<'a>(pass: &mut Pass<'a>, rules: &Rules, workloads: &Workloads<'a>) -> Option<Wait> {
    if rules.on_jobs != OnJobs::Evict {
        let mut users = workloads.gpu_users(rules);
        users.retain(|pod| !pod.usage.is_idle_worker());
        // A wait without an end is not for a job that has no GPU, such as a Ray cluster at rest.
        let (gangs, has_end) = (pass.gangs(), matches!(rules.on_jobs, OnJobs::AwaitUntil(_)));
        let is_awaited = |pod: &&'a WorkloadPod| has_end || gangs.with(pod).is_some_and(|(_, gang)| gang.gpus > 0);
        users.extend(workloads.heads(pass, rules).into_iter().filter(is_awaited));
        let is_busy = !users.iter().all(|pod| leaves_by_itself(pod));
        return is_busy.then(|| running(&eviction::describe(pass, &users), rules.on_jobs));
    }
    let has_no_limit = rules.settings.wait_for_completion.timeout_seconds == 0;
    let awaited = if has_no_limit { workloads.jobs(rules) } else { Vec::new() };
    let wait = on(pass, rules, workloads, &awaited).map(Unevictable::into_wait);
    wait.or_else(|| dry_run::refusal(pass, &workloads.must_go(rules, i64::MAX)))
}

/// Whether the node is being drained, or has a job that only a drain may evict.
pub fn needs_drain(pass: &mut Pass, rules: &Rules, draft: &Draft) -> bool {
    let jobs = super::at_stake(pass, &draft.node.name, rules.vendor);
    draft.phase(rules.vendor) == Phase::Drain
        || jobs.iter().any(|job| objection(pass, &job.usage, rules, Method::PodDeletion).is_some())
}

/// The same as `wait`, as far as the list of all jobs shows it. Most training pods have an
/// emptyDir, so this saves a watch for nearly every node.
pub fn wait_by_jobs(pass: &mut Pass, rules: &Rules, node: &str) -> Option<Wait> {
    let mut jobs = pass.jobs_on(node)?;
    jobs.retain(|(_, job)| !job.pod.usage.terminating && pass.gpu_users.includes(&job.pod.usage, rules.vendor));
    if rules.on_jobs != OnJobs::Evict {
        let (path, _) = jobs.iter().find(|(_, job)| !job.pod.usage.is_idle_worker())?;
        return Some(running(&format!("pod {path}"), rules.on_jobs));
    }
    if !rules.jobs.is_empty() && rules.settings.wait_for_completion.timeout_seconds == 0 {
        return None;
    }
    jobs.iter().find_map(|(path, job)| {
        let mut why = objection(pass, &job.pod.usage, rules, Method::PodDeletion)?;
        if rules.settings.drain.enable {
            why = objection(pass, &job.pod.usage, rules, Method::Drain)?;
        }
        Some(Unevictable::new(pass, rules, (*path).into(), &job.pod.usage, why).into_wait())
    })
}
