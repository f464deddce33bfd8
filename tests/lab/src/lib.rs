//! Local Kubernetes clusters for tests, the demo and the benchmark.
//!
//! etcd, kube-apiserver, kube-controller-manager, kube-scheduler, kubectl and helm are the real programs. Only the
//! kubelets are simulated, together with what NVIDIA's programs do to a node: see `host`.

mod api;
mod cluster;
mod control_plane;
mod download;
mod fleet;
pub mod host;
pub mod kmm;
mod kubelets;
mod nvidia;
mod operator;
mod processes;
mod programs;
mod proxy;
mod servers;
mod tunnel;

use std::path::Path;
use std::time::{Duration, Instant};

pub use anyhow::{Error, Result, bail};
pub use api::Api;
pub use cluster::{Cluster, DRA_GATES, NAMESPACE};
pub use fleet::{Node, generated_mig_profiles, workload};
pub use host::PodState;
pub use kubelets::{Deleted, IDLE};
pub use nvidia::as_nvidia_leaves_it;
pub use operator::Operator;
pub use programs::{build_operator, busybox, program};
pub use proxy::{Call, Ending, Fault, Proxy};
pub use tunnel::Tunnel;

/// The root of the repository.
pub fn repository() -> &'static Path {
    Path::new(concat!(env!("CARGO_MANIFEST_DIR"), "/../.."))
}

/// A JSON string, or an empty one for any other value.
pub fn text(value: &serde_json::Value) -> &str {
    value.as_str().unwrap_or_default()
}

/// Fails unless a command has exited with this code, and has printed each of these words without colour.
#[track_caller]
pub fn assert_said((code, said): (i32, String), expected_code: i32, words: &[&str]) {
    assert!(code == expected_code && words.iter().all(|word| said.contains(word)), "{words:?}? {code}: {said}");
    assert!(!said.contains('\x1b'), "colour is for terminals");
}

const SHORTEST_PAUSE: Duration = Duration::from_millis(100);

/// Polls until `holds` is true. The limit is only there to end a test that has failed.
///
/// It polls less often as time passes. A long wait is mostly for a lease or a back-off, and each poll takes processor
/// time from the tests that run beside it.
pub fn wait_for(what: &str, holds: impl FnMut() -> Result<bool>) -> Result<()> {
    poll(Duration::from_secs(120), Duration::from_millis(500), what, holds)
}

/// Polls at a steady pace, so that the wait can be timed.
pub fn wait_up_to(limit: Duration, what: &str, holds: impl FnMut() -> Result<bool>) -> Result<()> {
    poll(limit, SHORTEST_PAUSE, what, holds)
}

fn poll(limit: Duration, longest_pause: Duration, what: &str, mut holds: impl FnMut() -> Result<bool>) -> Result<()> {
    let start = Instant::now();
    while !holds()? {
        if start.elapsed() > limit {
            bail!("waited {limit:?} for {what}");
        }
        std::thread::sleep((start.elapsed() / 5).clamp(SHORTEST_PAUSE, longest_pause));
    }
    Ok(())
}

/// The path of the chart's ClusterPolicy.
pub const POLICY: &str = "/apis/nvidia.com/v1/clusterpolicies/cluster-policy";
