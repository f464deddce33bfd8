//! Keeps the device plugin and the DRA driver apart, since each would hand out the GPUs that the other's jobs hold.
//!
//! Where a cluster uses DRA, a label says which of the two a node has, and each DaemonSet leaves the other's nodes out.
//! Only the queue changes that label.

use super::Config;
use crate::api::Allocation::{self, DevicePlugin, Dra};
use crate::api::amd::DeviceConfigSpec;
use crate::model::keys::amd::ALLOCATION;
use crate::model::{Edit, Key, Kind};
use crate::operands::DaemonSet;
use crate::operands::amd::{Stack, plugin};
use crate::plan::causes::allocation;
use crate::plan::causes::retirement;
use crate::plan::disruption::{Cause, Step};
use crate::plan::node::{self, Draft, count};
use crate::plan::objects::readiness;
use crate::plan::queue::Queue;
use crate::plan::status::Place;
use crate::plan::{Pass, Purpose};
use crate::snapshot::{Object, Vendor};

const CAUSE: Cause = Cause { rank: 2, name: node::ALLOCATION };
/// The label of a node that both DaemonSets leave out, so that the new pod cannot start before the old one has gone.
const CHANGING: &str = "changing";

/// The component's name is also the label's value.
fn component(allocation: Allocation) -> &'static str {
    if allocation == Dra { "dra-driver" } else { "device-plugin" }
}

/// A Node that is made with its DeviceConfig's label and without this one fits both DaemonSets.
pub fn has_both(draft: &Draft) -> bool {
    let running = count::plugins(draft, Vendor::Amd).filter(|pod| !pod.terminating);
    let found: Vec<_> = running.filter_map(|pod| count::allocation_by(&pod.daemon_set, Vendor::Amd)).collect();
    found.contains(&Dra) && found.contains(&DevicePlugin)
}

fn named(name: &str) -> Option<Allocation> {
    [DevicePlugin, Dra].into_iter().find(|allocation| component(*allocation) == name)
}

fn is_known(label: Option<&str>) -> bool {
    label.is_some_and(|label| label == CHANGING || named(label).is_some())
}

fn wanted_by(spec: &DeviceConfigSpec) -> Option<Allocation> {
    match (spec.device_plugin.enable_device_plugin, spec.dra_driver.enable) {
        (true, _) => Some(DevicePlugin),
        (false, true) => Some(Dra),
        (false, false) => None,
    }
}

/// What hands out the node's GPUs now, if its DeviceConfig asks for either.
pub fn of(spec: &DeviceConfigSpec, draft: &Draft) -> Option<Allocation> {
    wanted_by(spec).map(|wanted| draft.label(ALLOCATION).and_then(named).unwrap_or(wanted))
}

/// Whether any DeviceConfig asks for it or has its DaemonSet, or any node has it.
fn is_in_use(pass: &Pass, drafts: &[Draft], allocation: Allocation) -> bool {
    let mut specs = pass.snapshot.device_configs.values().filter_map(|config| config.spec.as_ref().ok());
    let is_its = |live: &Object| {
        live.name.ends_with(component(allocation)) && live.owners.iter().any(|it| it.kind == Kind::DeviceConfig.name())
    };
    specs.any(|spec| wanted_by(spec) == Some(allocation))
        || pass.snapshot.all(Kind::DaemonSet).any(is_its)
        || drafts.iter().any(|draft| may_have(draft, allocation))
}

/// Whether the node has this one, or has yet to finish a move.
fn may_have(draft: &Draft, allocation: Allocation) -> bool {
    draft.label(ALLOCATION).is_some_and(|label| [component(allocation), CHANGING].contains(&label))
        || count::has_pod_for(draft, Vendor::Amd, allocation)
}

/// What a node without the label has, once that is known. One that has lost the label gets the pods of both, and jobs
/// outlive a device plugin that has been turned off.
fn discover(pass: &mut Pass, draft: &Draft, wanted: Allocation) -> Option<Allocation> {
    if let Some(oldest) = count::plugins(draft, Vendor::Amd).min_by_key(|pod| pod.created) {
        return count::allocation_by(&oldest.daemon_set, Vendor::Amd);
    }
    pass.jobs_on(&draft.node.name)?;
    Some(allocation::of_jobs(pass, draft, Vendor::Amd).unwrap_or(wanted))
}

/// Gives each of the DeviceConfig's nodes its first label, or takes the labels off where nothing uses DRA.
pub fn label(pass: &mut Pass, config: &Config, spec: &DeviceConfigSpec, drafts: &mut [Draft]) {
    let is_needed = is_in_use(pass, drafts, Dra);
    for draft in drafts.iter_mut().filter(|draft| config.owns(draft)) {
        match wanted_by(spec) {
            _ if !is_needed => draft.set_label(ALLOCATION, None),
            Some(wanted) if !is_known(draft.label(ALLOCATION)) => {
                let found = discover(pass, draft, wanted);
                draft.set_label(ALLOCATION, found.map(component));
            }
            _ => {}
        }
    }
}

/// How a DaemonSet stands to the nodes of the other allocation.
#[derive(PartialEq)]
pub enum Border {
    /// None of them is its DeviceConfig's.
    Far,
    /// Some are its DeviceConfig's, so an older template must not be kept.
    Near,
    /// Some of its nodes have no label yet, so it must not be created.
    Unknown,
}

