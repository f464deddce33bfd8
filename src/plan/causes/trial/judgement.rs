//! What a node's GPUs show of an operand's new pod.

use crate::model::{Kind, keys};
use crate::plan::Pass;
use crate::plan::node::count::Supply;
use crate::plan::node::health::Health;
use crate::plan::node::{Baseline, Draft, Verdict};
use crate::snapshot::{Object, OperandPod, Vendor};

/// How long a pod must have been ready before its node is judged. A kubelet reports its devices every 10 s.
const REPORT_SECONDS: i64 = 12;
/// How long a pod that has come after a fault gets to put that right.
const SUCCESSOR_SECONDS: i64 = 60;
/// A fault that begins later than this after a pod's creation is not put down to that pod.
const BLAME_SECONDS: i64 = 600;
/// How long a ready pod may take to show that it is harmful. AMD's plugin hears from the exporter once a minute.
const HARM_SECONDS: i64 = 120;

/// Whether the node's GPUs can show what a new pod does to them.
pub(super) fn can_be_judged(draft: &Draft, vendor: Vendor) -> bool {
    draft.node.ready && !draft.is_being_disrupted() && *draft.supply(vendor) != Supply::Uncounted
}

/// When the trial of a DaemonSet's template began, if it is on trial.
pub(super) fn start_of(live: &Object) -> Option<i64> {
    live.annotation(keys::ON_TRIAL)?.parse().ok()
}

/// Whether the pod has come with the DaemonSet's last change to its programs, and not later for another reason.
fn came_with_change(pod: &OperandPod, live: &Object) -> bool {
    let is_in_time = |rolled: &str| rolled.parse().ok().is_none_or(|end: i64| pod.created.as_second() <= end);
    pod.is_current(live) && live.annotation(keys::ROLLED).is_some_and(is_in_time)
}

/// A DaemonSet whose pod on a sick node is why a repair might evict jobs in vain.
#[derive(Clone, Copy)]
pub enum Suspect<'a> {
    /// Its change may be all that is wrong with the node, or is about to be put right.
    Changed(&'a str),
    /// Its pod has started since the fault began.
    Restarted(&'a str),
}

pub fn suspect<'a>(pass: &mut Pass, draft: &Draft<'a>, sick_since: i64) -> Option<Suspect<'a>> {
    let snapshot = pass.snapshot;
    let is_suspect = |pod: &OperandPod, live: &Object| {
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
    };
    let pods = draft
        .pods
        .iter()
        .filter(|pod| snapshot.object(Kind::DaemonSet, &pod.daemon_set).is_some_and(|live| is_suspect(pod, live)));
    let likeliest = pods.min_by_key(|pod| !snapshot.is_on_trial(pod));
    if let Some(name) = draft.moving_operand.or(likeliest.map(|pod| pod.daemon_set.as_str())) {
        return Some(Suspect::Changed(name));
    }
    let is_successor = |pod: &&&OperandPod| {
        let created = pod.created.as_second();
        created > sick_since
            && snapshot.object(Kind::DaemonSet, &pod.daemon_set).is_some()
            && !pass.has_come(created.max(ready_since(pass, pod)).saturating_add(SUCCESSOR_SECONDS))
    };
    draft.pods.iter().find(is_successor).map(|pod| Suspect::Restarted(&pod.daemon_set))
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
    pass.plan.singled_out.extend((!has_shown || has_joined_since).then(|| pod.node.to_string()));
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
