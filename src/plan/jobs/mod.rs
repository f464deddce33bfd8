//! Pods as jobs: which of them use a node's GPUs, what protects them, and how they are evicted.

pub mod dry_run;
pub mod events;
pub mod eviction;
pub mod gangs;
pub mod notices;
mod occupancy;
mod rules;
pub mod strays;
pub mod unevictable;

pub use occupancy::{LISTING, Load, at_stake, await_end, protected, running};
pub use rules::{Clear, Deadline, Limit, OnJobs, Rules, seconds};
