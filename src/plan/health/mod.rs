//! Finds the nodes whose GPUs are sick, and takes each from its first sign to its return. It taints, and leaves all
//! that could disturb a job to the queue.

mod case;
mod degraded;
mod exams;
mod faults;
pub mod gate;
pub mod guest;
pub mod isolation;
mod lost_record;
mod marks;
mod orders;
mod peers;
mod policy;
mod proof;
mod remedy;
mod replacement;
mod report;
mod runner;
mod signals;
mod suite;
mod waves;
mod workflow;

use std::collections::BTreeSet;

use self::case::Case;
use self::guest::Guests;
use self::waves::Census;
use super::causes::repair;
use super::node::Draft;
use super::node::count::Supply;
use super::node::health::{Health, Recovery, health_of};
use super::objects::Ownership;
use super::queue::Queue;
use super::status::{Place, Reason, Report, shorten};
use super::{Pass, Purpose};
use crate::api::{Expectation, NodeTest, SickNode};
use crate::faults::Finding;
use crate::operands::node_test::Program;
use crate::operands::{Invalid, Manifest};
use crate::snapshot::{Node, OperandPod, Vendor};
pub use marks::{discharge, is_unfit};
pub use policy::Policy;
pub use runner::test_pods;

pub const COMPONENT: &str = "health";
/// How long after its last report a detector is still taken to run.
const RECENT_SECONDS: i64 = 24 * 3600;
const MONTH_SECONDS: i64 = 30 * 24 * 3600;

/// What only a vendor knows of its nodes.
pub struct Hooks<'w> {
    pub policy: Policy,
    pub vendor: Vendor,
    pub has_node: &'w dyn Fn(&Draft) -> bool,
    /// What the other vendor's resources look for on the nodes that they have too.
    pub guests: Guests,
    /// Whether the node's GPUs are being laid out anew, so that a reboot would collide.
    pub is_changing: &'w dyn Fn(&Draft) -> bool,
    /// The label that gives a node its driver, if that is one of ours.
    pub driver_label: &'w str,
    /// The DaemonSet of our agent, if that is to run.
    pub agent: Option<&'static str>,
    /// The DaemonSet whose new pod proves the node, if it has one.
    pub validator: &'w dyn Fn(&Draft) -> Option<&'static str>,
    pub reset: Option<Reset<'w>>,
    pub reboot: &'w dyn Fn(&Node) -> Task,
    pub test: TestPod<'w>,
    pub expect: &'w dyn Fn(&Draft) -> Expectation,
    /// Whether our agent is to watch the node's ports and links.
    pub watches_links: bool,
    /// The owner of the rules that taint single devices, if the vendor's faults name their GPU.
    pub isolation: Option<&'w Ownership>,
    /// The key of the startup taint.
    pub gate: &'w str,
}

impl Hooks<'_> {
    /// The resource's own rules, and on a node with both vendors' GPUs the other's too.
    fn rules_on<'h>(&'h self, draft: &Draft) -> impl Iterator<Item = &'h policy::Rule> + use<'h> {
        self.policy.rules.iter().chain(self.guests.on(draft).into_iter().flat_map(|guest| &guest.rules))
    }
}

type Task = Result<Manifest, Invalid>;
/// Builds a test's pod, unless the test is not for this node. The text tells the pod from the node's earlier ones.
pub type TestPod<'w> = &'w dyn Fn(&Draft, &str, &Program) -> Option<Task>;

/// How a vendor resets GPUs.
pub struct Reset<'w> {
    pub is_allowed: bool,
    /// Takes the operands that hold a GPU open off the node, and says whether they have gone.
    pub pause: fn(&Pass, &mut Draft) -> bool,
    pub resume: fn(&mut Draft),
    /// Builds the pod of a reset from the node's name and `Recovery::run`.
    pub pod: &'w dyn Fn(&str, &str) -> Task,
}

pub fn plan<'a>(
    pass: &mut Pass<'a>,
    queue: &mut Queue<'a>,
    hooks: &Hooks,
    drafts: &mut [Draft<'a>],
    report: &mut Report,
) {
    peers::compare(hooks, drafts, report);
    exams::plan(pass, queue, hooks, drafts, report);
    degraded::plan(hooks, drafts, report);
    let (mut cases, mut doubts, mut nodes) = (Vec::new(), Vec::new(), 0);
    for (index, draft) in drafts.iter_mut().enumerate().filter(|(_, draft)| (hooks.has_node)(draft)) {
        nodes += draft.node.weight();
        restart_unheard_agent(pass, draft);
        if draft.is_held() {
            replacement::withdraw(draft, pass.now);
            continue;
        }
        if pass.purpose != Purpose::Act && health_of(draft.node).is_none() {
            doubts.extend(passing_doubt(pass, draft, hooks).map(|why| (draft.node.name.clone(), why)));
        }
        if let Some(case) = Case::open(pass, hooks, draft) {
            cases.push(Case { awaits_driver: queue.may_cure_with_driver(index, case.draft, hooks.vendor), ..case });
        }
    }
    report.has_checked_health = true;
    let [sick, waiting] =
        [Case::looks_sick, Case::is_waiting].map(|test| cases.iter().filter(|case| test(case)).count());
    let census = Census { sick, waiting, nodes, limit: hooks.policy.max_unhealthy };
    if census.is_too_many() && cases.iter().any(Case::calls_for_action) {
        report.block(Reason::TooManyUnhealthy, Place::component(COMPONENT), || {
            let most = census.most();
            format!("{sick} of {nodes} nodes look sick, and health.maxUnhealthy allows {most}; no further one is tainted or drained")
        });
    }
    for case in cases {
        case.advance(pass, queue, census, report);
    }
    let named: BTreeSet<_> = report.unchecked_nodes.iter().map(|node| node.name.clone()).collect();
    doubts.iter().filter(|(node, _)| !named.contains(node)).for_each(|(node, why)| report.leave_unchecked(node, why));
}

