//! A month of faults in a busy fleet, in simulated time, with a driver upgrade in it. Each node has the agent's own
//! ledger, which is fed the kernel's records. `NODES=1000 DAYS=30 cargo test --release --lib fault_costs -- --nocapture`
//! gives the figures of `docs/performance.md`.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::json;

use super::either_vendor::{DAY, HOUR};
use super::world::{NEW, OLD, World, fleet, text};
use crate::faults::smi::{Answer, Gpu};
use crate::faults::{Finding, Ledger, Table};
use crate::model::{Kind, keys};

const GPUS: usize = 8;
const RESET: i64 = 120;
/// The seconds from a reboot until the GPUs work again.
const REBOOT: i64 = 900;
/// How long a person takes over a fault that nothing else cures.
const MENDING: i64 = 3 * DAY;
/// Per 1,000 nodes and day. Real faults come at the higher rate in the first third of the time.
const FAULTS: [usize; 2] = [18, 4];
const APPLICATION_XIDS: usize = 100;
/// A smaller fleet gets as many faults as one with this many nodes, or nothing would happen in it.
const LEAST_RATE: usize = 500;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Cure {
    Reset,
    Reboot,
    Person,
}

#[derive(Clone, Copy, Debug)]
enum Happening {
    Fault(u32, Cure),
    /// A code, and how many records of it.
    Log(u32, usize),
    Detector {
        works: bool,
    },
    Cured(Cure),
    /// A person looks at a node that fell sick at this time.
    Visit(i64),
    Upgrade,
}

#[derive(Default)]
struct Machine {
    ledger: Ledger,
    sequence: u64,
    is_silent: bool,
    fault: Option<(u32, Cure)>,
    /// When the node fell sick. This is cleared once the node is open again.
    since: Option<i64>,
}

#[derive(Debug, Default)]
struct Costs {
    faults: usize,
    resets: usize,
    reboots: usize,
    mended_by_people: usize,
    /// How often a repeat offender was parked until a person asked for another repair.
    parked: usize,
    most_out_of_service: usize,
    /// From each fault to its node's return, for all of the node's GPUs.
    gpu_hours_lost: i64,
    of_those_awaiting_people: i64,
}

struct Month {
    world: World,
    machines: BTreeMap<String, Machine>,
    /// The key is the time, and a random number that keeps happenings of the same second apart.
    agenda: BTreeMap<(i64, u64), (String, Happening)>,
    random: u64,
    costs: Costs,
}

impl Month {
    fn below(&mut self, limit: usize) -> usize {
        super::below(&mut self.random, limit)
    }

    fn schedule(&mut self, after: i64, node: &str, happening: Happening) {
        self.below(1);
        self.agenda.insert((self.world.now + after, self.random), (node.into(), happening));
    }

    fn draw(&mut self, days: usize) {
        let nodes = self.world.names(Kind::Node);
        let (count, rate) = (nodes.len(), nodes.len().max(LEAST_RATE));
        for day in 0..days {
            let time = |month: &mut Self| day as i64 * DAY + month.below(DAY as usize) as i64;
            for _ in 0..FAULTS[usize::from(day >= days / 3)] * rate / 1000 {
                // A fifth of the faults fall on the 1.5% that are repeat offenders.
                let among = if self.below(5) == 0 { (count * 15).div_ceil(1000) } else { count };
                let fault = match self.below(20) {
                    0 => Happening::Fault([74, 79][self.below(2)], Cure::Person),
                    1..=5 => Happening::Fault(79, Cure::Reboot),
                    6..=8 => Happening::Fault(119, Cure::Reboot),
                    _ => Happening::Fault([48, 95, 119][self.below(3)], Cure::Reset),
                };
                let (after, node) = (time(self), self.below(among));
                self.schedule(after, &nodes[node], fault);
            }
            for _ in 0..APPLICATION_XIDS * rate / 1000 {
                let (after, node, code) = (time(self), self.below(count), [13, 31, 43, 94][self.below(4)]);
                self.schedule(after, &nodes[node], Happening::Log(code, 1));
            }
        }
        self.schedule(DAY / 2, &nodes[count - 1], Happening::Fault(95, Cure::Reset));
        self.schedule(DAY / 2 + 1, &nodes[count - 1], Happening::Log(95, 40_000));
        self.schedule(DAY / 2 + 1, &nodes[0], Happening::Upgrade);
        nodes.iter().take(77).for_each(|node| self.schedule(DAY, node, Happening::Log(45, 8)));
        for node in &nodes {
            self.schedule(2 * DAY, node, Happening::Detector { works: false });
            self.schedule(2 * DAY + 2 * HOUR, node, Happening::Detector { works: true });
        }
    }

