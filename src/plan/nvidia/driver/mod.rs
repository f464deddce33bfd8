//! Plans the drivers: pools, their DaemonSets, and each node's way from the driver that it has to the one it should
//! have.

mod default_versions;
mod digests;
pub mod member;
mod metadata;
mod openshift;
pub mod platforms;
pub mod pools;
mod proven;
pub mod upgrade;
pub mod variants;

use std::collections::{BTreeMap, BTreeSet};

use self::member::{Goal, Member};
use self::platforms::{Existing, Split};
use self::pools::{Membership, POLICY_COMPONENT, Pool, Pools};
use self::upgrade::Group;
use self::variants::Variant;
use super::nodes::role::Role;
use super::nodes::role_change;
use super::{PolicyPass, takeover};
use crate::model::{Key, Kind, keys};
use crate::operands::nvidia::Stack;
use crate::operands::nvidia::driver::{self, Platform, Unbuildable};
use crate::operands::nvidia::openshift::OpenShift;
use crate::plan::Pass;
use crate::plan::jobs::{OnJobs, Rules};
use crate::plan::node::Draft;
use crate::plan::objects::{self, readiness};
use crate::plan::queue::{PoolId, Queue};
use crate::plan::rollout::{Course, Subject, backup};
use crate::plan::status::{Place, Reason, Report};
use crate::snapshot::{OperandPod, TroubleKind};

const POLICY_FIELD: &str = "spec.driver.upgradePolicy";
const PROBE_COMPONENT: &str = "driver-probe";
const ACCESS_COMPONENT: &str = "driver-access";

/// The pools, between filing their requests and being reported on.
pub struct Drivers<'a> {
    /// Each pool with the name of its NVIDIADriver and its report. The last entry is for the nodes that are in no pool.
    queued: Vec<(PoolId, Option<&'a str>, Report)>,
    broken: BTreeMap<&'a str, Report>,
}

impl<'a> Drivers<'a> {
    /// Adds what concerns the policy to `report`, and returns each NVIDIADriver's own.
    pub fn report(
        self,
        pass: &Pass,
        queue: &Queue,
        drafts: &[Draft],
        report: &mut Report,
    ) -> BTreeMap<&'a str, Report> {
        let mut reports = self.broken;
        for (id, name, mut own) in self.queued {
            queue.summarise(pass, id, drafts, &mut own);
            report.absorb(&own, name.is_some());
            reports.extend(name.map(|name| (name, own)));
        }
        reports
    }
}

