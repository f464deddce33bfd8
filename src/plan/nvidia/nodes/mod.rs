//! What NVIDIA's nodes are labelled with, and why.

pub mod gate;
pub mod labels;
pub mod layout;
pub mod leftovers;
pub mod mig;
mod mig_profiles;
pub mod pauses;
pub mod role;
pub mod role_change;
pub mod runtimes;
pub mod validators;