    fn log(&mut self, node: &str, code: u32, records: usize) {
        let machine = self.machines.get_mut(node).unwrap();
        for _ in 0..records {
            machine.sequence += 1;
            let record =
                format!("4,{},0,-;NVRM: Xid (PCI:0000:00:00): {code}, pid=1, name=python, Ch 8", machine.sequence);
            machine.ledger.read(&record, &Table::default(), self.world.now);
        }
    }

    /// Does what the agent does after it has read the log.
    fn report(&mut self, node: &str) {
        let machine = self.machines.get_mut(node).unwrap();
        let gpus = (0..GPUS).map(|bus| Gpu { address: format!("0000:{bus:02x}:00"), ..Gpu::default() }).collect();
        let answer = if machine.is_silent {
            Answer::None("it hangs".into())
        } else {
            Answer::Listed { gpus, passed_through: 0 }
        };
        machine.ledger.hear(answer, self.world.now);
        let (finding, live) = (machine.ledger.finding(&Table::default()).unwrap(), self.world.get(Kind::Node, node));
        assert!(machine.fault.is_some() || !matches!(finding, Finding::Fault(..)), "{node} is accused for nothing");
        let condition = finding.condition(text(&live["status"]["nodeInfo"]["bootID"]));
        if !crate::json::items(&live["status"]["conditions"]).any(|found| *found == condition) {
            self.world.set_condition(node, condition);
        }
    }

    fn happen(&mut self, node: &str, happening: Happening) {
        let (now, machine) = (self.world.now, self.machines.get_mut(node).unwrap());
        match happening {
            Happening::Upgrade => {
                self.world.patch(Kind::ClusterPolicy, "policy", json!({"spec": {"driver": {"version": NEW}}}))
            }
            Happening::Fault(..) if machine.since.is_some() => return,
            Happening::Fault(code, cure) => {
                (machine.fault, machine.since) = (Some((code, cure)), Some(now));
                self.costs.faults += 1;
                self.log(node, code, 1);
                let visit = if cure == Cure::Person { Happening::Cured(cure) } else { Happening::Visit(now) };
                self.schedule(MENDING, node, visit);
            }
            Happening::Visit(since) if machine.since != Some(since) => return,
            Happening::Visit(_) => {
                let record = text(&self.world.get(Kind::Node, node)["metadata"]["annotations"][keys::health::RECORD]);
                assert!(record.contains("3 times in 24 hours"), "{node} has not returned: {record}");
                self.costs.parked += 1;
                self.costs.of_those_awaiting_people += MENDING * GPUS as i64 / HOUR;
                self.world.patch(
                    Kind::Node,
                    node,
                    json!({"metadata": {"annotations": {keys::health::WORD: "repair"}}}),
                );
            }
            Happening::Log(code, records) => self.log(node, code, records),
            Happening::Detector { works } => machine.is_silent = !works,
            Happening::Cured(how) => {
                machine.fault.take_if(|(_, cure)| *cure == Cure::Reset || *cure == how);
                match how {
                    Cure::Reset => machine.ledger.note_reset("0000:00:00", &Table::default()),
                    _ => machine.ledger = machine.ledger.clone().in_boot(&now.to_string()),
                }
                machine.fault.into_iter().for_each(|(code, _)| self.log(node, code, 1));
                if how == Cure::Person {
                    self.costs.mended_by_people += 1;
                    self.costs.of_those_awaiting_people += MENDING * GPUS as i64 / HOUR;
                    self.world.reboot(node);
                }
            }
        }
        self.report(node);
    }

    /// Runs the operator and Kubernetes, which take no time, and checks all that they do.
    fn settle(&mut self, budget: usize) {
        let mut quiet = 0;
        while quiet < 3 {
            let before = self.world.version;
            self.world.reconcile();
            self.world.run_controllers();
            self.world.focus_on_recent_changes();
            let out = self.world.cordoned().len();
            assert!(out <= budget, "{out} nodes are cordoned");
            self.costs.most_out_of_service = self.costs.most_out_of_service.max(out);
            quiet = if self.world.version == before { quiet + 1 } else { 0 };
        }
        for pod in std::mem::take(&mut self.world.gone) {
            let Some((what, number)) = pod.split_once("-gpu-") else { continue };
            let node = format!("gpu-{number}");
            let (is_sick, has_new_driver) = (self.machines[&node].since.is_some(), self.has_new_driver(&node));
            match what {
                "train" if has_new_driver => {}
                "train" | "web" | "reset" | "reboot" => assert!(is_sick, "{pod} on a healthy node"),
                _ => {}
            }
            if let "reset" | "reboot" = what {
                let (seconds, cure) = if what == "reset" { (RESET, Cure::Reset) } else { (REBOOT, Cure::Reboot) };
                *(if what == "reset" { &mut self.costs.resets } else { &mut self.costs.reboots }) += 1;
                self.schedule(seconds, &node, Happening::Cured(cure));
            }
        }
    }

