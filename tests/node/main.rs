//! `cargo test --test node`, as root: the image and the chart on a real kubelet, containerd and runc. The operands are
//! stand-ins, or NVIDIA's real programs if `$NODE_PROGRAMS` names a folder of them.

mod acceptance;
mod dra;
mod images;
mod journal;
mod machine;
mod programs;
mod repairs;
mod steps;
mod time_to_gpu;
mod with_programs;
mod with_stand_ins;

use std::path::PathBuf;
use std::process::{Command, ExitCode};
use std::{env, fs};

use clap::{Parser, Subcommand};
use lab::{Cluster, Result, bail, repository};
use programs::Programs;

#[derive(Parser)]
struct Flags {
    #[command(subcommand)]
    scenario: Option<Scenario>,
    /// Whether this run is the one inside the namespaces.
    #[arg(long, global = true, hide = true)]
    confined: bool,
    /// The chart and the program that this run of a benchmark measures.
    #[arg(long, global = true, hide = true, num_args = 2)]
    operator: Vec<PathBuf>,
}

#[derive(Subcommand)]
enum Scenario {
    /// Moves the node to NVIDIA's DRA driver and back. It needs $NODE_PROGRAMS
    Dra,
    /// Times each stage from a loaded driver to a running GPU pod. It needs $NODE_PROGRAMS
    TimeToGpu(time_to_gpu::Flags),
}

/// The command's output, trimmed.
fn run(command: &mut Command) -> Result<String> {
    let output = command.output().or_else(|error| bail!("cannot run {command:?}: {error}"))?;
    if !output.status.success() {
        bail!("{command:?} failed: {}", String::from_utf8_lossy(&output.stderr));
    }
    Ok(String::from_utf8(output.stdout)?.trim().into())
}

fn main() -> Result<ExitCode> {
    let (flags, programs) = (Flags::parse(), Programs::from_env()?);
    if !flags.confined {
        return confine(&flags);
    }
    let cluster = Cluster::start_for_real_node()?;
    let post_mortem = PostMortem(&cluster);
    match (&programs, &flags.scenario, &flags.operator[..]) {
        (Some(programs), Some(Scenario::TimeToGpu(flags)), [chart, program]) => {
            time_to_gpu::measure(&cluster, programs, flags, chart, program)?
        }
        (Some(programs), Some(Scenario::Dra), _) => dra::scenario(&cluster, programs)?,
        (_, Some(_), _) => bail!("this needs NVIDIA's real programs; set ${}", programs::VARIABLE),
        (Some(programs), None, _) => with_programs::scenario(&cluster, programs)?,
        (None, None, _) => with_stand_ins::scenario(&cluster)?,
    }
    steps::say("Passed");
    std::mem::forget(post_mortem);
    Ok(ExitCode::SUCCESS)
}

/// Prints the state of the node when it is dropped, whether by an error or by a failed assertion.
struct PostMortem<'c>(&'c Cluster);

impl Drop for PostMortem<'_> {
    fn drop(&mut self) {
        let logs = "tail -n 12 /var/log/pods/*/*/*.log /var/log/containerd.log";
        eprintln!("{}", run(Command::new("sh").args(["-c", &format!("{logs} || true")])).unwrap_or_default());
        eprintln!("{}", self.0.last_log_lines("kubelet"));
        eprintln!("{}", fs::read_to_string(machine::JOURNAL).unwrap_or_default());
        for line in [
            "get nodes,pods -A",
            "get clusterpolicy -o wide",
            "get events -A --field-selector=type=Warning,reason!=MissingClusterDNS",
        ] {
            eprintln!("{}", self.0.kubectl(line).unwrap_or_default());
        }
    }
}

/// Fetches what is needed, and runs this program again inside the namespaces.
fn confine(flags: &Flags) -> Result<ExitCode> {
    if run(Command::new("id").arg("-u"))? != "0" {
        bail!("this test makes namespaces and cgroups, which takes root");
    }
    for program in ["containerd", "runc", "buildah", "ip", "/usr/lib/cni/bridge"] {
        if run(Command::new("which").arg(program)).is_err() {
            bail!("{program} is missing; install containerd, runc, buildah, iproute2 and containernetworking-plugins");
        }
    }
    lab::program("kubelet")?;
    lab::busybox()?;
    if let Some(Scenario::TimeToGpu(flags)) = &flags.scenario {
        return time_to_gpu::compare(flags, confined).map(|()| ExitCode::SUCCESS);
    }
    if flags.scenario.is_none() {
        images::vendor_crates()?;
    }
    Ok(if confined()?.status()?.success() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

/// This program with its arguments, inside namespaces of its own.
fn confined() -> Result<Command> {
    let kept = env::vars_os().filter(|(name, _)| {
        ["PATH", "HOME", "KUBE_BIN", "XDG_CACHE_HOME", programs::VARIABLE].iter().any(|kept| name == kept)
    });
    let mut command = Command::new("bash");
    command.arg(repository().join("tests/node/confine.sh")).arg(env::current_exe()?).args(env::args_os().skip(1));
    command.arg("--confined").env_clear().envs(kept).env("TMPDIR", "/var/tmp");
    Ok(command)
}
