//! Which of a node's pods stand in the way of a disruption, and getting them off it.

use std::collections::BTreeSet;
use std::rc::Rc;

use super::events::News;
use super::gangs::{Gangs, is_at_stake};
use super::occupancy::protector;
use super::{Clear, Rules};
use crate::model::keys::jobs::reason;
use crate::model::{Action, Change, Key, Kind};
use crate::plan::Pass;
use crate::snapshot::{Controller, DisruptionBudget, GpuUsers, Vendor, WorkloadPod};

pub const LISTING: &str = "the node's pods to be listed";
/// How long after its grace period a kubelet may take to kill a pod.
const OVERDUE_SECONDS: i64 = 120;

/// A node's pods that have not finished.
pub struct Workloads<'a> {
    pods: Vec<&'a WorkloadPod>,
    gpu_users: Rc<GpuUsers<'a>>,
}

/// Whether the pod is part of a job though it has no GPU, as a launcher or Ray's head is. The job's GPU pods may be
/// between two nodes, so it need not have any.
pub fn is_head(gangs: &Gangs, users: &GpuUsers, pod: &WorkloadPod) -> bool {
    let usage = &pod.usage;
    let can_go = usage.controller.allows_eviction() && !usage.terminating && !pod.finished;
    can_go && !users.includes_for_any_vendor(usage) && gangs.id(pod).is_some()
}

impl<'a> Workloads<'a> {
    /// Asks for the node's pods, which are there from one of the next plans on.
    pub fn of(pass: &mut Pass<'a>, node: &str) -> Option<Self> {
        pass.plan.watch_workloads.insert(node.into());
        Self::if_watched(pass, node)
    }

    /// The node's pods, if an earlier plan has asked for them. This keeps no watch open.
    pub fn if_watched(pass: &Pass<'a>, node: &str) -> Option<Self> {
        let is_there = |pod: &&WorkloadPod| !pod.finished && !pass.departed.contains(&pod.uid);
        let pods: Vec<_> = pass.snapshot.workloads.get(node)?.values().filter(is_there).collect();
        let lacks_claims =
            pass.snapshot.unseen.contains_key(&Kind::ResourceClaim) && pods.iter().any(|pod| pod.usage.has_claims());
        (!lacks_claims).then(|| Self { pods, gpu_users: Rc::clone(&pass.gpu_users) })
    }

    /// Leaves out the pods that should have ended by now. One that waits on a dead GPU cannot be killed, and ends only
    /// with a reboot.
    pub fn without_overdue(mut self, pass: &mut Pass) -> Self {
        self.pods.retain(|pod| !pod.due_to_end.is_some_and(|time| pass.has_come(time.saturating_add(OVERDUE_SECONDS))));
        self
    }

    pub fn select(&self, mut wanted: impl FnMut(&WorkloadPod) -> bool) -> Vec<&'a WorkloadPod> {
        self.pods.iter().copied().filter(|pod| wanted(pod)).collect()
    }

    /// The GPU pods whose work an eviction would lose.
    pub fn at_stake(&self, vendor: Vendor) -> Vec<&'a WorkloadPod> {
        self.select(|pod| is_at_stake(&self.gpu_users, pod, vendor))
    }

    /// The pods that are protected, each with the `namespace/name` of the pod in its job that has asked for that.
    pub fn protected(&self, pass: &mut Pass<'a>) -> Vec<(&'a WorkloadPod, String)> {
        let protector = |pod: &'a WorkloadPod| match pass.is_protected(pod.usage.protection) {
            true => Some((pod, pod.path())),
            false => Some((pod, protector(pass, pod)?.into())),
        };
        self.pods.iter().copied().filter_map(protector).collect()
    }

    /// The pods for which `is_head` holds, and that these rules evict.
    pub fn heads(&self, pass: &mut Pass<'a>, rules: &Rules) -> Vec<&'a WorkloadPod> {
        let gangs = pass.gangs();
        self.select(|pod| rules.takes_without_gpu(pod) && is_head(&gangs, &self.gpu_users, pod))
    }

    pub fn jobs(&self, rules: &Rules) -> Vec<&'a WorkloadPod> {
        self.select(|pod| rules.jobs.iter().any(|selector| selector.matches(&pod.labels)))
    }

    pub fn gpu_users(&self, rules: &Rules) -> Vec<&'a WorkloadPod> {
        self.select(|pod| match pod.usage.controller {
            Controller::Operand => rules.clear == Clear::GpuPods && pod.usage.gpus.contains(&rules.vendor),
            _ => self.gpu_users.includes(&pod.usage, rules.vendor) || rules.names(pod),
        })
    }

    /// The pods that use this vendor's GPUs, without operands and without the pods that only a policy's selector names.
    pub fn using(&self, vendor: Vendor) -> Vec<&'a WorkloadPod> {
        self.select(|pod| pod.usage.controller != Controller::Operand && self.gpu_users.includes(&pod.usage, vendor))
    }

    /// Whether only the node's own pods are left, and none of them is a job.
    pub fn is_drained(&self, vendor: Vendor) -> bool {
        self.pods.iter().all(|pod| !pod.usage.controller.allows_eviction()) && self.using(vendor).is_empty()
    }

    pub fn hold_claims(&self, vendor: Vendor) -> bool {
        self.pods.iter().any(|pod| pod.usage.has_claims() && self.gpu_users.includes(&pod.usage, vendor))
    }

    /// The pods that a drain evicts. A pod that tolerates the fence and has come since `started` would only come again,
    /// so it stays.
    pub fn drained(&self, rules: &Rules, started: i64) -> Vec<&'a WorkloadPod> {
        self.select(|pod| {
            let would_return = pod.usage.passes_fence_of(rules.vendor) && pod.created > started;
            pod.usage.controller.allows_eviction() && !would_return && rules.would_drain(pod)
        })
    }

    /// The GPU pods, and before a reboot all others too.
    pub fn must_go(&self, rules: &Rules, started: i64) -> Vec<&'a WorkloadPod> {
        let mut pods = self.gpu_users(rules);
        if rules.clear == Clear::AllPods {
            let others: Vec<_> = self.drained(rules, started).into_iter().filter(|pod| !pods.contains(pod)).collect();
            pods.extend(others);
        }
        pods
    }
}

