//! Keeps a new template of an operand that leaves a node without its GPUs from reaching the other nodes.
//!
//! Kubernetes rolls a DaemonSet on as soon as a pod is ready, and a plugin that offers nothing is ready too. So the
//! DaemonSet is `OnDelete` until one node has worked with the new pod, and again while a node is worse for it.
//! `minReadySeconds` would not do, since Kubernetes replaces all pods that are younger than that at once.

use serde_json::json;

use crate::json::merge;
use crate::model::{Change, keys, taints};
use crate::operands::{DaemonSet, Invalid, Operand};
use crate::plan::node::count::Supply;
use crate::plan::node::illness::Health;
use crate::plan::node::{Draft, Verdict, selected_by};
use crate::plan::objects::{Ownership, component, diff};
use crate::plan::status::{Place, Reason, Report};
use crate::plan::{Pass, Purpose};
use crate::snapshot::{Object, OperandPod, Vendor};

/// How long a pod must have been ready before its node is judged. A kubelet reports its devices every 10 s.
const REPORT_SECONDS: i64 = 12;
/// A fault that begins later than this after a pod's creation is not put down to that pod.
const BLAME_SECONDS: i64 = 600;

/// Whether the node's GPUs can show what a new pod does to them.
fn can_be_judged(draft: &Draft, vendor: Vendor) -> bool {
    draft.node.ready && !draft.is_being_disrupted() && *draft.supply(vendor) != Supply::Uncounted
}

fn works(draft: &Draft, vendor: Vendor) -> bool {
    can_be_judged(draft, vendor) && Verdict::of(draft, vendor) == Verdict::Working
}

/// Whether the pod has been ready for long enough to show in its node's status.
fn has_shown(pass: &mut Pass, pod: &OperandPod) -> bool {
    // The time of readiness is by the node's clock, which may be ahead.
    let since = if pod.since > pass.now + REPORT_SECONDS { pod.created.as_second() } else { pod.since };
    let has_shown = pod.ready && pass.has_come(since.saturating_add(REPORT_SECONDS));
    pass.plan.singled_out.extend((!has_shown).then(|| pod.node.clone()));
    has_shown
}

/// Says whether a roll that is under way must stand still.
fn must_wait(
    pass: &mut Pass,
    (vendor, component): (Vendor, &str),
    (daemon_set, live): (&DaemonSet, &Object),
    drafts: &[Draft],
    report: &mut Report,
) -> bool {
    let (key, generation) =
        (&daemon_set.key, live.annotation(keys::TEMPLATE_GENERATION).and_then(|text| text.parse().ok()));
    let (mut old, mut on_trial, mut harmed, mut has_passed) = (Vec::new(), None, None, false);
    for draft in selected_by(daemon_set, drafts).filter(|draft| can_be_judged(draft, vendor)) {
        let can_run =
            || taints::untolerated(draft.taints(), &daemon_set.tolerations, daemon_set.host_network).count() == 0;
        let pod = match draft.pod_of(&key.name).filter(|pod| !pod.terminating) {
            Some(pod) if pod.generation != generation => {
                old.extend(works(draft, vendor).then_some((draft, pod)));
                continue;
            }
            Some(pod) => pod,
            None => {
                on_trial = on_trial.or(can_run().then_some(draft));
                continue;
            }
        };
        let sick_since = Health::of(draft.node).illness.map_or(pass.now, |illness| illness.since);
        match (sick_since.saturating_sub(pod.created.as_second()), has_shown(pass, pod), Verdict::of(draft, vendor)) {
            (_, true, Verdict::Working) => has_passed = true,
            (..0, _, Verdict::Sick { .. }) => {}
            (..BLAME_SECONDS, true, Verdict::Sick { evidence, .. }) => harmed = harmed.or(Some((draft, evidence))),
            _ => on_trial = on_trial.or(Some(draft)),
        }
    }
    let Some((first, pod)) = old.first() else { return false };
    if let Some((draft, evidence)) = harmed {
        report.block(Reason::UpdateWithheld, Place::node(component, &draft.node.name), || {
            format!(
                "with the new pod of {key} {evidence}, so no other node gets it; take the change back, or fix the node"
            )
        });
        return true;
    }
    let others: usize = old.iter().map(|(draft, _)| draft.node.weight()).sum();
    if has_passed || (on_trial.is_none() && others == 1) {
        return false;
    }
    if on_trial.is_none() && live.daemon_set().is_on_delete {
        pass.delete_pod(pod, "its successor is tried on this node first");
    }
    report.block(Reason::RollingOut, Place::node(component, &on_trial.unwrap_or(first).node.name), || {
        format!("the new pod of {key} is tried on this node first, whose GPUs must work with it")
    });
    true
}

/// Applies a component whose pods Kubernetes replaces.
pub fn plan(
    pass: &mut Pass,
    (vendor, ownership): (Vendor, &Ownership),
    mut operand: Result<Operand, Invalid>,
    may_create: bool,
    drafts: &[Draft],
    report: &mut Report,
) {
    let wanted = operand.as_mut().ok().and_then(|operand| operand.daemon_set.as_mut());
    let wanted = wanted.filter(|daemon_set| !daemon_set.is_on_delete() && pass.purpose != Purpose::Preview);
    let Some((live, daemon_set)) =
        wanted.and_then(|wanted| Some((pass.snapshot.object(wanted.key.kind, &wanted.key.name)?, wanted)))
    else {
        return component::plan(pass, ownership, operand, may_create, drafts, report);
    };
    let is_held = match live.observed {
        false => live.annotation(keys::ON_TRIAL).is_some(),
        true => !live.rolled_out && must_wait(pass, (vendor, &ownership.component), (daemon_set, live), drafts, report),
    };
    if is_held {
        daemon_set.hold_for_trial();
    }
    let (key, planned) = (daemon_set.key.clone(), pass.plan.actions.len());
    component::plan(pass, ownership, operand, may_create, drafts, report);

    // Only a write can bring a new template, so looking at that saves comparing every template twice in each plan.
    for action in pass.plan.actions[planned..].iter_mut().filter(|action| action.key == key) {
        let working = drafts.iter().filter(|draft| draft.pod_of(&key.name).is_some() && works(draft, vendor));
        if let Change::Apply(body) | Change::TakeOver(body) = &mut action.change
            && !diff::is_contained(&body["spec"]["template"], live.template())
            && working.count() > 1
        {
            body["spec"]["updateStrategy"] = json!({"type": "OnDelete"});
            // With the fingerprint of the body as it was, the next plan would take this for a webhook's work.
            merge(body, &json!({"metadata": {"annotations": {keys::ON_TRIAL: "true", keys::APPLIED: "on-trial"}}}));
        }
    }
}
