//! The benchmark from a loaded driver to a running GPU pod, on NVIDIA's real programs.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::SystemTime;

use clap::ValueEnum;
use lab::{Cluster, NAMESPACE, POLICY, Result, bail, repository, wait_up_to};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::images::DRIVERS;
use crate::machine::{Machine, RUN};
use crate::programs::Programs;
use crate::steps::{self, PATIENCE, say};
use crate::{journal, with_programs};

/// Each stage on the node, with the file under its `/run` that ends it.
const STAGES: [(&str, &str); 4] = [
    ("The driver's probe", "nvidia/validations/.driver-ctr-ready"),
    ("The driver's validation", "nvidia/validations/driver-ready"),
    ("The toolkit's installation", "cdi/management.nvidia.com-gpu.yaml"),
    ("The toolkit's validation", "nvidia/validations/toolkit-ready"),
];

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, ValueEnum, Serialize, Deserialize)]
pub enum Work {
    /// A new node, whose driver loads in 20 s
    Join,
    /// A new node, whose driver takes 150 s
    Compile,
    /// A node that has lost its power, and whose driver loads in 20 s
    Reboot,
    /// An upgrade to a driver that loads in 20 s, from the cordon on
    Upgrade,
}

#[derive(clap::Args)]
pub struct Flags {
    #[arg(default_values = ["join", "compile", "reboot", "upgrade"])]
    works: Vec<Work>,
    /// How often each is timed
    #[arg(long, default_value_t = 5, value_parser = clap::value_parser!(u8).range(1..))]
    runs: u8,
    /// A second operator to measure, on a node of its own and at the same time
    #[arg(long, num_args = 2, value_names = ["CHART", "PROGRAM"])]
    against: Vec<PathBuf>,
}

/// Each stage's seconds in each run, in the order of the stages.
type Figures = BTreeMap<Work, Vec<Vec<(String, f64)>>>;

/// Runs `measure` for each operator in the namespaces of a command from `confined`, and prints the medians.
pub fn compare(flags: &Flags, confined: impl Fn() -> Result<Command>) -> Result<()> {
    let ours = [repository().join("charts/gpu-operator"), env!("CARGO_BIN_EXE_gpu-operator").into()];
    let operators = [&ours[..], &flags.against].into_iter().filter(|operator| !operator.is_empty());
    let start = |operator| Ok(confined()?.arg("--operator").args(operator).stdout(Stdio::piped()).spawn()?);
    let mut all = Vec::<Figures>::new();
    for child in operators.map(start).collect::<Result<Vec<_>>>()? {
        let output = child.wait_with_output()?;
        if !output.status.success() {
            bail!("an operator could not be measured");
        }
        all.push(serde_json::from_slice(&output.stdout)?);
    }
    for (work, runs) in &all[0] {
        println!("{work:?}, median of {} in seconds", runs.len());
        for (index, (stage, _)) in runs[0].iter().enumerate() {
            let median = |figures: &Figures| {
                let mut seconds: Vec<_> = figures[work].iter().map(|run| run[index].1).collect();
                seconds.sort_by(f64::total_cmp);
                format!("{:8.1}", seconds[seconds.len() / 2])
            };
            println!("  {stage:32}{}", all.iter().map(median).collect::<String>());
        }
    }
    Ok(())
}

