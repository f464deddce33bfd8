//! Driver DaemonSets that NVIDIA's operator made, which do not select on our variant label.
//!
//! Their nodes get that label all the same. Once a template must change, or a node must come or go, the DaemonSet is
//! pinned: it selects on the label too, which takes a pod from no node. From then on it is like one of our own.
//! Before v26.7 an NVIDIADriver's DaemonSet does not select on the owner label either, which is added in the same way.

use std::collections::BTreeMap;

use serde_json::json;

use crate::api::StringMap;
use crate::model::{Key, Kind, keys};
use crate::operands::nvidia::driver::{DriverConfig, Platform};
use crate::plan::node::Draft;
use crate::plan::nvidia::PolicyPass;
use crate::plan::nvidia::driver::member::{Goal, Member};
use crate::plan::nvidia::driver::platforms::{Existing, Split};
use crate::plan::nvidia::driver::pools;
use crate::plan::nvidia::driver::variants::{self, Variant};
use crate::plan::objects::adoption::{amend, judge, labels_settle_at, mark_as_ours};
use crate::plan::objects::{self, Ownership};
use crate::plan::status::{Place, Reason, Report};
use crate::snapshot::Object;

pub struct Inherited<'a> {
    daemon_set: &'a Object,
    selector: StringMap,
    /// The value of its nodes' variant label.
    id: String,
    /// The name of its NVIDIADriver.
    pool: Option<&'a str>,
    /// Whether the DaemonSet has a pod on a node that still lacks one of its `pins` in the cluster.
    has_unlabelled_pod: bool,
    /// Whether the selector holds a node that must leave, or leaves out one that should come.
    is_outgrown: bool,
}

pub fn is_inherited(daemon_set: &Object) -> bool {
    let is_theirs = match daemon_set.owners.iter().find(|owner| owner.controller) {
        Some(owner) => objects::is_our_kind(&owner.kind),
        None => daemon_set.annotation(keys::NVIDIA_HASH).is_some(),
    };
    is_theirs && variants::is_driver(daemon_set) && variants::variant_of(daemon_set).is_none()
}

fn is_vgpu_manager(selector: &StringMap) -> bool {
    selector.contains_key(keys::deploy::VGPU_MANAGER)
}

fn pool_of(daemon_set: &Object) -> Option<&str> {
    let owner = daemon_set.owners.iter().find(|owner| owner.kind == Kind::NvidiaDriver.name());
    let selected = daemon_set.daemon_set().node_selector.get(keys::DRIVER_OWNER);
    // The reference to a deleted NVIDIADriver is removed with it.
    let recorded = || daemon_set.annotation(keys::COMPONENT)?.strip_prefix(pools::POLICY_COMPONENT)?.strip_prefix('/');
    selected.or(owner.map(|owner| &owner.name)).map(String::as_str).or_else(recorded)
}

/// The labels by which a DaemonSet of ours would select the same nodes.
fn pins<'k>(id: &'k str, pool: Option<&'k str>) -> impl Iterator<Item = (&'static str, &'k str)> {
    [(keys::DRIVER_VARIANT, id)].into_iter().chain(pool.map(|name| (keys::DRIVER_OWNER, name)))
}

/// Finds the inherited DaemonSets, adds them to `existing`, and labels their nodes.
pub fn find<'a>(pass: &PolicyPass<'_, 'a>, existing: &mut Existing<'a>, drafts: &mut [Draft]) -> Vec<Inherited<'a>> {
    let mut found = Vec::new();
    for daemon_set in pass.snapshot.all(Kind::DaemonSet).filter(|daemon_set| is_inherited(daemon_set)) {
        let selector = daemon_set.daemon_set().node_selector.clone();
        let platform_of = |selector: &StringMap| {
            platform(daemon_set, existing, drafts.iter().filter(|draft| draft.matches(selector)))
        };
        // A DaemonSet for a kind of workload that no node has is for the nodes that could have it.
        let mut for_any_workload = selector.clone();
        for_any_workload.retain(|key, _| !key.starts_with(keys::deploy::PREFIX));
        let platform = platform_of(&selector).or_else(|| platform_of(&for_any_workload));
        let config = if is_vgpu_manager(&selector) { DriverConfig::of_vgpu_manager } else { DriverConfig::of_policy };
        let pool = pool_of(daemon_set);
        // An NVIDIADriver's variant is the name of its DaemonSet.
        let id = (platform.as_ref().filter(|_| pool.is_none()))
            .map(|platform| config(pass.policy).variant(platform))
            .filter(|id| !existing.has(id))
            .unwrap_or_else(|| daemon_set.name.clone());
        let mut has_unlabelled_pod = false;
        for draft in drafts.iter_mut().filter(|draft| draft.matches(&selector)) {
            let runs_another = existing.serving(draft).is_some_and(|other| draft.pod_of(&other.name).is_some());
            for (key, value) in pins(&id, pool).filter(|_| !runs_another) {
                draft.set_label(key, Some(value));
                has_unlabelled_pod |=
                    draft.pod_of(&daemon_set.name).is_some() && draft.node.labels.get(key) != Some(value);
            }
        }
        existing.add(&id, daemon_set, platform);
        found.push(Inherited { daemon_set, selector, id, pool, has_unlabelled_pod, is_outgrown: false });
    }
    found
}

