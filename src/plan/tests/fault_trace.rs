//! Replays a trace of faults in a busy fleet, in simulated time, with a driver upgrade and false alarms in it. Each node
//! has the agent's own ledger, which is fed the kernel's records. `FAULT_TRACE` names a trace in the format of
//! InfiniteHBD's `fault_trace.json`; without it a few made-up faults of each kind stand in.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};

use super::either_vendor::{DAY, HOUR};
use super::world::{NEW, OLD, World, fleet, text};
use crate::faults::smi::{self, Answer, Gpu};
use crate::faults::{Ledger, Table};
use crate::model::{Kind, keys};
use crate::plan::health_of;
use crate::plan::status::rfc3339;

const GPUS: usize = 8;
const RESET: i64 = 120;
/// The seconds from a reboot until the GPUs work again.
const REBOOT: i64 = 900;
/// A fault that the trace's site got rid of within this time is taken to be one that a reset or a reboot cures. Any
/// other lasts until its end in the trace, when a person fixes the node.
const TRANSIENT: i64 = 3 * HOUR;
/// How long a person takes to release a node that is parked and well.
const RELEASE: i64 = 8 * HOUR;
/// The condition of a detector for all that is not a GPU's own fault.
const DETECTOR: &str = "SiteFault";

#[derive(Clone, Copy, Debug, PartialEq)]
enum Symptom {
    Xid(u32),
    Hang,
    Condition,
}

#[derive(Clone, Copy, Debug, PartialEq)]
struct Fault {
    symptom: Symptom,
    start: i64,
    end: i64,
}

#[derive(Clone, Copy, Debug)]
enum Happening {
    Begins(Fault),
    Fixed(Fault),
    Reset,
    Rebooted,
    Visit,
    Upgrade,
    /// The end of an XID's record, and how many there are of it.
    Log(&'static str, usize),
    FalseAlarm(Symptom, bool),
    Offers(u8),
    /// A detector that was removed a month ago has left its condition.
    Leftover,
}

#[derive(Default)]
struct Machine {
    ledger: Ledger,
    sequence: u64,
    faults: Vec<Fault>,
    false_alarms: Vec<Symptom>,
    /// When the node fell sick. This is cleared once the node is well and open again.
    since: Option<i64>,
    awaits_visit: bool,
}

#[derive(Debug, Default)]
struct Costs {
    faults: usize,
    resets: usize,
    reboots: usize,
    fixed_by_people: usize,
    released_by_people: usize,
    most_sick: usize,
    /// From each fault to its node's return.
    node_hours_lost: i64,
}

struct Replay {
    world: World,
    machines: BTreeMap<String, Machine>,
    /// The key is the time, and a serial that keeps happenings of the same second apart.
    agenda: BTreeMap<(i64, usize), (String, Happening)>,
    serial: usize,
    costs: Costs,
}

/// Each fault of a trace, with the number of its node.
fn read_trace(path: &str) -> Vec<(usize, Fault)> {
    let events: Vec<Value> = serde_json::from_slice(&std::fs::read(path).unwrap()).unwrap();
    let (mut numbers, mut open, mut faults) = (BTreeMap::new(), BTreeMap::new(), Vec::new());
    for event in &events {
        let (next, kind) = (numbers.len(), &event["fault_type"]);
        let number = *numbers.entry(text(&event["node_id"])).or_insert(next);
        let (key, time) = ((number, kind.to_string()), (event["event_time"].as_f64().unwrap() * DAY as f64) as i64);
        let symptom = match text(&kind["Desc"]) {
            words if words.contains("DBE") => Symptom::Xid(48),
            "GPU xid Error" => Symptom::Xid(119),
            "GPU Lost" | "GPU device not found" | "GPU device unknow error" => Symptom::Xid(79),
            "nvidia-smi Timeout" => Symptom::Hang,
            _ => Symptom::Condition,
        };
        if event["event_type"] == "fault_start" {
            open.insert(key, time);
        } else if let Some(start) = open.remove(&key) {
            faults.push((number, Fault { symptom, start, end: time }));
        }
    }
    faults
}

fn made_up() -> Vec<(usize, Fault)> {
    let symptoms = [Symptom::Xid(48), Symptom::Xid(79), Symptom::Hang, Symptom::Condition];
    let fault = |number: usize| {
        let start = number as i64 * 7 * HOUR;
        (number, Fault { symptom: symptoms[number % 4], start, end: start + if number < 4 { HOUR } else { 20 * HOUR } })
    };
    (0..8).map(fault).collect()
}

impl Replay {
    fn schedule(&mut self, after: i64, node: &str, happening: Happening) {
        self.serial += 1;
        self.agenda.insert((self.world.now + after, self.serial), (node.into(), happening));
    }

