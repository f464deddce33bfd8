//! What makes a node slower without stopping it: ports and links that are down, narrow or unsteady, and GPUs that are held back.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::smi::rows;
use crate::model::keys::health::{PORTS, WEAR};

pub const SLOWDOWN: &str = "--query-gpu=pci.bus_id,clocks_throttle_reasons.hw_thermal_slowdown,\
                            clocks_throttle_reasons.sw_thermal_slowdown,clocks_throttle_reasons.hw_power_brake_slowdown";
pub const FABRIC: &str = "--query-gpu=pci.bus_id,fabric.state,fabric.status";
pub const NVLINKS: [&str; 2] = ["nvlink", "--status"];

/// How long a port must be down, or a PCIe link narrow. Each is so for a while when its driver is loaded.
const LINK_SECONDS: i64 = 60;
/// How long the same holds for what `nvidia-smi` says. A fabric manager takes minutes to train the NVLinks.
const GPU_SECONDS: i64 = 600;
/// Ports go down and up while a machine starts, which counts for nothing.
const START_SECONDS: i64 = 600;
/// A port is unsteady once it has gone down this often within that time.
const FLAPS: (usize, i64) = (3, 3600);
const SEPARATOR: &str = "; ";

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Port {
    /// As in `mlx5_0/1`.
    pub name: String,
    pub is_active: bool,
    /// The counter `link_downed`.
    pub times_down: u64,
}

/// What `nvidia-smi` has answered to the three queries above. One that has failed is empty.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Answers {
    pub slowdown: String,
    pub fabric: String,
    pub nvlinks: String,
}

/// One look at the machine.
#[derive(Default)]
pub struct Sight {
    pub uptime: i64,
    pub ports: Vec<Port>,
    /// Each GPU's address, the lanes that its link has, and the most that both of its ends can take.
    pub widths: Vec<(String, u32, u32)>,
    pub answers: Answers,
}

/// What the machine has been seen with. A port that was never cabled, or an NVLink that was never bridged, is not in it.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default)]
pub struct Inventory {
    pub machine: String,
    ports: BTreeSet<String>,
    /// By the GPU's UUID.
    nvlinks: BTreeMap<String, usize>,
}

#[derive(Default)]
pub struct Watch {
    pub inventory: Inventory,
    /// Since when each sign has shown, by its words.
    signs: BTreeMap<String, i64>,
    /// Each port's counter, and the times of its last rises.
    flaps: BTreeMap<String, (u64, Vec<i64>)>,
    /// What the agent's last run had reported, and until when that stands unseen. `nvidia-smi` answers only after a while.
    inherited: (Vec<String>, i64),
}

/// Each GPU's UUID with the number of its active links.
fn nvlinks(output: &str) -> Vec<(&str, usize)> {
    let mut gpus = Vec::new();
    for line in output.lines().map(str::trim) {
        match (line.split_once("(UUID: "), gpus.last_mut()) {
            (Some((_, uuid)), _) => gpus.push((uuid.trim_end_matches(')'), 0)),
            (None, Some((_, active))) if line.starts_with("Link ") && line.ends_with("GB/s") => *active += 1,
            _ => {}
        }
    }
    gpus
}

impl Inventory {
    /// Takes in what there is, and gives the signs that show now, each with how long it must last.
    fn signs(&mut self, Sight { ports, widths, answers, .. }: &Sight) -> Vec<(String, i64)> {
        let active: BTreeSet<_> = ports.iter().filter(|port| port.is_active).map(|port| port.name.clone()).collect();
        self.ports.extend(active.iter().cloned());
        let state = |name: &String| if ports.iter().any(|port| port.name == *name) { "is down" } else { "has gone" };
        let mut signs: Vec<_> = self
            .ports
            .difference(&active)
            .map(|name| (format!("the port {name} {}", state(name)), LINK_SECONDS))
            .collect();
        let narrow = widths.iter().filter(|(_, lanes, most)| (1..*most).contains(lanes));
        signs.extend(
            narrow.map(|(gpu, lanes, most)| (format!("the GPU {gpu} has {lanes} of {most} PCIe lanes"), LINK_SECONDS)),
        );
        let mut of_gpus = Vec::new();
        for (uuid, active) in nvlinks(&answers.nvlinks) {
            let most = self.nvlinks.entry(uuid.into()).or_default();
            *most = active.max(*most);
            of_gpus.extend((active < *most).then(|| format!("{uuid} has {active} of {most} NVLinks")));
        }
        for (gpu, reasons) in rows(&answers.slowdown) {
            let cause = reasons.iter().zip(["heat", "heat", "its power supply"]).find(|(state, _)| **state == "Active");
            of_gpus.extend(cause.map(|(_, cause)| format!("the GPU {gpu} is slowed by {cause}")));
        }
        let is_outside = |(_, fields): (String, Vec<&str>)| match fields[..] {
            ["Completed", status] => status != "Success" && !status.contains("N/A"),
            [state, _] => ["In Progress", "Not Started"].contains(&state),
            _ => false,
        };
        of_gpus.extend(
            rows(&answers.fabric).any(is_outside).then(|| "the fabric manager has not connected every GPU".into()),
        );
        signs.extend(of_gpus.into_iter().map(|words| (words, GPU_SECONDS)));
        signs
    }
}

