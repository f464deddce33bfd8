//! Takes a node's GPUs out of service and back, for any vendor and any cause.
//!
//! A cause files `Request`s for a node. `admission` decides which nodes may start, and `machine` moves each a step.

pub mod admission;
pub mod autoscalers;
pub mod backlog;
pub mod budget;
pub mod clearance;
mod emptying;
mod groups;
mod heads;
mod kueue;
mod limits;
pub mod machine;
mod pool;
mod pulls;
mod request;
mod screening;
pub mod slinky;
mod slots;
pub mod tasks;
mod units;
mod verification;
mod windows;

pub use heads::Heads;
pub use limits::{Limits, check_limits};
pub use pool::{Delay, Fitness, Member, MemberId, Pool, Readiness, Transition};
pub use request::{Cause, Change, Gate, Mandate, Next, Notice, Order, RECOVERY_SECONDS, Request, Step};

/// Joins the purposes of a node's changes. Several operands may have the same.
pub fn join(purposes: &[String]) -> String {
    let mut purposes = purposes.to_vec();
    purposes.dedup();
    if purposes.is_empty() { "another try".into() } else { purposes.join(" and ") }
}