/// Has the DaemonSet of a component leave the other allocation's nodes out.
pub fn confine(pass: &Pass, config: &Config, name: &str, daemon_set: &mut DaemonSet, drafts: &[Draft]) -> Border {
    let Some(rival) = named(name).map(Allocation::other).filter(|rival| is_in_use(pass, drafts, *rival)) else {
        return Border::Far;
    };
    daemon_set.avoid_nodes_with(ALLOCATION, &[component(rival), CHANGING]);
    let labels = || drafts.iter().filter(|draft| config.owns(draft)).map(|draft| draft.node.labels.get(ALLOCATION));
    match () {
        () if labels().any(|label| !is_known(label)) => Border::Unknown,
        () if labels().any(|label| label != Some(name)) => Border::Near,
        () => Border::Far,
    }
}

/// Reports on the pods that still hand out the GPUs of the nodes which wait to move.
fn check_the_former(pass: &mut Pass, config: &mut Config, stack: &Stack, old: Allocation, drafts: &[Draft]) {
    let Some(mut daemon_set) = plugin(stack, old).ok().and_then(|operand| operand.daemon_set) else { return };
    // A node that has come from another DeviceConfig has that one's pod.
    let waits = |draft: &&Draft| config.owns(draft) && draft.label(ALLOCATION) == Some(component(old));
    for draft in Vec::from_iter(drafts.iter().filter(waits)) {
        let failing = count::plugins(draft, Vendor::Amd).filter(|pod| !pod.ready && !pod.terminating);
        for pod in failing.filter(|pod| pod.daemon_set != daemon_set.key.name) {
            let place = Place { pod: &pod.name, ..Place::node(component(old), &draft.node.name) };
            readiness::report_pod(pass, &[], pod, place, &mut config.report);
        }
    }
    let Some(live) = pass.snapshot.object(Kind::DaemonSet, &daemon_set.key.name) else { return };
    daemon_set.node_selector.clone_from(&live.daemon_set().node_selector);
    daemon_set.node_selector.insert(ALLOCATION.into(), component(old).into());
    readiness::check(pass, component(old), &daemon_set, drafts, &mut config.report);
}

/// Asks for each node that has the other allocation to be moved, and keeps that one's DaemonSet until the last has been.
pub fn plan<'a>(
    pass: &mut Pass<'a>,
    queue: &mut Queue<'a>,
    config: &mut Config,
    stack: &Stack,
    drafts: &mut [Draft<'a>],
) {
    let Some(wanted) = wanted_by(stack.spec) else { return };
    let (snapshot, old) = (pass.snapshot, wanted.other());
    let [new_key, old_key] =
        [wanted, old].map(|it| Key::new(Kind::DaemonSet, format!("{}-{}", stack.name, component(it))));
    for draft in drafts.iter_mut().filter(|draft| config.owns(draft)) {
        allocation::follow_up(pass, queue, draft, (Vendor::Amd, CAUSE), wanted);
        // The move was taken back, and the node's jobs have their GPUs from the one that it is to keep.
        if draft.label(ALLOCATION) == Some(CHANGING)
            && !count::has_pod_for(draft, Vendor::Amd, old)
            && allocation::of_jobs(pass, draft, Vendor::Amd) == Some(wanted)
        {
            draft.set_label(ALLOCATION, Some(component(wanted)));
        }
    }
    let left: Vec<_> = drafts.iter().filter(|draft| config.owns(draft) && may_have(draft, old)).collect();
    if left.is_empty() {
        return;
    }
    let can_leave = snapshot.object(Kind::DaemonSet, &old_key.name).is_none_or(|live| {
        pass.kept.objects.insert(old_key.clone());
        pass.kept.components.insert(component(old).into());
        retirement::leave_out(pass, &old_key, live, ALLOCATION, &[component(wanted), CHANGING])
    });
    check_the_former(pass, config, stack, old, drafts);
    let new = snapshot.object(Kind::DaemonSet, &new_key.name);
    let moving = allocation::Move::new(wanted, new, config.identity().owning(""));
    let relabel = |value| Edit::default().label(ALLOCATION, Some(value));
    for draft in left {
        let (label, departure) = (draft.label(ALLOCATION), format!("the pod of {old_key} to go"));
        let step = match (new, can_leave) {
            _ if label != Some(component(old)) && label != Some(CHANGING) => {
                queue.expect(draft, Vendor::Amd, CAUSE, || departure);
                continue;
            }
            (None, _) => Step::Hold(format!("{new_key} to be created")),
            (_, false) => Step::Hold(format!("{old_key} to be up to date")),
            _ if label != Some(CHANGING) => Step::edit(relabel(CHANGING)),
            _ if count::has_pod_for(draft, Vendor::Amd, old) => Step::await_only(departure),
            _ => Step::edit(relabel(component(wanted))),
        };
        let mut change = moving.change(draft, step);
        change.result = (pass.purpose == Purpose::Preview).then(|| relabel(component(wanted)));
        // KMM's label is missing while the node waits for its driver.
        let selector = new.into_iter().flat_map(|live| &live.daemon_set().node_selector);
        if selector.filter(|(key, _)| **key != stack.keys.loaded).any(|(key, value)| draft.label(key) != Some(value)) {
            change.obstacle.get_or_insert(format!("{new_key} to select it"));
        }
        queue.request(draft, Vendor::Amd, CAUSE, change);
    }
}