/// Whether the pod goes without an eviction, so that it only needs waiting for.
pub fn leaves_by_itself(pod: &WorkloadPod) -> bool {
    pod.usage.terminating || matches!(pod.usage.controller, Controller::ComputeDomain | Controller::Test)
}

/// What has to happen before a node's GPUs are known to be free.
pub fn gpu_users(pass: &mut Pass, node: &str, vendor: Vendor) -> Option<String> {
    let Some(workloads) = Workloads::of(pass, node) else { return Some(LISTING.into()) };
    let users = workloads.using(vendor);
    (!users.is_empty()).then(|| format!("{} to end", describe(pass, &users)))
}

/// A disruption budget that covers the pod, and allows no eviction now.
pub fn exhausted_budget<'a>(pass: &Pass<'a>, pod: &WorkloadPod) -> Option<&'a DisruptionBudget> {
    pass.snapshot.budgets.values().find(|budget| budget.allowed == 0 && budget.covers(pod))
}

/// Whether the pod's eviction was refused, or its budget would not let all of `pods` go.
fn may_be_refused(pass: &Pass, pod: &WorkloadPod, pods: &[&WorkloadPod]) -> bool {
    let mut budgets = pass.snapshot.budgets.values().filter(|budget| budget.covers(pod));
    budgets
        .any(|budget| pods.iter().filter(|pod| !leaves_by_itself(pod) && budget.covers(pod)).count() > budget.allowed)
        || pass.snapshot.rejections.contains_key(&Key::new(Kind::Pod, pod.path()))
}

/// Pods that may be refused go first. While one stays, the rest would lose their work for nothing.
fn next_to_go<'p>(pass: &Pass, pods: &[&'p WorkloadPod]) -> Vec<&'p WorkloadPod> {
    let (guarded, free): (Vec<&WorkloadPod>, _) =
        pods.iter().filter(|pod| !leaves_by_itself(pod)).partition(|pod| may_be_refused(pass, pod, pods));
    if guarded.is_empty() { free } else { guarded }
}

/// The pods that `evict` can be expected to get off their node now.
pub fn about_to_go<'p>(pass: &Pass, pods: &[&'p WorkloadPod]) -> Vec<&'p WorkloadPod> {
    let rejection = |pod: &WorkloadPod| pass.snapshot.rejections.get(&Key::new(Kind::Pod, pod.path()));
    let mut next = next_to_go(pass, pods);
    next.retain(|pod| exhausted_budget(pass, pod).is_none() && rejection(pod).is_none_or(|found| !found.lasting));
    next
}

pub fn evict(pass: &mut Pass, rules: &Rules, pods: &[&WorkloadPod], node: &str, why: &str) {
    let (note, gangs, mut told) = (format!("Evicted, because {why}"), pass.gangs(), BTreeSet::new());
    for pod in next_to_go(pass, pods) {
        let budgets: Vec<_> =
            pass.snapshot.budgets.values().filter(|budget| budget.namespace == pod.namespace).collect();
        let change =
            Change::Evict { uid: pod.uid.clone(), budgets: format!("{budgets:?}"), grace_seconds: rules.grace_seconds };
        let news = News { reason: reason::EVICTION, is_warning: false, node, note: &note };
        let mut events = vec![news.for_pod(pass, pod)];
        let is_job = pass.gpu_users.includes(&pod.usage, rules.vendor);
        if is_job && pod.owner.is_some() && gangs.id(pod).is_none_or(|id| told.insert(id)) {
            let note = &format!("The pod {} was evicted, because {why}", pod.name);
            events.push(News { note, ..news }.for_owner(pass, pod));
        }
        pass.plan.actions.push(Action { key: Key::new(Kind::Pod, pod.path()), change, reason: why.into(), events });
    }
}

/// Names the pod that is most likely to take long, and why if its eviction was refused.
pub fn describe(pass: &Pass, pods: &[&WorkloadPod]) -> String {
    let rejection = |pod: &WorkloadPod| pass.snapshot.rejections.get(&Key::new(Kind::Pod, pod.path()));
    // A command that explains the status has not seen the refusal.
    let budget = |pod: &WorkloadPod| {
        let budget = exhausted_budget(pass, pod).filter(|_| !leaves_by_itself(pod))?;
        Some(format!("its disruption budget {} allows none", budget.name))
    };
    let order = |pod: &&&WorkloadPod| (rejection(pod).is_none(), budget(pod).is_none(), leaves_by_itself(pod));
    let Some(pod) = pods.iter().min_by_key(order) else { return String::new() };
    let why = rejection(pod).map(|rejection| rejection.message.clone()).or_else(|| budget(pod));
    let why = why.map(|why| format!(" ({why})")).unwrap_or_default();
    let more = if pods.len() > 1 { format!(" and {} more", pods.len() - 1) } else { String::new() };
    format!("pod {}{why}{more}", pod.path())
}
