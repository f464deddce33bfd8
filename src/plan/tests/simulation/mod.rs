//! Random fleets of both vendors, with every cause, faults and arriving jobs.
//!
//! The model itself checks that no driver, guarded operand or MIG layout changes and no task runs under a GPU pod, that no protected pod
//! is evicted, and that no node has two drivers. `invariants` checks each write against what the model knows of each
//! machine. In the end the status must be true, the fleet must converge, and the operator must fall silent.

mod fleet;
mod invariants;
mod steps;

use std::collections::{BTreeMap, BTreeSet};

use proptest::prelude::*;
use serde_json::{Value, json};

use self::fleet::{Edit, Fleet, fleets};
use self::invariants::Admitted;
use self::steps::{Fault, Hold, Step, steps};
use super::world::{NEW, OLD, PROTECTED, Stream, World, merge};
use crate::model::{Kind, keys};
use crate::plan::node::{Disruption, Record};
use crate::snapshot::Outcome;

const GPUS: u8 = 8;
const NOTICE: i64 = 60;

struct Simulation {
    fleet: Fleet,
    /// The nodes as they were at first, in the order of their names.
    nodes: Vec<Value>,
    world: World,
    cordoned_by_admin: BTreeSet<String>,
    /// The nodes that a detector has ever called sick, or that have ever lacked a GPU.
    accused: BTreeSet<String>,
    replaced: BTreeSet<String>,
    admitted: BTreeMap<String, Admitted>,
    /// The nodes from which a job has been evicted.
    emptied: BTreeSet<String>,
    /// How many of NVIDIA's driver pools there have been.
    pools: usize,
}

impl Simulation {
    fn new(fleet: Fleet) -> Self {
        let (nodes, mut world) = fleet.build();
        world.gpus = world.names(Kind::Node).into_iter().map(|node| (node, GPUS)).collect();
        let (cordoned_by_admin, accused, replaced, admitted, emptied) = Default::default();
        let world = world.with_workloads();
        let mut simulation =
            Self { fleet, nodes, world, cordoned_by_admin, accused, replaced, admitted, emptied, pools: 1 };
        for node in simulation.world.names(Kind::Node) {
            let labels = json!({keys::jobs::JOB: simulation.gang_on(&node)});
            simulation.world.patch(
                Kind::Pod,
                &format!("default/train-{node}"),
                json!({"metadata": {"labels": labels}}),
            );
        }
        simulation.take(Step::Hold(Hold::None));
        for (index, _) in simulation.fleet.nodes.clone().into_iter().enumerate().filter(|(_, node)| node.is_cordoned) {
            simulation.take(Step::Cordon(index));
        }
        simulation.world.catch_up();
        simulation
    }

    fn node(&self, index: usize) -> String {
        self.world.names(Kind::Node).swap_remove(index % self.nodes.len())
    }

    fn record(&self, node: &str) -> Record {
        let text = self.world.get(Kind::Node, node)["metadata"]["annotations"][keys::DISRUPTION].as_str();
        text.map(Record::parse).unwrap_or_default()
    }

    fn disruption(&self, node: &str) -> Option<Box<Disruption>> {
        self.record(node).disruption
    }

    fn is_open(&self, node: &str) -> bool {
        let spec = &self.world.get(Kind::Node, node)["spec"];
        spec["unschedulable"] != true
            && crate::json::items(&spec["taints"]).all(|taint| taint["effect"] == "PreferNoSchedule")
    }

    fn gang_on(&self, node: &str) -> Option<String> {
        let (vendor, number) = node.split_once('-')?;
        let size = self.fleet.gang_size;
        (size > 1).then(|| format!("{vendor}-{}", number.parse::<usize>().unwrap() / size))
    }

    /// Does what the scheduler would, for a node that is open and whose GPUs work.
    fn start_job(&mut self, node: &str, annotations: Value) {
        let path = format!("default/train-{node}");
        if self.world.get(Kind::Pod, &path).is_null() && self.is_open(node) && self.fleet.can_run_job(&self.world, node)
        {
            self.preempt_tests(node);
            let mut job = lab::workload("", node, 1);
            job["metadata"]["annotations"] = annotations;
            merge(&mut job, &json!({"metadata": {"labels": {keys::jobs::JOB: self.gang_on(node)}}}));
            self.world.put(Kind::Pod, &path, job);
        }
    }

    fn start_jobs(&mut self) {
        self.world.names(Kind::Node).iter().for_each(|node| self.start_job(node, json!({})));
    }

    /// Lets everything take one step, with one watch standing still.
    fn round(&mut self, behind: Option<Kind>) {
        let streams = self.world.unseen.keys().filter(|stream| Some(*stream) != behind.map(Stream::Kind).as_ref());
        for stream in streams.cloned().collect::<Vec<_>>() {
            self.world.deliver(&stream, usize::MAX);
        }
        self.operate(usize::MAX, Fault::None);
        self.world.run_controllers();
        self.start_jobs();
    }

    fn operate(&mut self, writes: usize, fault: Fault) {
        let mut actions = self.world.plan().actions;
        let view = self.view();
        actions.truncate(writes);
        for (index, action) in actions.iter().enumerate() {
            let fault = if index + 1 == actions.len() { fault } else { Fault::None };
            let answer = (!matches!(fault, Fault::RequestLost)).then(|| self.write(action, &view));
            match (fault, answer) {
                (Fault::Crash, _) => self.world.restart(),
                (Fault::None, Some(outcome)) => self.world.snapshot.record(action, &outcome),
                _ => self.world.snapshot.record(action, &Outcome::Unknown("no answer".into())),
            }
        }
    }

