//! The pools of a ClusterPolicy that have the DRA driver in place of the device plugin. A node changes over as it does to
//! any other role.

use super::nodes::role::Role;
use super::{PolicyPass, dra};
use crate::api::Allocation;
use crate::json::text;
use crate::model::Kind;
use crate::model::keys::CHANGING_ROLE;
use crate::model::keys::deploy::{DEVICE_PLUGIN, DRA_DRIVER};
use crate::operands::nvidia::dra::{GPU_CLASS, kubelet_plugin, validator};
use crate::operands::nvidia::{self, Stack, device_plugin};
use crate::operands::{Invalid, Operand};
use crate::plan::causes::allocation;
use crate::plan::jobs;
use crate::plan::node::Draft;
use crate::plan::status::{Report, shorten};
use crate::snapshot::{Object, Vendor, WorkloadPod};

/// The most jobs that a notice names.
const MOST_NAMED: usize = 10;

/// What the node is to get, if it is to change between the two.
pub fn wanted(draft: &Draft, role: Role) -> Option<Allocation> {
    match role {
        Role::DraPool if draft.label(DEVICE_PLUGIN).is_some() => Some(Allocation::Dra),
        Role::Container if draft.label(DRA_DRIVER).is_some() => Some(Allocation::DevicePlugin),
        _ => None,
    }
}

fn own<'a>(pass: &PolicyPass<'_, 'a>, kind: Kind, name: &str) -> Option<&'a Object> {
    pass.snapshot.object(kind, name).filter(|live| live.owners.iter().any(|owner| owner.uid == pass.owner.uid))
}

/// What has to happen before a node is emptied for the role. An object is missing if a right or the API is.
pub fn obstacle(pass: &PolicyPass, draft: &Draft, role: Role) -> Option<String> {
    // The other plugin would offer the GPUs that someone has withheld.
    let withheld = [DEVICE_PLUGIN, DRA_DRIVER].into_iter().find(|key| draft.label(key) == Some("false"));
    if let Some(key) = withheld.filter(|_| wanted(draft, role).is_some()) {
        return Some(format!("the label {key}=false to be removed"));
    }
    let parts = [
        (Kind::DeviceClass, GPU_CLASS),
        (Kind::RoleBinding, kubelet_plugin::VALIDATION_ROLE),
        (Kind::ClusterRoleBinding, kubelet_plugin::ACCOUNT),
        (Kind::DaemonSet, kubelet_plugin::NAME),
        (Kind::DaemonSet, validator::NAME),
    ];
    let (kind, name) =
        parts.into_iter().find(|(kind, name)| role == Role::DraPool && own(pass, *kind, name).is_none())?;
    Some(format!("{} {name} to be created", kind.name()))
}

pub fn move_to<'a>(pass: &PolicyPass<'_, 'a>, wanted: Allocation) -> allocation::Move<'a> {
    let name = if wanted == Allocation::Dra { kubelet_plugin::NAME } else { device_plugin::DAEMON_SET };
    allocation::Move::new(wanted, own(pass, Kind::DaemonSet, name), pass.owned_by_policy(""))
}

/// Gives a node that has lost its labels those of the role that its jobs rely on. Says whether that role is known.
pub fn restore_labels(pass: &mut PolicyPass, draft: &mut Draft, role: Role) -> bool {
    let has_both = pass.policy.dra.is_none() && own(pass, Kind::DaemonSet, kubelet_plugin::NAME).is_some();
    let is_bare =
        [Role::Container, Role::DraPool].iter().flat_map(|it| it.marks()).all(|key| draft.label(key).is_none());
    if !has_both || !is_bare || draft.flag(CHANGING_ROLE) {
        return true;
    }
    let former = match (role, allocation::of_jobs(pass, draft, Vendor::Nvidia)) {
        (Role::Container, Some(Allocation::Dra)) => Role::DraPool,
        (Role::DraPool, Some(Allocation::DevicePlugin)) => Role::Container,
        _ => return pass.jobs_on(&draft.node.name).is_some(),
    };
    for key in former.labels().iter().filter(|key| draft.node.labels.get(key).is_none()) {
        draft.set_label(key, Some("true"));
    }
    true
}

