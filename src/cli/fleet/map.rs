//! `gpu-operator map`: the fleet on one screen, with a cell for each node and a row for each rack.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::time::Duration;

use clap::{Args, ValueEnum};
use serde_json::json;

use super::{Fleet, NodeRow};
use crate::cli::output::{Colour, paint, plain};
use crate::cli::{Exit, Failure, Target};
use crate::model::keys;

/// The first of these that any node has makes the rows.
const RACK_LABELS: [&str; 5] = [
    "topology.kubernetes.io/rack",
    "rack",
    keys::CLIQUE,
    "accelerator.topograph.run/domain",
    "topology.kubernetes.io/zone",
];
/// Each look lists the cluster's pods.
const WATCH_INTERVAL: Duration = Duration::from_secs(5);
const USUAL_WIDTH: usize = 100;
const LONGEST_NAME: usize = 20;

#[derive(Debug, Args)]
pub struct Map {
    #[command(flatten)]
    fleet: Fleet,
    /// What a cell shows
    #[arg(long, default_value = "state")]
    by: Aspect,
    /// The node label whose values are the rows [default: the rack, the clique or the zone]
    #[arg(long, value_name = "LABEL")]
    rows: Option<String>,
    /// Draw it again whenever it changes
    #[arg(short, long)]
    watch: bool,
}

#[derive(Clone, Copy, Debug, ValueEnum)]
enum Aspect {
    State,
    Driver,
    Use,
}

/// Every meaning has a sign of its own, so colour only helps.
#[derive(Clone, Copy)]
struct Cell<'r> {
    sign: char,
    colour: Option<Colour>,
    meaning: &'r str,
}

impl<'r> Cell<'r> {
    /// `drivers` has the versions in the order of their letters.
    fn of(row: &'r NodeRow, aspect: Aspect, drivers: &[&str]) -> Self {
        use Colour::{Green, Red, Yellow};
        let is = |words: &[&str]| row.pending.iter().any(|work| words.iter().any(|word| work.contains(word)));
        let (sign, colour, meaning) = match aspect {
            Aspect::State => match row.health {
                "Held" => ('H', Some(Yellow), "held"),
                "NotReady" => ('!', Some(Red), "not ready"),
                "Parked" => ('P', Some(Red), "parked"),
                _ if is(&["failed", "Failed", "Timed-Out"]) => ('X', Some(Red), "failed"),
                "Repairing" => ('R', Some(Red), "in repair"),
                "LeftOut" => ('-', None, "left out"),
                _ if row.is_in_queue => ('*', Some(Yellow), "changing"),
                "Healthy" | "Changing" if is(&["cordoned"]) => ('c', Some(Yellow), "cordoned"),
                "Healthy" | "Changing" if !row.pending.is_empty() => ('o', None, "waiting"),
                "Healthy" | "Changing" => ('·', Some(Green), "in service"),
                _ => ('S', Some(Red), "sick"),
            },
            Aspect::Driver => match drivers.iter().zip('a'..='z').find(|(version, _)| **version == row.driver) {
                _ if row.driver.is_empty() => ('?', Some(Red), "no driver"),
                Some((_, letter)) => (letter, (letter != 'a').then_some(Green), row.driver.as_str()),
                None => ('+', None, "another"),
            },
            Aspect::Use => match row.used {
                0 if row.offered == 0 => ('!', Some(Red), "offers none"),
                0 => ('·', None, "idle"),
                used if used < row.offered => ('+', Some(Yellow), "partly used"),
                _ => ('#', Some(Green), "full"),
            },
        };
        Self { sign, colour, meaning }
    }

    fn draw(self) -> String {
        self.colour.map_or_else(|| self.sign.into(), |colour| paint(colour, self.sign))
    }
}

