//! What a rollout costs a busy fleet, in simulated time. `NODES=200 cargo test --lib rollout_costs -- --nocapture` gives
//! the figures of `docs/performance.md`.

use std::collections::{BTreeMap, BTreeSet};

use lab::PodState;
use lab::host::is_driver;
use serde_json::json;

use super::world::{MISSING, NEW, OLD, World, fleet, text};
use crate::model::{Kind, keys};

const STEP: i64 = 120;
const PULL: i64 = 120;
const DRIVER_START: i64 = 240;
const BUSY_PERCENT: usize = 70;
/// A job's length in minutes, its GPUs, and whether it is protected. Each entry is equally common.
const JOBS: [(i64, u8, bool); 10] = [
    (10, 1, false),
    (10, 1, false),
    (20, 2, false),
    (30, 1, false),
    (60, 2, false),
    (60, 4, false),
    (240, 4, false),
    (480, 8, false),
    (1440, 8, false),
    (10_080, 8, true),
];

#[derive(Clone, Copy)]
struct Job {
    started: i64,
    ends: i64,
    gpus: u8,
    is_protected: bool,
}

#[derive(Debug, Default)]
struct Costs {
    evicted: usize,
    protected_evicted: usize,
    /// The work that the evicted jobs had done, as if they kept no checkpoints.
    gpu_hours_lost: f64,
    upgraded: usize,
    minutes_out_of_service_each: f64,
    /// How long the rollout takes until it is done, or waits only for protected jobs or for a person.
    minutes: i64,
}

struct Fleet {
    world: World,
    /// By node.
    jobs: BTreeMap<String, Job>,
    random: u64,
    /// Whether the rollout orders nodes by harm, pulls first and honours protection. If not, nodes go by name.
    is_careful: bool,
}

impl Fleet {
    fn below(&mut self, limit: usize) -> usize {
        super::below(&mut self.random, limit)
    }

    /// Starts jobs until `BUSY_PERCENT` of the nodes have one. With `is_first`, they are already partway through.
    fn schedule(&mut self, is_first: bool) {
        let mut open = self.world.names(Kind::Node);
        let wanted = open.len() * BUSY_PERCENT / 100;
        open.retain(|node| !self.jobs.contains_key(node) && !self.world.cordoned().contains(&node.as_str()));
        while self.jobs.len() < wanted && !open.is_empty() {
            let sort = if is_first { self.jobs.len() % JOBS.len() } else { self.below(JOBS.len()) };
            let (node, (minutes, gpus, is_protected)) = (open.swap_remove(self.below(open.len())), JOBS[sort]);
            let age = if is_first { self.below(minutes as usize) as i64 } else { 0 };
            let started = self.world.now - age * 60;
            self.world.add_workload("train", &node, gpus);
            if is_protected && self.is_careful {
                self.world.protect(&format!("train-{node}"));
            }
            self.jobs.insert(node, Job { started, ends: started + minutes * 60, gpus, is_protected });
        }
    }

    /// Keeps each new driver pod starting for as long as it would take.
    fn time_drivers(&mut self, pulled: &mut BTreeSet<String>) {
        let world = &self.world;
        let pulls = world.all(Kind::Pod).filter(|pod| pod["metadata"]["labels"][keys::TASK] == "pull");
        pulled.extend(pulls.filter(|pod| world.age(pod) >= PULL).map(|pod| text(&pod["spec"]["nodeName"]).to_owned()));
        let is_starting = |pod: &&serde_json::Value| {
            let has_image = pulled.contains(text(&pod["metadata"]["annotations"]["node"]));
            let is_new = is_driver(pod) && !text(&pod["spec"]["containers"][0]["image"]).contains(OLD);
            is_new && world.age(pod) < DRIVER_START + if has_image { 0 } else { PULL }
        };
        let starting = world.all(Kind::Pod).filter(is_starting);
        self.world.forced =
            starting.map(|pod| (text(&pod["metadata"]["uid"]).into(), PodState::Initialising)).collect();
    }

    fn roll_out(nodes: usize, version: &str, is_careful: bool) -> Costs {
        let driver = json!({"version": OLD, "upgradePolicy": {"maxParallelUpgrades": 0, "maxUnavailable": "10%"}});
        let mut fleet =
            Self { world: World::with_driver(&fleet(nodes), driver), jobs: BTreeMap::new(), random: 1, is_careful };
        fleet.schedule(true);
        (fleet.world.pull_seconds, fleet.world.hides_jobs) = (PULL, !is_careful);
        let spec = json!({"driver": {"version": version}, "disruption": {"pullFirst": is_careful}});
        fleet.world.patch(Kind::ClusterPolicy, "policy", json!({"spec": spec}));
        let (mut costs, mut pulled, mut seconds_out, start) = (Costs::default(), BTreeSet::new(), 0, fleet.world.now);
        loop {
            // The operator and Kubernetes take no time.
            let mut quiet = 0;
            while quiet < 2 {
                let before = fleet.world.version;
                fleet.time_drivers(&mut pulled);
                fleet.world.reconcile();
                fleet.world.run_controllers();
                quiet = if fleet.world.version == before { quiet + 1 } else { 0 };
            }
            let now = fleet.world.now;
            let evicted: Vec<_> = std::mem::take(&mut fleet.world.gone);
            for job in evicted.iter().filter_map(|pod| fleet.jobs.remove(pod.strip_prefix("train-")?)) {
                costs.evicted += 1;
                costs.protected_evicted += usize::from(job.is_protected);
                costs.gpu_hours_lost += f64::from(job.gpus) * (now - job.started) as f64 / 3600.0;
            }
            let status = fleet.world.status();
            if status.conditions.iter().all(|found| found.type_ != "Reconciling" || found.status == "False") {
                costs.upgraded = fleet.world.drivers().iter().filter(|tag| tag.starts_with(NEW)).count();
                costs.minutes_out_of_service_each = seconds_out as f64 / 60.0 / costs.upgraded.max(1) as f64;
                return Costs { minutes: (now - start) / 60, ..costs };
            }
            seconds_out += STEP * fleet.world.cordoned().len() as i64;
            fleet.world.now += STEP;
            for (node, _) in fleet.jobs.extract_if(.., |_, job| job.ends <= now + STEP) {
                fleet.world.remove(Kind::Pod, &format!("default/train-{node}"));
            }
            fleet.schedule(false);
        }
    }
}

#[test]
fn a_careful_rollout_spares_protected_jobs_loses_none_to_a_missing_image_and_takes_a_third_less_of_each_node() {
    let nodes = std::env::var("NODES").ok().and_then(|nodes| nodes.parse().ok()).unwrap_or(20);
    let [plain, careful, plain_missing, careful_missing] =
        [(NEW, false), (NEW, true), (MISSING, false), (MISSING, true)].map(|(version, is_careful)| {
            let costs = Fleet::roll_out(nodes, version, is_careful);
            println!("{version}, {}: {costs:.1?}", if is_careful { "careful" } else { "by name" });
            costs
        });
    assert!(plain.protected_evicted > 0 && plain_missing.evicted > 0);
    assert_eq!((careful.protected_evicted, careful_missing.evicted), (0, 0));
    assert!(careful.gpu_hours_lost < plain.gpu_hours_lost && careful.minutes < plain.minutes);
    assert!(careful.minutes_out_of_service_each * 3.0 <= plain.minutes_out_of_service_each * 2.0);
}