/// The operands of the pools under DRA, for as long as any node has them or is to.
pub fn operands(
    pass: &mut PolicyPass,
    stack: &Stack,
    drafts: &[Draft],
    report: &mut Report,
) -> Vec<(&'static str, Result<Operand, Invalid>)> {
    let is_in_use = || {
        own(pass, Kind::DaemonSet, kubelet_plugin::NAME).is_some()
            && drafts
                .iter()
                .any(|draft| draft.label(DRA_DRIVER).is_some() || draft.pod_of(kubelet_plugin::NAME).is_some())
    };
    if pass.policy.dra.is_some() || !(pass.policy.wants_dra() || is_in_use()) || !dra::is_possible(pass, report) {
        return Vec::new();
    }
    nvidia::dra::for_pools(&Stack { policy: &pass.policy.for_dra_pools(), ..*stack })
}

/// Says which jobs could no longer run on the nodes that are to change.
pub fn warn(pass: &mut PolicyPass, drafts: &[Draft], report: &mut Report) {
    let policy = pass.policy;
    if policy.dra.is_some() {
        return;
    }
    let returning = drafts.iter().filter(|draft| draft.label(DRA_DRIVER).is_some());
    let returning = returning.filter(|draft| Role::of(policy, draft) == Role::Container);
    let named =
        name_jobs(pass, returning, |pod| !pod.usage.gpus.contains(&Vendor::Nvidia) && pod.usage.claimant.is_some());
    if !named.is_empty() {
        report.notices.push(shorten(format!(
            "the nodes that return to the device plugin run no pod that has a claim on a GPU{named}; have such pods request nvidia.com/gpu"
        )));
    }
    if !policy.wants_dra() {
        return;
    }
    // An API server without the feature drops the class's field. A preview's class has not been to one.
    let class = pass.snapshot.object(Kind::DeviceClass, GPU_CLASS).filter(|class| !class.uid.is_empty());
    let is_served = class.is_some_and(|class| !text(&class.body["spec"]["extendedResourceName"]).is_empty());
    let unserved = drafts.iter().filter(|draft| !is_served || draft.node.is_bound_to_the_plugin);
    let unserved: Vec<_> = unserved.filter(|draft| Role::of(policy, draft) == Role::DraPool).collect();
    let leaving = unserved.iter().copied().filter(|draft| draft.label(DRA_DRIVER).is_none());
    let named = name_jobs(pass, leaving, |pod| pod.usage.gpus.contains(&Vendor::Nvidia));
    let (nodes, remedy) = match (is_served, unserved.is_empty()) {
        (false, _) => ("without the feature gate DRAExtendedResource, the pools under DRA", ""),
        (true, false) => {
            ("on Kubernetes 1.34, the nodes under DRA that have had the device plugin", ", or replace those nodes")
        }
        (true, true) => return,
    };
    report.notices.push(shorten(format!(
        "{nodes} run no pod that requests nvidia.com/gpu{named}; give such pods a claim{remedy}"
    )));
}

/// A clause with the jobs of a kind that these nodes would lose, or nothing.
fn name_jobs<'d>(
    pass: &mut PolicyPass,
    drafts: impl Iterator<Item = &'d Draft<'d>>,
    is_named: impl Fn(&WorkloadPod) -> bool,
) -> String {
    let jobs = drafts.flat_map(|draft| jobs::at_stake(pass, &draft.node.name, Vendor::Nvidia));
    let mut paths: Vec<_> = jobs.filter(|pod| is_named(pod)).map(|pod| pod.path()).collect();
    let more = paths.split_off(paths.len().min(MOST_NAMED)).len();
    match (&paths[..], more) {
        ([], _) => String::new(),
        ([path], 0) => format!(", as {path} does"),
        (_, 0) => format!(", as {} do", paths.join(", ")),
        _ => format!(", as {} and {more} more do", paths.join(", ")),
    }
}
