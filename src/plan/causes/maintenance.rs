//! Work on the whole machine that someone has ordered: a reboot, a container, the tests, or a time in someone's hands.

use std::rc::Rc;

use crate::api::TaskContainer;
use crate::hash::fingerprint;
use crate::model::Edit;
use crate::model::keys::health::WORD;
use crate::model::keys::upkeep::PROGRESS;
use crate::operands::maintenance::Runner;
use crate::operands::pull::Pull;
use crate::operands::{Invalid, Manifest, reboot};
use crate::plan::disruption::{self, Cause, Change, Next, Notice, RECOVERY_SECONDS, Step, admission, tasks};
use crate::plan::jobs::eviction::{self, Workloads};
use crate::plan::jobs::{self, Load};
use crate::plan::node::exam::Exam;
use crate::plan::node::health::Health;
use crate::plan::node::{Disruption, Draft, MAINTENANCE, Phase, Timing, Verdict};
use crate::plan::objects::Ownership;
use crate::plan::orders::{Marks, Order, Orders, Progress, Work};
use crate::plan::queue::Queue;
use crate::plan::status::{Asked, Reason, Wait, shorten};
use crate::plan::{Pass, Purpose};
use crate::snapshot::{Ending, Vendor};

/// It comes last, so that a new driver is judged before anything else is done to its node.
pub const CAUSE: Cause = Cause { rank: 9, name: MAINTENANCE };
pub const POD_PREFIX: &str = "gpu-maintenance-";
/// How long a kubelet may fail to start a container.
const START_SECONDS: i64 = 600;

type Pods = Vec<Result<Manifest, Invalid>>;

/// The pods with which a vendor's resource works on its nodes.
pub struct Crew<'c> {
    pub vendor: Vendor,
    /// The resource's name.
    pub owner: &'c str,
    pub ownership: &'c Ownership,
    pub runner: Runner<'c>,
    /// Builds the pods of the tests that a node does not skip.
    pub tests: &'c dyn Fn(&Pass, &Draft) -> Pods,
    /// Builds the pod of a reboot from the node's name and its boot's ID.
    pub reboot: &'c dyn Fn(&str, &str) -> Result<Manifest, Invalid>,
}

struct Visit<'v, 'a> {
    pass: &'v mut Pass<'a>,
    crew: &'v Crew<'v>,
    draft: &'v mut Draft<'a>,
}

