//! Tells whoever has ordered a maintenance how far it has come.

use std::collections::BTreeSet;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};
use k8s_openapi::jiff::Timestamp;
use serde_json::json;

use super::{Marks, Order, Orders, Progress, Source, Work, conditions, memory, vendor_of};
use crate::api::MaintainedState::{self, Blocked, Done, Failed, InProgress, Waiting};
use crate::api::{MaintainedNode, MaintenanceStatus};
use crate::model::keys::upkeep::FINALIZER;
use crate::model::{Action, Change, Event, Key, Kind, Subject};
use crate::operands::or;
use crate::plan::disruption::{Member, Step};
use crate::plan::jobs::{self, eviction};
use crate::plan::node::{Draft, MAINTENANCE};
use crate::plan::queue::Queue;
use crate::plan::status::report::LIMIT;
use crate::plan::status::{StatusUpdate, rfc3339, shorten};
use crate::plan::{Pass, Purpose, is_held};
use crate::snapshot::{Maintenance, NodeMaintenance, Snapshot, Vendor};

/// Mellanox's own controller comes with the CRD of its settings. Two controllers would each hand a node over.
pub fn serves_requests(snapshot: &Snapshot) -> bool {
    !snapshot.objects.contains_key(&Kind::MaintenanceOperatorConfig)
}

/// Whether a node that is held is empty, as the cluster has it.
fn of_held(pass: &mut Pass, draft: &Draft, vendor: Vendor) -> (MaintainedState, String) {
    let pods = jobs::at_stake(pass, &draft.node.name, vendor);
    match &pods[..] {
        _ if pass.snapshot.jobs.is_none() => (InProgress, format!("it waits for {}", jobs::LISTING)),
        [] if !is_held(draft.node) => (InProgress, "it waits for its next step".into()),
        [] if draft.node.unschedulable => (Done, String::new()),
        [] => (InProgress, "it waits for its cordon".into()),
        _ => (Blocked, format!("{} has come to use its GPUs since it was drained", eviction::describe(pass, &pods))),
    }
}

fn standing(
    pass: &mut Pass,
    order: &Order,
    member: Option<&Member>,
    draft: &Draft,
    marks: &Marks,
) -> (MaintainedState, String) {
    let (mark, state) = (marks.0.get(&order.id), draft.record.disruption.as_ref());
    let is_admitted = state.is_some_and(|state| order.is_served_by(state) && !state.was_held);
    let (member, vendor) = match (mark, order.failure_on(draft, marks), member.zip(vendor_of(draft))) {
        (Some(Progress::Done), ..) => return (Done, String::new()),
        (_, Some(why), _) => return (Failed, why.into()),
        (.., None) => return (Blocked, "the resource that sets it up cannot be carried out; see its status".into()),
        (.., Some(found)) => found,
    };
    let waits = |what: &str| format!("it waits for {what}");
    let own = member.all_changes().find(|(cause, change)| cause.name == MAINTENANCE && change.id == order.change_id());
    let is_stuck =
        member.waiting_for.fault.is_some() || member.pull_fault.as_ref().is_some_and(|(_, has_lasted)| *has_lasted);
    match (mark, order.halted_by, own.map(|(_, change)| &change.step)) {
        (Some(Progress::Held), ..) => of_held(pass, draft, vendor),
        _ if mark.is_some() || is_admitted => (InProgress, waits(or(&member.waiting_for.what, "its next step"))),
        _ if order.not_before > pass.now => (Waiting, waits(&rfc3339(order.not_before))),
        (_, Some(node), _) => (Waiting, waits(&format!("the failure on {node} to be resolved"))),
        _ if state.is_some_and(|state| state.phase.has_failed()) => {
            (Blocked, "an earlier change has failed on it; fix that, or drain it to have it held as it is".into())
        }
        (.., Some(Step::Hold(obstacle))) => (Blocked, waits(obstacle)),
        _ => (if is_stuck { Blocked } else { Waiting }, waits(or(&member.waiting_for.what, "its turn"))),
    }
}

fn condition(
    earlier: &[Condition],
    generation: i64,
    now: i64,
    (name, holds, reason, message): (&str, bool, &str, &str),
) -> Condition {
    let status = if holds { "True" } else { "False" };
    let same = earlier.iter().find(|found| found.type_ == name && found.status == status);
    let since = || Time(Timestamp::from_second(now).unwrap_or_default());
    Condition {
        type_: name.into(),
        status: status.into(),
        reason: reason.into(),
        message: shorten(message.into()),
        observed_generation: Some(generation),
        last_transition_time: same.map_or_else(since, |same| same.last_transition_time.clone()),
    }
}