    fn add_false_alarms(&mut self, nodes: &[String]) {
        let harmless = [
            "31, pid=1, name=python, Ch 8",
            "94, pid=1, name=python, Contained",
            "109, pid=1, name=python, Ch 8, errorString CTX SWITCH TIMEOUT",
            "74, NVLink: fatal error detected on link 3(0x800000, 0x0, 0x0, 0x0, 0x0, 0x0, 0x0)",
            "154, GPU recovery action changed from 0x0 (None) to 0x5 (Recover IMEX Domain)",
        ];
        for (number, node) in nodes.iter().enumerate() {
            self.schedule(DAY, node, Happening::Log("45, pid=1, name=python, Ch 8", 8));
            self.schedule(DAY, node, Happening::Log(harmless[number % harmless.len()], 1));
            // A kubelet offers nothing for a moment when the plugin restarts.
            self.schedule(DAY + HOUR, node, Happening::Offers(0));
            self.schedule(DAY + HOUR + 3, node, Happening::Offers(GPUS as u8));
            // A bad release of the detector reaches the fleet in four waves, and later every driver hangs.
            let wave = (number % 4) as i64 * 30;
            for (symptom, start, end) in
                [(Symptom::Condition, 2 * HOUR + wave, 3 * HOUR), (Symptom::Hang, 4 * HOUR, 6 * HOUR)]
            {
                self.schedule(DAY + start, node, Happening::FalseAlarm(symptom, true));
                self.schedule(DAY + end, node, Happening::FalseAlarm(symptom, false));
            }
        }
        self.schedule(2 * DAY, &nodes[nodes.len() - 1], Happening::Leftover);
    }

    fn log(&mut self, node: &str, end: &str, records: usize) {
        let machine = self.machines.get_mut(node).unwrap();
        for _ in 0..records {
            machine.sequence += 1;
            let record = format!("4,{},0,-;NVRM: Xid (PCI:0000:00:00): {end}", machine.sequence);
            machine.ledger.read(&record, &Table::default(), self.world.now);
        }
    }

    fn log_faults(&mut self, node: &str) {
        for fault in self.machines[node].faults.clone() {
            if let Symptom::Xid(code) = fault.symptom {
                self.log(node, &format!("{code}, pid=1, name=python"), 1);
            }
        }
    }

    /// Does what the agent and the detector do.
    fn report(&mut self, node: &str) {
        let machine = self.machines.get_mut(node).unwrap();
        let shows = |symptom| {
            machine.false_alarms.contains(&symptom) || machine.faults.iter().any(|fault| fault.symptom == symptom)
        };
        let (hangs, is_accused) = (shows(Symptom::Hang), shows(Symptom::Condition));
        let gpus = (0..GPUS).map(|bus| Gpu { address: format!("0000:{bus:02x}:00"), ..Gpu::default() }).collect();
        let listed = Answer::Listed { gpus, passed_through: 0, on_bus: Vec::new() };
        machine.ledger.hear(if hangs { Answer::None(smi::HANGS.into()) } else { listed }, self.world.now);
        let (finding, live) =
            (machine.ledger.finding(&Table::default()).unwrap(), &self.world.get(Kind::Node, node)["status"]);
        let conditions = [
            finding.condition(text(&live["nodeInfo"]["bootID"])),
            json!({"type": DETECTOR, "status": if is_accused { "True" } else { "False" }}),
        ];
        let is_new = |condition: &Value| !crate::json::items(&live["conditions"]).any(|found| found == condition);
        let new: Vec<_> = conditions.into_iter().filter(is_new).collect();
        new.into_iter().for_each(|condition| self.world.set_condition(node, condition));
    }