/// Short rows stand side by side, and long ones wrap.
fn draw(racks: &BTreeMap<&str, Vec<Cell>>, width: usize) -> String {
    let name_width = racks.keys().map(|name| name.chars().count()).max().unwrap_or_default().min(LONGEST_NAME);
    let room = width.saturating_sub(name_width + 1).max(10);
    let length = racks.values().map(Vec::len).max().unwrap_or_default().clamp(1, room);
    let rows = racks.iter().flat_map(|(name, cells)| {
        // Racks' names differ at their ends.
        let name: String = plain(name).chars().skip(name.chars().count().saturating_sub(LONGEST_NAME)).collect();
        cells.chunks(length).enumerate().map(move |(line, cells)| {
            let signs: String = cells.iter().map(|cell| cell.draw()).collect();
            format!("{:name_width$} {signs}{}", if line == 0 { &name } else { "" }, " ".repeat(length - cells.len()))
        })
    });
    let rows: Vec<_> = rows.collect();
    let height = rows.len().div_ceil(((width + 2) / (name_width + length + 3)).max(1)).max(rows.len().min(8));
    let line = |first| Vec::from_iter(rows.iter().skip(first).step_by(height).map(String::as_str)).join("  ");
    let mut legend = BTreeMap::new();
    racks.values().flatten().for_each(|cell| legend.entry(cell.sign).or_insert((*cell, 0)).1 += 1);
    let mut legend: Vec<_> = legend.into_values().collect();
    legend.sort_by_key(|(_, count)| -count);
    let legend = legend.iter().map(|(cell, count)| format!("{} {} ({count})", cell.draw(), plain(cell.meaning)));
    let lines: String = (0..height).map(|first| line(first).trim_end().to_owned() + "\n").collect();
    format!("{lines}\n{}", legend.collect::<Vec<_>>().join("  "))
}

impl Map {
    pub async fn run(&self, target: &Target) -> Result<Exit, Failure> {
        let mut shown = String::new();
        loop {
            let (census, mut rows) = self.fleet.read(target).await?;
            // gpu-10 comes after gpu-9.
            rows.sort_by(|a, b| (a.name.len(), &a.name).cmp(&(b.name.len(), &b.name)));
            let has = |key: &&str| census.nodes.iter().any(|node| node.labels.get(key).is_some());
            if let Some(key) = self.rows.as_deref().filter(|key| !has(key)) {
                return Err(Failure::Refused(format!("no node has the label {key}")));
            }
            let key = self.rows.as_deref().or_else(|| RACK_LABELS.into_iter().find(has));
            let rack_of: BTreeMap<_, _> =
                census.nodes.iter().filter_map(|node| Some((&node.name, node.labels.get(key?)?))).collect();
            let drivers = rows.iter().map(|row| row.driver.as_str()).filter(|version| !version.is_empty());
            let drivers = Vec::from_iter(BTreeSet::from_iter(drivers));
            let (mut racks, mut named) = (BTreeMap::<_, Vec<_>>::new(), BTreeMap::<_, BTreeMap<_, _>>::new());
            for row in &rows {
                let rack = rack_of.get(&row.name).copied().unwrap_or(if key.is_some() { "(none)" } else { "" });
                let cell = Cell::of(row, self.by, &drivers);
                racks.entry(rack).or_default().push(cell);
                named.entry(rack).or_default().insert(&row.name, cell.meaning);
            }
            let size = rustix::termios::tcgetwinsize(io::stdout()).ok().filter(|size| size.ws_col > 0);
            let width = size.map_or(USUAL_WIDTH, |size| size.ws_col.into());
            let text = if rows.is_empty() { "There is no GPU node.".into() } else { draw(&racks, width) };
            if !self.watch {
                return Ok(self.fleet.output.print(&json!({"rows": named}), || text).map(|()| Exit::Success)?);
            }
            if text != shown {
                self.fleet.output.print_frame(&json!({"rows": named}), &text)?;
                shown = text;
            }
            tokio::time::sleep(WATCH_INTERVAL).await;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_thousand_nodes_fit_one_screen_in_small_racks_and_in_one_row() {
        let (cell, names) = (
            Cell { sign: '#', colour: None, meaning: "full" },
            Vec::from_iter((0..125).map(|rack| format!("r{rack:03}"))),
        );
        let small = names.iter().map(|name| (name.as_str(), vec![cell; 8])).collect();
        for racks in [small, [("", vec![cell; 1000])].into()] {
            let map = draw(&racks, 100);
            assert!(map.lines().count() <= 24 && map.lines().all(|line| line.chars().count() <= 100), "{map}");
            assert!(map.matches('#').count() == 1001 && map.ends_with("# full (1000)"), "{map}");
        }
    }
}
