//! The inputs and the growing result of one plan.

use std::collections::{BTreeSet, HashMap};
use std::rc::Rc;

use super::jobs::gangs::Gangs;
use super::jobs::notices::Notices;
use super::node::Draft;
use super::objects::{self, Kept};
use super::status::{self, Place, Reason, Report, Verdict};
use super::{Plan, Purpose};
use crate::model::{Action, Change, Key, Kind};
use crate::operands::Settings;
use crate::snapshot::{GpuUsers, Job, Node, OperandPod, Protection, Resource, Snapshot, WatchFault};

const USUAL_OPERANDS: usize = 8;

pub struct Pass<'a> {
    pub purpose: Purpose,
    pub snapshot: &'a Snapshot,
    pub settings: &'a Settings,
    pub now: i64,
    pub plan: Plan,
    /// What must not be pruned from the resource that is being planned.
    pub kept: Kept,
    /// Nodes with a fault of their own, which is reported once and not for each component.
    pub reported_nodes: BTreeSet<String>,
    /// The names of the task pods that are wanted.
    pub tasks: BTreeSet<String>,
    /// Only in a preview: the UIDs of the workloads that would have gone by now.
    pub departed: BTreeSet<String>,
    pub gpu_users: Rc<GpuUsers<'a>>,
    pub notices: Notices<'a>,
    /// This and `jobs` are filled when they are first asked for.
    gangs: Option<Rc<Gangs<'a>>>,
    /// Each node's jobs, by `namespace/name`.
    jobs: Option<HashMap<&'a str, Vec<(&'a str, &'a Job)>>>,
}

impl<'a> Pass<'a> {
    pub fn new(purpose: Purpose, snapshot: &'a Snapshot, settings: &'a Settings, now: i64) -> Self {
        Self {
            purpose,
            snapshot,
            settings,
            now,
            plan: Plan::default(),
            kept: Kept::default(),
            reported_nodes: BTreeSet::new(),
            tasks: BTreeSet::new(),
            departed: BTreeSet::new(),
            gpu_users: Rc::new(GpuUsers::of(snapshot)),
            notices: Notices::default(),
            gangs: None,
            jobs: None,
        }
    }

    /// The node's pods that may use a GPU or are protected, once all nodes' have been listed. The list may be a little
    /// behind, so it can show that a node is busy, but never that it is idle.
    pub fn jobs_on(&mut self, node: &str) -> Option<Vec<(&'a str, &'a Job)>> {
        self.plan.watch_jobs = true;
        let (all, nodes) = (self.snapshot.jobs.as_ref()?, &self.snapshot.nodes);
        // A shortened plan has few of the nodes, and the index of all would take most of its time.
        let is_indexed = |node: &str| node.is_empty() || nodes.get(node).is_some();
        if !is_indexed(node) {
            return Some(all.with_keys().filter(|(_, job)| *job.pod.node == *node).collect());
        }
        let by_node = self.jobs.get_or_insert_with(|| {
            let mut by_node = HashMap::<_, Vec<_>>::new();
            let jobs = all.with_keys().filter(|(_, job)| is_indexed(&job.pod.node));
            jobs.for_each(|(path, job)| by_node.entry(&*job.pod.node).or_default().push((path, job)));
            by_node
        });
        Some(by_node.get(node).cloned().unwrap_or_default())
    }

