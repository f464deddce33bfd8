//! What a machine and NVIDIA's driver say of its faults, and what that means. Nothing here reads a file or a clock.

mod finding;
mod ledger;
pub mod log;
pub mod smi;
mod table;
#[cfg(test)]
mod tests;
pub mod wear;

pub use finding::Finding;
pub use ledger::{Ledger, Report, outlasts_a_reboot};
pub use table::Table;
