//! The repair of a node's GPUs. Health decides what is done, and sets the deadlines.

use crate::plan::disruption::{Cause, Change, Next};
use crate::plan::node::REPAIR;

pub const CAUSE: Cause = Cause { rank: 0, name: REPAIR };

pub fn change() -> Change<'static> {
    Change { purpose: "the repair of its GPUs".into(), ..Change::default() }
}

pub fn verify(what: String) -> Next<'static> {
    Next::Verify { what, seconds: 0, restart: Vec::new() }
}
