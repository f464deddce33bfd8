//! Keeps a new template of an operand that leaves a node without its GPUs from reaching the other nodes.
//!
//! Kubernetes rolls a DaemonSet on as soon as a pod is ready, and a plugin that offers nothing is ready too. So the
//! DaemonSet is `OnDelete` until one node has worked with the new pod, and again while a node is worse for it.
//! `minReadySeconds` would not do, since Kubernetes replaces all pods that are younger than that at once.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use crate::json::merge;
use crate::model::keys::deploy;
use crate::model::{Change, Kind, keys, taints};
use crate::operands::nvidia::device_plugin::SKIPPED_CODES;
use crate::operands::{DaemonSet, Invalid, Operand};
use crate::plan::node::count::Supply;
use crate::plan::node::health::Health;
use crate::plan::node::{Baseline, CLOCK_SKEW, Draft, Phase, Verdict};
use crate::plan::objects::differences::differences;
use crate::plan::objects::{Ownership, component, diff};
use crate::plan::queue::Queue;
use crate::plan::status::{Place, Reason, Report};
use crate::plan::{Pass, Purpose};
use crate::snapshot::{Node, Object, OperandPod, Vendor};

/// How long a pod must have been ready before its node is judged. A kubelet reports its devices every 10 s.
const REPORT_SECONDS: i64 = 12;
/// How long a pod that has come after a fault gets to put that right.
const SUCCESSOR_SECONDS: i64 = 60;
/// A fault that begins later than this after a pod's creation is not put down to that pod.
const BLAME_SECONDS: i64 = 600;
/// How long a ready pod may take to show that it is harmful. AMD's plugin hears from the exporter once a minute.
const HARM_SECONDS: i64 = 120;

/// Whether the node's GPUs can show what a new pod does to them.
fn can_be_judged(draft: &Draft, vendor: Vendor) -> bool {
    draft.node.ready && !draft.is_being_disrupted() && *draft.supply(vendor) != Supply::Uncounted
}

/// When the trial of a DaemonSet's template began, if it is on trial.
fn start_of(live: &Object) -> Option<i64> {
    live.annotation(keys::ON_TRIAL)?.parse().ok()
}

/// Whether the pod has come with the DaemonSet's last change to its programs, and not later for another reason.
fn came_with_change(pod: &OperandPod, live: &Object) -> bool {
    let is_in_time = |rolled: &str| rolled.parse().ok().is_none_or(|end: i64| pod.created.as_second() <= end);
    pod.is_current(live) && live.annotation(keys::ROLLED).is_some_and(is_in_time)
}

/// The value of `keys::ROLLED` that the DaemonSet is to have.
fn rolled(live: &Object, now: i64) -> Option<String> {
    let stored = live.annotation(keys::ROLLED)?;
    if stored != keys::STILL_ROLLING || !(live.observed && live.rolled_out) {
        return Some(stored.into());
    }
    // A pod's time is by the API server's clock, which may be ahead.
    Some(now.saturating_add(CLOCK_SKEW).to_string())
}

/// The DaemonSet whose pod on the node may be all that is wrong with it, or is about to be put right. A repair would evict
/// jobs in vain.
pub fn suspect<'a>(pass: &mut Pass, draft: &Draft<'a>, sick_since: i64) -> Option<&'a str> {
    let snapshot = pass.snapshot;
    let mut is_suspect = |pod: &OperandPod, live: &Object| {
        let created = pod.created.as_second();
        let is_timely = |start| (start..created.saturating_add(BLAME_SECONDS)).contains(&sick_since);
        // The queue replaces the pods of an `OnDelete` DaemonSet, and a repair goes before that.
        let is_rolling = start_of(live).is_some() || !live.daemon_set().is_on_delete;
        let is_being_replaced = is_rolling && !(pod.is_current(live) || (live.observed && live.rolled_out));
        (pod.is_current(live) && start_of(live).is_some_and(is_timely))
            || (is_being_replaced && is_timely(created))
            || (came_with_change(pod, live)
                && is_timely(created)
                && (!pod.ready || sick_since <= pod.since.saturating_add(HARM_SECONDS)))
            || (created > sick_since
                && !pass.has_come(created.max(ready_since(pass, pod)).saturating_add(SUCCESSOR_SECONDS)))
    };
    let mut pods = draft
        .pods
        .iter()
        .filter(|pod| snapshot.object(Kind::DaemonSet, &pod.daemon_set).is_some_and(|live| is_suspect(pod, live)));
    draft.moving_operand.or_else(|| Some(&pods.next()?.daemon_set))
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

/// The time of readiness is by the node's clock, which may be ahead.
fn ready_since(pass: &Pass, pod: &OperandPod) -> i64 {
    if pod.since > pass.now + REPORT_SECONDS { pod.created.as_second() } else { pod.since }
}

/// What a node shows of its new pod.
pub enum Outcome {
    Passed,
    /// With what is wrong, and when the trial began.
    Harmed(String, i64),
    Open,
    /// The node can prove nothing.
    Unfit,
}

/// `start` is when the trial began, if that is on record. A repair or another change gives the node a later pod, so it
/// is the start that says what came first.
pub fn judge(pass: &mut Pass, draft: &Draft, vendor: Vendor, pod: &OperandPod, start: Option<i64>) -> Outcome {
    let (created, health) = (pod.created.as_second(), Health::of(draft.node));
    let sick_since = health.faults.iter().map(|fault| fault.since).min();
    let (has_joined_since, start) =
        (start.is_some_and(|start| draft.node.created > start), start.unwrap_or(created).min(created));
    let is_timely = (start..created.saturating_add(BLAME_SECONDS)).contains(&sick_since.unwrap_or(pass.now));
    // A node that is taking a change has no faults on record, and stays in the queue until it works.
    let was_working =
        draft.disruption(vendor).is_some_and(|state| state.before == Baseline::Working && !state.timing.is_repair());
    let has_shown = pod.ready && pass.has_come(ready_since(pass, pod).saturating_add(REPORT_SECONDS));
    pass.plan.singled_out.extend((!has_shown || has_joined_since).then(|| pod.node.clone()));
    match Verdict::of(draft, vendor) {
        // Its GPUs were counted with the new pod.
        Verdict::Working if has_joined_since => Outcome::Unfit,
        Verdict::Quarantined => Outcome::Unfit,
        Verdict::Working if has_shown && can_be_judged(draft, vendor) => Outcome::Passed,
        Verdict::Sick { evidence, .. } if has_shown && (is_timely || was_working) => Outcome::Harmed(evidence, start),
        // Kubernetes may be going on to the next node, so a fault that is believed at once holds it at once.
        Verdict::Sick { evidence, .. } if is_timely && health.believed().any(|fault| fault.since >= created) => {
            Outcome::Harmed(evidence, start)
        }
        _ if sick_since.is_some_and(|time| time < start) => Outcome::Unfit,
        Verdict::Unknown(what)
            if has_shown && can_be_judged(draft, vendor) && pass.has_come(created.saturating_add(BLAME_SECONDS)) =>
        {
            Outcome::Harmed(format!("it still waits for {what}"), start)
        }
        _ if can_be_judged(draft, vendor) || sick_since.is_some() || draft.phase(vendor).is_in_progress() => {
            Outcome::Open
        }
        _ => Outcome::Unfit,
    }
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
