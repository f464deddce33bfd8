//! The repair of a node's GPUs. Health decides what is done, and sets the deadlines.

use crate::plan::disruption::{Cause, Change, Next, Step};
use crate::plan::jobs::Clear;
use crate::plan::node::{REPAIR, Timing};

pub const CAUSE: Cause = Cause { rank: 0, name: REPAIR };

/// `grace` is how many seconds protected pods get, or 0 for no limit.
pub fn change(step: Step<'static>, timing: Timing, clear: Clear, grace: i64) -> Next<'static> {
    Change { purpose: "the repair of its GPUs".into(), step, timing, clear, grace, ..Change::default() }.into()
}

pub fn verify(what: String) -> Next<'static> {
    Next::Verify { what, seconds: 0, restart: Vec::new() }
}
