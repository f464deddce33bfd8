//! The state machine of one node's upgrade. Each plan moves a node one step, in one write.

use super::cordon;
use super::member::{Goal, Member};
use crate::model::Kind;
use crate::model::keys::upgrade::*;
use crate::plan::disruption::Rules;
use crate::plan::disruption::eviction::{self, Cleared, LISTING, Workloads};
use crate::plan::disruption::{State, Upgradable, events};
use crate::plan::draft::Draft;
use crate::plan::nvidia::PolicyPass;
use crate::plan::nvidia::nodes::validators;
use crate::plan::status::shorten;
use crate::snapshot::{OperandPod, TroubleKind};

const VALIDATION_SECONDS: i64 = 600;

pub enum Step {
    Stay,
    Wait(String),
    Enter(State),
    Fail(String),
    /// The node wants a slot in the budget.
    Ask,
}

pub fn next(pass: &mut PolicyPass, rules: &Rules, member: &mut Member) -> Step {
    let untouched = (State::Cordon..=State::Drain).contains(&member.observed);
    match member.observed {
        _ if member.is_held => awaiting_daemon_set(),
        State::Done if member.needs_upgrade() => Step::Enter(State::Required),
        State::Done => Step::Enter(State::Done),
        // A failing driver here was replaced by hand, and most likely cannot load while the old one is in use.
        State::Required
            if member.needs_upgrade() || (member.driver_is_failing() && matches!(member.goal, Goal::Run(_))) =>
        {
            Step::Ask
        }
        State::Required if member.driver_is_settled() => Step::Enter(State::Done),
        State::Required => Step::Wait(starting(member)),
        // The change was taken back in time.
        State::Cordon if !member.needs_upgrade() && !member.draft.flag(OWN_CORDON) => Step::Enter(State::Done),
        _ if untouched && !member.needs_upgrade() => Step::Enter(State::RestartDriver),
        _ if untouched && !member.goal_is_live() => awaiting_daemon_set(),
        State::Cordon => {
            cordon::hold(member.draft);
            Step::Enter(State::WaitForJobs)
        }
        State::WaitForJobs => with_workloads(pass, rules, member, wait_for_jobs),
        State::EvictGpuPods => with_workloads(pass, rules, member, evict_gpu_pods),
        State::Drain => with_workloads(pass, rules, member, drain),
        State::RestartDriver if !member.is_outdated() => await_driver(member),
        State::RestartDriver if !member.goal_is_live() => awaiting_daemon_set(),
        State::RestartDriver => with_workloads(pass, rules, member, replace_driver),
        // The node is still cordoned, so a change that came meanwhile costs least now.
        State::Validate if member.is_outdated() => Step::Enter(State::RestartDriver),
        State::Validate => validate(pass, member),
        State::Uncordon => Step::Enter(State::Done),
        State::Failed => recover(pass, rules, member),
    }
}

fn awaiting_daemon_set() -> Step {
    Step::Wait("the driver's DaemonSet to be up to date".into())
}

/// Runs a step that looks at the node's pods, once the node is cordoned and they have been listed.
fn with_workloads(
    pass: &mut PolicyPass,
    rules: &Rules,
    member: &mut Member,
    step: fn(&mut PolicyPass, &Rules, &mut Member, &Workloads) -> Step,
) -> Step {
    if !member.draft.is_cordoned() {
        cordon::hold(member.draft);
        return Step::Stay;
    }
    match Workloads::of(pass, &member.draft.node.name) {
        Some(workloads) => step(pass, rules, member, &workloads),
        None => Step::Wait(LISTING.into()),
    }
}

fn wait_for_jobs(pass: &mut PolicyPass, rules: &Rules, member: &mut Member, workloads: &Workloads) -> Step {
    let jobs = workloads.jobs(rules);
    if jobs.is_empty()
        || pass.timed_out(member.draft, WAITING_SINCE, rules.settings.wait_for_completion.timeout_seconds)
    {
        return Step::Enter(State::EvictGpuPods);
    }
    Step::Wait(format!("{} to finish", eviction::describe(pass, &jobs)))
}

