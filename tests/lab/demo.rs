//! `cargo demo`: takes a local cluster with simulated GPU nodes to `ready`.

mod faults;

use std::time::Instant;

use clap::Parser;
use lab::{Cluster, Node, Result, bail, build_operator, program, wait_for};
use serde_json::{Value, json};

/// Starts a local Kubernetes control plane with simulated GPU nodes, installs the chart and runs the operator.
#[derive(Parser)]
#[command(name = "cargo demo", bin_name = "cargo demo")]
struct Flags {
    /// Keep the cluster running until Ctrl-C, to use kubectl on it
    #[arg(long)]
    keep: bool,
    /// How many GPU nodes to simulate
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u8).range(1..=100))]
    nodes: u8,
    /// Add as many nodes with AMD GPUs
    #[arg(long)]
    amd: bool,
    /// Let a GPU fail under a job, and watch its node being repaired
    #[arg(long)]
    faults: bool,
}

fn main() -> Result<()> {
    let flags = Flags::parse();
    let binary = build_operator("demo")?;
    let started = Instant::now();
    let say = |text: &str| println!("[{:5.1} s] {text}", started.elapsed().as_secs_f32());

    say(&format!("Starting etcd and kube-apiserver, with {} simulated GPU nodes", flags.nodes));
    let gpu_nodes = (0..flags.nodes).map(|index| Node::gpu(&format!("gpu-{index}")));
    let amd_nodes = (0..flags.nodes).filter(|_| flags.amd).map(|index| Node::amd(&format!("amd-{index}")));
    let cluster = Cluster::start(&gpu_nodes.chain(amd_nodes).chain([Node::cpu("cpu-0")]).collect::<Vec<_>>())?;
    say("Installing the chart with helm, and starting kube-controller-manager and kube-scheduler");
    let mut values = json!({"amd": {"enabled": flags.amd}});
    if flags.faults {
        values["health"] = json!({"action": "Repair", "agent": {"enabled": true}});
    }
    cluster.install(&values)?;
    say("Running the operator under the chart's service account");
    let operator = cluster.run_operator(&binary)?;

    let mut shown = String::new();
    let progress = wait_for("the policy to be ready", || {
        let status = &cluster.api.get("/apis/nvidia.com/v1/clusterpolicies/cluster-policy")?["status"];
        let line = summary(status);
        if line != shown && !status.is_null() {
            say(&line);
            shown = line;
        }
        Ok(status["state"] == "ready")
    });
    if let Err(error) = progress {
        bail!("{error}; the operator's last log lines:\n{}", operator.last_log_lines());
    }
    cluster.kubectl("rollout status deployment/gpu-operator --timeout=60s")?;
    if flags.amd {
        cluster.kubectl("wait deviceconfig/default --for=condition=Ready --timeout=60s")?;
    }
    for line in [if flags.amd { "get clusterpolicy,deviceconfig" } else { "get clusterpolicy" }, "get pods"] {
        print!("\n$ kubectl {line}\n{}", cluster.kubectl(line)?);
    }
    if flags.faults {
        println!();
        faults::show(&cluster, &binary, say)?;
    }

    if flags.keep {
        let kubectl = program("kubectl")?;
        println!("\nThe cluster runs until you press Ctrl-C. In another shell:\n");
        println!("  export KUBECONFIG={}", cluster.kubeconfig.display());
        println!("  export PATH={}:$PATH", kubectl.parent().unwrap_or(&kubectl).display());
        println!("  kubectl describe clusterpolicy");
        println!("  tail -f {}", operator.log_path().display());
        loop {
            std::thread::park();
        }
    }
    println!("\nStopping the cluster. `cargo demo --keep` leaves it running.");
    Ok(())
}

fn summary(status: &Value) -> String {
    let components =
        status["components"].as_array().into_iter().flatten().filter(|component| component["desired"] != 0);
    let counts = components.map(|component| {
        format!("{} {}/{}", component["name"].as_str().unwrap_or_default(), component["ready"], component["desired"])
    });
    format!("{}: {}", status["state"].as_str().unwrap_or_default(), counts.collect::<Vec<_>>().join(", "))
}
