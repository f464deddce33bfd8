//! What both vendors' upgrades share.

mod budget;
pub mod events;
pub mod eviction;
pub mod preview;
mod rules;
mod state;
pub mod summary;

pub use budget::{Upgradable, admit};
pub use preview::{Replacement, foresee};
pub use rules::Rules;
pub use state::State;
pub use summary::{Progress, summarise};
