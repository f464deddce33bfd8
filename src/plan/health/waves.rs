//! Holds the repairs of the nodes that a fleet-wide alarm leaves behind as it recedes.
//!
//! A bad detector is put right node by node, so the last of its victims are fewer than `maxUnhealthy` allows.

use crate::plan::Pass;
use crate::plan::jobs::Limit;
use crate::plan::node::health::Wave;

/// How long the number of sick nodes must have ceased to fall.
const CALM_SECONDS: i64 = 600;
/// The least time between two writes of that number to a node.
const NOTE_SECONDS: i64 = 120;

/// How many of a resource's nodes look sick, and how many may.
#[derive(Clone, Copy)]
pub struct Census {
    pub sick: usize,
    /// The sick nodes that have lost no job to a repair yet. Only those make a wave, since repairs end one by one too.
    pub waiting: usize,
    pub nodes: usize,
    pub limit: Limit,
}

impl Census {
    pub fn most(self) -> usize {
        self.limit.of(self.nodes)
    }

    pub fn is_too_many(self) -> bool {
        self.sick > self.most()
    }
}

pub fn end_of(wave: Wave) -> i64 {
    wave.since.saturating_add(CALM_SECONDS)
}

/// The wave that a node which looks sick is part of now. Raising the limit to its peak ends it at once. Nodes that join
/// raise a share too, but say nothing of the detector, so they only start the calm.
pub fn follow(pass: &mut Pass, stored: Option<Wave>, census: Census) -> Option<Wave> {
    let (sick, nodes, most) = (census.waiting, census.nodes, census.most());
    let fresh = Wave { peak: sick, nodes, sick, most, since: pass.now };
    let mut wave = stored.or((sick > most).then_some(fresh))?;
    wave.since = wave.since.min(pass.now);
    let has_been_outgrown = wave.sick > wave.most && sick <= most;
    let has_moved = sick < wave.sick || (sick > wave.sick && sick > most) || has_been_outgrown;
    if has_moved && pass.has_come(wave.since.saturating_add(NOTE_SECONDS)) {
        wave = if sick > wave.peak { fresh } else { Wave { peak: wave.peak, nodes: wave.nodes, ..fresh } };
    }
    let is_held = wave.peak > census.limit.of(wave.nodes) && !pass.has_come(end_of(wave));
    (sick > most || is_held).then_some(wave)
}
