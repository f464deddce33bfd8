//! The events of a node's upgrade, which are the same for either vendor.

use crate::plan::draft::Draft;

const REASON: &str = "GPUDriverUpgrade";

pub fn started(draft: &mut Draft) {
    draft.announce(false, REASON, "The driver upgrade has started".into());
}

pub fn done(draft: &mut Draft) {
    draft.announce(false, REASON, "The driver upgrade is done".into());
}

pub fn failed(draft: &mut Draft, why: &str) {
    draft.announce(true, REASON, format!("The driver upgrade failed: {why}"));
}
