//! The custom resources' types, which are the only source of `crds/`.
//!
//! Every struct reads with `#[serde(default)]`, so its `Default` says what an absent field means. The API server stores
//! a default only where the field is marked `x-stored`; that set must stay equal to NVIDIA's, or GitOps tools would see
//! a difference that nobody made.

pub mod amd;
mod cluster_policy;
mod common;
mod components;
mod driver;
mod gpu_cluster;
mod health;
mod maintenance;
mod node_pool;
mod proof;
mod sandbox;
mod selector;
mod status;
mod upgrade;

pub use cluster_policy::*;
pub use common::*;
pub use components::*;
pub use driver::*;
pub use gpu_cluster::*;
pub use health::*;
pub use maintenance::*;
pub use node_pool::*;
pub use proof::*;
pub use sandbox::*;
pub use selector::*;
pub use status::*;
pub use upgrade::*;