fn report_on_resource(
    pass: &mut Pass,
    order: &Order,
    resource: &Maintenance,
    mut nodes: Vec<MaintainedNode>,
    updates: memory::Updates,
) {
    nodes.sort_by_key(|node| node.state);
    let count = |states: &[MaintainedState]| {
        nodes.iter().filter(|node| states.contains(&node.state)).count().try_into().unwrap_or(i32::MAX)
    };
    let [done, in_progress, waiting, failed] = [&[Done][..], &[InProgress], &[Waiting, Blocked], &[Failed]].map(count);
    let (state, message) = match (&order.fault, nodes.first()) {
        (Some(fault), _) => ("Stalled", fault.clone()),
        (None, None) if order.has_latecomers => (
            if resource.status.state == "Complete" { "Complete" } else { "Stalled" },
            "the nodes that spec.nodeSelector selects have joined since the work was due; for those, make another Maintenance".into(),
        ),
        (None, None) => ("Stalled", "spec.nodeSelector selects no GPU node; correct it".into()),
        (None, Some(first)) if first.state == Done && order.work == Some(Work::Hold) => {
            ("Held", "every node is held and drained, until this resource is deleted".into())
        }
        (None, Some(first)) if first.state == Done => ("Complete", "every node is done".into()),
        (None, Some(MaintainedNode { name, state, message, .. })) => {
            let state = match state {
                Failed | Blocked => "Stalled",
                _ if order.not_before > pass.now => "Scheduled",
                _ => "InProgress",
            };
            let reached = if order.work == Some(Work::Hold) { "held" } else { "done" };
            (state, format!("{done} of {} nodes are {reached}; {name}: {message}", nodes.len()))
        }
    };
    let (before, is_stalled) = (&resource.status, state == "Stalled");
    let conditions = [
        ("Ready", ["Held", "Complete"].contains(&state), state, message.as_str()),
        ("Complete", state == "Complete", state, ""),
        ("Stalled", is_stalled, state, if is_stalled { &message } else { "" }),
    ];
    let newly = nodes.iter().filter(|node| node.state == Done && order.work != Some(Work::Hold)).map(|node| &node.name);
    let passed: BTreeSet<_> = before.done_nodes.iter().chain(newly).map(String::as_str).collect();
    let is_kept = |name: &&&str| passed.contains(**name);
    let done_nodes = match order.fault {
        Some(_) => before.done_nodes.clone(),
        None => order.nodes.iter().filter(is_kept).map(|name| (*name).into()).collect(),
    };
    nodes.retain(|node| node.state != Done);
    nodes.truncate(LIMIT);
    let status = MaintenanceStatus {
        state: state.into(),
        observed_generation: resource.generation,
        conditions: conditions.map(|found| condition(&before.conditions, resource.generation, pass.now, found)).into(),
        done,
        in_progress,
        waiting,
        failed,
        nodes,
        done_nodes,
        remembered_nodes: memory::merge(&before.remembered_nodes, updates),
    };
    if status != *before {
        let (key, is_new) = (Key::new(Kind::Maintenance, &resource.name), before.state != state);
        let event =
            is_new.then(|| Event::new(Subject::new(&key, &resource.uid), is_stalled, state, shorten(message.clone())));
        // `Order::lost` goes by these.
        let counts = |status: &MaintenanceStatus| (status.done, status.in_progress, status.failed);
        let only_details =
            !is_new && counts(before) == counts(&status) && before.remembered_nodes == status.remembered_nodes;
        let change = Change::Status { uid: resource.uid.clone(), status: json!(status) };
        let action = Action { key, change, reason: message, events: Vec::from_iter(event) };
        pass.plan.statuses.push(StatusUpdate { action, only_details });
    }
}

fn report_on_request(pass: &mut Pass, order: &Order, request: &NodeMaintenance, node: Option<&MaintainedNode>) {
    let (reason, message) = match (node, &order.fault) {
        _ if request.has_failed() => {
            ("RequestorFailed", "the node stays held until the requestor has cleared its failure")
        }
        (Some(node), _) if node.state == Done && request.drains => ("Ready", "the node is cordoned and drained"),
        (Some(node), _) if node.state == Done => ("Ready", "the node is cordoned, and has no job on its GPUs"),
        (Some(node), None) => (if node.state == InProgress { "Draining" } else { "Pending" }, node.message.as_str()),
        (_, fault) => ("Pending", fault.as_deref().unwrap_or_default()),
    };
    let ready =
        condition(&request.conditions, request.generation, pass.now, ("Ready", reason == "Ready", reason, message));
    if !request.conditions.contains(&ready) {
        let others = request.conditions.iter().filter(|found| found.type_ != "Ready");
        let status = json!({"conditions": Vec::from_iter(others.chain([&ready]))});
        let key = Key::new(Kind::NodeMaintenance, &request.path);
        let action = Action::new(key, Change::Status { uid: request.uid.clone(), status }, message);
        pass.plan.statuses.push(StatusUpdate { action, only_details: false });
    }
}