/// An agent writes only changes, so it would never tell a Node that has registered again what it has found.
fn restart_unheard_agent(pass: &mut Pass, draft: &Draft) {
    let is_older = |pod: &&&OperandPod| pod.created.as_second() < draft.node.created && !pod.terminating;
    for pod in draft.pods.iter().filter(is_older).filter(|pod| pod.daemon_set.ends_with("-health-agent")) {
        pass.delete_pod(pod, "its node has registered again");
    }
}

/// Why no fault can show on a node that may lack GPUs. A status would cost a write for each restart of a plugin, so only
/// a command says it.
fn passing_doubt(pass: &Pass, draft: &Draft, hooks: &Hooks) -> Option<String> {
    let vendor = hooks.vendor;
    match draft.supply(vendor) {
        Supply::Short(short) if draft.phase(vendor).has_failed() => {
            Some(format!("{} since its change, which has failed; see `kubectl gpu rollout status`", short.evidence()))
        }
        // The status names such a node.
        Supply::Unknown if pass.snapshot.slices.published(&draft.node.name, vendor).is_partial => None,
        Supply::Unknown if draft.node.ready && !draft.is_being_disrupted() => {
            Some("it waits for its plugin or DRA driver to say which GPUs it has".into())
        }
        _ => match draft.node.finding.as_deref().filter(|_| hooks.agent.is_some() && !draft.is_being_disrupted()) {
            Some(Finding::Unknown(why)) => Some(format!("it waits for the health agent to know: {why}")),
            _ => None,
        },
    }
}

/// Keeps each node as it stands while the settings cannot be read, and still names the sick ones. No planned work starts or
/// passes without its `tests`.
pub fn stand_still<'d, 'a: 'd>(
    pass: &mut Pass,
    queue: &mut Queue<'a>,
    (vendor, tests): (Vendor, &[NodeTest]),
    drafts: impl Iterator<Item = &'d mut Draft<'a>>,
    report: &mut Report,
) {
    const WHAT: &str = "the health settings to be corrected";
    pass.kept.components.insert(isolation::COMPONENT.into());
    let is_test = |pod: &&OperandPod| pod.task.as_ref().is_some_and(|task| task.is_test);
    let test_pods: Vec<_> = pass.snapshot.pods.values().filter(is_test).collect();
    for draft in drafts {
        // Nothing would make a test on an open node give way to a job.
        let is_closed = draft.is_unavailable() || pass.snapshot.is_joining(draft.node);
        let is_kept = |pod: &&&OperandPod| {
            pod.node == draft.node.name && (is_closed || pod.task.as_ref().is_some_and(|task| task.has_stopped))
        };
        pass.tasks.extend(test_pods.iter().filter(is_kept).map(|pod| pod.name.to_string()));
        if !tests.is_empty() {
            queue.hold(draft, vendor, || WHAT.into());
            if draft.disruption(vendor).is_some_and(|state| !state.applied.is_empty()) {
                queue.request(draft, vendor, exams::CAUSE, repair::verify(WHAT.into()));
            }
        }
        let Some(state) = health_of(draft.node) else { continue };
        if draft.is_being_repaired() {
            queue.request(draft, vendor, repair::CAUSE, repair::verify(WHAT.into()));
        }
        let health = Health::of(draft.node);
        health.recovery.iter().for_each(|recovery| marks::put_back(draft, recovery));
        let Some(evidence) = health.evidence().map(shorten) else { continue };
        let is_verified = health.recovery.as_ref().is_some_and(Recovery::is_being_verified);
        let (name, state) =
            (draft.node.name.clone(), if is_verified { "Verifying".into() } else { state.replace("Sick", "Reported") });
        report.single_out(&name);
        pass.plan.figures.sick_nodes.push((name.clone(), state.clone()));
        let (next, [resets, reboots]) = (format!("it waits for {WHAT}"), health.resets_and_reboots());
        report.sick_nodes.push(SickNode { name, state, evidence, resets, reboots, next });
    }
}

/// Adds to each sick node's entry what its repair waits for in the queue.
pub fn conclude(queue: &Queue, drafts: &[Draft], report: &mut Report) {
    if report.sick_nodes.is_empty() {
        return;
    }
    let repairs = queue.repairs(drafts);
    let add_wait = |node: &str, text: &mut String| {
        if let Some(what) = repairs.get(node).filter(|what| !what.is_empty()) {
            *text = shorten(format!("{text}; it waits for {what}"));
        }
    };
    report.sick_nodes.iter_mut().for_each(|node| add_wait(&node.name, &mut node.next));
    report.blockers_of(Reason::RepairRequested).for_each(|blocker| add_wait(&blocker.node, &mut blocker.message));
}
