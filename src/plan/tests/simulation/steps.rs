//! What can happen to a simulated fleet.

use std::collections::BTreeMap;

use lab::host::Pace;
use proptest::prelude::*;
use serde_json::{Value, json};

use super::fleet::Edit;
use super::{GPUS, NOTICE, Simulation};
use crate::model::{Key, Kind, keys};
use crate::plan::node::mirror;
use crate::plan::tests::world::{BAD, HALF, MISSING, NEW, OLD, PROTECTED};

pub const DRAINING: &str = "karpenter.sh/disrupted";

const ACTIONS: [&str; 3] = ["Hold", "Reboot", "Run"];

/// What keeps planned work from starting.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Hold {
    None,
    Pause,
    ClosedWindow,
}

/// What becomes of the last write of a plan.
#[derive(Clone, Copy, Debug)]
pub enum Fault {
    None,
    Crash,
    AnswerLost,
    RequestLost,
}

/// A number stands for a node, unless a step says otherwise.
#[derive(Clone, Debug)]
pub enum Step {
    /// Plans, and makes at most this many writes.
    Operate(usize, Fault),
    /// Lets everything run for some rounds, with one watch standing still.
    Run(usize, Option<Kind>),
    /// Shows the operator some events of one watch.
    Deliver(usize, usize),
    Relist(usize),
    Kubelets,
    DaemonSets,
    StartJobs,
    EndJob(usize),
    PassTime,
    /// Whether a disruption budget protects every workload.
    Protect(bool),
    /// Ends the node's job, and starts a protected one if the node can take it.
    ProtectedJob(usize),
    Hold(Hold),
    /// What a detector says of the node. A reboot may or may not cure it.
    Detect(usize, &'static str),
    /// A GPU goes in a reboot, so that the kubelet never knows of it.
    LoseGpu(usize),
    /// No driver starts on the node any more, and its job ends.
    Break(usize),
    Cordon(usize),
    /// Another tool lifts the node's fence, and the operator sees that before a job lands.
    LiftFence(usize),
    /// Karpenter takes the node, or lets it go again.
    Drain(usize, bool),
    /// NFD's labels vanish from every node, or come back.
    Discovery(bool),
    Edit(Edit),
    /// Each resource is replaced by a manifest without the operator's annotations.
    ReplaceResources,
    Tier(usize, bool),
    Reboot(usize),
    /// The node is deleted with its pods, and comes back new.
    Replace(usize),
    /// An admin has the node tried again, if it has failed.
    Retry(usize),
    /// A maintenance with this action is ordered for the node and the next, or the one with that action is deleted.
    Maintain(usize, &'static str, bool),
    /// The steps that pods take to start and to stop.
    Pace(u32, u32),
}

pub fn steps() -> impl Strategy<Value = Step> {
    use prop::sample::select;
    let fault = select(vec![Fault::None, Fault::Crash, Fault::AnswerLost, Fault::RequestLost]);
    let watch = select(
        [&[Kind::Node, Kind::Pod, Kind::DaemonSet, Kind::Module, Kind::NodeModulesConfig][..], &Kind::OURS].concat(),
    );
    let (node, flag) = (|| 0..30_usize, any::<bool>);
    let on_node: Vec<fn(usize) -> Step> = vec![
        Step::Reboot,
        Step::Replace,
        Step::Retry,
        Step::Cordon,
        Step::ProtectedJob,
        Step::EndJob,
        Step::LoseGpu,
        Step::Break,
        Step::LiftFence,
        Step::LiftFence,
    ];
    let edits: Vec<fn(bool) -> Edit> = vec![Edit::Setting, Edit::Mode, Edit::Membership];
    prop_oneof![
        12 => (1..4_usize, fault).prop_map(|(writes, fault)| Step::Operate(writes, fault)),
        8 => (1..8_usize, prop::option::of(watch)).prop_map(|(rounds, behind)| Step::Run(rounds, behind)),
        6 => (0..64_usize, 1..5_usize).prop_map(|(stream, count)| Step::Deliver(stream, count)),
        1 => (0..64_usize).prop_map(Step::Relist),
        6 => select(vec![Step::Kubelets, Step::DaemonSets, Step::StartJobs]),
        2 => select(vec![Step::PassTime, Step::PassTime, Step::ReplaceResources]),
        6 => (select(on_node), node()).prop_map(|(step, node)| step(node)),
        2 => (node(), select(ACTIONS.to_vec()), prop::bool::weighted(0.7))
            .prop_map(|(node, action, is_ordered)| Step::Maintain(node, action, is_ordered)),
        1 => (0..3_u32, 0..3_u32).prop_map(|(start, stop)| Step::Pace(start, stop)),
        1 => prop::bool::weighted(0.3).prop_map(Step::Protect),
        1 => prop_oneof![flag().prop_map(Step::Discovery), any::<u8>().prop_map(Edit::Harmless).prop_map(Step::Edit)],
        1 => (node(), select(vec!["True", "True", "False", "Unknown"])).prop_map(|(node, status)| Step::Detect(node, status)),
        1 => select(vec![Hold::None, Hold::None, Hold::Pause, Hold::ClosedWindow]).prop_map(Step::Hold),
        3 => select(vec![OLD, NEW, NEW, BAD, HALF, MISSING]).prop_map(Edit::Version).prop_map(Step::Edit),
        2 => (select(edits), flag()).prop_map(|(edit, value)| Step::Edit(edit(value))),
        1 => (node(), flag(), flag()).prop_map(|(node, is_tier, value)| if is_tier { Step::Tier(node, value) } else { Step::Drain(node, value) }),
    ]
}

impl Simulation {
    pub(super) fn take(&mut self, step: Step) {
        let streams: Vec<_> = self.world.unseen.keys().cloned().collect();
        match step {
            Step::Operate(writes, fault) => self.operate(writes, fault),
            Step::Run(rounds, behind) => (0..rounds).for_each(|_| self.round(behind)),
            Step::Deliver(stream, count) => self.world.deliver(&streams[stream % streams.len()], count),
            Step::Relist(stream) => self.world.relist(streams[stream % streams.len()].clone()),
            Step::Kubelets => self.world.run_kubelets(),
            Step::DaemonSets => {
                self.world.run_daemon_sets();
                self.world.run_kmm();
            }
            Step::StartJobs => self.start_jobs(),
            Step::EndJob(index) => self.end_job(index),
            Step::PassTime => self.world.now += 400,
            Step::Protect(protected) => self.world.protected = protected,
            Step::ProtectedJob(index) => {
                self.end_job(index);
                self.start_job(&self.node(index), json!({PROTECTED: "true"}));
            }
            Step::Detect(index, status) => {
                let node = self.node(index);
                self.accused.extend((status == "True").then(|| node.clone()));
                self.world.set_condition(&node, json!({"type": "Fault", "status": status}));
            }
            Step::LoseGpu(index) => {
                self.harm(index);
                self.world.reboot(&self.node(index));
                self.world.gpus.insert(self.node(index), GPUS - 1);
            }
            Step::Break(index) => {
                self.harm(index);
                self.world.stuck.insert(format!("driver-{}", self.node(index)));
                self.world.run_kubelets();
                self.world.run_kmm();
                self.world.catch_up();
            }
            Step::Hold(hold) => self.set_hold(hold),
            Step::Cordon(index) => {
                let node = self.node(index);
                // Cordoning a cordoned node changes nothing that anyone could see.
                if !self.world.cordoned().contains(&node.as_str()) {
                    self.world.patch(Kind::Node, &node, json!({"spec": {"unschedulable": true}}));
                    self.cordoned_by_admin.insert(node);
                }
            }
            Step::LiftFence(index) => self.lift_fence(index),
            Step::Drain(index, is_taken) => self.set_taint(&self.node(index), DRAINING, is_taken),
            Step::Discovery(present) => (0..self.nodes.len()).for_each(|index| {
                let all = self.nodes[index]["metadata"]["labels"].as_object().into_iter().flatten();
                let of_nfd = all.filter(|(key, _)| key.starts_with(keys::NFD_PREFIX));
                let labels: BTreeMap<_, _> = of_nfd.map(|(key, value)| (key, present.then_some(value))).collect();
                self.world.patch(Kind::Node, &self.node(index), json!({"metadata": {"labels": labels}}));
            }),
            Step::Reboot(index) => self.world.reboot(&self.node(index)),
            Step::Replace(index) => self.replace(index),
            Step::Retry(index) => {
                if let Some(state) = self.disruption(&self.node(index)).filter(|state| state.phase.has_failed()) {
                    let (key, value) = mirror::retry_label(state.vendor);
                    self.world.patch(Kind::Node, &self.node(index), json!({"metadata": {"labels": {key: value}}}));
                }
            }
            Step::Maintain(_, action, false) => self.world.remove(Kind::Maintenance, &action.to_lowercase()),
            Step::Maintain(index, action, true) => {
                let mut spec = json!({"action": action, "nodes": [self.node(index), self.node(index + 1)]});
                if action == "Run" {
                    (spec["container"], spec["reboot"]) = (json!({"image": "registry.example/patch:1"}), json!(true));
                }
                self.world.patch(Kind::Maintenance, &action.to_lowercase(), json!({"spec": spec}));
            }
            Step::Pace(start, stop) => self.world.pace = Pace { start, stop },
            Step::Edit(edit) => {
                self.pools += usize::from(matches!(edit, Edit::Mode(_) | Edit::Membership(_)));
                self.fleet.edit(&mut self.world, edit);
            }
            Step::ReplaceResources => self.replace_resources(),
            Step::Tier(index, gold) => {
                let labels = json!({"metadata": {"labels": {"tier": gold.then_some("gold")}}});
                self.world.patch(Kind::Node, &self.node(index), labels);
            }
        }
        let cordoned = self.world.cordoned();
        assert!(
            self.cordoned_by_admin.iter().all(|node| cordoned.contains(&node.as_str())),
            "an admin's cordon was lifted"
        );
    }

    fn end_job(&mut self, index: usize) {
        self.world.remove(Kind::Pod, &format!("default/train-{}", self.node(index)));
    }

    /// Notes a fault of the machine's own, which ends its job.
    fn harm(&mut self, index: usize) {
        self.end_job(index);
        self.accused.insert(self.node(index));
    }

    fn set_taint(&mut self, node: &str, key: &str, is_set: bool) {
        let others =
            crate::json::items(&self.world.get(Kind::Node, node)["spec"]["taints"]).filter(|taint| taint["key"] != key);
        let taints: Vec<_> =
            others.cloned().chain(is_set.then(|| json!({"key": key, "effect": "NoSchedule"}))).collect();
        self.world.patch(Kind::Node, node, json!({"spec": {"taints": taints}}));
    }

    fn lift_fence(&mut self, index: usize) {
        let mut disrupted = self.world.names(Kind::Node);
        disrupted.retain(|node| self.disruption(node).is_some());
        let Some(node) = disrupted.get(index % disrupted.len().max(1)) else { return };
        self.cordoned_by_admin.remove(node);
        self.world.patch(Kind::Node, node, json!({"spec": {"unschedulable": null}}));
        self.set_taint(node, keys::amd::UPGRADE_TAINT, false);
        for _ in 0..2 {
            self.world.catch_up();
            self.operate(usize::MAX, Fault::None);
        }
        self.check_fence(node);
    }

    fn our_resources(&self) -> Vec<Key> {
        self.world.objects.keys().filter(|key| Kind::OURS.contains(&key.kind)).cloned().collect()
    }

    fn replace_resources(&mut self) {
        // The copy of a record follows one plan behind.
        for _ in 0..3 {
            self.world.catch_up();
            self.operate(usize::MAX, Fault::None);
        }
        let mut before = Vec::new();
        for Key { kind, name } in self.our_resources() {
            let mut resource = self.world.get(kind, &name).clone();
            before.push(resource["metadata"]["annotations"].take());
            self.world.put(kind, &name, resource);
        }
        self.world.catch_up();
        self.operate(usize::MAX, Fault::None);
        for (key, annotations) in self.our_resources().iter().zip(before) {
            self.check_rollbacks(key, &annotations);
        }
    }

    fn set_hold(&mut self, hold: Hold) {
        let disruption = json!({
            "maxUnavailable": self.fleet.unavailable,
            "paused": hold == Hold::Pause,
            "windows": (hold == Hold::ClosedWindow).then(|| json!([{"schedule": "0 0 1 12 *", "duration": "1h"}])),
            "groupBy": self.fleet.has_racks.then_some("rack"),
            "notice": self.fleet.has_notice.then(|| format!("{NOTICE}s")),
            "evictAfter": self.fleet.is_patient.then_some("90s"),
            "protectedJobs": {"fence": self.fleet.fences_protected_nodes},
        });
        let when = ["Upgrade", "Repair", "Maintenance"];
        let test =
            json!({"name": "burn", "when": when, "every": "10m", "timeout": "100h", "container": {"image": "burn:1"}});
        let tests = self.fleet.has_tests.then_some([test]);
        let health = json!({"action": "Repair", "maxUnhealthy": 2, "conditions": [{"type": "Fault"}], "tests": tests});
        for Key { kind, name } in self.our_resources().into_iter().filter(|key| key.kind != Kind::NvidiaDriver) {
            self.world.patch(kind, &name, json!({"spec": {"disruption": disruption, "health": health}}));
        }
    }

    fn replace(&mut self, index: usize) {
        let node = self.node(index);
        let is_there = |pod: &Value| pod["spec"]["nodeName"] == node || pod["metadata"]["annotations"]["node"] == node;
        let pods: Vec<_> =
            self.world.objects.iter().filter(|(_, pod)| is_there(pod)).map(|(key, _)| key.clone()).collect();
        pods.into_iter().for_each(|pod| self.world.remove(pod.kind, &pod.name));
        [Kind::Node, Kind::NodeModulesConfig].into_iter().for_each(|kind| self.world.remove(kind, &node));
        self.world.hosts.remove(&node);
        self.world.gpus.insert(node.clone(), GPUS);
        self.cordoned_by_admin.remove(&node);
        self.admitted.remove(&node);
        self.replaced.insert(node.clone());
        let mut manifest = self.nodes[index % self.nodes.len()].clone();
        manifest["status"]["allocatable"] = json!({});
        self.world.put(Kind::Node, &node, manifest);
    }
}
