//! Keeps a new template of an operand that leaves a node without its GPUs from reaching the other nodes.
//!
//! Kubernetes rolls a DaemonSet on as soon as a pod is ready, and a plugin that offers nothing is ready too. So the
//! DaemonSet is `OnDelete` until one node has worked with the new pod, and again while a node is worse for it.
//! `minReadySeconds` would not do, since Kubernetes replaces all pods that are younger than that at once.

mod judgement;

use std::collections::BTreeSet;

use serde_json::{Value, json};

pub use self::judgement::{Outcome, Suspect, judge, suspect};
use self::judgement::{can_be_judged, start_of};
use crate::json::merge;
use crate::model::keys::deploy;
use crate::model::{Change, keys, taints};
use crate::operands::nvidia::device_plugin::SKIPPED_CODES;
use crate::operands::{DaemonSet, Invalid, Operand};
use crate::plan::node::count::Supply;
use crate::plan::node::health::Health;
use crate::plan::node::{CLOCK_SKEW, Draft, Phase, Verdict};
use crate::plan::objects::differences::differences;
use crate::plan::objects::{Ownership, component, diff};
use crate::plan::queue::Queue;
use crate::plan::status::{Place, Reason, Report};
use crate::plan::{Pass, Purpose};
use crate::snapshot::{Node, Object, OperandPod, Vendor};

/// The value of `keys::ROLLED` that the DaemonSet is to have.
fn rolled(live: &Object, now: i64) -> Option<String> {
    let stored = live.annotation(keys::ROLLED)?;
    if stored != keys::STILL_ROLLING || !(live.observed && live.rolled_out) {
        return Some(stored.into());
    }
    // A pod's time is by the API server's clock, which may be ahead.
    Some(now.saturating_add(CLOCK_SKEW).to_string())
}

fn works(draft: &Draft, vendor: Vendor) -> bool {
    can_be_judged(draft, vendor) && Verdict::of(draft, vendor) == Verdict::Working
}

/// Whether the node is evicting its jobs or taking its change, which will give it the new pod anyway.
fn is_about_to_restart(draft: &Draft, vendor: Vendor) -> bool {
    draft.disruption(vendor).is_some_and(|state| match state.phase {
        Phase::Evict | Phase::Drain => state.waiting_since.is_some(),
        phase => phase == Phase::Work,
    })
}

pub fn withhold(report: &mut Report, place: Place, daemon_set: &str, evidence: &str) {
    report.block(Reason::UpdateWithheld, place, || {
        format!("with the new pod of DaemonSet {daemon_set} {evidence}, so the other nodes keep theirs; take the change back, or fix the node")
    });
}

/// Why a roll has to stand still.
struct Standstill {
    since: i64,
    /// The value of `keys::FAILED_TRIAL`.
    failure: Option<String>,
}

fn failure_on(node: &Node, live: &Object) -> String {
    format!("{}/{}/{}", live.annotation(keys::TEMPLATE_GENERATION).unwrap_or_default(), node.uid, node.name)
}

