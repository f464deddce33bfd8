//! What a move between the device plugin and the DRA driver has in common for both vendors. Neither of the two knows of the
//! GPUs that the other has handed out.

use std::rc::Rc;

use crate::api::Allocation;
use crate::model::keys::{amd, health};
use crate::model::taints;
use crate::operands::nvidia::dra::validator;
use crate::operands::pull::Pull;
use crate::plan::Pass;
use crate::plan::disruption::{Cause, Change, Notice, Step};
use crate::plan::jobs::gangs::is_at_stake;
use crate::plan::node::{CLOCK_SKEW, Draft, count};
use crate::plan::objects::Ownership;
use crate::plan::queue::Queue;
use crate::plan::status::Reason;
use crate::snapshot::{Job, Object, Vendor};

/// A kubelet reports a plugin's end with its next status, and removes a DRA driver's ResourceSlices after 30 s.
const STATUS_SECONDS: i64 = 15;
const WIPING_SECONDS: i64 = 35;

fn purpose(wanted: Allocation) -> &'static str {
    match wanted {
        Allocation::Dra => "the DRA driver in place of the device plugin",
        Allocation::DevicePlugin => "the device plugin in place of the DRA driver",
    }
}

/// The move of nodes to one of the two.
pub struct Move<'m> {
    wanted: Allocation,
    /// The DaemonSet that the nodes are to get a pod of, if it exists.
    live: Option<&'m Object>,
    pull: Option<Rc<Pull>>,
}

impl<'m> Move<'m> {
    pub fn new(wanted: Allocation, live: Option<&'m Object>, ownership: Ownership) -> Self {
        let pull = live.and_then(|live| Pull::of([&live.template()["spec"]], ownership.owners));
        Self { wanted, live, pull: pull.map(Rc::new) }
    }

    pub fn change<'a>(&self, draft: &Draft, step: Step<'a>) -> Change<'a> {
        let purpose = purpose(self.wanted);
        Change {
            purpose: purpose.into(),
            step,
            notice: Some(Notice::new(Reason::WorkloadChanging, "", format!("the node is to have {purpose}, and"))),
            obstacle: self.live.and_then(|live| taint_in_the_way(live, draft)),
            pull: self.pull.clone(),
            ..Change::default()
        }
    }
}

/// How the node's jobs have got their GPUs, if it has any.
pub fn of_jobs(pass: &mut Pass, draft: &Draft, vendor: Vendor) -> Option<Allocation> {
    let mut jobs = pass.jobs_on(&draft.node.name)?;
    jobs.retain(|(_, job)| is_at_stake(&pass.gpu_users, &job.pod, vendor));
    let has_slices = pass.snapshot.slices.published(&draft.node.name, vendor).devices().known > 0;
    // A pod with a request has a claim too where DRA serves that, but its claim may as well be on another device.
    let by_dra = |(_, job): &(_, &Job)| job.pod.usage.claimant.is_some() && (has_slices || !job.has_request);
    match (jobs.iter().any(by_dra), jobs.iter().any(|(_, job)| job.has_request)) {
        (true, _) => Some(Allocation::Dra),
        (false, true) => Some(Allocation::DevicePlugin),
        (false, false) => None,
    }
}

/// The words that follow "waits for", if someone else's taint would keep this DaemonSet's pod off the node.
fn taint_in_the_way(live: &Object, draft: &Draft) -> Option<String> {
    let daemon_set = live.daemon_set();
    let mut found = taints::untolerated(draft.taints(), &daemon_set.tolerations, daemon_set.host_network);
    let taint = found.find(|taint| ![amd::UPGRADE_TAINT, health::TAINT].contains(&taint.key.as_str()))?;
    Some(format!("the taint {} to go, or DaemonSet {} to tolerate it", taints::spell(taint), live.name))
}

/// Keeps a node whose move has begun cordoned while the scheduler may still see its GPUs as they were offered before, or
/// they have yet to be counted. If the move is taken back, the node's record names what it gets now.
pub fn follow_up<'a>(
    pass: &mut Pass,
    queue: &mut Queue<'a>,
    draft: &mut Draft<'a>,
    (vendor, cause): (Vendor, Cause),
    wanted: Allocation,
) {
    if !draft.has_applied(vendor, cause.name) {
        return;
    }
    if let Some(state) = &mut draft.record.disruption {
        state.purpose = state.purpose.replace(purpose(wanted.other()), purpose(wanted));
    }
    let has_slices = pass.snapshot.slices.published(&draft.node.name, vendor).devices().known > 0;
    let withdrawal = "the kubelet to withdraw its earlier offer of GPUs";
    let (what, seconds) = match wanted {
        Allocation::Dra if draft.node.offers(vendor) => (withdrawal, STATUS_SECONDS),
        // The validator's claim can be seen before the slices that it was served from, which may show a lost GPU.
        Allocation::Dra if !has_slices => ("its DRA driver to publish the GPUs", STATUS_SECONDS),
        Allocation::DevicePlugin if has_slices => (withdrawal, WIPING_SECONDS),
        _ => return,
    };
    let validators = draft.pods.iter().copied().filter(|pod| pod.daemon_set == validator::NAME && !has_slices);
    // A kubelet that has been away needs its time anew.
    let pods = count::plugins(draft, vendor).chain(validators);
    let times = pods.flat_map(|pod| [pod.created.as_second(), pod.since, draft.node.ready_since]);
    let started = times.filter(|time| *time <= pass.now.saturating_add(CLOCK_SKEW)).max();
    if started.is_some_and(|time| !pass.has_come(time.saturating_add(seconds))) {
        queue.expect(draft, vendor, cause, || what.into());
    }
}