    fn happen(&mut self, node: &str, happening: Happening) {
        let (now, machine) = (self.world.now, self.machines.get_mut(node).unwrap());
        let is_transient = |fault: &Fault| fault.end - fault.start <= TRANSIENT;
        match happening {
            Happening::Upgrade => {
                self.world.patch(Kind::ClusterPolicy, "policy", json!({"spec": {"driver": {"version": NEW}}}))
            }
            Happening::Begins(fault) => {
                machine.faults.push(fault);
                machine.since.get_or_insert(now);
                self.costs.faults += 1;
                self.log_faults(node);
                // A node that is parked gets no reboot, so a person deals with its transient faults too.
                self.schedule((fault.end - fault.start).max(TRANSIENT), node, Happening::Fixed(fault));
            }
            Happening::Fixed(fault) if !machine.faults.contains(&fault) => return,
            Happening::Fixed(fault) => {
                machine.faults.retain(|other| *other != fault);
                self.costs.fixed_by_people += 1;
                self.world.reboot(node);
                return self.happen(node, Happening::Rebooted);
            }
            Happening::Reset => {
                machine.faults.retain(|fault| !(is_transient(fault) && fault.symptom == Symptom::Xid(48)));
                machine.ledger.note_reset("0000:00:00", &Table::default());
                self.log_faults(node);
            }
            Happening::Rebooted => {
                machine.faults.retain(|fault| !is_transient(fault));
                machine.ledger = machine.ledger.clone().in_boot(&format!("{now}/{}", self.serial));
                self.log_faults(node);
            }
            Happening::Visit => {
                machine.awaits_visit = false;
                if machine.faults.is_empty() && self.is_parked(node) {
                    self.costs.released_by_people += 1;
                    self.world.patch(
                        Kind::Node,
                        node,
                        json!({"metadata": {"annotations": {keys::health::WORD: "release"}}}),
                    );
                }
            }
            Happening::Log(end, records) => self.log(node, end, records),
            Happening::FalseAlarm(symptom, true) => machine.false_alarms.push(symptom),
            Happening::FalseAlarm(symptom, false) => machine.false_alarms.retain(|other| *other != symptom),
            Happening::Offers(count) => self.world.patch(
                Kind::Node,
                node,
                json!({"status": {"allocatable": {"nvidia.com/gpu": count.to_string()}}}),
            ),
            Happening::Leftover => {
                let then = rfc3339(now - 30 * DAY);
                self.world
                    .set_condition(node, json!({"type": "FormerFault", "status": "True", "lastHeartbeatTime": then}));
            }
        }
        self.report(node);
    }

    fn is_parked(&self, node: &str) -> bool {
        self.world.snapshot.nodes.get(node).and_then(health_of) == Some("Parked")
    }

    /// Runs the operator and Kubernetes, which take no time, and checks all that they do.
    fn settle(&mut self) {
        let mut quiet = 0;
        while quiet < 3 {
            let before = self.world.version;
            self.world.reconcile();
            if !self.world.is_at_rest() {
                self.world.run_controllers();
            }
            self.world.focus_on_recent_changes();
            quiet = if self.world.version == before { quiet + 1 } else { 0 };
        }
        for pod in std::mem::take(&mut self.world.gone) {
            let Some((what, number)) = pod.split_once("-gpu-") else { continue };
            let node = format!("gpu-{number}");
            match what {
                "train" if self.has_new_driver(&node) => {}
                "train" | "web" | "reset" | "reboot" => {
                    assert!(self.machines[&node].since.is_some(), "{pod} on a healthy node")
                }
                _ => {}
            }
            if let "reset" | "reboot" = what {
                let (seconds, happening) =
                    if what == "reset" { (RESET, Happening::Reset) } else { (REBOOT, Happening::Rebooted) };
                *(if what == "reset" { &mut self.costs.resets } else { &mut self.costs.reboots }) += 1;
                self.schedule(seconds, &node, happening);
            }
        }
    }

    /// Whether the node has just been upgraded.
    fn has_new_driver(&self, node: &str) -> bool {
        self.world.driver_pod(node).is_some_and(|pod| pod["spec"].to_string().contains(NEW) && self.world.age(pod) == 0)
    }