pub fn plan<'a>(
    pass: &mut PolicyPass<'_, 'a>,
    stack: &Stack,
    drafts: &mut [Draft<'a>],
    report: &mut Report,
) -> Drivers<'a> {
    let mut pools = Pools::new(pass);
    let mut existing = Existing::new(pass.snapshot);
    let mut inherited = takeover::drivers::find(pass, &mut existing, drafts);
    // Each pool's nodes, counted by platform.
    let mut counts = vec![BTreeMap::new(); pools.usable.len()];
    let memberships: Vec<_> =
        drafts.iter().map(|draft| pool_and_platform(pass, &mut pools, &existing, draft, &mut counts)).collect();
    report_unselected(
        pass,
        drafts.iter().zip(&memberships).map(|(draft, (membership, _))| (draft, *membership)),
        report,
    );
    let mut nodes = vec![Vec::new(); pools.usable.len()];
    for (draft, (membership, _)) in drafts.iter().zip(&memberships) {
        if let Membership::Member(pool) | Membership::Frozen(Some(pool)) = *membership {
            nodes[pool].push(draft);
        }
    }
    for (pool, nodes) in pools.usable.iter_mut().zip(nodes) {
        default_versions::keep_running(pass, pool, &existing, &nodes);
    }
    let in_use = daemon_sets_in_use(pass, drafts);
    if !pools.usable.is_empty() || !in_use.is_empty() {
        let ownership = pass.owned_by_policy(PROBE_COMPONENT);
        objects::ensure(pass, &ownership, &driver::startup_probe(), report);
    }
    let builds = pools.usable.iter().any(|pool| !pool.config.options.use_precompiled && !pool.config.is_vgpu_manager());
    if let Some(mut certificates) = stack.openshift.filter(|_| builds).and_then(OpenShift::trusted_ca) {
        certificates.body["metadata"]["ownerReferences"] = [pass.owner.reference(true)].into();
        objects::seed(pass, certificates, report);
    }

    // Each pool's nodes that have or get a proven driver beside its newest, counted by platform.
    let mut counts_beside = vec![BTreeMap::new(); pools.usable.len()];
    let mut platforms_beside = BTreeMap::new();
    for (index, (draft, (membership, _))) in drafts.iter().zip(&memberships).enumerate() {
        if let Membership::Member(pool) = *membership
            && let Some(platform) = proven::platform(pass, &pools.usable[pool], &existing, draft)
        {
            *counts_beside[pool].entry(platform.clone()).or_default() += draft.node.weight();
            platforms_beside.insert(index, platform);
        }
    }
    let (mut variants, mut beside) = (Vec::new(), Vec::new());
    for ((pool, counts), counts_beside) in pools.usable.iter_mut().zip(counts).zip(counts_beside) {
        variants.push(variants::plan(pass, stack, pool, (counts, false), &existing, drafts));
        beside.push(proven::plan(pass, stack, pool, counts_beside, &existing, drafts));
    }
    keep(pass, in_use);
    bind_pools_accounts(pass, stack, variants.iter().chain(&beside).flatten(), report);
    metadata::plan(pass, drafts, report);

    // The last list is of the nodes that are in no pool.
    let mut members: Vec<Vec<Member>> = (0..=pools.usable.len()).map(|_| Vec::new()).collect();
    for (index, (draft, (membership, platform))) in drafts.iter_mut().zip(memberships).enumerate() {
        let newest = |pool: usize| variants[pool].iter().find(|variant| Some(&variant.platform) == platform.as_ref());
        let variant = |pool: usize| {
            let (newest, found) = (
                newest(pool)?,
                beside[pool].iter().find(|variant| Some(&variant.platform) == platforms_beside.get(&index)),
            );
            found
                .filter(|found| proven::is_wanted(pass, &pools.usable[pool], &existing, draft, found, newest))
                .or(Some(newest))
        };
        let goal = match membership {
            _ if role_change::must_lose_driver(draft, Role::of(pass.policy, draft)) => Goal::Remove,
            Membership::Member(pool) if variant(pool).is_some_and(|variant| has_no_successor(draft, variant)) => {
                Goal::Remove
            }
            Membership::Member(pool) => variant(pool).map_or(Goal::Keep, Goal::Run),
            Membership::Frozen(_) => Goal::Keep,
            Membership::Unwanted(_) => Goal::Remove,
        };
        if let (Membership::Member(pool), Goal::Run(Variant { built: Err(Unbuildable::Unsupported(why)), .. })) =
            (membership, goal)
        {
            report_unsupported(&mut pools.usable[pool], draft, why);
        }
        let mut member = Member::new(index, draft, goal);
        if let Membership::Member(pool) = membership {
            let (newest, pool) = (newest(pool), &mut pools.usable[pool]);
            // A node without a standing proves nothing, so the spec's default does not go on record as proven.
            if pool.withheld.is_none() {
                member.compare(newest, pool.course);
            }
            proven::note_wait(pool, &mut member);
            default_versions::hold(pass, pool, &mut member, &existing);
        }
        inherited.iter_mut().for_each(|daemon_set| daemon_set.consider(&mut member));
        members[membership.pool().unwrap_or(pools.usable.len())].push(member);
    }
    inherited.iter().for_each(|daemon_set| daemon_set.plan(pass, variants.iter().flatten(), report));
    let mut leavers = Report::new(pass.purpose);
    let unpooled = enqueue(pass, None, &[], members.pop().unwrap_or_default(), &existing, &mut leavers);
    let unpooled = (unpooled, None, leavers);
    let mut ids = Vec::new();
    for ((pool, members), variants) in pools.usable.iter_mut().zip(members).zip(&variants) {
        pass.plan.figures.auto_upgrade |= pool.auto_upgrade;
        let mut report = std::mem::replace(&mut pool.report, Report::new(pass.purpose));
        ids.push(enqueue(pass, Some(pool), variants, members, &existing, &mut report));
        if let Some(history) = pool.history.as_ref().filter(|history| history.resource.kind == Kind::NvidiaDriver) {
            backup::save(pass, &history.resource, &pool.ownership, &mut report);
        }
        pool.report = report;
    }

    let mut queued = Vec::new();
    for (((mut pool, variants), beside), id) in pools.usable.into_iter().zip(variants).zip(beside).zip(ids) {
        [variants, beside].iter().for_each(|variants| check_health(pass, &mut pool, variants, drafts));
        report.components.extend(pool.report.components.iter().cloned());
        queued.push((id, pool.name, pool.report));
    }
    queued.push(unpooled);
    Drivers { queued, broken: pools.broken }
}

