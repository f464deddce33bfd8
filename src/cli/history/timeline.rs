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

struct Row {
    cells: [Cell; CELLS],
    /// Since when the node has been out of service, if no entry tells of its return.
    out_since: Option<i64>,
}

/// The nodes that have had the most trouble between two Unix times.
pub struct Timeline<'e> {
    span: [i64; 2],
    rows: Vec<(&'e str, Row)>,
    left_out: usize,
}

impl Row {
    fn fill(&mut self, [first, last]: [i64; 2], times: [i64; 2], with: Cell) {
        let span = last.saturating_sub(first).max(1);
        let [from, to] = times.map(|time| {
            let share = time.saturating_sub(first).clamp(0, span) * CELLS as i64 / span;
            usize::try_from(share).unwrap_or_default().min(CELLS - 1)
        });
        self.cells.iter_mut().take(to + 1).skip(from).for_each(|cell| *cell = with.max(*cell));
    }
}

impl<'e> Timeline<'e> {
    pub fn of(entries: &'e [Entry], first: i64, last: i64) -> Self {
        let (mut rows, span) = (BTreeMap::new(), [first, last]);
        for entry in entries.iter().filter(|entry| entry.what != Happening::Tested) {
            let row =
                rows.entry(entry.node.as_str()).or_insert(Row { cells: [Cell::InService; CELLS], out_since: None });
            let (cell, stays_out) = match entry.what {
                Happening::Sick => (Cell::Fault, row.out_since.is_some()),
                Happening::Evicted => (Cell::Evicted, true),
                Happening::Failed | Happening::Parked => (Cell::Stuck, true),
                Happening::Held | Happening::Quarantined | Happening::Retried => (Cell::Out, true),
                // A repair's end gives no time while its node is still quarantined.
                _ => (Cell::Out, entry.seconds == 0 && row.out_since.is_some() && entry.cause == "repair"),
            };
            let since = row.out_since.unwrap_or(entry.time).min(entry.time.saturating_sub(entry.seconds));
            row.fill(span, [since, entry.time], Cell::Out);
            row.fill(span, [entry.time; 2], cell);
            row.out_since = stays_out.then_some(entry.time);
        }
        let mut rows = Vec::from_iter(rows);
        rows.sort_by_cached_key(|(_, row)| {
            Reverse((row.out_since.is_some(), row.cells.iter().map(|cell| (*cell as usize).pow(2)).sum::<usize>()))
        });
        let left_out = rows.split_off(rows.len().min(MOST_NODES)).len();
        Self { span, rows, left_out }
    }

    /// The nodes that have not returned. They may have been deleted instead.
    pub fn still_out(&self) -> Vec<&'e str> {
        self.rows.iter().filter(|(_, row)| row.out_since.is_some()).map(|(node, _)| *node).collect()
    }

    /// A node that has registered again since its last entry has left that behind. `created` is in Unix seconds.
    pub fn extend_to_now(&mut self, node: &str, created: i64) {
        for (_, row) in self.rows.iter_mut().filter(|(name, _)| *name == node) {
            let Some(since) = row.out_since else { continue };
            row.fill(self.span, [since, if created > since { created } else { self.span[1] }], Cell::Out);
        }
    }

    pub fn draw(&self) -> String {
        let width = self.rows.iter().map(|(node, _)| node.chars().count()).max().unwrap_or_default();
        let line =
            |(node, row): &(&str, Row)| format!("{:width$}  {}\n", plain(node), row.cells.map(Cell::draw).concat());
        let [out, evicted, fault, stuck] = [Cell::Out, Cell::Evicted, Cell::Fault, Cell::Stuck].map(Cell::draw);
        let more = if self.left_out == 0 { String::new() } else { format!("  (and {} more nodes)", self.left_out) };
        format!(
            "{:width$}  {:<rest$}now\n{}{out} out of service  {evicted} eviction  {fault} fault  {stuck} failed or parked{more}\n",
            "",
            rfc3339(self.span[0]),
            self.rows.iter().map(line).collect::<String>(),
            rest = CELLS - "now".len(),
        )
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_row_shows_the_fault_the_eviction_and_the_time_out_of_service() {
        let picture = super::Timeline::of(&crate::cli::history::tests::entries(), 0, 10_800).draw();
        let rows: Vec<_> = picture.lines().skip(1).take(2).map(|row| row.trim_end_matches('·')).collect();
        assert_eq!(rows, ["a  F=========E==========".to_owned(), format!("b  {}======", "·".repeat(35))]);
    }
}