/// Says whether a roll that is under way has to stand still.
fn must_wait(
    pass: &mut Pass,
    (vendor, component): (Vendor, &str),
    (daemon_set, live): (&DaemonSet, &Object),
    drafts: &[Draft],
    report: &mut Report,
) -> Option<Standstill> {
    let (key, start) = (&daemon_set.key, start_of(live));
    let (mut old, mut on_trial, mut harmed, mut has_passed) = (Vec::new(), None, None, false);
    let (affinity, mut fallen_sick, mut is_any_behind) = (daemon_set.affinity(), Vec::new(), false);
    let is_of_this_template = |failure: &&str| failure.split('/').next() == live.annotation(keys::TEMPLATE_GENERATION);
    let mut unexplained = live.annotation(keys::FAILED_TRIAL).filter(is_of_this_template);
    // A change takes a node's operands away through the deploy labels or KMM's, and they come back with the new template.
    let is_served = |draft: &&Draft| {
        let is_paused = |key: &str| {
            [deploy::PREFIX, "kmm."].iter().any(|prefix| key.starts_with(prefix))
                && draft.phase(vendor).is_in_progress()
        };
        daemon_set.node_selector.iter().all(|(key, value)| draft.label(key) == Some(value) || is_paused(key))
            && draft.has_affinity(&affinity)
    };
    for draft in drafts.iter().filter(is_served).filter(|draft| *draft.supply(vendor) != Supply::Uncounted) {
        let can_run =
            || taints::untolerated(draft.taints(), &daemon_set.tolerations, daemon_set.host_network).count() == 0;
        let pod = match draft.pod_of(&key.name).filter(|pod| !pod.terminating) {
            // A template that has been taken back has a new generation, though its earlier pods are up to date.
            Some(pod) if !pod.is_current(live) && live.rolled_out && can_run() => continue,
            Some(pod) if !pod.is_current(live) => {
                is_any_behind = true;
                old.extend(works(draft, vendor).then(|| (draft, pod, can_run())));
                on_trial = on_trial.or(is_about_to_restart(draft, vendor).then_some(draft));
                let has_fallen_sick =
                    || Health::of(draft.node).believed().any(|fault| start.is_some_and(|start| fault.since >= start));
                fallen_sick.extend((can_be_judged(draft, vendor) && has_fallen_sick()).then_some((draft, pod)));
                continue;
            }
            Some(pod) => pod,
            None => {
                let gets_one = draft.phase(vendor).is_in_progress() || (can_be_judged(draft, vendor) && can_run());
                on_trial = on_trial.or(gets_one.then_some(draft));
                continue;
            }
        };
        let outcome = judge(pass, draft, vendor, pod, start);
        if matches!(outcome, Outcome::Passed | Outcome::Unfit) && draft.node.ready {
            unexplained.take_if(|failure| *failure == failure_on(draft.node, live));
        }
        match outcome {
            Outcome::Passed => has_passed = true,
            Outcome::Harmed(evidence, start) => harmed = harmed.or(Some((draft, evidence, start))),
            Outcome::Open => on_trial = on_trial.or(Some(draft)),
            Outcome::Unfit => {}
        }
    }
    if !is_any_behind {
        return None;
    }
    if let Some((draft, evidence, start)) = harmed {
        let is_on_trial = |pod: &&&OperandPod| pod.daemon_set == key.name || pass.snapshot.is_on_trial(pod);
        let suspects: BTreeSet<_> = draft.pods.iter().filter(is_on_trial).map(|pod| pod.daemon_set.as_str()).collect();
        withhold(report, Place::node(component, &draft.node.name), &Vec::from_iter(suspects).join(" or "), &evidence);
        return Some(Standstill { since: start, failure: Some(failure_on(draft.node, live)) });
    }
    let since = start.unwrap_or(pass.now);
    // An autoscaler may delete a sick node, and the next would then fall sick too.
    if let Some(failure) = unexplained {
        let node = failure.rsplit('/').next().unwrap_or_default();
        report.block(Reason::UpdateWithheld, Place::node(component, node), || {
            format!(
                "this node fell sick with the new pod of {key}, and has not worked with it since, so the other nodes keep \
                 theirs; take the change back, or remove the DaemonSet's annotation {}",
                keys::FAILED_TRIAL
            )
        });
        return Some(Standstill { since, failure: Some(failure.into()) });
    }
    // A node with a taint that the pod does not tolerate would get no new one.
    let (first, pod) = old.iter().find(|(.., can_run)| *can_run).map(|(draft, pod, _)| (*draft, *pod))?;
    // A node that an earlier template has made sick tries the next one, or each edit would cost another node.
    let victim = fallen_sick.into_iter().find(|(_, tried)| tried.generation > pod.generation);
    let (first, pod) = victim.unwrap_or((first, pod));
    let others: usize = old.iter().map(|(draft, ..)| draft.node.weight()).sum();
    if has_passed || (on_trial.is_none() && victim.is_none() && others == 1) {
        return None;
    }
    if on_trial.is_none() && live.daemon_set().is_on_delete {
        pass.delete_pod(pod, "its successor is tried on this node first");
    }
    report.block(Reason::RollingOut, Place::node(component, &on_trial.unwrap_or(first).node.name), || {
        format!("the new pod of {key} is tried on this node first, whose GPUs must work with it")
    });
    Some(Standstill { since, failure: None })
}

