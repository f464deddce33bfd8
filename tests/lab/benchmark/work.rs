//! The work that an operator is measured on.

use std::path::Path;
use std::thread::{self, sleep};
use std::time::{Duration, Instant};

use lab::{Cluster, Node, Operator, POLICY, PodState, Result, Tunnel, wait_up_to};
use serde_json::{Value, json};

use crate::fleet::{self, Progress};
use crate::{Flags, daemon_sets, soak, taints};

const PATIENCE: Duration = Duration::from_secs(3000);
/// With the chart's defaults, on a node with MIG.
const OPERANDS_PER_NODE: usize = 7;
const WINDOW: Duration = Duration::from_secs(30);
const HEARTBEATS: u32 = 600;
/// Long enough for an attempt to resume a watch to fail, and short enough to keep a lease.
const OUTAGE: Duration = Duration::from_secs(2);

pub type Figures = Vec<(String, f64)>;

struct Run {
    operator: Operator,
    tunnel: Tunnel,
    cluster: Cluster,
    progress: Progress,
    nodes: Vec<String>,
    figures: Figures,
}

pub fn measure(chart: &Path, program: &Path, flags: &Flags) -> Result<Figures> {
    eprintln!("Measuring {}", program.display());
    let nodes: Vec<_> = (0..flags.nodes).map(|index| format!("gpu-{index}")).collect();
    let cluster = Cluster::start(&nodes.iter().map(|name| fleet::node(name)).collect::<Vec<_>>())?;
    let mut values = json!({"nfd": {"enabled": false}, "driver": {"upgradePolicy": {"maxParallelUpgrades": 0, "maxUnavailable": "10%"}}});
    if flags.taints {
        (values["health"], values["readinessGate"]) =
            (json!({"action": "Quarantine"}), json!({"taintKey": taints::STARTUP}));
    }
    cluster.helm_upgrade_to(chart, &values, &["--no-hooks"])?;
    cluster.leave_programs_out();
    cluster.start_few_controllers(match flags {
        Flags { without_controller: true, .. } => "serviceaccount",
        Flags { soak: Some(_), .. } => "serviceaccount,daemonset,podgc",
        _ => "serviceaccount,daemonset",
    })?;
    fleet::start_workloads(&cluster, &nodes, flags.other_pods)?;
    let (progress, tunnel) = (Progress::of(&cluster), cluster.tunnel()?);
    let operator = cluster.run_operator_through(program, Some(&tunnel.kubeconfig))?;

    let mut run = Run { operator, tunnel, cluster, progress, nodes, figures: Vec::new() };
    run.install(flags.without_controller)?;
    if let Some(seconds) = flags.soak {
        let figures = soak::measure(&run.cluster, &run.operator, &run.nodes, Duration::from_secs(seconds.into()))?;
        return Ok([run.figures, figures].concat());
    }
    run.heartbeats("At rest")?;
    run.stuck_pod()?;
    run.relist()?;
    run.new_nodes()?;
    run.note("Peak memory before the upgrade, MiB", run.operator.peak_memory()?);
    if flags.patience > 0 {
        run.upgrade(Duration::from_secs(flags.patience), flags.without_controller)?;
    }
    if flags.taints {
        run.wait_for_calm()?;
        let [fault, offer] = taints::measure(&run.cluster, &run.progress, &run.nodes)?;
        run.note("From a fault to its taint, 99th of 100, ms", fault);
        run.note("From GPUs to no taint, 99th of 100, ms", offer);
    }
    Ok(run.figures)
}

impl Run {
    fn note(&mut self, name: &str, figure: f64) {
        eprintln!("  {name}: {figure:.2}");
        self.figures.push((name.into(), figure));
    }

    fn writes(&self) -> Result<usize> {
        let reads = ["get", "list", "watch"].map(Value::from);
        Ok(self.cluster.requests()?.iter().filter(|request| !reads.contains(&request["verb"])).count())
    }

    fn wait_for_state(&self, state: &str) -> Result<()> {
        wait_up_to(PATIENCE, state, || Ok(self.cluster.api.get(POLICY)?["status"]["state"] == state))
    }

