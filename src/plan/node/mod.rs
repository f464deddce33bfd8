//! One machine: what is stored about it, how many GPUs it should have, and whether it works.

pub mod count;
mod draft;
mod earlier_health;
pub mod exam;
pub mod health;
mod import;
mod log;
pub mod mirror;
mod record;
mod verdict;

pub use draft::{Draft, Stored, selected_by};
pub use record::{
    ALLOCATION, Backlog, Baseline, CLOCK_SKEW, Clearance, DRIVER, Disruption, Failure, Loss, MAINTENANCE, Phase,
    REPAIR, Record, Timing, WORKLOAD, clock,
};
pub use verdict::Verdict;
