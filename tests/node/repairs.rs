//! The health agent and the repairs that follow its word, and a maintenance. The kernel's log, `nvidia-smi` and `reboot` are
//! stand-ins.

use std::fs::{self, File};
use std::io::Write;
use std::ops::Range;
use std::process::Command;
use std::time::{Duration, Instant};

use lab::{Cluster, Result, bail, wait_for, wait_up_to};
use serde_json::json;

use crate::machine::{JOURNAL, Machine, NAME};
use crate::steps::{self, PATIENCE, say, wait_until_ready};
use crate::{journal, run};

const LOG: &str = "/dev/kmsg";
pub const POWER_LIMITED: &str = "nvidia-smi: -i 0 -pl 500";
const STORM: u32 = 40_000;

/// Writes one record for each of these sequence numbers, about the second GPU.
fn log(numbers: Range<u32>, code: u32) -> Result<()> {
    assert!(fs::metadata(LOG)?.is_file(), "{LOG} is not made up");
    let record = |number| format!("4,{number},0,-;NVRM: Xid (PCI:0000:3c:00): {code}, pid=1, name=python, Ch 8\n");
    Ok(File::options().append(true).open(LOG)?.write_all(numbers.map(record).collect::<String>().as_bytes())?)
}

/// The agent's folder in `/proc`.
fn agent() -> Result<String> {
    let is_agent =
        |folder: &String| fs::read_to_string(format!("{folder}/cmdline")).is_ok_and(|line| line.contains("\0watch\0"));
    let processes = run(Command::new("pidof").arg("gpu-operator"))?;
    let Some(folder) = processes.split(' ').map(|id| format!("/proc/{id}")).find(is_agent) else {
        bail!("the agent does not run")
    };
    Ok(folder)
}

fn cpu_time(process: &str) -> Result<Duration> {
    let mut nanoseconds = 0;
    for thread in fs::read_dir(format!("{process}/task"))? {
        let statistics = fs::read_to_string(thread?.path().join("schedstat"))?;
        nanoseconds += statistics.split(' ').next().unwrap_or_default().parse::<u64>()?;
    }
    Ok(Duration::from_nanos(nanoseconds))
}

/// Most of what is resident is the program's own file, which the kernel can drop.
fn memory(process: &str) -> Result<String> {
    let status = fs::read_to_string(format!("{process}/status"))?;
    let field = |name| status.lines().find_map(|line| line.strip_prefix(name)).unwrap_or_default().trim();
    Ok(format!(
        "{} resident, {} of it anonymous, and {} at the peak",
        field("VmRSS:"),
        field("RssAnon:"),
        field("VmHWM:")
    ))
}

fn is_tainted(machine: &Machine) -> Result<bool> {
    Ok(machine.node()?["spec"]["taints"].to_string().contains("gpu-operator/unhealthy"))
}

fn wait_for_return(machine: &Machine) -> Result<()> {
    wait_up_to(PATIENCE, "the node to return", || {
        journal::read()?;
        Ok(!is_tainted(machine)? && machine.node()?["spec"]["unschedulable"].is_null())
    })?;
    wait_until_ready(machine.cluster)
}

pub fn reset(machine: &Machine) -> Result<()> {
    let cluster = machine.cluster;
    cluster.kubectl(&format!("wait node/{NAME} --for=condition=GPUFault=False"))?;
    steps::start_job(cluster)?;
    journal::expect(&[])?;
    let (agent, rest) = (agent()?, Duration::from_secs(5));
    let before = cpu_time(&agent)?;
    std::thread::sleep(rest);
    say(&format!("The agent takes {:.2}% of a core", (cpu_time(&agent)? - before).div_duration_f64(rest) * 100.0));
    say(&format!("At rest it has {}", memory(&agent)?));

    log(1..STORM + 1, 31)?;
    wait_for("the Event", || {
        Ok(cluster.kubectl("get events -A --field-selector=reason=GPUError")?.contains("Xid 31"))
    })?;
    assert!(!is_tainted(machine)?);
    say(&format!("After a storm of {STORM} records it has {}", memory(&agent)?));

    log(STORM + 1..2 * STORM, 31)?;
    let started = Instant::now();
    log(2 * STORM..2 * STORM + 1, 48)?;
    wait_for("the taint", || is_tainted(machine))?;
    say(&format!("A fault behind a second storm has tainted the node in {:.1?}. Resetting its GPU", started.elapsed()));
    wait_for_return(machine)?;
    assert!(!journal::read()?.contains("reboot"));
    journal::expect(&[&[
        "train: stopped",
        "nvidia-device-plugin: stopped",
        "nvidia-smi: -pm 0 -i GPU-two",
        "nvidia-smi: --gpu-reset -i GPU-two",
        "nvidia-smi: -pm 1 -i GPU-two",
        "nvidia-validator: plugin passed",
    ]])
}

/// `offer_gpu` does what the plugin's stand-in cannot.
pub fn reboot(machine: &mut Machine, offer_gpu: impl Fn(&Cluster) -> Result<()>) -> Result<()> {
    say("Losing a GPU, and rebooting");
    steps::start_job(machine.cluster)?;
    log(3 * STORM..3 * STORM + 1, 79)?;
    journal::expect(&[&["train: stopped", "reboot: asked for"]])?;
    machine.restart()?;
    offer_gpu(machine.cluster)?;
    wait_for_return(machine)?;
    assert!(!journal::read()?.contains("reboot"));
    journal::expect(&[&["nvidia-driver: started", "nvidia-validator: plugin passed"], &[POWER_LIMITED]])
}

pub fn patch_and_reboot(machine: &mut Machine, offer_gpu: impl Fn(&Cluster) -> Result<()>) -> Result<()> {
    say("Running a maintenance's container, and rebooting");
    steps::start_job(machine.cluster)?;
    let script = format!("test -d /host/run/nvidia && echo \"patch: ran on $NODE_NAME\" >>/host{JOURNAL}");
    let container = json!({"image": "localhost/stand-in:1", "command": ["sh", "-c", script]});
    let spec = json!({"action": "Run", "nodes": [NAME], "container": container, "reboot": true});
    let order = json!({"apiVersion": "gpu-operator.io/v1alpha1", "kind": "Maintenance", "metadata": {"name": "patch"}, "spec": spec});
    machine.cluster.run("kubectl", &["create", "-f", "-"], &order.to_string())?;
    journal::expect(&[&["train: stopped", &format!("patch: ran on {NAME}"), "reboot: asked for"]])?;
    machine.restart()?;
    offer_gpu(machine.cluster)?;
    wait_for_return(machine)?;
    machine.cluster.kubectl("wait maintenance/patch --for=condition=Complete")?;
    assert!(!journal::read()?.contains("patch: ran"));
    journal::expect(&[&["nvidia-driver: started", "nvidia-validator: plugin passed"], &[POWER_LIMITED]])
}