    /// Until the operator's processor time has nearly stood still for some seconds, or for a minute.
    fn wait_for_calm(&self) -> Result<()> {
        for _ in 0..12 {
            let before = self.operator.cpu_seconds()?;
            sleep(Duration::from_secs(5));
            if self.operator.cpu_seconds()? - before < 0.05 {
                break;
            }
        }
        Ok(())
    }

    fn install(&mut self, without_controller: bool) -> Result<()> {
        let (started, count) = (Instant::now(), self.nodes.len());
        let server_cpu = self.cluster.api_server_cpu_seconds()?;
        wait_up_to(PATIENCE, "the labels", || Ok(self.progress.seen().labelled.len() == count))?;
        self.note("Install: all nodes labelled, s", started.elapsed().as_secs_f64());
        self.note("Install: CPU by then, s", self.operator.cpu_seconds()?);
        self.note("Install: API server's CPU by then, s", self.cluster.api_server_cpu_seconds()? - server_cpu);
        if without_controller {
            self.wait_for_calm()?;
            daemon_sets::make_pods(&self.cluster, &self.nodes)?;
        }
        wait_up_to(
            PATIENCE,
            "the pods",
            || Ok(self.progress.seen().ready_operands.len() >= OPERANDS_PER_NODE * count),
        )?;
        self.wait_for_state("ready")?;
        self.note("Install: ready, s", started.elapsed().as_secs_f64());
        self.note("Install: CPU, s", self.operator.cpu_seconds()?);
        self.note("Install: API server's CPU, s", self.cluster.api_server_cpu_seconds()? - server_cpu);
        self.note("Install: requests", self.cluster.requests()?.len() as f64);
        self.wait_for_calm()
    }

    fn report_status(&self, node: &str) -> Result<()> {
        let now = k8s_openapi::jiff::Timestamp::now().to_string();
        let status = json!({"status": {"conditions": [{"type": "Ready", "status": "True", "lastHeartbeatTime": now}]}});
        self.cluster.api.patch(&format!("/api/v1/nodes/{node}/status"), &status).map(drop)
    }

    /// Nodes do nothing but report their status.
    fn heartbeats(&mut self, name: &str) -> Result<()> {
        let (writes, cpu, started) = (self.writes()?, self.operator.cpu_seconds()?, Instant::now());
        for (beat, node) in (1..=HEARTBEATS).zip(self.nodes.iter().cycle()) {
            self.report_status(node)?;
            sleep((WINDOW * beat / HEARTBEATS).saturating_sub(started.elapsed()));
        }
        self.note(&format!("{name}: CPU in 30 s, s"), self.operator.cpu_seconds()? - cpu);
        self.note(&format!("{name}: writes in 30 s"), (self.writes()? - writes) as f64);
        Ok(())
    }

    fn stuck_pod(&mut self) -> Result<()> {
        let is_stuck = |pod: &Value| {
            pod["spec"]["nodeName"] == "gpu-0" && pod["metadata"]["labels"]["app"] == "nvidia-dcgm-exporter"
        };
        self.cluster.decide_pod_states(move |pod| {
            if is_stuck(pod) { PodState::Waiting("CrashLoopBackOff") } else { PodState::Ready }
        });
        self.wait_for_state("notReady")?;
        sleep(Duration::from_secs(3));
        self.heartbeats("One pod stuck")?;
        self.cluster.decide_pod_states(|_| PodState::Ready);
        self.wait_for_state("ready")
    }

    /// A new node shows when the operator is back, whether it lists everything again or resumes its watches.
    fn relist(&mut self) -> Result<()> {
        let lists = self.pod_lists()?;
        self.tunnel.cut_for(OUTAGE);
        let seconds = self.join("after-the-outage")?.as_secs_f64();
        self.note("Outage of 2 s: acting again after, s", seconds);
        self.wait_for_calm()?;
        self.note("Outage of 2 s: pages of pods listed", (self.pod_lists()? - lists) as f64);
        Ok(())
    }

    fn pod_lists(&self) -> Result<usize> {
        let is_one = |request: &&Value| request["verb"] == "list" && request["objectRef"]["resource"] == "pods";
        Ok(self.cluster.requests()?.iter().filter(is_one).count())
    }

    fn join(&self, name: &str) -> Result<Duration> {
        self.cluster.add_node(&fleet::node(name))?;
        self.time_until_labelled(name, Instant::now())
    }