    /// Runs checked rounds without new jobs, until nothing changes.
    fn settle(&mut self) {
        let mut quiet = 0;
        for _ in 0..500 + 40 * self.nodes.len() {
            let before = self.world.version;
            self.world.catch_up();
            self.operate(usize::MAX, Fault::None);
            self.world.run_controllers();
            let is_busy = self.world.version != before || self.world.hosts.values().any(|host| host.is_busy);
            quiet = if is_busy { 0 } else { quiet + 1 };
            if quiet == 3 {
                return drop(self.world.reconcile());
            }
        }
        panic!("nothing settles: {:#?}", self.world.reconcile());
    }

    fn pass_time(&mut self, seconds: i64) {
        self.world.now += seconds;
        self.settle();
    }

    /// Ends every fault but the lost GPUs. The admins' cordons could fill the budget, so they are lifted.
    fn calm_down(&mut self) {
        // A machine that breaks while it takes a driver cannot be told from one that the driver breaks, so a person takes
        // that version back and sets it again.
        if !self.world.stuck.is_empty() {
            self.take(Step::Edit(Edit::Version(OLD)));
            (0..5).for_each(|_| self.round(None));
        }
        for step in
            [Step::Edit(Edit::Version(NEW)), Step::Protect(false), Step::Discovery(true), Step::Hold(Hold::None)]
        {
            self.take(step);
        }
        self.take(Step::Maintain(0, "Hold", false));
        self.world.stuck.clear();
        for index in 0..self.nodes.len() {
            [Step::Detect(index, "False"), Step::Drain(index, false)].into_iter().for_each(|step| self.take(step));
        }
        for _ in 0..10 {
            self.round(None);
        }
        for node in std::mem::take(&mut self.cordoned_by_admin) {
            self.world.patch(Kind::Node, &node, json!({"spec": {"unschedulable": null}}));
        }
        // A node whose evictions timed out goes on when its jobs end, and so does a change that evicts none. A heartbeat
        // settles what was in doubt.
        for node in self.world.names(Kind::Node) {
            self.world.patch(Kind::Node, &node, json!({"status": {"heartbeat": self.world.now}}));
            let job = format!("default/train-{node}");
            let has_failed = self.disruption(&node).is_some_and(|state| state.failure.is_some());
            if has_failed || self.world.get(Kind::Pod, &job)["metadata"]["annotations"][PROTECTED] == "true" {
                self.world.remove(Kind::Pod, &job);
                self.world.remove(Kind::Pod, &format!("default/web-{node}"));
            }
        }
        self.pass_time(100);
    }

    /// Does what a person does for a node that kept falling sick, once it is well.
    fn release_the_parked(&mut self) {
        for node in self.world.names(Kind::Node) {
            let annotations = self.world.get(Kind::Node, &node)["metadata"]["annotations"].to_string();
            if annotations.contains("Repeating") {
                assert!(self.accused.contains(&node), "{node} is parked though it was never sick");
                let word = json!({"metadata": {"annotations": {keys::health::WORD: "release"}}});
                self.world.patch(Kind::Node, &node, word);
            }
        }
    }

    fn run(fleet: Fleet, steps: Vec<Step>) {
        let mut simulation = Self::new(fleet);
        steps.into_iter().for_each(|step| simulation.take(step));
        simulation.calm_down();
        simulation.check_status();
        simulation.world.gpus.values_mut().for_each(|gpus| *gpus = GPUS);
        // A manager that was interrupted has left its pause behind, and each pool's canary has to soak.
        for seconds in [100, 300, 300, 300] {
            simulation.release_the_parked();
            simulation.pass_time(seconds);
        }
        // Each notice and each `evictAfter` runs out, and so do the attempts of a repair, which take an hour.
        for _ in 0..15 + 3 * simulation.nodes.len() {
            // An idle node of AMD's shows nothing while it waits for a soak.
            let awaits_soak = |node: &String| {
                let (kind, name) = simulation.fleet.resource_of(node);
                simulation.world.status_of(kind, &name).pending.iter().any(|pending| pending.reason == "Soak")
            };
            let is_waiting = |node: &String| {
                !simulation.record(node).backlog.is_empty() || !simulation.is_open(node) || awaits_soak(node)
            };
            if simulation.world.names(Kind::Node).iter().any(is_waiting) {
                simulation.release_the_parked();
                simulation.pass_time(300);
            }
        }
        for node in simulation.world.names(Kind::Node) {
            simulation.fleet.assert_converged(&simulation.world, &node);
            let found = simulation.world.get(Kind::Node, &node);
            assert!(simulation.is_open(&node) && found["spec"]["taints"][0].is_null(), "{node} is closed or tainted");
            let job = simulation.world.get(Kind::Pod, &format!("default/train-{node}"));
            assert_eq!(job["metadata"]["annotations"][keys::jobs::EVICTION_TIME], Value::Null);
        }
        simulation.check_history();
        simulation.world.restart();
        assert_eq!(simulation.world.reconcile(), []);
    }
}

proptest! {
    #![proptest_config(super::seeded(20))]

    #[test]
    fn in_a_tiny_fleet_no_job_is_surprised_and_all_converges(
        fleet in fleets(2..4),
        steps in prop::collection::vec(steps(), 20..120),
    ) {
        Simulation::run(fleet, steps);
    }

    #[test]
    fn in_a_small_fleet_no_job_is_surprised_and_all_converges(
        fleet in fleets(4..6),
        steps in prop::collection::vec(steps(), 20..120),
    ) {
        Simulation::run(fleet, steps);
    }
}

proptest! {
    #![proptest_config(super::seeded(2))]

    #[test]
    fn in_a_large_fleet_no_job_is_surprised_and_all_converges(
        fleet in fleets(12..31),
        steps in prop::collection::vec(steps(), 60..120),
    ) {
        Simulation::run(fleet, steps);
    }
}
