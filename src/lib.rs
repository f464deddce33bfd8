//! A Kubernetes operator that makes GPU nodes work. `docs/architecture.md` is the map of this crate.

mod agent;
mod api;
mod cli;
mod cluster;
mod faults;
mod hash;
mod json;
mod mig;
mod model;
mod operands;
mod operator;
mod plan;
mod preview;
mod snapshot;
mod suggest;
mod yaml;

pub use cli::main;