    /// What any operator needs at least. The node has no GPU, and the benchmark labels it as soon as it is there.
    fn join_without_operator(&self, name: &str) -> Result<Duration> {
        self.cluster.add_node(&Node::cpu(name).full_size())?;
        let (started, path) = (Instant::now(), format!("/api/v1/nodes/{name}"));
        self.cluster.api.patch(&path, &json!({"metadata": {"labels": {fleet::DEPLOY_LABEL: "false"}}}))?;
        let took = self.time_until_labelled(name, started)?;
        self.cluster.api.delete(&path, &json!({}))?;
        Ok(took)
    }

    fn time_until_labelled(&self, name: &str, started: Instant) -> Result<Duration> {
        while !self.progress.seen().labelled.contains(name) {
            if started.elapsed() > PATIENCE / 10 {
                lab::bail!("{name} was not labelled: {}", self.operator.last_log_lines());
            }
            sleep(Duration::from_micros(200));
        }
        Ok(started.elapsed())
    }

    /// The median, in milliseconds.
    fn join_several(&self, prefix: &str, join: fn(&Self, &str) -> Result<Duration>) -> Result<f64> {
        // Uneven pauses, so that the nodes do not keep step with any period of the operator's.
        let join = |index: u64| {
            join(self, &format!("{prefix}-{index}")).inspect(|_| sleep(Duration::from_millis(1000 + 57 * index)))
        };
        let mut times = (0..9).map(join).collect::<Result<Vec<_>>>()?;
        times.sort();
        Ok(times[4].as_secs_f64() * 1000.0)
    }

    fn new_nodes(&mut self) -> Result<()> {
        self.note("A new node labelled, ms", self.join_several("late", Self::join)?);
        let among_reports = thread::scope(|scope| {
            let joins = scope.spawn(|| {
                sleep(Duration::from_secs(3));
                self.join_several("later", Self::join)
            });
            for node in self.nodes.iter().cycle().take_while(|_| !joins.is_finished()) {
                self.report_status(node)?;
                sleep(WINDOW / HEARTBEATS);
            }
            joins.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
        })?;
        self.note("The same among status reports, ms", among_reports);
        self.note("The same with no operator involved, ms", self.join_several("plain", Self::join_without_operator)?);
        Ok(())
    }

    fn upgrade(&mut self, patience: Duration, without_controller: bool) -> Result<()> {
        if without_controller {
            let joined = &self.progress.seen().labelled - &self.nodes.iter().cloned().collect();
            daemon_sets::make_pods(&self.cluster, &Vec::from_iter(joined))?;
        }
        self.wait_for_state("ready")?;
        self.progress.seen().upgraded.clear();
        self.cluster.api.patch(POLICY, &json!({"spec": {"driver": {"version": "600.10.01"}}}))?;
        let (started, count) = (Instant::now(), self.progress.seen().labelled.len());
        let (mut peak, mut cpu, cpu_before) = (0.0, 0.0, self.operator.cpu_seconds()?);
        let mut tenths = 0;
        while self.progress.seen().upgraded.len() < count
            && started.elapsed() < patience
            && !self.operator.has_exited()?
        {
            peak = self.operator.peak_memory().unwrap_or(peak);
            cpu = self.operator.cpu_seconds().map_or(cpu, |now| now - cpu_before);
            if self.progress.seen().upgraded.len() * 10 / count > tenths {
                tenths += 1;
                eprintln!("  Upgrade: {tenths}0% after {:.0?}, with a peak of {peak:.0} MiB", started.elapsed());
            }
            if without_controller {
                let lost = std::mem::take(&mut self.progress.seen().lost_operands);
                daemon_sets::replace_pods(&self.cluster, &lost)?;
            }
            sleep(Duration::from_millis(if without_controller { 1000 } else { 200 }));
        }
        let (finished, has_exited) = (self.progress.seen().upgraded.len(), self.operator.has_exited()?);
        if has_exited {
            eprintln!("The operator has exited:\n{}", self.operator.last_log_lines());
        }
        self.note("Upgrade: s", started.elapsed().as_secs_f64());
        self.note("Upgrade: nodes finished, %", 100.0 * finished as f64 / count as f64);
        self.note("Upgrade: CPU, s", cpu);
        self.note("Upgrade: exits", u8::from(has_exited).into());
        self.note("Peak memory, MiB", peak);
        Ok(())
    }
}