/// Prints one operator's `Figures` as JSON.
pub fn measure(cluster: &Cluster, programs: &Programs, flags: &Flags, chart: &Path, program: &Path) -> Result<()> {
    let mut machine = with_programs::start(cluster, programs)?;
    cluster.helm_upgrade_to(chart, &values(), &["--no-hooks"])?;
    // This API server checks the right to set an owner, which NVIDIA's operator does not give its feature discovery.
    cluster.kubectl("create role owner --verb=delete --resource=nodefeatures")?;
    cluster.kubectl(&format!("create rolebinding owner --role=owner --group=system:serviceaccounts:{NAMESPACE}"))?;
    let _operator = cluster.run_operator(program)?;
    // NVIDIA's operator can say `ready` before its pods exist.
    let settle = |machine: &Machine| {
        wait_up_to(PATIENCE, "the GPUs", || Ok(machine.node()?["status"]["allocatable"]["nvidia.com/gpu"] == "8"))?;
        cluster.kubectl("wait pods -l app=nvidia-operator-validator --for=condition=Ready --timeout=5m")?;
        steps::wait_for_state(cluster, "ready")
    };
    settle(&machine)?;
    let mut figures = Figures::new();
    for work in &flags.works {
        for _ in 0..flags.runs {
            let stages = time(&mut machine, *work)?;
            say(&format!("{}: {work:?} {:.1?}", program.display(), Vec::from_iter(stages.iter().map(|stage| stage.1))));
            figures.entry(*work).or_default().push(stages);
            cluster.kubectl("delete pod train -n default")?;
            settle(&machine)?;
        }
    }
    println!("{}", json!(figures));
    Ok(())
}

/// The values that both charts know.
fn values() -> Value {
    let mut values = with_programs::values_for_an_outside_operator(DRIVERS[1]);
    values["driver"]["env"] = json!([]);
    // The mock answers a wait for events at once, so the plugin would take a whole core.
    values["devicePlugin"]["env"] = json!([{"name": "DP_DISABLE_HEALTHCHECKS", "value": "all"}]);
    // NVIDIA's script does not find out by itself that this containerd needs it.
    let source = json!({"name": "RUNTIME_CONFIG_SOURCE", "value": "file"});
    values["toolkit"]["env"].as_array_mut().into_iter().for_each(|env| env.push(source.clone()));
    values
}

struct Stopwatch {
    last: SystemTime,
    stages: Vec<(String, f64)>,
}

impl Stopwatch {
    fn lap(&mut self, stage: &str, has_ended: impl FnMut() -> Result<bool>) -> Result<()> {
        wait_up_to(PATIENCE, stage, has_ended)?;
        self.stages.push((stage.into(), self.last.elapsed()?.as_secs_f64()));
        self.last = SystemTime::now();
        Ok(())
    }
}

fn time(machine: &mut Machine, work: Work) -> Result<Vec<(String, f64)>> {
    let cluster = machine.cluster;
    journal::set_load_time(if work == Work::Compile { 150 } else { 20 })?;
    journal::expect(&[])?;
    match work {
        Work::Join | Work::Compile => machine.replace(&with_programs::as_nfd_finds_it())?,
        Work::Reboot => machine.restart()?,
        Work::Upgrade => {
            let is_first = cluster.api.get(POLICY)?["spec"]["driver"]["version"] == DRIVERS[0];
            cluster.api.patch(POLICY, &json!({"spec": {"driver": {"version": DRIVERS[usize::from(is_first)]}}}))?;
            wait_up_to(PATIENCE, "the cordon", || Ok(machine.node()?["spec"]["unschedulable"] == true))?;
        }
    }
    let started = SystemTime::now();
    let mut job = steps::job();
    job["spec"]["nodeName"].take();
    cluster.api.create("/api/v1/namespaces/default/pods", &job)?;

    let mut watch = Stopwatch { last: started, stages: Vec::new() };
    watch.lap("Until the driver has loaded", || Ok(journal::read()?.contains("nvidia-driver: started")))?;
    let loaded = watch.last;
    for (stage, file) in STAGES {
        let written = || fs::metadata(Path::new(RUN).join(file))?.modified();
        watch.lap(stage, || Ok(written().is_ok_and(|time| time > started)))?;
    }
    watch.lap("The GPUs' offer", || Ok(machine.node()?["status"]["allocatable"]["nvidia.com/gpu"] == "8"))?;
    watch.lap("The uncordon and the pod's start", || Ok(journal::read()?.contains("train: started")))?;
    watch.last = if work == Work::Upgrade { started } else { loaded };
    watch.lap(if work == Work::Upgrade { "From the cordon on" } else { "From the loaded driver on" }, || Ok(true))?;
    Ok(watch.stages)
}
