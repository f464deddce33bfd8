//! Every way of taking a node's GPUs out of service: one queue, one admission and one state machine.
//!
//! Vendors describe each node in a `Request`. `admission` decides which may start, and `machine` moves each a step.

mod admission;
mod autoscalers;
mod budget;
pub mod eviction;
mod failures;
mod groups;
pub mod jobs;
mod limits;
mod machine;
pub mod operands;
mod phase;
mod preview;
mod pulls;
mod queue;
mod request;
pub mod retirement;
mod rollout;
mod rules;
mod summary;
pub mod tasks;
mod unevictable;
mod windows;

pub use failures::Revision;
pub use limits::{Limit, check_limits};
pub use phase::{Failure, Keys, Phase, RETRY, Spelling};
pub use preview::Replacement;
pub use queue::{Pool, PoolId, Queue};
pub use request::{Cause, Check, FOR_REPAIR, OnJobs, Repair, Request, Standing, Work};
pub use rollout::Course;
pub use rules::{Rules, seconds};
