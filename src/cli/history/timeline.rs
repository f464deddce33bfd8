//! Draws a row for each node, with time running from left to right.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use crate::cli::output::{Colour, paint, plain};
use crate::model::history::{Entry, Happening};
use crate::plan::rfc3339;

const CELLS: usize = 60;
const MOST_NODES: usize = 20;

/// What a cell shows of all that falls into it. The gravest comes last.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Cell {
    InService,
    Out,
    Evicted,
    Fault,
    Stuck,
}

impl Cell {
    fn draw(self) -> String {
        match self {
            Self::InService => "·".into(),
            Self::Out => paint(Colour::Yellow, '='),
            Self::Evicted => paint(Colour::Yellow, 'E'),
            Self::Fault => paint(Colour::Red, 'F'),
            Self::Stuck => paint(Colour::Red, 'X'),
        }
    }
}

/// Shows the nodes that have had the most trouble between the Unix times `first` and `last`.
pub fn draw(entries: &[Entry], first: i64, last: i64) -> String {
    let span = last.saturating_sub(first).max(1);
    let place = |time: i64| {
        let share = time.saturating_sub(first).clamp(0, span) * CELLS as i64 / span;
        usize::try_from(share).unwrap_or_default().min(CELLS - 1)
    };
    let mut rows = BTreeMap::<_, ([Cell; CELLS], Option<i64>)>::new();
    let fill = |cells: &mut [Cell; CELLS], from: i64, to: i64, with: Cell| {
        cells.iter_mut().take(place(to) + 1).skip(place(from)).for_each(|cell| *cell = with.max(*cell));
    };
    for entry in entries {
        let (cells, out_since) = rows.entry(&entry.node).or_insert(([Cell::InService; CELLS], None));
        let (cell, stays_out) = match entry.what {
            Happening::Sick => (Cell::Fault, out_since.is_some()),
            Happening::Evicted => (Cell::Evicted, true),
            Happening::Failed | Happening::Parked => (Cell::Stuck, true),
            Happening::Held | Happening::Quarantined | Happening::Retried => (Cell::Out, true),
            // A repair's end gives no time while its node is still quarantined.
            _ => (Cell::Out, entry.seconds == 0 && out_since.is_some() && entry.cause == "repair"),
        };
        fill(
            cells,
            out_since.unwrap_or(entry.time).min(entry.time.saturating_sub(entry.seconds)),
            entry.time,
            Cell::Out,
        );
        fill(cells, entry.time, entry.time, cell);
        *out_since = stays_out.then_some(entry.time);
    }
    let mut rows: Vec<_> = rows.into_iter().collect();
    for (_, (cells, out_since)) in &mut rows {
        out_since.iter().for_each(|since| fill(cells, *since, last, Cell::Out));
    }
    rows.sort_by_cached_key(|(_, (cells, _))| {
        Reverse(cells.iter().map(|cell| *cell as usize).map(|rank| rank * rank).sum::<usize>())
    });
    let (more, shown) = (rows.len().saturating_sub(MOST_NODES), &rows[..rows.len().min(MOST_NODES)]);
    let width = shown.iter().map(|(node, _)| node.chars().count()).max().unwrap_or_default();
    let lines =
        shown.iter().map(|(node, (cells, _))| format!("{:width$}  {}\n", plain(node), cells.map(Cell::draw).concat()));
    let [out, evicted, fault, stuck] = [Cell::Out, Cell::Evicted, Cell::Fault, Cell::Stuck].map(Cell::draw);
    let more = if more == 0 { String::new() } else { format!("  (and {more} more nodes)") };
    format!(
        "{:width$}  {:<rest$}now\n{}{out} out of service  {evicted} eviction  {fault} fault  {stuck} failed or parked{more}\n",
        "",
        rfc3339(first),
        lines.collect::<String>(),
        rest = CELLS - "now".len(),
    )
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_row_shows_the_fault_the_eviction_and_the_time_out_of_service() {
        let picture = super::draw(&crate::cli::history::tests::entries(), 0, 10_800);
        let rows: Vec<_> = picture.lines().skip(1).take(2).map(|row| row.trim_end_matches('·')).collect();
        assert_eq!(rows, ["a  F=========E==========".to_owned(), format!("b  {}======", "·".repeat(35))]);
    }
}