    /// Whether the node has just been upgraded.
    fn has_new_driver(&self, node: &str) -> bool {
        self.world.driver_pod(node).is_some_and(|pod| pod["spec"].to_string().contains(NEW) && self.world.age(pod) == 0)
    }

    /// Gives each node that is open again its jobs back, and counts what it has cost.
    fn refill(&mut self) {
        let is_open =
            |node: &&serde_json::Value| node["spec"]["unschedulable"] != true && node["spec"]["taints"][0].is_null();
        let open: BTreeSet<_> =
            self.world.all(Kind::Node).filter(is_open).map(|node| text(&node["metadata"]["name"]).to_owned()).collect();
        for (node, machine) in self.machines.iter_mut().filter(|(node, _)| open.contains(*node)) {
            assert_eq!(machine.fault, None, "{node} takes jobs");
            self.costs.gpu_hours_lost += machine.since.take().map_or(0, |since| self.world.now - since) * GPUS as i64;
            for (role, gpus) in [("train", GPUS as u8), ("web", 0)] {
                if self.world.get(Kind::Pod, &format!("default/{role}-{node}")).is_null() {
                    self.world.add_workload(role, node, gpus);
                }
            }
        }
    }
}

#[test]
fn no_healthy_node_is_drained_the_budget_holds_and_every_curable_node_returns() {
    let setting = |name, default| std::env::var(name).ok().and_then(|text| text.parse().ok()).unwrap_or(default);
    let (nodes, days): (usize, _) = (setting("NODES", 30), setting("DAYS", 4));
    let driver = json!({"version": OLD, "upgradePolicy": {"autoUpgrade": true, "maxParallelUpgrades": 0, "maxUnavailable": "10%"}});
    let mut world = World::with_driver(&[], driver);
    world.settings.images.insert("OPERATOR_IMAGE".into(), "r.example/operator:1".into());
    fleet(nodes).iter().for_each(|node| world.add_node(node));
    world.change(json!({"health": {"action": "Repair", "allowReset": true, "agent": {"enabled": true}}}));
    let machines = world.names(Kind::Node).into_iter().map(|node| (node, Machine::default())).collect();
    let mut month = Month { world, machines, agenda: BTreeMap::new(), random: 1, costs: Costs::default() };
    month.world.names(Kind::Node).iter().for_each(|node| month.report(node));
    month.refill();
    month.draw(days);

    let mut wake_at = None;
    let is_sick = |month: &Month| month.machines.values().any(|machine| machine.since.is_some());
    while let Some(time) = month.agenda.keys().map(|(time, _)| *time).next().or(wake_at.filter(|_| is_sick(&month))) {
        month.world.now = time.min(wake_at.unwrap_or(time));
        let (before, is_due) = (month.world.version, wake_at == Some(month.world.now));
        while let Some(first) = month.agenda.first_entry().filter(|first| first.key().0 <= month.world.now) {
            let (node, happening) = first.remove();
            month.happen(&node, happening);
        }
        if is_due || month.world.version != before {
            month.settle(nodes.div_ceil(10));
            month.refill();
            wake_at = month.world.plan().wake_at.filter(|time| *time > month.world.now);
        }
    }
    month.costs.gpu_hours_lost /= HOUR;
    let Month { world, machines, costs, .. } = month;
    println!("{nodes} nodes for {days} days, {} GPU-hours in all: {costs:?}", nodes * GPUS * days * 24);
    for (node, machine) in machines {
        assert_eq!(machine.since, None, "{}", world.get(Kind::Node, &node)["metadata"]["annotations"]);
    }
    assert!(world.drivers().iter().all(|tag| tag.starts_with(NEW)) && costs.resets > 0 && costs.reboots > 0);
    assert!(world.all(Kind::Pod).all(|pod| pod["metadata"]["labels"][keys::TASK].is_null()));
    world.assert_says(&["\"state\":\"ready\""]);
}
