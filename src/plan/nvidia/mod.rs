//! Plans NVIDIA's resources.

mod allocation;
mod components;
mod configs;
mod dra;
mod driver;
mod edits;
mod entries;
mod health;
mod namespace;
mod node_pools;
pub mod nodes;
pub mod takeover;

use std::collections::BTreeMap;
use std::ops::{Deref, DerefMut};

use self::driver::Drivers;
use self::nodes::{gate, labels, layout, mig, pauses, runtimes, validators};
use self::takeover::record_dormant_fields;
use super::causes::{maintenance, retirement, shutdown};
use super::disruption::{Cause, Next, check_limits, tasks};
use super::guards::{deletion, stranded};
use super::node::{Draft, count, mirror};
use super::objects::{self, Identity, Ownership};
use super::orders::Orders;
use super::queue::Queue;
use super::rollout::backup;
use super::status::{self, Place, Reason, Report, Verdict};
use super::{Figures, Pass};
use crate::api::{ClusterPolicySpec, DraPolicy, State};
use crate::model::{Key, Kind, keys};
use crate::operands::maintenance::Runner;
use crate::operands::nvidia::{Stack, policy_notices, repair};
use crate::snapshot::{Node, Resource, Vendor};

/// A pass for the ClusterPolicy that counts, or for the GPUCluster.
pub struct PolicyPass<'p, 'a> {
    pass: &'p mut Pass<'a>,
    pub queue: &'p mut Queue<'a>,
    pub owner: Identity<'a>,
    pub policy: &'a ClusterPolicySpec,
    pub deletions: Deletions,
}

/// How deletions bear on the jobs.
#[derive(Clone, Copy, PartialEq)]
pub enum Deletions {
    /// The guards are off.
    Evict,
    AwaitJobs,
    /// The resource itself is deleted, and is carried out only until its jobs have ended.
    UnderWay,
}

impl Deletions {
    fn of<S>(pass: &Pass, resource: &Resource<S>, policy: &ClusterPolicySpec) -> Self {
        if resource.terminating {
            Self::UnderWay
        } else if deletion::is_on(pass.snapshot, resource, Some(&policy.disruption)) {
            Self::AwaitJobs
        } else {
            Self::Evict
        }
    }
}

impl<'a> Deref for PolicyPass<'_, 'a> {
    type Target = Pass<'a>;

    fn deref(&self) -> &Pass<'a> {
        self.pass
    }
}

impl<'a> DerefMut for PolicyPass<'_, 'a> {
    fn deref_mut(&mut self) -> &mut Pass<'a> {
        self.pass
    }
}

impl<'a> PolicyPass<'_, 'a> {
    pub fn request(&mut self, draft: &Draft<'a>, cause: Cause, next: impl Into<Next<'a>>) {
        self.queue.request(draft, Vendor::Nvidia, cause, next);
    }

    /// See `Queue::expect`.
    pub fn expect(&mut self, draft: &Draft<'a>, cause: Cause, what: impl FnOnce() -> String) {
        self.queue.expect(draft, Vendor::Nvidia, cause, what);
    }

    pub fn owned_by_policy(&self, component: &str) -> Ownership {
        self.owner.owning(component)
    }
}