/// Names the nodes that no NVIDIADriver selects. Such a node may have a driver of its own, so it blocks only when an
/// operand waits for a driver there.
fn report_unselected<'d>(
    pass: &PolicyPass,
    members: impl Iterator<Item = (&'d Draft<'d>, Membership)>,
    report: &mut Report,
) {
    const FIX: &str =
        "widen a nodeSelector, or set driver.enabled to false in a node pool for nodes that bring their own";
    let unselected = members.filter(|(draft, membership)| {
        membership.pool().is_none()
            && pass.policy.driver.use_nvidia_driver_crd
            && draft.is_true(keys::deploy::DRIVER)
            && draft.label(keys::DRIVER_VARIANT).is_none()
            && pools::wants_driver(pass.policy, draft) == Some(true)
            && !pass
                .snapshot
                .drivers
                .values()
                .filter_map(|pool| pool.spec.as_ref().ok())
                .any(|spec| spec.default || draft.matches(&spec.node_selector))
    });
    // A GPUCluster without any NVIDIADriver is for hosts' drivers.
    let unselected: Vec<_> = unselected
        .filter(|_| pass.policy.dra.is_none() || pass.snapshot.drivers.values().next().is_some())
        .map(|(draft, _)| draft)
        .collect();
    let misses_driver = |pod: &&OperandPod| {
        pod.trouble.as_ref().is_some_and(|trouble| trouble.kind == TroubleKind::Initialising { awaits_driver: true })
    };
    for draft in unselected.iter().filter(|draft| draft.pods.iter().any(misses_driver)) {
        report.block(Reason::NoDriver, Place::node(POLICY_COMPONENT, &draft.node.name), || {
            format!("no NVIDIADriver selects the node, and it has no driver of its own; {FIX}")
        });
    }
    unselected.iter().for_each(|draft| report.single_out(&draft.node.name));
    if let [first, rest @ ..] = &unselected[..] {
        let more = if rest.is_empty() { String::new() } else { format!(" and {} more", rest.len()) };
        report.notices.push(format!("no NVIDIADriver selects the node {}{more}; {FIX}", first.node.name));
    }
}

/// Nodes that are in no pool go by the policy's rules.
fn enqueue<'a>(
    pass: &mut PolicyPass<'_, 'a>,
    pool: Option<&Pool<'a>>,
    variants: &[Variant],
    members: Vec<Member<'_, 'a>>,
    existing: &Existing,
    report: &mut Report,
) -> PoolId {
    let (policy, resource) = (&pass.policy.driver.upgrade_policy, pool.filter(|pool| pool.name.is_some()));
    let group = Group {
        component: pool.map_or(POLICY_COMPONENT, |pool| &pool.ownership.component),
        field: if resource.is_some() { "spec.upgradePolicy" } else { POLICY_FIELD },
        auto_upgrade: pool.map(|pool| pool.auto_upgrade),
        course: pool.map_or(Course::Steady, |pool| pool.course),
    };
    let (members, drivers) =
        members.into_iter().map(|member| upgrade::request(pass, &group, member, existing, report)).unzip();
    let subject = Subject {
        component: group.component.into(),
        history: pool.and_then(|pool| pool.history.clone()),
        version: pool.map(|pool| pool.config.options.workload.program.image.version.to_string()).unwrap_or_default(),
        revisions: variants.iter().filter_map(Variant::revision).collect(),
        can_go_back: pool.is_some_and(|pool| pool.proven.is_some()),
        marks: variants.iter().filter_map(Variant::digest).map(String::from).collect(),
        drivers,
    };
    // A GPUCluster has no upgrade policy to turn evictions off in.
    let may_evict = resource.map_or(policy.auto_upgrade || pass.policy.dra.is_some(), |pool| pool.auto_upgrade);
    let rules = Rules::parse(pool.map_or(&policy.rules, |pool| pool.rules), group.field);
    pass.queue.add(rules, members, subject, if may_evict { OnJobs::Evict } else { OnJobs::Await })
}