fn evict_gpu_pods(pass: &mut PolicyPass, rules: &Rules, member: &mut Member, workloads: &Workloads) -> Step {
    match eviction::clear_gpus(pass, rules, workloads, member.draft, EVICTING_SINCE) {
        Cleared::Yes => Step::Enter(State::RestartDriver),
        Cleared::NotYet(what) => Step::Wait(what),
        Cleared::Failed(_) if rules.settings.drain.enable => Step::Enter(State::Drain),
        Cleared::Failed(why) => Step::Fail(why),
    }
}

fn drain(pass: &mut PolicyPass, rules: &Rules, member: &mut Member, workloads: &Workloads) -> Step {
    let (mut pods, gpu_users, settings) = (workloads.drained(rules), workloads.gpu_users(rules), &rules.settings.drain);
    let (leaving, spared): (Vec<_>, Vec<_>) =
        gpu_users.iter().filter(|pod| !pods.contains(pod)).partition(|pod| pod.terminating);
    pods.extend(leaving);
    if !settings.enable || (pods.is_empty() && spared.is_empty()) {
        return Step::Enter(State::RestartDriver);
    }
    let failure = if !spared.is_empty() {
        format!("{} uses a GPU, and a drain would leave it running", eviction::describe(pass, &spared))
    } else if let Some(refusal) = eviction::refusal(&pods, &settings.eviction, &format!("{}.drain", rules.field)) {
        refusal
    } else if pass.timed_out(member.draft, EVICTING_SINCE, settings.eviction.timeout_seconds) {
        format!(
            "the drain took over {} s, waiting for {}",
            settings.eviction.timeout_seconds,
            eviction::describe(pass, &pods)
        )
    } else {
        eviction::evict(pass, rules, &pods);
        return Step::Wait(format!("{} to be drained", eviction::describe(pass, &pods)));
    };
    // The clock tells `recover` that the GPU pods have had their time, which they have unless one was refused.
    if eviction::gpu_refusal(&gpu_users, rules).is_none() {
        member.draft.since(EVICTING_SINCE, pass.now);
    }
    Step::Fail(failure)
}

/// The only place that takes a working driver from a node.
fn replace_driver(pass: &mut PolicyPass, rules: &Rules, member: &mut Member, workloads: &Workloads) -> Step {
    if !workloads.gpu_users(rules).is_empty() {
        return Step::Enter(State::WaitForJobs);
    }
    if !member.is_assigned() {
        member.assign();
        return Step::Stay;
    }
    let Some(pod) = member.pod else { return Step::Stay };
    let is_ours_to_recreate = matches!(member.goal, Goal::Run(variant) if variant.name == pod.daemon_set);
    let daemon_set = pass.snapshot.object(Kind::DaemonSet, &pod.daemon_set);
    if !is_ours_to_recreate && daemon_set.is_some_and(|daemon_set| member.is_selected_by(daemon_set)) {
        return Step::Wait(format!("DaemonSet {} to stop selecting the node", pod.daemon_set));
    }
    let key = pass.delete_pod(pod, "its driver is outdated");
    let why =
        pass.snapshot.rejections.get(&key).map(|rejection| format!(" ({})", rejection.message)).unwrap_or_default();
    Step::Wait(format!("the old driver pod {} to go{why}", pod.name))
}

fn with_trouble(awaited: String, pod: &OperandPod) -> String {
    match &pod.trouble {
        Some(trouble) => format!("{awaited}: {}", trouble.message),
        None => awaited,
    }
}

fn starting(member: &Member) -> String {
    match member.pod {
        Some(pod) => with_trouble(format!("the driver pod {} to be ready", pod.name), pod),
        None if member.has_any_driver_pod() => "the old driver pod to stop".into(),
        None => "a driver pod to be created".into(),
    }
}

fn await_driver(member: &mut Member) -> Step {
    member.draft.set_annotation(SAFE_LOAD, None);
    if member.driver_is_settled() {
        return Step::Enter(State::Validate);
    }
    match member.pod.and_then(|pod| Some((pod, pod.trouble.as_ref()?))) {
        Some((pod, trouble))
            if matches!(
                trouble.kind,
                TroubleKind::ImagePull | TroubleKind::CannotStart | TroubleKind::CrashLoop { hopeless: true }
            ) =>
        {
            Step::Fail(format!("the driver pod {} does not start: {}", pod.name, trouble.message))
        }
        _ => Step::Wait(starting(member)),
    }
}