    /// Gives each node that is open again its jobs back, and sends a person to each that is parked and well.
    fn refill(&mut self) {
        let is_open = |node: &&Value| node["spec"]["unschedulable"] != true && node["spec"]["taints"][0].is_null();
        let open: BTreeSet<_> =
            self.world.all(Kind::Node).filter(is_open).map(|node| text(&node["metadata"]["name"]).to_owned()).collect();
        for (node, machine) in
            self.machines.iter_mut().filter(|(node, found)| open.contains(*node) && found.faults.is_empty())
        {
            self.costs.node_hours_lost += machine.since.take().map_or(0, |since| self.world.now - since);
            for (role, gpus) in [("train", GPUS as u8), ("web", 0)] {
                if self.world.get(Kind::Pod, &format!("default/{role}-{node}")).is_null() {
                    self.world.add_workload(role, node, gpus);
                }
            }
        }
        let out: Vec<_> =
            self.machines.iter().filter(|(_, found)| found.since.is_some()).map(|(node, _)| node.clone()).collect();
        self.costs.most_sick = self.costs.most_sick.max(out.len());
        for node in out {
            let (is_parked, machine) = (self.is_parked(&node), self.machines.get_mut(&node).unwrap());
            if is_parked && machine.faults.is_empty() && !std::mem::replace(&mut machine.awaits_visit, true) {
                self.schedule(RELEASE, &node, Happening::Visit);
            }
        }
    }
}

#[test]
fn no_healthy_node_loses_a_job_and_no_cured_node_stays_out() {
    let (count, faults) =
        std::env::var("FAULT_TRACE").map_or_else(|_| (20, made_up()), |path| (400, read_trace(&path)));
    let policy = json!({"autoUpgrade": true, "maxParallelUpgrades": 0, "maxUnavailable": "25%"});
    let mut world = World::with_driver(&[], json!({"version": OLD, "upgradePolicy": policy}));
    world.now += 100 * DAY;
    world.settings.images.insert("OPERATOR_IMAGE".into(), "r.example/operator:1".into());
    let conditions = json!([{"type": DETECTOR, "for": "5m"}, {"type": "FormerFault"}]);
    let health = json!({"action": "Repair", "allowReset": true, "agent": {"enabled": true}, "conditions": conditions});
    world.change(json!({"health": health, "devicePlugin": {"enabled": true}}));
    fleet(count).iter().for_each(|node| world.add_node(node));
    world.settle();
    let nodes = world.names(Kind::Node);
    let machines = nodes.iter().map(|node| (node.clone(), Machine::default())).collect();
    let mut replay = Replay { world, machines, agenda: BTreeMap::new(), serial: 0, costs: Costs::default() };
    nodes.iter().for_each(|node| replay.report(node));
    replay.refill();
    replay.add_false_alarms(&nodes);
    faults.iter().for_each(|(number, fault)| replay.schedule(fault.start, &nodes[*number], Happening::Begins(*fault)));
    replay.schedule(faults[faults.len() / 2].1.start, &nodes[0], Happening::Upgrade);

    let mut wake_at = None;
    let is_sick = |replay: &Replay| replay.machines.values().any(|machine| machine.since.is_some());
    while let Some(time) = replay.agenda.keys().map(|(time, _)| *time).next().or(wake_at.filter(|_| is_sick(&replay))) {
        replay.world.now = time.min(wake_at.unwrap_or(time));
        let (before, is_due) = (replay.world.version, wake_at == Some(replay.world.now));
        while let Some(first) = replay.agenda.first_entry().filter(|first| first.key().0 <= replay.world.now) {
            let (node, happening) = first.remove();
            replay.happen(&node, happening);
        }
        if is_due || replay.world.version != before {
            replay.settle();
            replay.refill();
            wake_at = replay.world.plan().wake_at.filter(|time| *time > replay.world.now);
        }
    }
    replay.costs.node_hours_lost /= HOUR;
    let Replay { world, machines, costs, .. } = replay;
    println!("{count} nodes: {costs:?}");
    for (node, machine) in machines {
        assert_eq!(machine.since, None, "{}", world.get(Kind::Node, &node)["metadata"]["annotations"]);
    }
    assert!(world.drivers().iter().all(|tag| tag.starts_with(NEW)) && costs.resets > 0 && costs.reboots > 0);
    assert!(world.all(Kind::Pod).all(|pod| pod["metadata"]["labels"][keys::TASK].is_null()));
    world.assert_says(&["\"state\":\"ready\""]);
}
