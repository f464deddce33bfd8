//! Takes the result of a write into the snapshot, so that the next plan does not depend on a watch having caught up.

use super::{Object, Rejection, Snapshot, Table, View};
use crate::model::{Action, Change, Kind};

#[derive(Clone, Debug, PartialEq)]
pub enum Outcome {
    /// The API server's answer, as JSON.
    Done(String),
    /// The object has changed or gone since we saw it. The watch will tell.
    Stale,
    /// The write was not applied.
    Refused { message: String, lasting: bool },
    /// An eviction was not applied, and will not be until a disruption budget changes.
    OverBudget(String),
    /// The write may or may not have been applied.
    Unknown(String),
}

impl Outcome {
    pub fn failure(&self) -> Option<&str> {
        match self {
            Self::Done(_) | Self::Stale => None,
            Self::Refused { message, .. } | Self::OverBudget(message) | Self::Unknown(message) => Some(message),
        }
    }
}

fn overlay<V: View>(table: &mut Table<V>, json: &str) {
    // An answer that cannot be read costs nothing but the head start on the watch.
    if let Ok(row) = serde_json::from_str(json) {
        table.overlay(row);
    }
}

impl Snapshot {
    pub fn record(&mut self, action: &Action, outcome: &Outcome) {
        let key = &action.key;
        self.writes += 1;
        match outcome.failure() {
            // A failed status write could not be reported, and a successful one must not clear a finalizer's rejection.
            _ if action.is_status() => None,
            Some(message) => {
                let lasting = matches!(outcome, Outcome::Refused { lasting: true, .. });
                self.rejections.insert(key.clone(), Rejection { message: message.into(), lasting, serial: self.writes })
            }
            None => self.rejections.remove(key),
        };
        match (outcome, &action.change, key.kind) {
            (Outcome::Unknown(_), Change::Patch { version, .. }, Kind::Node) => {
                // A node is not known while its watch is interrupted, which is when writes get no answer.
                self.in_doubt.retain(|node, version| self.nodes.version(node).is_none_or(|seen| seen == *version));
                self.in_doubt.insert(key.name.clone(), *version);
            }
            (Outcome::Done(_), Change::Evict { .. }, _) => _ = self.evicted.insert(key.name.clone()),
            (Outcome::Done(_), Change::Delete { .. } | Change::Annotate { .. }, _) => {
                self.accepted.remove(key);
            }
            (Outcome::Done(_), Change::Rehearse(_) | Change::RehearseEviction { .. }, _) => {
                _ = self.rehearsed.insert(key.clone())
            }
            (Outcome::Done(json), _, Kind::Node) => overlay(&mut self.nodes, json),
            (Outcome::Done(json), _, Kind::ClusterPolicy) => overlay(&mut self.policies, json),
            (Outcome::Done(json), _, Kind::NvidiaDriver) => overlay(&mut self.drivers, json),
            (Outcome::Done(json), _, Kind::GpuCluster) => overlay(&mut self.gpu_clusters, json),
            (Outcome::Done(json), _, Kind::DeviceConfig) => overlay(&mut self.device_configs, json),
            (Outcome::Done(json), _, Kind::Maintenance) => overlay(&mut self.maintenances, json),
            (Outcome::Done(json), _, Kind::NodeMaintenance) => overlay(&mut self.node_maintenances, json),
            (Outcome::Done(json), _, Kind::Pod) => overlay(&mut self.pods, json),
            (Outcome::Done(json), _, kind) => {
                if let (Some(table), Ok(body)) = (self.objects.get_mut(&kind), serde_json::from_str(json)) {
                    let row = Object::row(body);
                    self.accepted.insert(key.clone(), row.view.fingerprint());
                    table.overlay(row);
                }
            }
            _ => {}
        }
    }
}

/// Why a kind cannot be watched.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum WatchFault {
    /// The cluster does not serve the kind.
    Absent,
    Forbidden,
    /// The API server keeps failing, throttles the watch or does not answer it.
    Failing,
}
