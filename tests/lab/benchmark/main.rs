//! `cargo benchmark`: measures an operator on a real control plane with simulated nodes, or two side by side.

mod daemon_sets;
mod fleet;
mod soak;
mod taints;
mod work;

use std::path::PathBuf;

use clap::Parser;
use lab::{Result, build_operator, repository};

/// Installs a chart on a local cluster, runs its operator, and measures it through an installation, a quiet spell, a
/// stuck pod, an outage, new nodes and a driver upgrade.
#[derive(Parser)]
#[command(name = "cargo benchmark", bin_name = "cargo benchmark")]
pub struct Flags {
    /// How many GPU nodes to simulate
    #[arg(long, default_value_t = 100, value_parser = clap::value_parser!(u16).range(1..))]
    nodes: u16,
    /// How many pods of other workloads to add, besides two for each node
    #[arg(long, default_value_t = 0)]
    other_pods: usize,
    /// Make the operands' pods in place of the DaemonSet controller, which is too slow for a large fleet
    #[arg(long)]
    without_controller: bool,
    /// Quarantine sick nodes and name a startup taint, and time both taints at the end. It needs 500 nodes
    #[arg(long)]
    taints: bool,
    /// After the installation, do nothing but have nodes join and leave for this many seconds
    #[arg(long, conflicts_with_all = ["without_controller", "taints"])]
    soak: Option<u32>,
    /// How long the upgrade may take, in seconds. With 0 it is left out
    #[arg(long, default_value_t = 900)]
    patience: u64,
    /// The operator to measure [default: this checkout's]
    #[arg(long, num_args = 2, value_names = ["CHART", "PROGRAM"])]
    operator: Vec<PathBuf>,
    /// A second one to measure after it
    #[arg(long, num_args = 2, value_names = ["CHART", "PROGRAM"])]
    against: Vec<PathBuf>,
}

fn main() -> Result<()> {
    let flags = Flags::parse();
    let first = match &flags.operator[..] {
        [chart, program] => work::measure(chart, program, &flags)?,
        _ => work::measure(&repository().join("charts/gpu-operator"), &build_operator("benchmark")?, &flags)?,
    };
    let second =
        if let [chart, program] = &flags.against[..] { work::measure(chart, program, &flags)? } else { Vec::new() };
    let more = if second.is_empty() { "" } else { "     against   ratio" };
    println!("{:44}  operator{more}", format!("{} nodes", flags.nodes));
    for (name, figure) in first {
        let beside = match second.iter().find(|(other, _)| *other == name) {
            Some((_, other)) if *other > 0.0 => format!("{other:12.2}{:8.3}", figure / other),
            Some((_, other)) => format!("{other:12.2}"),
            None => String::new(),
        };
        println!("{name:44}{figure:10.2}{beside}");
    }
    Ok(())
}