/// NVIDIA's resources, between filing their requests and getting their statuses.
#[derive(Default)]
pub struct Planned<'a> {
    /// The report of the ClusterPolicy that counts, and that of the GPUCluster.
    policy: Option<(&'a Resource<ClusterPolicySpec>, Report)>,
    cluster: Option<(&'a Resource<DraPolicy>, Report)>,
    /// The driver pools of whichever of the two kinds was carried out.
    drivers: Option<(Kind, Drivers<'a>)>,
    has_opted_out: bool,
}

/// Whether the node has a GPU, or is labelled as if it had.
pub fn is_of_interest(node: &Node) -> bool {
    node.has_nvidia_gpu || node.labels.is_true(keys::GPU_PRESENT)
}

/// Reorders `drafts`, so that the nodes with NVIDIA's GPUs come first.
pub fn request<'a>(
    pass: &mut Pass<'a>,
    queue: &mut Queue<'a>,
    orders: &Orders<'a>,
    drafts: &mut [Draft<'a>],
) -> Planned<'a> {
    let (snapshot, mut planned) = (pass.snapshot, Planned::default());
    let policies = snapshot.policies.values().filter(|policy| policy.is_in_force());
    let active = policies.min_by_key(|policy| (&policy.created, &policy.name));
    let cluster = snapshot.gpu_clusters.values().min_by_key(|cluster| (&cluster.created, &cluster.name));
    if let Some(active) = active {
        let (kind, rival) = (Kind::ClusterPolicy, cluster.map(|cluster| cluster.key(Kind::GpuCluster)));
        let mut report = begin(pass, active, rival.as_ref());
        deletion::report(pass, kind, active, &mut report);
        if let Ok(policy) = &active.spec
            && serves_nodes(pass, active)
            && rival.is_none()
            && can_see(pass)
            && record_dormant_fields(pass, &mut report)
            && have_their_records(pass, active.key(kind), &mut report)
        {
            planned.has_opted_out = !policy.driver.use_nvidia_driver_crd;
            let deletions = Deletions::of(pass, active, policy);
            let mut pass = PolicyPass { pass, queue, owner: Identity::of(kind, active), policy, deletions };
            planned.drivers = Some((kind, carry_out(&mut pass, orders, drafts, &mut report)));
        }
        planned.policy = Some((active, report));
    }
    if let Some(cluster) = cluster {
        let (kind, rival) = (Kind::GpuCluster, active.map(|policy| policy.key(Kind::ClusterPolicy)));
        let rival = if cluster.is_in_force() { rival } else { None };
        let mut report = begin(pass, cluster, rival.as_ref());
        deletion::report(pass, kind, cluster, &mut report);
        match &cluster.spec {
            _ if rival.is_some() || !can_see(pass) => {}
            _ if !cluster.is_in_force() => dra::remove(pass, cluster, &mut report),
            _ if !serves_nodes(pass, cluster) => {}
            Ok(DraPolicy(policy))
                if dra::is_possible(pass, &mut report)
                    && record_dormant_fields(pass, &mut report)
                    && have_their_records(pass, cluster.key(kind), &mut report) =>
            {
                if !cluster.terminating {
                    objects::set_finalizer(pass, kind, cluster, keys::DRA_FINALIZER, true, &mut report);
                }
                let deletions = Deletions::of(pass, cluster, policy);
                let mut pass = PolicyPass { pass, queue, owner: Identity::of(kind, cluster), policy, deletions };
                planned.drivers = Some((kind, carry_out(&mut pass, orders, drafts, &mut report)));
            }
            _ => {}
        }
        planned.cluster = Some((cluster, report));
    }
    planned
}

impl Planned<'_> {
    pub fn conclude(mut self, pass: &mut Pass, queue: &Queue, drafts: &[Draft]) {
        let (snapshot, nothing, mut pool_reports) = (pass.snapshot, Report::new(pass.purpose), BTreeMap::new());
        let owner = self
            .policy
            .as_ref()
            .map(|(policy, _)| &policy.name)
            .or(self.cluster.as_ref().map(|(cluster, _)| &cluster.name));
        owner.filter(|_| self.drivers.is_some()).into_iter().for_each(|name| tasks::remove_the_rest(pass, name));
        let report = match &self.drivers {
            Some((Kind::ClusterPolicy, _)) => self.policy.as_mut().map(|(_, report)| report),
            _ => self.cluster.as_mut().map(|(_, report)| report),
        };
        if let Some(((_, drivers), report)) = self.drivers.zip(report) {
            pool_reports = drivers.report(pass, queue, drafts, report);
            super::health::conclude(queue, drafts, report);
            pass.plan.figures.upgrades = report.upgrade.clone().unwrap_or_default();
            drafts.iter().filter(|draft| is_of_interest(draft.node)).for_each(|draft| pass.report_write(draft, report));
        }
        if let Some((active, report)) = &self.policy {
            conclude(pass, Kind::ClusterPolicy, active, report);
            for other in snapshot.policies.values().filter(|other| other.name != active.name && !other.terminating) {
                let why = format!("only the oldest ClusterPolicy counts, which is {}", active.name);
                pass.conclude(Kind::ClusterPolicy, other, &Verdict::new(State::Ignored, "Ignored", why), &nothing);
            }
        }
        self.cluster.iter().for_each(|(cluster, report)| conclude(pass, Kind::GpuCluster, cluster, report));
        for driver in snapshot.drivers.values().filter(|driver| !driver.terminating) {
            let report = pool_reports.get(driver.name.as_str());
            let verdict = driver_verdict(self.has_opted_out, report);
            pass.conclude(Kind::NvidiaDriver, driver, &verdict, report.unwrap_or(&nothing));
        }
    }
}

