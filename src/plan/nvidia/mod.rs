//! Plans NVIDIA's resources.

mod components;
mod dra;
mod driver;
mod edits;
mod namespace;
pub mod nodes;
pub mod takeover;

use std::collections::BTreeMap;
use std::ops::{Deref, DerefMut};

use self::driver::upgrade;
use self::nodes::{gate, labels, mig, pauses, role_change, runtimes, validators};
use super::objects::{self, Identity, Ownership};
use super::status::{self, Place, Reason, Report, Verdict};
use super::{Figures, Pass};
use crate::api::{ClusterPolicySpec, DraPolicy, State};
use crate::model::{Key, Kind, keys};
use crate::operands::nvidia::{Stack, policy_notices};
use crate::snapshot::Resource;

/// A pass for the ClusterPolicy that counts, or for the GPUCluster.
pub struct PolicyPass<'p, 'a> {
    pass: &'p mut Pass<'a>,
    pub owner: Identity<'a>,
    pub policy: &'a ClusterPolicySpec,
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

impl PolicyPass<'_, '_> {
    pub fn owned_by_policy(&self, component: &str) -> Ownership {
        self.owner.owning(component)
    }
}

type PoolReports<'a> = BTreeMap<&'a str, Report>;

pub fn plan(pass: &mut Pass) {
    let snapshot = pass.snapshot;
    let policies = || snapshot.policies.values().filter(|policy| !policy.terminating);
    let active = policies().min_by_key(|policy| (&policy.created, &policy.name));
    let cluster = snapshot.gpu_clusters.values().min_by_key(|cluster| (&cluster.created, &cluster.name));
    let nothing = Report::new(pass.purpose);
    let (mut pool_reports, mut has_opted_out) = (PoolReports::new(), false);
    if let Some(active) = active {
        let rival = cluster.map(|cluster| cluster.key(Kind::GpuCluster));
        let mut report = begin(pass, active, rival.as_ref());
        if let Some(policy) = active.spec.as_ref().ok().filter(|_| rival.is_none() && can_see(pass)) {
            has_opted_out = !policy.driver.use_nvidia_driver_crd;
            let owner = Identity::of(Kind::ClusterPolicy, active);
            pool_reports = carry_out(&mut PolicyPass { pass, owner, policy }, &mut report);
        }
        conclude(pass, Kind::ClusterPolicy, active, &report);
        for other in policies().filter(|other| other.name != active.name) {
            let why = format!("only the oldest ClusterPolicy counts, which is {}", active.name);
            pass.conclude(Kind::ClusterPolicy, other, &Verdict::new(State::Ignored, "Ignored", why), &nothing);
        }
    }
    if let Some(cluster) = cluster {
        let rival = active.filter(|_| !cluster.terminating).map(|policy| policy.key(Kind::ClusterPolicy));
        let mut report = begin(pass, cluster, rival.as_ref());
        match &cluster.spec {
            _ if rival.is_some() || !can_see(pass) => {}
            _ if cluster.terminating => dra::remove(pass, cluster, &mut report),
            Ok(DraPolicy(policy)) if dra::is_possible(pass, &mut report) => {
                objects::set_finalizer(pass, Kind::GpuCluster, cluster, keys::DRA_FINALIZER, true, &mut report);
                let owner = Identity::of(Kind::GpuCluster, cluster);
                pool_reports = carry_out(&mut PolicyPass { pass, owner, policy }, &mut report);
            }
            _ => {}
        }
        conclude(pass, Kind::GpuCluster, cluster, &report);
    }
    for driver in snapshot.drivers.values().filter(|driver| !driver.terminating) {
        let report = pool_reports.get(driver.name.as_str());
        pass.conclude(Kind::NvidiaDriver, driver, &driver_verdict(has_opted_out, report), report.unwrap_or(&nothing));
    }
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

fn carry_out<'a>(pass: &mut PolicyPass<'_, 'a>, report: &mut Report) -> PoolReports<'a> {
    let (snapshot, policy, uid) = (pass.snapshot, pass.policy, pass.owner.uid);
    report.notices = policy_notices(policy);
    let (mut drafts, mut former) = (Vec::new(), Vec::new());
    for mut draft in pass.drafts(labels::is_of_interest) {
        labels::label(pass, &mut draft, report);
        if draft.is_true(keys::GPU_PRESENT) {
            pauses::plan(pass, &mut draft, report);
            drafts.push(draft);
        } else {
            upgrade::release(&mut draft);
            former.push(draft);
        }
    }
    namespace::label(pass, report);
    let (setup, other_setups) = runtimes::plan(snapshot, policy, &mut drafts);
    let stack = components::keep_agent_image(
        snapshot,
        Stack { policy, settings: pass.settings, setup, openshift: snapshot.openshift.detect(), agent_image: None },
    );
    let pool_reports = driver::plan(pass, &stack, &mut drafts, report);
    components::plan(pass, &stack, &other_setups, &drafts, report);
    validators::restart_the_misinformed(pass, &drafts);
    mig::plan(pass, &mut drafts, report);
    gate::plan(pass, &mut drafts, report);
    role_change::keep_vfio_manager(pass, &drafts, report);
    takeover::prune_disabled(pass, uid, &stack);
    objects::prune(pass, uid, report);

    pass.plan.figures.gpu_nodes = drafts.len();
    pass.plan.figures.has_nfd_labels = snapshot.nodes.values().any(|node| node.labels.has_prefix(keys::NFD_PREFIX));
    pass.plan.figures.upgrades = report.upgrade.clone().unwrap_or_default();
    drafts.into_iter().chain(former).for_each(|draft| pass.write(draft, report));
    pool_reports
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
