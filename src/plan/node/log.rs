//! Makes a node's entries for the history, which wait in its record until they have been filed.

use super::health::Health;
use super::{Disruption, Draft, count};
use crate::model::history::{Entry, Happening};
use crate::plan::status::shorten;
use crate::snapshot::Vendor;

/// Bounds the record while the history cannot be written. The oldest entries give way.
const MOST_UNFILED: usize = 20;

impl Draft<'_> {
    pub fn entry(&self, now: i64, vendor: Vendor, what: Happening, cause: &str, detail: &str) -> Entry {
        let (node, gpus, detail) = (self.node.name.clone(), count::gpus(self.node, vendor), shorten(detail.into()));
        Entry { time: now, node, what, cause: cause.into(), detail, jobs: Vec::new(), seconds: 0, gpus }
    }

    /// The entry for something that has happened in a disruption.
    pub fn entry_of(&self, now: i64, state: &Disruption, what: Happening) -> Entry {
        let causes: Vec<_> = state.admitted.keys().map(String::as_str).collect();
        let detail = match Health::of(self.node).evidence().filter(|_| state.timing.is_repair()) {
            Some(evidence) => format!("{}: {evidence}", state.purpose),
            None => state.purpose.clone(),
        };
        self.entry(now, state.vendor, what, &causes.join("+"), &detail)
    }

    pub fn log(&mut self, entry: Entry) {
        if self.record.unfiled.len() >= MOST_UNFILED {
            self.record.unfiled.remove(0);
            self.stored.unfiled = self.stored.unfiled.saturating_sub(1);
        }
        self.record.unfiled.push(entry);
    }

    /// Logs the end of a disruption with its time, unless a quarantine or a failed change that outlasts it counts that.
    pub fn log_end(&mut self, now: i64, state: &Disruption, what: Happening) {
        let is_counted = Health::of(self.node).is_quarantined() || state.interrupted.is_some();
        let seconds = if is_counted { 0 } else { now.saturating_sub(state.started).max(0) };
        self.log(Entry { seconds, ..self.entry_of(now, state, what) });
    }
}
