//! What a rollout costs a fleet whose jobs come and go, in simulated time. `JOB_TRACE` names a trace with the columns
//! of ElasticFlow's; without it a few made-up jobs stand in. `docs/performance.md` has the figures.

use std::collections::{BTreeMap, BTreeSet};

use lab::PodState;
use lab::host::is_driver;
use serde::Deserialize;
use serde_json::{Value, json};

use super::either_vendor::{DAY, HOUR};
use super::world::{NEW, OLD, World, fleet, text};
use crate::json::items;
use crate::model::keys::jobs::JOB;
use crate::model::{Kind, keys};

const GPUS_PER_NODE: i64 = 8;
const PULL: i64 = 120;
const DRIVER_START: i64 = 240;
/// The share of the fleet's GPUs that is busy when the rollout begins.
const BUSY_PERCENT: i64 = 80;
/// While no node is being worked on, jobs begin and end in steps of this many seconds.
const QUIET_STEP: i64 = 600;

#[derive(Clone, Copy, Deserialize)]
struct Entry {
    submission_time: i64,
    duration: i64,
    num_gpu: i64,
}

struct Job {
    entry: Entry,
    /// When it was last placed, and on which nodes. It has none while it waits.
    started: i64,
    nodes: Vec<String>,
}

impl Job {
    fn gpus_per_pod(&self) -> i64 {
        self.entry.num_gpu.min(GPUS_PER_NODE)
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Order {
    /// Node by node, with no steering, as when no job's pods are known to belong together.
    ByNode,
    ByJob,
    Patient,
}

#[derive(Clone, Copy, Debug, Default)]
struct Costs {
    /// The interrupted jobs' GPUs, for each GPU that was busy at the start.
    interruptions: f64,
    /// The work since the last hourly checkpoint.
    gpu_hours_lost: f64,
    gpu_hours_closed: f64,
    hours: f64,
}

struct Fleet {
    world: World,
    order: Order,
    /// By their place in the trace.
    jobs: BTreeMap<usize, Job>,
}

impl Fleet {
    fn end_pods(&mut self, number: usize, job: &mut Job) {
        job.nodes.drain(..).for_each(|node| self.world.remove(Kind::Pod, &format!("default/{number}-{node}")));
    }

    /// Places the waiting jobs as a scheduler does that packs GPUs, and weighs a `PreferNoSchedule` taint above that.
    fn schedule(&mut self) {
        let open = self.world.all(Kind::Node).filter(|node| node["spec"]["unschedulable"] != true);
        let room = |node: &Value| (items(&node["spec"]["taints"]).count(), GPUS_PER_NODE);
        let mut rooms: BTreeMap<_, _> =
            open.map(|node| (text(&node["metadata"]["name"]).to_owned(), room(node))).collect();
        for job in self.jobs.values() {
            job.nodes
                .iter()
                .for_each(|node| _ = rooms.entry(node.clone()).and_modify(|(_, free)| *free -= job.gpus_per_pod()));
        }
        for (number, job) in self.jobs.iter_mut().filter(|(_, job)| job.nodes.is_empty()) {
            let (each, size) = (job.gpus_per_pod(), (job.entry.num_gpu as usize).div_ceil(GPUS_PER_NODE as usize));
            let mut fitting: Vec<_> = rooms.iter_mut().filter(|(_, (_, free))| *free >= each).collect();
            fitting.sort_by_key(|(_, room)| **room);
            for (node, (_, free)) in fitting.get_mut(..size).into_iter().flatten() {
                let mut pod = lab::workload("", node, each as u8);
                if self.order != Order::ByNode {
                    pod["metadata"]["labels"][JOB] = json!(number.to_string());
                }
                self.world.put(Kind::Pod, &format!("default/{number}-{node}"), pod);
                (*free, job.started) = (*free - each, self.world.now);
                job.nodes.push((*node).clone());
            }
        }
    }

    /// Runs the operator and Kubernetes, which take no time. A new driver's pod takes as long as it would.
    fn settle(&mut self) {
        let mut quiet = 0;
        while quiet < 2 {
            let (world, before) = (&self.world, self.world.version);
            let is_new = |pod: &&Value| is_driver(pod) && text(&pod["spec"]["containers"][0]["image"]).contains(NEW);
            let starting = world.all(Kind::Pod).filter(is_new).filter(|pod| world.age(pod) < DRIVER_START);
            let forced = starting.map(|pod| (text(&pod["metadata"]["uid"]).into(), PodState::Initialising)).collect();
            self.world.forced = forced;
            self.world.reconcile();
            self.world.run_controllers();
            quiet = if self.world.version == before { quiet + 1 } else { 0 };
            self.world.focus_on_recent_changes();
        }
    }

    fn roll_out(trace: &[Entry], start: i64, order: Order) -> Costs {
        let running = trace.iter().filter(|job| (0..job.duration).contains(&(start - job.submission_time)));
        let busy: i64 = running.map(|job| job.num_gpu).sum();
        let nodes = fleet((busy * 100 / BUSY_PERCENT / GPUS_PER_NODE + 1) as usize);
        let driver = json!({"version": OLD, "upgradePolicy": {"maxParallelUpgrades": 0, "maxUnavailable": "25%"}});
        let mut fleet = Self { world: World::with_driver(&nodes, driver), order, jobs: BTreeMap::new() };
        (fleet.world.now, fleet.world.pull_seconds) = (start, PULL);
        let disruption =
            json!({"steer": order != Order::ByNode, "evictAfter": (order == Order::Patient).then_some("72h")});
        fleet.world.patch(
            Kind::ClusterPolicy,
            "policy",
            json!({"spec": {"driver": {"version": NEW}, "disruption": disruption}}),
        );
        let (mut costs, mut arriving) = (Costs::default(), trace.iter().copied().enumerate().peekable());
        loop {
            let now = fleet.world.now;
            while let Some((number, entry)) = arriving.next_if(|(_, entry)| entry.submission_time <= now) {
                fleet.jobs.insert(number, Job { entry, started: now, nodes: Vec::new() });
            }
            let ended: Vec<_> =
                fleet.jobs.extract_if(.., |_, job| job.entry.submission_time + job.entry.duration <= now).collect();
            ended.into_iter().for_each(|(number, mut job)| fleet.end_pods(number, &mut job));
            fleet.schedule();
            if now == start {
                fleet.jobs.values_mut().for_each(|job| job.started = job.entry.submission_time);
            }
            fleet.settle();
            let gone = std::mem::take(&mut fleet.world.gone);
            for number in BTreeSet::from_iter(gone.iter().filter_map(|pod| pod.split('-').next()?.parse().ok())) {
                let mut job = fleet.jobs.remove(&number).unwrap();
                costs.interruptions += job.entry.num_gpu as f64 / busy as f64;
                costs.gpu_hours_lost += (job.entry.num_gpu * ((now - job.started) % HOUR)) as f64 / HOUR as f64;
                fleet.end_pods(number, &mut job);
                fleet.jobs.insert(number, job);
            }
            fleet.world.events.clear();
            if fleet.world.states().iter().all(|state| *state == "upgrade-done") {
                return Costs { hours: (now - start) as f64 / HOUR as f64, ..costs };
            }
            let closed = fleet.world.cordoned().len() as i64;
            let is_pulling = fleet.world.all(Kind::Pod).any(|pod| pod["metadata"]["labels"][keys::TASK] == "pull");
            let step = if closed > 0 || is_pulling { PULL } else { QUIET_STEP };
            costs.gpu_hours_closed += (closed * GPUS_PER_NODE * step) as f64 / HOUR as f64;
            (fleet.world.now, fleet.world.focus) =
                (now + step, fleet.world.focus.take().filter(|_| step == QUIET_STEP));
        }
    }
}

/// Jobs that all end within five hours of the first day's end.
fn made_up() -> Vec<Entry> {
    let sizes = [24, 16, 16, 8, 4, 2, 1, 1, 4, 2].into_iter().zip(0_i64..);
    let entry =
        |(num_gpu, place)| Entry { submission_time: DAY - 5000 + 700 * place, duration: 14_000 - 900 * place, num_gpu };
    sizes.map(entry).collect()
}

#[test]
fn taking_a_jobs_nodes_together_interrupts_it_once_and_patience_spares_it() {
    let (mut trace, days): (Vec<Entry>, Vec<i64>) = match std::env::var("JOB_TRACE") {
        Ok(path) => (
            csv::Reader::from_path(path).unwrap().deserialize().map(Result::unwrap).collect(),
            (10..=50).step_by(5).collect(),
        ),
        Err(_) => (made_up(), vec![1]),
    };
    trace.sort_by_key(|entry| entry.submission_time);
    let [by_node, by_job, patient] = [Order::ByNode, Order::ByJob, Order::Patient].map(|order| {
        let all: Vec<_> = days.iter().map(|day| Fleet::roll_out(&trace, day * DAY, order)).collect();
        let mean = |of: fn(&Costs) -> f64| all.iter().map(of).sum::<f64>() / all.len() as f64;
        let costs = Costs {
            interruptions: mean(|costs| costs.interruptions),
            gpu_hours_lost: mean(|costs| costs.gpu_hours_lost),
            gpu_hours_closed: mean(|costs| costs.gpu_hours_closed),
            hours: mean(|costs| costs.hours),
        };
        println!("{order:?}: {costs:.2?}");
        costs.interruptions
    });
    assert!(by_node > by_job && by_job <= 1.1 && patient <= 0.3, "{by_node}, {by_job}, {patient}");
}
