//! Kubernetes' own notions, as far as the operator needs them, and the actions that a plan consists of.

mod action;
pub mod affinity;
mod event;
pub mod history;
pub mod keys;
mod kind;
mod labels;
mod names;
pub mod quantity;
pub mod schema;
pub mod selector;
pub mod taints;

pub use action::{Action, Change, Edit};
pub use event::{Event, Subject};
pub use kind::{Key, Kind};
pub use labels::Labels;
pub use names::shared_name;
pub use taints::Taint;
