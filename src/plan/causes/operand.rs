//! The operands whose clients would notice a restart. Kubernetes does not roll them: each pod is deleted through the queue.

use std::cell::LazyCell;
use std::rc::Rc;

use serde_json::{Value, json};

use super::trial;
use crate::hash::fingerprint;
use crate::model::{keys, taints};
use crate::operands::{DaemonSet, Invalid, Operand};
use crate::plan::disruption::{Cause, Change, Notice, Step};
use crate::plan::node::Draft;
use crate::plan::objects::{Ownership, adoption, component, diff, readiness};
use crate::plan::queue::Queue;
use crate::plan::status::{Place, Reason, Report};
use crate::plan::{Pass, jobs};
use crate::snapshot::{Object, Vendor};

pub const CAUSE: Cause = Cause { rank: 3, name: "operand" };

/// A change that takes a pod with clients from its node.
pub fn change(step: Step<'_>, notice: Notice) -> Change<'_> {
    Change {
        purpose: "the restart of an operand that has clients".into(),
        step,
        notice: Some(notice),
        ..Change::default()
    }
}

/// The operands that have clients. A VFIO manager that stops unbinds its GPUs, an MPS daemon ends its clients, and no
/// pod with a claim can start or end without its DRA plugin.
pub const GUARDED: [&str; 3] = ["vfio-manager", "mps", "dra-driver"];

/// A fingerprint of what a running pod can notice, which leaves out where pods may run.
fn fingerprint_of(template: &Value) -> String {
    let mut template = template.clone();
    crate::json::merge(&mut template["spec"], &json!({"nodeSelector": null, "affinity": null, "tolerations": null}));
    fingerprint(&template.to_string())
}

/// Marks the pods with their template, and gives the mark. The first template's pods have none, so that pods that were
/// there before the DaemonSet was ours count as up to date.
fn mark_pods(daemon_set: &mut DaemonSet, live: Option<&Object>, vendor: Vendor) -> String {
    let current = fingerprint_of(&daemon_set.template());
    let is_current = |live: &Object| {
        diff::is_contained(&daemon_set.template(), live.template())
            || adoption::judge(live, &daemon_set.manifest()).is_some()
            // AMD's operator has made the DaemonSet from the same spec.
            || (vendor == Vendor::Amd
                && live.annotation(keys::COMPONENT).is_none()
                && live.daemon_set().containers.first().map(|main| main.image.as_str()) == daemon_set.main_image())
    };
    let first = live.map_or(current.as_str(), |live| {
        live.annotation(keys::FIRST_TEMPLATE).unwrap_or_else(|| if is_current(live) { &current } else { "unknown" })
    });
    let mark = if first == current { "" } else { &current };
    daemon_set.restart_by_hand(first, mark);
    mark.into()
}

fn keep_mark(daemon_set: &mut DaemonSet, live: &Object) -> String {
    let mark = live.template_annotation(keys::TEMPLATE).unwrap_or_default();
    daemon_set.restart_by_hand(live.annotation(keys::FIRST_TEMPLATE).unwrap_or("unknown"), mark);
    mark.into()
}

/// Applies a component of either vendor. A DaemonSet that does not exist is left out unless `may_create`.
#[expect(clippy::too_many_arguments)]
pub fn plan<'a>(
    pass: &mut Pass<'a>,
    queue: &mut Queue<'a>,
    vendor: Vendor,
    ownership: &Ownership,
    mut operand: Result<Operand, Invalid>,
    may_create: bool,
    drafts: &[Draft<'a>],
    report: &mut Report,
) {
    let name = ownership.component.as_str();
    if !GUARDED.contains(&name) {
        return trial::plan(pass, queue, (vendor, ownership), operand, may_create, drafts, report);
    }
    let guarded = operand.as_mut().ok().and_then(|operand| operand.daemon_set.as_mut());
    // With the user's own OnDelete, deleting the pods is the user's business.
    let Some(daemon_set) = guarded.filter(|daemon_set| !daemon_set.is_on_delete()) else {
        return component::plan(pass, ownership, operand, may_create, drafts, report);
    };
    let key = daemon_set.key.clone();
    let live = pass.snapshot.object(key.kind, &key.name);

    let mark = &match live {
        Some(live) if daemon_set.annotations.contains_key(keys::KEPT_TEMPLATE) => keep_mark(daemon_set, live),
        _ => mark_pods(daemon_set, live, vendor),
    };

    let losing = live.into_iter().flat_map(|live| readiness::would_lose_their_pods(live, daemon_set, drafts));
    let losing: Vec<_> = losing.collect();
    losing.iter().for_each(|(draft, _)| report.single_out(&draft.node.name));
    for (draft, why) in losing {
        // The update reaches all these nodes at once, so it cannot go through the queue node by node.
        if let Err(wait) = jobs::await_end(pass, draft, vendor, &format!("the removal of the pod of {key}")) {
            let what = wait.what;
            pass.kept.components.insert(name.into());
            return report.block(Reason::UpdateWithheld, Place::node(name, &draft.node.name), || {
                format!("{key} is not updated, because that would remove the node's pod: {why}; it waits for {what}")
            });
        }
    }
    let has_mark = |live: &Object| live.template_annotation(keys::TEMPLATE).unwrap_or_default() == mark;
    let is_live = live.is_some_and(|live| live.observed && has_mark(live));
    let (affinity, pull) =
        (daemon_set.affinity(), LazyCell::new(|| daemon_set.pull(ownership.owners.clone()).map(Rc::new)));
    for draft in drafts.iter().filter(|draft| draft.matches(&daemon_set.node_selector)) {
        let pod = draft.pod_of(&key.name);
        // AMD's fence keeps the pod off until the node is verified.
        let can_run = || {
            let mut untolerated = taints::untolerated(draft.taints(), &daemon_set.tolerations, daemon_set.host_network);
            untolerated.all(|taint| taint.key == keys::amd::UPGRADE_TAINT) && draft.has_affinity(&affinity)
        };
        if !pod.is_some_and(|pod| pod.ready && !pod.terminating) && can_run() {
            queue.expect(draft, vendor, CAUSE, || format!("a pod of {key} to be ready"));
        }
        let Some(pod) = pod.filter(|pod| !pod.terminating && pod.template() != mark) else { continue };
        let step = if is_live { Step::delete(pod) } else { Step::Hold(format!("{key} to be up to date")) };
        let lead = "the pod is outdated, and its restart";
        let notice = Notice::new(Reason::RollingOut, name, lead).about(pod);
        queue.request(draft, vendor, CAUSE, Change { pull: pull.clone(), ..change(step, notice) });
    }
    component::plan(pass, ownership, operand, may_create, drafts, report);
}