impl<'a> Visit<'_, 'a> {
    fn phase(&self) -> Phase {
        self.draft.planned_phase(self.crew.vendor)
    }

    /// Whether the queue has the node, and has emptied it for a maintenance.
    fn has_node(&self) -> bool {
        let state = self.draft.disruption(self.crew.vendor).and_then(|state| state.planned());
        state.is_some_and(|state| state.applied.contains_key(CAUSE.name))
    }

    fn run_pod(&self, container: &TaskContainer, node: &str, name: &str) -> Result<Manifest, Invalid> {
        self.crew.runner.pod(container, node, name).map(|pod| self.crew.ownership.own(pod))
    }

    fn reboot_pod(&self, node: &str, boot: &str) -> Result<Manifest, Invalid> {
        (self.crew.reboot)(node, boot).map(|pod| self.crew.ownership.own(pod))
    }

    /// Sees a container through, even if its order has gone: ending it might leave firmware half written.
    fn follow_run(
        &mut self,
        order: Option<&Order>,
        name: &str,
        until: i64,
        reboots: bool,
        mut begun: String,
    ) -> Option<Progress> {
        // The pod is all that tells of its result, until the node is seen to have the next mark.
        self.pass.tasks.insert(name.into());
        let (live, work) = (self.pass.snapshot.pods.get(name), order.and_then(|order| order.work.as_ref()));
        // The failure of a container that has been edited since is that of an earlier generation, so the new one is tried.
        let is_edited =
            matches!(work, Some(Work::Run { container, .. }) if !begun.is_empty() && begun != identity(container));
        let (node, generation) = (self.draft.node, order.map_or(0, |order| order.generation - i64::from(is_edited)));
        let failed = |why: String| Some(Progress::Failed { generation, why: shorten(why), pod: name.into() });
        let reboots = if let Some(Work::Run { reboots, .. }) = work { *reboots } else { reboots };
        let pod = match (live.and_then(|live| live.task.as_ref()?.ending), live, work) {
            // Until the spec can be read again, nobody knows whether its edit has asked for a reboot or taken that back.
            (Some(Ending::Succeeded), _, None) if order.is_some_and(|order| order.fault.is_some()) => None,
            (Some(Ending::Succeeded), ..) if reboots => {
                return Some(Progress::Rebooting { boot: node.boot_id.clone() });
            }
            (Some(Ending::Succeeded), ..) => return order.map(|_| Progress::Verifying),
            (Some(_), Some(live), _) => {
                let of_kubelet = || live.trouble.as_ref().map(|trouble| trouble.message.clone());
                let words = live.task.as_ref().map(|task| task.last_lines()).filter(|words| !words.is_empty());
                let words = words.or_else(of_kubelet).map(|words| format!(": {words}")).unwrap_or_default();
                return failed(format!("the pod {name} has failed{words}"));
            }
            _ if self.pass.has_come(until) => return failed(format!("the pod {name} has not ended in time")),
            // A container that has not begun has nothing to finish.
            (_, Some(live), _)
                if let Some(what) = tasks::unstartable(live)
                    && (order.is_none()
                        || self.pass.has_come(live.created.as_second().saturating_add(START_SECONDS))) =>
            {
                return failed(format!("the pod {name} cannot start: {what}"));
            }
            (_, Some(_), _) => None,
            (_, None, Some(Work::Run { container, .. })) if self.has_node() => {
                begun = identity(container);
                Some(self.run_pod(container, &node.name, name))
            }
            (_, None, _) => return None,
        };
        match pod.map(|pod| tasks::run(self.pass, pod)) {
            Some(Err(why)) => failed(why),
            _ => Some(Progress::Running { pod: name.into(), until, reboots, container: begun }),
        }
    }

    /// Gives what a mark has become, or nothing if it is over or the work is to begin again.
    fn follow(&mut self, order: Option<&Order>, progress: Progress) -> Option<Progress> {
        let is_wanted = order.is_some_and(|order| order.concerns(self.draft));
        match progress {
            Progress::Running { pod, until, reboots, container } => {
                self.follow_run(order, &pod, until, reboots, container)
            }
            Progress::Rebooting { boot } if boot != self.draft.node.boot_id => order.map(|_| Progress::Verifying),
            // A node that is going down must not be opened.
            Progress::Rebooting { .. } if self.phase() == Phase::Reboot => Some(progress),
            // A patch that has been installed may leave the node unfit until it has rebooted.
            Progress::Rebooting { .. } if self.has_node() && !self.phase().has_failed() => Some(progress),
            Progress::Verifying if !self.has_node() => order.map(|_| Progress::Done),
            Progress::Verifying if order.is_some_and(|order| order.work == Some(Work::Test)) => {
                // The record of the node's tests has been lost, so they are asked for again.
                if self.draft.annotation(WORD).is_none() && Exam::of(self.draft) == Exam::default() {
                    self.draft.set_annotation(WORD, Some("test"));
                }
                Some(progress)
            }
            Progress::Verifying | Progress::Done => order.map(|_| progress),
            Progress::Held if !self.has_node() => None,
            // The order has gone, but the history has yet to hear of the failure.
            Progress::Failed { .. } if order.is_none() => self.phase().is_in_progress().then_some(progress),
            Progress::Failed { generation, ref pod, .. } => {
                let is_retried = self.has_node() && self.phase() == Phase::Pending;
                // Its log says why.
                self.pass.tasks.insert(pod.clone());
                (is_wanted && !is_retried && order?.generation == generation).then_some(progress)
            }
            Progress::Held | Progress::Rebooting { .. } => is_wanted.then_some(progress),
        }
    }

    /// Whether the node is held already, and was drained as far as this hold asks.
    fn is_held_enough(&mut self, hold: &Order, marks: &Marks, orders: &Orders) -> bool {
        let mut holders =
            marks.0.iter().filter(|(_, mark)| **mark == Progress::Held).filter_map(|(id, _)| orders.get(id));
        let (node, vendor) = (self.draft.node, self.crew.vendor);
        self.draft.is_held()
            && (holders.any(|holder| holder.terms.clear >= hold.terms.clear)
                || !node.ready
                || Workloads::of(self.pass, &node.name).is_some_and(|pods| pods.is_drained(vendor)))
    }

    /// Whether the node serves no job and could not go through the queue: it is down, has failed a change, has yet to come
    /// back from another hold, or has registered during this one.
    fn is_out_of_service(&mut self, hold: &Order) -> bool {
        let (node, vendor) = (self.draft.node, self.crew.vendor);
        let state = self.draft.record.disruption.as_ref();
        let is_left = |state: &Disruption| {
            state.phase.has_failed() || (state.was_held && matches!(state.phase, Phase::Work | Phase::Verify))
        };
        if self.draft.record.is_unreadable
            || state.is_some_and(|state| state.vendor != vendor || state.timing.is_repair() || !is_left(state))
        {
            return false;
        }
        if !node.ready {
            // The pods of a node that is down never finish terminating.
            return self.pass.jobs_on(&node.name).is_some() && jobs::at_stake(self.pass, &node.name, vendor).is_empty();
        }
        (state.is_some() || hold.finds_new(node, self.pass.now))
            && Workloads::of(self.pass, &node.name).is_some_and(|pods| pods.is_drained(vendor))
    }

    /// What has to happen before the node is emptied. It is an error if that will not happen by itself.
    fn obstacle(&mut self, order: &Order, work: &Work) -> Result<Option<String>, String> {
        // Every node's pods are alike, so one dry run stands for all.
        const ANY: &str = "dry-run";
        let node = self.draft.node;
        let (container, reboots) = match work {
            Work::Hold => return Ok(self.awaited_pods(order)),
            Work::Test => {
                let pods = (self.crew.tests)(self.pass, self.draft);
                return if pods.is_empty() {
                    Err("health.tests to have a test for it".into())
                } else {
                    self.try_out(pods)
                };
            }
            Work::Reboot => (None, true),
            Work::Run { container, reboots, .. } => (Some(container), *reboots),
        };
        if let Some(why) = reboot::obstacle(&node.os_image, &node.boot_id).filter(|_| reboots) {
            return Err(format!("a way to reboot it, since {why}"));
        }
        let name = pod_name(ANY, order, order.generation);
        let of_run = container.map(|container| self.run_pod(container, ANY, &name));
        self.try_out(of_run.into_iter().chain(reboots.then(|| self.reboot_pod(ANY, ANY))).collect())
    }

    /// Has the API server look at the pods as a dry run. It gives what `obstacle` does.
    fn try_out(&mut self, pods: Pods) -> Result<Option<String>, String> {
        let mut is_known = true;
        for pod in pods {
            let pod = pod.map_err(|invalid| format!("a setting to be corrected: {invalid}"))?;
            tasks::missing_source(self.pass, &pod).map_or(Ok(()), Err)?;
            is_known &= self.pass.purpose != Purpose::Act
                || tasks::rehearse(self.pass, pod).map_err(|why| format!("its pod to be admitted: {why}"))?;
        }
        Ok((!is_known).then(|| "the dry run of its pod".into()))
    }

    fn awaited_pods(&mut self, order: &Order) -> Option<String> {
        let selector = order.awaited.as_ref()?;
        let Some(workloads) = Workloads::of(self.pass, &self.draft.node.name) else {
            return Some(eviction::LISTING.into());
        };
        let pods = workloads.select(|pod| selector.matches(&pod.labels));
        (!pods.is_empty()).then(|| format!("{} to finish", eviction::describe(self.pass, &pods)))
    }

    /// The change that empties the node, and then marks the order as begun.
    fn begin(&mut self, order: &Order, work: &Work, marks: &Marks) -> Change<'a> {
        let (node, now) = (self.draft.node, self.pass.now);
        let (first, pull) = match work {
            Work::Hold => (Progress::Held, None),
            Work::Test => {
                let pods = (self.crew.tests)(self.pass, self.draft);
                let specs = pods.iter().flatten().map(|pod| &pod.body["spec"]);
                (Progress::Verifying, Pull::of(specs, self.crew.ownership.owners.clone()).map(Rc::new))
            }
            Work::Reboot => (Progress::Rebooting { boot: node.boot_id.clone() }, None),
            Work::Run { container, seconds, reboots } => {
                let pod = pod_name(&node.uid, order, now);
                let pull = self.crew.runner.pull(container, self.crew.ownership.owners.clone());
                let (until, container) = (now.saturating_add(*seconds), identity(container));
                (Progress::Running { pod, until, reboots: *reboots, container }, pull.map(Rc::new))
            }
        };
        let edit = Edit::default().annotation(PROGRESS, marks.with(&order.id, first).text().as_deref());
        let edit = if *work == Work::Test { edit.annotation(WORD, Some("test")) } else { edit };
        let is_idle = |pass: &mut Pass<'a>| Load::on(pass, &node.name).is_some_and(Load::is_idle);
        // A job's pod without a GPU still works on a quarantined node, and is owed its window and its notice.
        let serves_no_job = |pass: &mut Pass<'a>| {
            let (gangs, pods) = (pass.gangs(), Workloads::of(pass, &node.name));
            pods.is_some_and(|pods| pods.select(|pod| gangs.id(pod).is_some()).is_empty()) && is_idle(pass)
        };
        let timing = match work {
            Work::Hold if order.finds_new(node, now) && is_idle(self.pass) => Timing::Joining,
            Work::Hold if Health::of(node).is_quarantined() && serves_no_job(self.pass) => Timing::Down,
            _ => Timing::Planned,
        };
        let (step, obstacle) = match self.obstacle(order, work) {
            Ok(obstacle) => {
                (Step::Write { edit, delete: Vec::new(), awaits: "its maintenance to begin".into() }, obstacle)
            }
            Err(what) => (Step::Hold(what), None),
        };
        Change {
            step,
            order: disruption::Order::AfterVerdict,
            timing,
            obstacle,
            pull,
            not_before: order.not_before,
            // A hold is never done, and so keeps its place in each round of a forecast.
            result: (self.pass.purpose == Purpose::Preview).then(|| match work {
                Work::Hold => Edit::default(),
                _ => Edit::default().annotation(PROGRESS, marks.with(&order.id, Progress::Done).text().as_deref()),
            }),
            ..change(&order.id, Some(order))
        }
    }

    /// What an order that has begun asks of the queue.
    fn go_on(&mut self, id: &str, order: Option<&Order>, progress: &Progress) -> Option<Next<'a>> {
        let name = order.map_or("its maintenance", |order| &order.purpose);
        Some(match progress {
            Progress::Rebooting { boot } => {
                let mut change = change(id, order);
                // The record has the name of an order that has gone.
                if let (None, Some(state)) = (order, self.draft.disruption(self.crew.vendor)) {
                    change.purpose.clone_from(&state.purpose);
                }
                Change { step: Step::Reboot(self.reboot_pod(&self.draft.node.name, boot)), ..change }.into()
            }
            _ if !self.has_node() => return None,
            Progress::Held => Next::Lent(Phase::Held, Wait::asked(Asked::Maintenance, format!("{name} to end"))),
            Progress::Running { pod, .. } => {
                let trouble = self.pass.snapshot.pods.get(pod).and_then(tasks::unstartable);
                let what = trouble.map_or("end".into(), |what| format!("start: {what}"));
                Next::Lent(Phase::Run, format!("the pod {pod} of {name} to {what}").into())
            }
            Progress::Failed { why, .. } => Next::Failed(why.clone()),
            Progress::Verifying | Progress::Done => return None,
        })
    }

    fn unverified(&self) -> Option<Next<'a>> {
        let state = self.draft.disruption(self.crew.vendor).filter(|_| self.has_node())?;
        let worse = Verdict::shortfall(self.draft, state, self.pass.now);
        // A job that landed now would be evicted once the fault is believed. Its detector's own time bounds this wait.
        let suspect = || Health::of(self.draft.node).faults.into_iter().find(|fault| !fault.is_believed());
        let (what, seconds) = match worse {
            Some(what) => (what, RECOVERY_SECONDS),
            None => (format!("this to clear or to last: {}", suspect()?.evidence), 0),
        };
        Some(Next::Verify { what, seconds, restart: Vec::new() })
    }
}

