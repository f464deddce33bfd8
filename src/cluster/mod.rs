//! The only code that talks to the API server.

mod address;
mod backoff;
mod cache;
mod client;
mod collection;
mod definitions;
mod events;
mod feeds;
pub mod lease;
mod managers;
mod pages;
mod relay;
mod rewatch;
mod versions;
mod watch;
mod workloads;
mod writer;

pub use address::{Address, ConnectError};
pub use backoff::delay;
pub use cache::{Cache, notify_of_changes};
pub use client::{Client, Error, explain};
pub use definitions::Definitions;
pub use events::Events;
pub use managers::{fields_of, owned_fields};
pub use workloads::Scope;
pub use writer::perform;