/// A ClusterPolicy's DaemonSet selects nodes of every platform, and has the image for one of them.
fn platform<'d>(
    daemon_set: &Object,
    existing: &Existing,
    nodes: impl Iterator<Item = &'d Draft<'d>>,
) -> Option<Platform> {
    if let Some(recorded) = daemon_set.annotation(keys::PLATFORM) {
        return Platform::parse(recorded);
    }
    let split =
        match [keys::NFD_KERNEL, keys::NFD_RHCOS].map(|key| daemon_set.daemon_set().node_selector.contains_key(key)) {
            [true, _] => Split::Kernel,
            [_, true] => Split::Rhcos,
            _ => Split::Nothing,
        };
    let mut counts = BTreeMap::<_, usize>::new();
    for (platform, node) in nodes.filter_map(|draft| Some((existing.platform(draft, split).ok()?, draft.node))) {
        *counts.entry(platform).or_default() += node.weight();
    }
    let image = daemon_set.daemon_set().containers.first().map_or("", |main| &main.image);
    let best = counts.into_iter().max_by_key(|(platform, nodes)| (image.ends_with(&platform.os_tag()), *nodes));
    best.map(|(platform, _)| platform)
}

impl Inherited<'_> {
    /// Holds a node back that must leave the DaemonSet, and notes one that the DaemonSet should select and does not.
    pub fn consider(&mut self, member: &mut Member) {
        let is_selected = member.draft.matches(&self.selector);
        match member.goal {
            Goal::Keep => {}
            Goal::Run(variant) if variant.id == self.id => {
                self.is_outgrown |= !is_selected && member.is_assigned() && member.expects_pod();
            }
            Goal::Run(_) | Goal::Remove => {
                self.is_outgrown |= is_selected;
                member.is_held |= is_selected;
            }
        }
    }

    /// Pins the DaemonSet if it must be, and can be.
    pub fn plan<'v>(
        &self,
        pass: &mut PolicyPass,
        mut variants: impl Iterator<Item = &'v Variant<'v>>,
        report: &mut Report,
    ) {
        let Self { daemon_set, id, .. } = self;
        let key = Key::new(Kind::DaemonSet, &daemon_set.name);
        let ownership = self.ownership(pass);
        let variant = variants.find(|variant| variant.name == daemon_set.name);
        let must_pin = self.is_outgrown
            || match variant {
                Some(variant) => variant.daemon_set().is_some_and(|ours| judge(daemon_set, &ours.manifest()).is_none()),
                // Once pinned, an unwanted DaemonSet is pruned like any other.
                None => !pass.snapshot.pods.values().any(|pod| pod.daemon_set == daemon_set.name),
            };
        let place = Place::component(&ownership.component);
        if must_pin && !objects::report_rejection(pass, &key, place, report) {
            report.block(Reason::Applying, place, || {
                format!("{key} waits for its nodes' label {}", keys::DRIVER_VARIANT)
            });
        }

        let is_theirs = |key: &&String| {
            ![keys::GPU_PRESENT, keys::DRIVER_OWNER].contains(&key.as_str()) && !key.starts_with(keys::deploy::PREFIX)
        };
        if let Some(label) = self.selector.keys().find(is_theirs).filter(|_| !must_pin) {
            report.notices.push(format!(
                "{key} keeps the node selector of NVIDIA's operator, so a node that loses {label} loses its driver; \
                 if you will not go back, remove its annotation {}",
                keys::NVIDIA_HASH
            ));
        }
        // Even a DaemonSet that cannot be adopted yet must outlive its NVIDIADriver.
        if daemon_set.owners.iter().all(|owner| owner.uid != pass.owner.uid) {
            amend(pass, &key, json!({"metadata": {"ownerReferences": ownership.owners}}), "the policy must own it too");
        }

        let settled_at = labels_settle_at(pass, &key, daemon_set, self.has_unlabelled_pod);
        if settled_at.is_some_and(|time| must_pin && pass.has_come(time)) {
            let mut patch = json!({"metadata": {"annotations": {keys::LABELLED_AT: null, keys::NVIDIA_HASH: null}}});
            mark_as_ours(&mut patch, &ownership);
            patch["spec"] = json!({
                "template": {"spec": {"nodeSelector": BTreeMap::from_iter(pins(id, self.pool))}},
                // NVIDIA's operator lets Kubernetes roll its vGPU manager.
                "updateStrategy": {"type": "OnDelete", "rollingUpdate": null},
            });
            amend(pass, &key, patch, "it must select its nodes by their variant");
        }
    }

    fn ownership(&self, pass: &PolicyPass) -> Ownership {
        let pool = self.pool.and_then(|name| pass.snapshot.drivers.get(name));
        // The component of a pool that is gone keeps its account for as long as it has a node.
        let of_policy = if is_vgpu_manager(&self.selector) { pools::VGPU_COMPONENT } else { pools::POLICY_COMPONENT };
        let component = self.daemon_set.annotation(keys::COMPONENT).unwrap_or(of_policy);
        pool.map_or_else(|| pass.owned_by_policy(component), |resource| pools::ownership(pass, resource))
    }
}