/// A deleted resource goes on serving while it waits for jobs, but must not take back objects that were orphaned.
fn serves_nodes<S>(pass: &Pass, resource: &Resource<S>) -> bool {
    !resource.terminating || deletion::would_take_operands(pass.snapshot, resource)
}

/// Whether the resource and the NVIDIADrivers have the records of their rollouts. Those that do not get them back.
fn have_their_records(pass: &mut Pass, resource: Key, report: &mut Report) -> bool {
    let drivers = pass.snapshot.drivers.values().filter(|driver| !driver.terminating);
    let resources = drivers.map(|driver| driver.key(Kind::NvidiaDriver)).chain([resource]);
    resources.filter(|resource| !backup::restore(pass, resource, report)).count() == 0
}

fn can_see(pass: &Pass) -> bool {
    use Kind::*;
    pass.can_see(&[ClusterPolicy, NvidiaDriver, GpuCluster, ClusterVersion, Proxy, ImageStream])
}

/// The report of a resource that sets up the nodes. While it has a `rival` for them, neither changes anything.
fn begin<S>(pass: &Pass, resource: &Resource<S>, rival: Option<&Key>) -> Report {
    let mut report = pass.report(|kind| !kind.is_only_for_amd());
    if let Err(unreadable) = &resource.spec {
        report.block(Reason::InvalidSetting, Place::default(), || unreadable.clone());
    }
    if let Some(rival) = rival {
        report.block(Reason::PrerequisiteNotMet, Place::default(), || {
            format!("the {rival} exists too, and a cluster can have only one of the two kinds; delete one")
        });
    }
    report
}

fn conclude<S>(pass: &mut Pass, kind: Kind, resource: &Resource<S>, report: &Report) {
    let verdict = Verdict::blocked(kind, report).unwrap_or_else(|| all_is_well(&pass.plan.figures));
    pass.plan.figures.state = resource.spec.is_ok().then_some(verdict.state);
    pass.conclude(kind, resource, &verdict, report);
}

fn maintain<'a>(pass: &mut PolicyPass<'_, 'a>, orders: &Orders<'a>, stack: &Stack, drafts: &mut [Draft<'a>]) {
    let ownership = &pass.owned_by_policy(maintenance::CAUSE.name);
    let crew = maintenance::Crew {
        vendor: Vendor::Nvidia,
        owner: pass.owner.name,
        ownership,
        runner: Runner { account: repair::account(stack), registry: &stack.policy.registry },
        tests: &|pass, draft| {
            let build = |draft: &Draft, run: &str, program: &_| health::test_pod(stack, ownership, draft, run, program);
            super::health::test_pods(pass, &stack.policy.health.tests, &build, draft, Vendor::Nvidia)
        },
        reboot: &|node, boot| repair::reboot(stack, node, boot),
    };
    drafts.iter_mut().for_each(|draft| maintenance::request(pass.pass, pass.queue, orders, &crew, draft));
    shutdown::request(pass.pass, pass.queue, &crew, drafts);
}

