//! The causes that both vendors have. NVIDIA's MIG layouts and workloads file their requests from `nvidia/nodes`.

pub mod allocation;
pub mod driver;
pub mod maintenance;
pub mod operand;
pub mod repair;
pub mod retirement;
pub mod shutdown;
pub mod trial;