/// A node's pool, and the platform for which it needs that pool's DaemonSet.
///
/// A node counts for the vGPU manager and for its other pool alike, so that either's DaemonSet is there before the
/// first node changes its role.
fn pool_and_platform(
    pass: &PolicyPass,
    pools: &mut Pools,
    existing: &Existing,
    draft: &Draft,
    counts: &mut [BTreeMap<Platform, usize>],
) -> (Membership, Option<Platform>) {
    let (membership, vgpu_manager) = (pools.membership(pass, draft), pools.vgpu_manager());
    let has_host_pool = match membership {
        Membership::Member(pool) => pools.usable[pool].config.deploy_label() == keys::deploy::VGPU_MANAGER,
        Membership::Frozen(_) => draft.label(keys::DRIVER_OWNER).is_some(),
        Membership::Unwanted(_) => false,
    };
    let mut count = |index: usize| {
        let pool = &mut pools.usable[index];
        let platform = existing.platform(draft, Split::of(pass, &pool.config));
        let platform = platform.inspect_err(|why| report_unsupported(pool, draft, why)).ok()?;
        *counts[index].entry(platform.clone()).or_default() += draft.node.weight();
        Some(platform)
    };
    let platform =
        if let Membership::Member(pool) | Membership::Frozen(Some(pool)) = membership { count(pool) } else { None };
    match vgpu_manager.map(|pool| (Membership::Member(pool), count(pool))) {
        Some(found) if Role::of(pass.policy, draft) == Role::Vgpu && !has_host_pool => found,
        _ => (membership, platform),
    }
}

/// Whether the node has a driver from another DaemonSet, and is not to run `variant` in its place.
fn has_no_successor(draft: &Draft, variant: &Variant) -> bool {
    draft.label(variant.deploy_label).is_none()
        && draft.pods.iter().any(|pod| pod.driver.is_some() && pod.daemon_set != variant.name)
}

fn report_unsupported(pool: &mut Pool, draft: &Draft, why: &impl ToString) {
    if draft.is_true(pool.config.deploy_label()) {
        pool.report.block(Reason::NodeUnsupported, Place::node(&pool.ownership.component, &draft.node.name), || {
            why.to_string()
        });
    }
}

/// The driver DaemonSets that have a pod or a node, each with its component.
fn daemon_sets_in_use<'a>(pass: &PolicyPass<'_, 'a>, drafts: &[Draft]) -> Vec<(Key, &'a str)> {
    let assigned: BTreeSet<_> = drafts.iter().filter_map(|draft| draft.label(keys::DRIVER_VARIANT)).collect();
    let running: BTreeSet<_> =
        pass.snapshot.pods.values().filter(|pod| pod.driver.is_some()).map(|pod| &*pod.daemon_set).collect();
    let drivers = pass.snapshot.all(Kind::DaemonSet).filter(|daemon_set| variants::is_driver(daemon_set));
    drivers
        .filter(|daemon_set| {
            running.contains(&*daemon_set.name)
                || variants::variant_of(daemon_set).is_some_and(|id| assigned.contains(id))
        })
        .map(|daemon_set| {
            (Key::new(Kind::DaemonSet, &daemon_set.name), daemon_set.annotation(keys::COMPONENT).unwrap_or_default())
        })
        .collect()
}

/// A DaemonSet that is no longer wanted stays, with its account and roles, until its last node has left it.
fn keep(pass: &mut Pass, in_use: Vec<(Key, &str)>) {
    for (_, component) in in_use.into_iter().filter(|(key, _)| !pass.kept.objects.contains(key)) {
        pass.kept.components.insert(component.into());
    }
}

/// An account keeps its rights until it is pruned, which is after its last pod.
fn bind_pools_accounts<'v>(
    pass: &mut PolicyPass,
    stack: &Stack,
    variants: impl Iterator<Item = &'v Variant<'v>>,
    report: &mut Report,
) {
    let snapshot = pass.snapshot;
    let built = variants.filter(|variant| variant.owner.is_some()).filter_map(|variant| variant.built.as_ref().ok());
    let wanted = built.flat_map(|driver| &driver.operand.objects).map(|manifest| &manifest.key);
    let existing = snapshot.all(Kind::ServiceAccount).filter(|account| objects::is_of_a_pool(account));
    let accounts: BTreeSet<_> = (wanted.filter(|key| key.kind == Kind::ServiceAccount).map(|key| key.name.as_str()))
        .chain(existing.map(|account| account.name.as_str()))
        .collect();
    if !accounts.is_empty() {
        let ownership = pass.owned_by_policy(ACCESS_COMPONENT);
        objects::ensure_support(pass, &ownership, &driver::access_of_pools(stack, &accounts), report);
    }
}

fn check_health(pass: &mut PolicyPass, pool: &mut Pool, variants: &[Variant], drafts: &[Draft]) {
    for daemon_set in variants.iter().filter_map(Variant::daemon_set) {
        readiness::check(pass, &pool.ownership.component, daemon_set, drafts, &mut pool.report);
    }
}