impl Watch {
    /// `reported` is the message of the condition that the node has.
    pub fn new(inventory: Inventory, reported: &str, now: i64) -> Self {
        let words = reported.split(SEPARATOR).filter(|words| !words.is_empty()).map(String::from).collect();
        Self { inventory, inherited: (words, now + LINK_SECONDS), ..Self::default() }
    }

    /// Gives the node's condition, without its times.
    pub fn look(&mut self, sight: &Sight, now: i64) -> Value {
        let signs = self.inventory.signs(sight);
        self.signs.retain(|words, _| signs.iter().any(|(shown, _)| shown == words));
        let inherited = if now < self.inherited.1 { &self.inherited.0[..] } else { &[] };
        self.signs.extend(inherited.iter().map(|words| (words.clone(), now - GPU_SECONDS)));
        let lasting = signs
            .into_iter()
            .filter(|(words, seconds)| now - *self.signs.entry(words.clone()).or_insert(now) >= *seconds);
        let mut found: Vec<_> = lasting.map(|(words, _)| words).collect();
        for Port { name, times_down, .. } in &sight.ports {
            let (before, rises) = self.flaps.entry(name.clone()).or_insert((*times_down, Vec::new()));
            let new = if sight.uptime < START_SECONDS { 0 } else { times_down.saturating_sub(*before) };
            rises.extend((0..new).take(FLAPS.0).map(|_| now));
            rises.retain(|time| now - time < FLAPS.1);
            *before = *times_down;
            found.extend((rises.len() >= FLAPS.0).then(|| format!("the port {name} keeps going down")));
        }
        if inherited.iter().any(|words| !found.contains(words)) {
            found = inherited.to_vec();
        }
        let (status, active) =
            (if found.is_empty() { "False" } else { "True" }, sight.ports.iter().filter(|port| port.is_active).count());
        json!({"type": WEAR, "status": status, "reason": format!("{PORTS}{active}"), "message": found.join(SEPARATOR)})
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn ports(states: &[(bool, u64)]) -> Sight {
        let port = |(index, (is_active, times_down)): (usize, &(bool, u64))| Port {
            name: format!("mlx5_{index}/1"),
            is_active: *is_active,
            times_down: *times_down,
        };
        Sight { uptime: 9000, ports: states.iter().enumerate().map(port).collect(), ..Sight::default() }
    }

    #[test]
    fn a_port_is_named_once_it_has_stayed_down_also_after_a_restart_and_never_if_it_was_not_cabled() {
        let mut watch = Watch::default();
        watch.look(&ports(&[(true, 7), (true, 0), (false, 0)]), 0);
        let (mut watch, down) = (Watch::new(watch.inventory, "", 100), ports(&[(true, 7), (false, 1), (false, 0)]));
        assert_eq!(
            [100, 159, 160].map(|now| watch.look(&down, now)["message"].take()),
            ["", "", "the port mlx5_1/1 is down"]
        );
        assert_eq!(watch.look(&down, 161)["reason"], "ActivePorts1");
        let mut watch = Watch::new(watch.inventory, "the port mlx5_1/1 is down", 200);
        assert_eq!([200, 230, 260].map(|now| watch.look(&down, now)["status"].take()), ["True"; 3]);
        assert_eq!(watch.look(&ports(&[(true, 7), (true, 1)]), 270)["status"], "False");
    }

    #[test]
    fn flaps_count_only_after_the_start_and_for_an_hour() {
        let mut watch = Watch::default();
        let mut look =
            |times, uptime| watch.look(&Sight { uptime, ..ports(&[(true, times)]) }, uptime)["status"].take();
        let statuses = [(0, 10), (9, 100), (11, 700), (12, 800), (12, 4300)].map(|(times, uptime)| look(times, uptime));
        assert_eq!(statuses, ["False", "False", "False", "True", "False"]);
    }

    #[test]
    fn what_the_gpus_show_must_last_and_a_link_that_was_never_bridged_is_not_missed() {
        let links = |second: &str| {
            format!("GPU 0: H100 (UUID: GPU-a)\n\t Link 0: 25 GB/s\n\t Link 1: {second}\n\t Link 2: <inactive>\n")
        };
        let mut watch = Watch::default();
        let fabric = "00000000:1B:00.0, [N/A], [N/A]\n00000000:3C:00.0, Completed, Success\n".into();
        let well =
            Sight { answers: Answers { nvlinks: links("25 GB/s"), fabric, ..Answers::default() }, ..Sight::default() };
        assert_eq!([0, 9000].map(|now| watch.look(&well, now)["status"].take()), ["False"; 2]);
        let answers = Answers {
            nvlinks: links("<inactive>"),
            slowdown: "00000000:1B:00.0, Not Active, Not Active, Not Active\n00000000:3C:00.0, Not Active, Active, Not Active\n".into(),
            fabric: "00000000:1B:00.0, In Progress, N/A\n".into(),
        };
        let worn = Sight {
            answers,
            widths: vec![("a".into(), 16, 16), ("b".into(), 0, 16), ("c".into(), 8, 16)],
            ..Sight::default()
        };
        let [_, early, late] = [10_000, 10_599, 10_600].map(|now| watch.look(&worn, now)["message"].take());
        assert_eq!(early, "the GPU c has 8 of 16 PCIe lanes");
        let of_gpus = "GPU-a has 1 of 2 NVLinks; the GPU 0000:3c:00 is slowed by heat; the fabric manager has not connected every GPU";
        assert_eq!(late, format!("the GPU c has 8 of 16 PCIe lanes; {of_gpus}"));
    }
}