fn carry_out<'a>(
    pass: &mut PolicyPass<'_, 'a>,
    orders: &Orders<'a>,
    drafts: &mut [Draft<'a>],
    report: &mut Report,
) -> Drivers<'a> {
    let (snapshot, policy, uid) = (pass.snapshot, pass.policy, pass.owner.uid);
    report.notices.extend(policy_notices(policy));
    check_limits(pass, &policy.disruption, report);
    node_pools::label(pass, drafts, report);
    for draft in drafts.iter_mut().filter(|draft| is_of_interest(draft.node)) {
        labels::label(pass, draft, report);
        if draft.is_true(keys::GPU_PRESENT) {
            pauses::plan(pass, draft, report);
            layout::count(pass, draft);
        } else {
            draft.set_label(keys::DRIVER_VARIANT, None);
            mirror::abandon(draft, Vendor::Nvidia);
            count::forget(draft, Vendor::Nvidia);
            node_pools::release(draft);
        }
    }
    drafts.sort_by_cached_key(|draft| !draft.is_true(keys::GPU_PRESENT));
    let count = drafts.partition_point(|draft| draft.is_true(keys::GPU_PRESENT));
    let drafts = &mut drafts[..count];
    namespace::label(pass, report);
    let (setup, other_setups) = runtimes::plan(snapshot, policy, drafts);
    let stack = Stack { policy, settings: pass.settings, setup, openshift: snapshot.openshift.detect() };
    let drivers = driver::plan(pass, &stack, drafts, report);
    components::plan(pass, &stack, &other_setups, drafts, report);
    allocation::warn(pass, drafts, report);
    node_pools::power::plan(pass, &stack, drafts, report);
    validators::restart_the_misinformed(pass, drafts);
    mig::plan(pass, drafts, report);
    maintain(pass, orders, &stack, drafts);
    health::plan(pass, &stack, drafts, report);
    gate::plan(pass, drafts, report);
    retirement::plan(pass.pass, pass.queue, Vendor::Nvidia, uid, drafts);
    stranded::plan(pass, Vendor::Nvidia, uid, drafts, report);
    let (resource, ownership) = (Key::new(pass.owner.kind, pass.owner.name), pass.owned_by_policy("rollouts"));
    backup::save(pass, &resource, &ownership, report);
    takeover::prune_disabled(pass, uid, &stack);
    objects::prune(pass, uid, report);

    pass.plan.figures.gpu_nodes = drafts.iter().map(|draft| draft.node.weight()).sum();
    pass.plan.figures.has_nfd_labels = snapshot.nodes.values().any(|node| node.labels.has_prefix(keys::NFD_PREFIX));
    drivers
}

fn all_is_well(figures: &Figures) -> Verdict {
    let (reason, message) = match (figures.gpu_nodes, figures.has_nfd_labels) {
        (0, false) => {
            (status::NFD_LABELS_MISSING, "no node has labels from Node Feature Discovery, so no GPU can be found")
        }
        (0, true) => ("NoGPUNodes", "no node has an NVIDIA GPU"),
        _ => ("Reconciled", "every component is ready"),
    };
    Verdict::new(State::Ready, reason, message)
}

fn driver_verdict(has_opted_out: bool, report: Option<&Report>) -> Verdict {
    match report {
        Some(report) => Verdict::blocked(Kind::NvidiaDriver, report)
            .unwrap_or_else(|| Verdict::new(State::Ready, "Reconciled", "every driver pod is ready")),
        None if has_opted_out => {
            Verdict::new(State::Disabled, "Reconciled", "the ClusterPolicy does not set spec.driver.useNvidiaDriverCRD")
        }
        None => Verdict::new(
            State::NotReady,
            "ReconcileFailed",
            "there is no ClusterPolicy or GPUCluster that can be carried out",
        ),
    }
}