/// What the validator has still to show. A node that runs none, or has lost its driver on purpose, has nothing to.
fn unvalidated(pass: &PolicyPass, member: &Member) -> Option<String> {
    let validator = validators::of(pass.policy, member.draft);
    match validator.and_then(|validator| member.draft.pod_of(validator)) {
        _ if !member.driver_is_settled() => Some(starting(member)),
        _ if validator.is_none() || !member.expects_pod() => None,
        Some(pod) if pod.ready && !pod.terminating => None,
        Some(pod) => Some(with_trouble(format!("the validator pod {} to pass", pod.name), pod)),
        None => Some("a validator pod to be created".into()),
    }
}

fn validate(pass: &mut PolicyPass, member: &mut Member) -> Step {
    member.draft.set_annotation(SAFE_LOAD, None);
    match unvalidated(pass, member) {
        None => Step::Enter(State::Uncordon),
        Some(what) if pass.timed_out(member.draft, VALIDATING_SINCE, VALIDATION_SECONDS) => {
            Step::Fail(format!("waited {VALIDATION_SECONDS} s for {what}"))
        }
        Some(what) => Step::Wait(what),
    }
}

/// A failed node goes on by itself once its driver works, or once there is a new one to try and nothing in its way.
fn recover(pass: &mut PolicyPass, rules: &Rules, member: &mut Member) -> Step {
    if member.is_requested() {
        return Step::Ask;
    }
    if !member.is_outdated() {
        return unvalidated(pass, member).map_or(Step::Enter(State::Uncordon), Step::Wait);
    }
    let Some(workloads) = Workloads::of(pass, &member.draft.node.name) else { return Step::Wait(LISTING.into()) };
    let was_tried = member.draft.annotation(EVICTING_SINCE).is_some();
    match eviction::in_the_way(pass, rules, &workloads, was_tried) {
        Some(pods) => Step::Wait(format!("{pods} to go, or the state to be set to {}", State::Required.label())),
        None => Step::Ask,
    }
}

pub fn take(member: &mut Member, step: Step) {
    match step {
        Step::Stay | Step::Ask => {}
        Step::Wait(what) => member.waiting_for = what,
        Step::Enter(State::Done) => finish(member),
        Step::Enter(state) => enter(member.draft, state),
        Step::Fail(why) => {
            let why = shorten(why);
            member.draft.set_label(STATE, Some(State::Failed.label()));
            member.draft.set_annotation(FAILURE, Some(&why));
            events::failed(member.draft, &why);
        }
    }
}

fn enter(draft: &mut Draft, state: State) {
    draft.set_label(STATE, Some(state.label()));
    forget_step(draft);
    cordon::observe(draft, state);
}

fn forget_step(draft: &mut Draft) {
    for key in [WAITING_SINCE, EVICTING_SINCE, VALIDATING_SINCE, FAILURE] {
        draft.set_annotation(key, None);
    }
}

/// Takes a node into an upgrade.
pub fn start(member: &mut Member) {
    // A request is kept as the pod's UID, so that it is met exactly once, wherever the operator is interrupted.
    if member.is_requested() || (member.driver_is_failing() && !member.is_outdated()) {
        member.draft.set_annotation(REPLACES, member.pod.map(|pod| pod.uid.as_str()));
    }
    member.draft.set_annotation(REQUESTED, None);
    enter(member.draft, State::Cordon);
    events::started(member.draft);
}

fn finish(member: &mut Member) {
    let had_started = member.observed > State::Required;
    let has_state =
        member.expects_pod() || (!matches!(member.goal, Goal::Remove) && member.draft.label(STATE).is_some());
    leave(member.draft);
    member.draft.set_label(STATE, has_state.then_some(State::Done.label()));
    if had_started {
        events::done(member.draft);
    }
}

/// Takes a node out of the state machine, wherever it is.
pub fn leave(draft: &mut Draft) {
    cordon::lift(draft);
    forget_step(draft);
    draft.set_annotation(REPLACES, None);
    draft.set_label(STATE, None);
}