fn identity(container: &TaskContainer) -> String {
    let env = Vec::from_iter(container.env.iter().map(|variable| (&variable.name, &variable.value)));
    fingerprint(&serde_json::json!([container.image, container.command, container.args, env]).to_string())
}

/// `serial` tells the pod from the order's earlier ones on that node.
fn pod_name(node: &str, order: &Order, serial: i64) -> String {
    format!("{POD_PREFIX}{}", fingerprint(&format!("{node}/{}/{serial}", order.id)))
}

fn change<'a>(id: &str, order: Option<&Order>) -> Change<'a> {
    let terms = order.map(|order| order.terms).unwrap_or_default();
    let purpose = order.map_or("its maintenance", |order| &order.purpose);
    Change {
        purpose: purpose.into(),
        id: order.map_or(id.into(), Order::change_id),
        mandate: terms.mandate,
        clear: terms.clear,
        on_jobs: terms.on_jobs,
        notice: Some(Notice::new(Reason::Maintenance, CAUSE.name, purpose)),
        ..Change::default()
    }
}

pub fn request<'a>(
    pass: &mut Pass<'a>,
    queue: &mut Queue<'a>,
    orders: &Orders<'a>,
    crew: &Crew,
    draft: &mut Draft<'a>,
) {
    let (stored, vendor) = (Marks::of(draft), crew.vendor);
    // A preview shows what an order will cost once its time has come.
    let due = orders.due_on(draft, if pass.purpose == Purpose::Preview { i64::MAX } else { pass.now });
    if stored.0.is_empty() && due.is_empty() && !draft.is_being_disrupted() {
        return orders.remind(draft, &stored);
    }
    let (mut visit, mut marks) = (Visit { pass, crew, draft }, Marks::default());
    for (id, progress) in stored.0 {
        // An order that cannot be seen has not ended.
        let next = if orders.are_known { visit.follow(orders.get(&id), progress) } else { Some(progress) };
        marks.0.extend(next.map(|next| (id, next)));
    }
    for (order, _) in
        due.iter().filter(|(order, work)| **work != Work::Hold && order.has_passed(&visit.draft.node.name))
    {
        marks.0.entry(order.id.clone()).or_insert(Progress::Done);
    }
    let mut waiting: Vec<_> = due.into_iter().filter(|(order, _)| !marks.0.contains_key(&order.id)).collect();
    if let Some((first, _)) = waiting.iter().find(|(order, work)| **work == Work::Hold && order.awaited.is_none())
        && (visit.is_held_enough(first, &marks, orders) || visit.is_out_of_service(first))
    {
        admission::hold_at_once(visit.draft, vendor, CAUSE, &first.purpose, visit.pass.now);
        let clear = first.terms.clear;
        let holds = waiting.extract_if(.., |(order, work)| **work == Work::Hold && order.terms.clear <= clear);
        marks.0.extend(holds.map(|(order, _)| (order.id.clone(), Progress::Held)));
    }
    visit.draft.set_annotation(PROGRESS, marks.text().as_deref());
    orders.remind(visit.draft, &marks);

    let begun = marks.0.iter().filter_map(|(id, progress)| visit.go_on(id, orders.get(id), progress));
    let mut requests: Vec<_> = begun.collect();
    // A node takes one order at a time, and the next in the same turn.
    if let (Some((order, work)), []) = (waiting.first(), &requests[..]) {
        requests.push(visit.begin(order, work, &marks).into());
    }
    requests.extend(visit.unverified());
    if marks.0.values().any(|progress| matches!(progress, Progress::Failed { .. })) {
        queue.hold(visit.draft, vendor, || "the failure of its maintenance to be resolved".into());
    }
    requests.into_iter().for_each(|next| queue.request(visit.draft, vendor, CAUSE, next));
}