/// Keeps a request from going before its node is back in service, which is how its requestor learns of that.
fn set_finalizer(pass: &mut Pass, request: &NodeMaintenance, drafts: &[Draft]) {
    let is_returning = |draft: &Draft| {
        let state = draft.stored.disruption.as_ref().filter(|_| draft.node.name == request.node);
        state.is_some_and(|state| state.applied.contains_key(MAINTENANCE)) && !draft.is_held()
    };
    let has_it = request.finalizers.iter().any(|name| name == FINALIZER);
    let is_due = if has_it { request.is_over() && !drafts.iter().any(is_returning) } else { !request.terminating };
    let key = Key::new(Kind::NodeMaintenance, &request.path);
    if let Some(version) = pass.snapshot.resource_version(&key).filter(|_| is_due) {
        let others = request.finalizers.iter().map(String::as_str).filter(|name| *name != FINALIZER);
        let patch = json!({"metadata": {"finalizers": Vec::from_iter(others.chain((!has_it).then_some(FINALIZER)))}});
        pass.plan.actions.push(Action::new(key, Change::Amend { version, patch }, "it goes once its node is back"));
    }
}

pub fn conclude(pass: &mut Pass, queue: &Queue, orders: &Orders, drafts: &mut [Draft]) {
    if !orders.are_known || pass.purpose == Purpose::Preview {
        return;
    }
    let members = queue.members(|node, vendor| !orders.all.is_empty() && vendor_of(&drafts[node]) == Some(vendor));
    let (mut nodes, mut updates) = (vec![Vec::new(); orders.all.len()], vec![memory::Updates::new(); orders.all.len()]);
    for (index, draft) in drafts.iter_mut().enumerate() {
        let (marks, mut unfinished) = (Marks::of(draft), None);
        for place in vendor_of(draft).map(|_| orders.indices_on(draft, &marks)).unwrap_or_default() {
            let order = &orders.all[place];
            let (state, message) = standing(pass, order, members.get(&index).copied(), draft, &marks);
            let uid = if matches!(state, InProgress | Failed) { draft.node.uid.clone() } else { String::new() };
            nodes[place].push(MaintainedNode { name: draft.node.name.clone(), uid, state, message: shorten(message) });
            unfinished = unfinished.or((marks.0.get(&order.id) != Some(&Progress::Done)).then_some(&*order.purpose));
        }
        if vendor_of(draft).is_some() {
            orders.all.iter().zip(&mut updates).for_each(|(order, updates)| order.remember(draft, &marks, updates));
        }
        conditions::show(pass, draft, unfinished);
    }
    for ((order, mut nodes), updates) in orders.all.iter().zip(nodes).zip(updates) {
        let lost: BTreeSet<_> = order.lost(pass).map(|node| &node.name).collect();
        nodes.retain(|node| !lost.contains(&node.name));
        nodes.extend(order.lost(pass).map(|node| match node.state {
            Failed => node.clone(),
            _ => {
                MaintainedNode { state: Failed, message: "it was deleted before it had passed".into(), ..node.clone() }
            }
        }));
        let found: BTreeSet<_> = nodes.iter().map(|node| node.name.clone()).collect();
        nodes.extend(order.nodes.iter().filter(|name| !found.contains(**name)).map(|name| MaintainedNode {
            name: (*name).into(),
            uid: String::new(),
            state: Blocked,
            message: "the operator looks after no GPU node of this name".into(),
        }));
        match order.source {
            Source::Maintenance(resource) if order.work.is_some() || order.fault.is_some() => {
                report_on_resource(pass, order, resource, nodes, updates)
            }
            Source::Operator(request) => report_on_request(pass, order, request, nodes.first()),
            Source::Maintenance(_) | Source::Cloud => {}
        }
    }
    let snapshot = pass.snapshot;
    for request in snapshot.node_maintenances.values().filter(|_| serves_requests(snapshot)) {
        set_finalizer(pass, request, drafts);
    }
}