    pub fn gangs(&mut self) -> Rc<Gangs<'a>> {
        Rc::clone(self.gangs.get_or_insert_with(|| Rc::new(Gangs::of(self.snapshot, &self.gpu_users))))
    }

    /// Whether a pod's protection still holds. The operator will wake when it ends.
    pub fn is_protected(&mut self, protection: Protection) -> bool {
        if let Protection::Until(end) = protection {
            self.has_come(end);
        }
        protection.holds_at(self.now)
    }

    /// Whether `deadline` has come. If not, the operator will wake when it does.
    pub fn has_come(&mut self, deadline: i64) -> bool {
        if deadline > self.now {
            self.plan.wake_at = Some(self.plan.wake_at.map_or(deadline, |earlier| earlier.min(deadline)));
        }
        deadline <= self.now
    }

    /// Whether a step has taken `seconds`, where 0 means no limit. `clock` is the annotation with its start.
    pub fn timed_out(&mut self, draft: &mut Draft, clock: &str, seconds: i64) -> bool {
        seconds > 0 && self.has_come(draft.since(clock, self.now).saturating_add(seconds))
    }

    /// A new report, with a blocker for each kind that `matters` and cannot be watched.
    pub fn report(&self, matters: impl Fn(Kind) -> bool) -> Report {
        let mut report = Report::new(self.purpose);
        for (kind, (fault, answer)) in self.snapshot.unseen.iter().filter(|(kind, _)| matters(**kind)) {
            let reason = if *fault == WatchFault::Failing { Reason::WatchFailing } else { Reason::Forbidden };
            report.block(reason, Place::default(), || format!("the operator cannot watch the kind {kind}: {answer}"));
        }
        report
    }

    /// Whether `kinds` and the kinds that every plan needs are all watched. Otherwise a missing object could not be
    /// told from an unseen one.
    pub fn can_see(&self, kinds: &[Kind]) -> bool {
        let always = [Kind::Node, Kind::Pod, Kind::DaemonSet, Kind::ConfigMap];
        !always.iter().chain(kinds).any(|kind| self.snapshot.unseen.contains_key(kind))
    }

    pub fn drafts(&self, wanted: impl Fn(&Node) -> bool) -> Vec<Draft<'a>> {
        let snapshot = self.snapshot;
        let nodes: Vec<_> = snapshot.nodes.with_versions().filter(|(_, node)| wanted(node)).collect();
        if nodes.is_empty() {
            return Vec::new();
        }
        let mut pods: HashMap<&str, Vec<_>> = HashMap::with_capacity(nodes.len());
        for pod in snapshot.pods.values().filter(|pod| pod.is_operand()) {
            pods.entry(&pod.node).or_insert_with(|| Vec::with_capacity(USUAL_OPERANDS)).push(pod);
        }
        let draft = |(version, node): (u64, &'a Node)| {
            Draft::new(node, version, pods.remove(node.name.as_str()).unwrap_or_default(), self.now)
        };
        nodes.into_iter().map(draft).collect()
    }

    /// Reports that the node's last write failed, if it needs one still.
    pub fn report_write(&self, draft: &Draft, report: &mut Report) {
        if draft.is_changed() && !self.snapshot.rejections.is_empty() {
            let name = &draft.node.name;
            objects::report_rejection(self, &Key::new(Kind::Node, name), Place::node("", name), report);
        }
    }

    /// Plans to delete one of our own pods, and returns its key.
    pub fn delete_pod(&mut self, pod: &OperandPod, reason: &str) -> Key {
        let key = Key::new(Kind::Pod, format!("{}/{}", self.settings.namespace, pod.name));
        self.plan.actions.push(Action::new(key.clone(), Change::Delete { uid: pod.uid.clone() }, reason));
        key
    }

    /// Gives a resource its status.
    pub fn conclude<S>(&mut self, kind: Kind, resource: &Resource<S>, verdict: &Verdict, report: &Report) {
        let (key, plan) = (resource.key(kind), &mut self.plan);
        let status = status::compose(kind, resource, verdict, report, &self.settings.namespace, self.now);
        plan.statuses.extend(status::update(kind, resource, verdict, &status));
        plan.figures.blockers.extend(report.counts().map(|(reason, count)| (key.clone(), reason, count)));
        plan.figures.degraded_nodes += report.degraded_nodes.len();
        plan.figures.unchecked_nodes += report.unchecked_count;
        plan.unchecked.extend((kind != Kind::NvidiaDriver && !report.has_checked_health).then(|| key.clone()));
        plan.figures.nodes_in_progress.extend(report.in_progress.iter().cloned());
        plan.missing.extend(report.missing.iter().cloned());
        plan.singled_out.extend(report.singled_out.iter().cloned());
        plan.verdicts.push((key, status));
    }

    /// Whether the plan has a write to this object already.
    pub fn writes(&self, key: &Key) -> bool {
        self.plan.actions.iter().any(|action| action.key == *key)
    }

    /// Goes on with a plan that was made from part of the snapshot.
    pub fn resuming(self, plan: Plan) -> Self {
        Self { plan, ..self }
    }

    pub fn finish(self) -> Plan {
        let Self { snapshot, mut plan, .. } = self;
        // Several rules can have cause to delete one pod.
        let mut deleted = BTreeSet::new();
        plan.actions
            .retain(|action| !matches!(action.change, Change::Delete { .. }) || deleted.insert(action.key.clone()));
        plan.actions.sort_by_key(Action::stage);
        let written = plan.actions.iter().filter_map(|Action { key, .. }| match key.kind {
            Kind::Node => Some(key.name.clone()),
            Kind::Pod => Some(snapshot.pods.get(key.name.rsplit('/').next()?)?.node.to_string()),
            _ => None,
        });
        plan.singled_out.extend(written.chain(plan.watch_workloads.iter().cloned()));
        plan
    }
}