/// Applies a component whose pods Kubernetes replaces.
pub fn plan<'a>(
    pass: &mut Pass,
    queue: &mut Queue<'a>,
    (vendor, ownership): (Vendor, &Ownership),
    mut operand: Result<Operand, Invalid>,
    may_create: bool,
    drafts: &[Draft<'a>],
    report: &mut Report,
) {
    let wanted = operand.as_mut().ok().and_then(|operand| operand.daemon_set.as_mut());
    let Some((live, daemon_set)) =
        wanted.and_then(|wanted| Some((pass.snapshot.object(wanted.key.kind, &wanted.key.name)?, wanted)))
    else {
        return component::plan(pass, ownership, operand, may_create, drafts, report);
    };
    rolled(live, pass.now).into_iter().for_each(|value| daemon_set.annotate(keys::ROLLED, value));
    if daemon_set.is_on_delete() || pass.purpose == Purpose::Preview {
        return component::plan(pass, ownership, operand, may_create, drafts, report);
    }
    // Most changes restart a node's operands, which would give it the new pod, or hide what that has done to it.
    let selector = daemon_set.node_selector.clone();
    let hold = |queue: &mut Queue<'a>, is_old: &dyn Fn(&OperandPod) -> bool| {
        let is_held = |draft: &&Draft| {
            draft.pod_of(&live.name).is_some_and(is_old) || (draft.matches(&selector) && !draft.is_being_disrupted())
        };
        for draft in drafts.iter().filter(is_held) {
            queue.hold(draft, vendor, || format!("the new pod of DaemonSet {} to pass its trial", live.name));
        }
    };
    let standstill = match (live.observed, start_of(live)) {
        (false, start) => {
            start.map(|since| Standstill { since, failure: live.annotation(keys::FAILED_TRIAL).map(String::from) })
        }
        (true, None) if live.rolled_out => None,
        (true, _) => must_wait(pass, (vendor, &ownership.component), (daemon_set, live), drafts, report),
    };
    let start = standstill.as_ref().map_or(pass.now, |standstill| standstill.since).to_string();
    if let Some(Standstill { since, failure }) = standstill {
        daemon_set.hold_for_trial(since);
        failure.into_iter().for_each(|failure| daemon_set.annotate(keys::FAILED_TRIAL, failure));
        hold(queue, &|pod| !pod.is_current(live));
    }
    let (key, planned) = (daemon_set.key.clone(), pass.plan.actions.len());
    component::plan(pass, ownership, operand, may_create, drafts, report);

    // Only a write can bring a new template, so looking at that saves comparing every template twice in each plan.
    for action in pass.plan.actions[planned..].iter_mut().filter(|action| action.key == key) {
        let (Change::Apply(body) | Change::TakeOver(body)) = &mut action.change else { continue };
        let working = drafts.iter().filter(|draft| draft.pod_of(&key.name).is_some() && works(draft, vendor)).count();
        if working == 0 || diff::is_contained(&body["spec"]["template"], live.template()) {
            continue;
        }
        let mut annotations = json!({});
        if changes_programs(live.template(), &body["spec"]["template"]) {
            annotations[keys::ROLLED] = json!(keys::STILL_ROLLING);
        }
        if working > 1 {
            hold(queue, &|_| true);
            body["spec"]["updateStrategy"] = json!({"type": "OnDelete"});
            annotations[keys::ON_TRIAL] = json!(start);
        }
        if annotations != json!({}) {
            // With the fingerprint of the body as it was, the next plan would take this for a webhook's work.
            annotations[keys::APPLIED] = json!("on-trial");
            merge(body, &json!({"metadata": {"annotations": annotations}}));
        }
    }
}

/// Whether a new template changes what its containers do, and not only where they run or which XIDs they skip.
fn changes_programs(before: &Value, after: &Value) -> bool {
    let is_of_program = |path: &str| {
        ["containers[", "initContainers["].iter().any(|list| path.starts_with(list)) && !path.contains(SKIPPED_CODES)
    };
    let files = |template: &Value| template["metadata"]["annotations"][keys::CONFIG].clone();
    files(before) != files(after) || differences(before, after).iter().any(|found| is_of_program(&found.path))
}
