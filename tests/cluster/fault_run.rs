//! Takes a cluster through an installation and then an upgrade, with a fault in each, and checks the promises.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};

use lab::{Call, Cluster, Fault, Operator, Proxy, Result, bail, text, wait_for, workload};
use serde_json::{Value, json};

use crate::scene::{POLICY, gpu_nodes, program};

pub const NODES: usize = 3;
const NEW: &str = "600.10.01";

#[derive(Clone, Copy, PartialEq)]
pub enum Phase {
    Install,
    Upgrade,
}

/// What the watches have seen.
#[derive(Default)]
struct Witness {
    /// The nodes with a GPU pod.
    busy: BTreeSet<String>,
    cordoned: BTreeSet<String>,
    harm: Vec<String>,
}

pub struct FaultRun {
    /// The operator is started again when it has exited, as a kubelet would do.
    pub operator: RefCell<Operator>,
    pub proxy: Proxy,
    pub cluster: Cluster,
    witness: Arc<Mutex<Witness>>,
}

/// Returns a closure that is given every request of a phase, and says whether the phase is well under way. Its first
/// `true` is for a write.
pub fn well_into(phase: Phase) -> impl FnMut(&Call) -> bool {
    let mut seen = 0;
    move |call| {
        seen +=
            usize::from(call.is_write && !call.is_lease && (phase == Phase::Install || call.path.contains("/nodes/")));
        // In an upgrade, the first node is cordoned by this write, and about to lose its job.
        seen >= if phase == Phase::Install { 20 } else { NODES + 3 }
    }
}

impl FaultRun {
    /// `prepare` sets the proxy up before each phase starts, and `meanwhile` runs once the phase has started.
    pub fn run(prepare: impl Fn(&Proxy, Phase), meanwhile: impl Fn(&Self, Phase) -> Result<()>) -> Result<()> {
        let cluster = Cluster::reused(&gpu_nodes(NODES))?;
        cluster.install(&json!({"nfd": {"enabled": false}}))?;
        let (witness, proxy) = (watch(&cluster), cluster.proxy()?);
        prepare(&proxy, Phase::Install);
        let operator = cluster.run_operator_through(program(), Some(&proxy.kubeconfig))?.into();
        let run = Self { operator, proxy, cluster, witness };
        meanwhile(&run, Phase::Install)?;
        run.converge("595.91.07")?;

        for node in run.nodes()? {
            run.cluster.api.create("/api/v1/namespaces/default/pods", &workload(&format!("train-{node}"), &node, 1))?;
        }
        prepare(&run.proxy, Phase::Upgrade);
        run.cluster.api.patch(POLICY, &json!({"spec": {"driver": {"version": NEW}}}))?;
        meanwhile(&run, Phase::Upgrade)?;
        run.converge(NEW)
    }

    /// Runs both phases. Well into each, `strike` causes a fault while one of the operator's writes is on its way.
    pub fn interrupted(strike: impl Fn(&Self, Phase) -> Result<()>) -> Result<()> {
        let hold = |proxy: &Proxy, phase| {
            let (mut is_well_in, mut has_held) = (well_into(phase), false);
            proxy.decide(move |call| {
                (is_well_in(call) && !std::mem::replace(&mut has_held, true)).then_some(Fault::Hold)
            });
        };
        Self::run(hold, |run, phase| {
            run.wait("a write to hold", || Ok(!run.proxy.struck().is_empty()))?;
            strike(run, phase)?;
            run.proxy.release();
            Ok(())
        })
    }

    pub fn nodes(&self) -> Result<Vec<String>> {
        Ok(self.cluster.api.list("/api/v1/nodes")?.iter().map(|node| text(&node["metadata"]["name"]).into()).collect())
    }

    pub fn cordoned(&self) -> Vec<String> {
        self.witness.lock().unwrap().cordoned.iter().cloned().collect()
    }

    pub fn status(&self) -> Result<String> {
        Ok(self.cluster.api.get(POLICY)?["status"].to_string())
    }

    fn start_operator(&self) -> Result<Operator> {
        self.cluster.run_operator_through(program(), Some(&self.proxy.kubeconfig))
    }

    pub fn wait(&self, what: &str, mut holds: impl FnMut() -> Result<bool>) -> Result<()> {
        let waited = wait_for(what, || {
            if self.operator.borrow_mut().has_exited()? {
                self.operator.replace(self.start_operator()?);
            }
            holds()
        });
        waited.or_else(|error| bail!("{error}\n{}\n{}", self.status()?, self.operator.borrow().last_log_lines()))
    }

    fn converge(&self, version: &str) -> Result<()> {
        self.wait(&format!("every node to run {version}"), || {
            let policy = self.cluster.api.get(POLICY)?;
            let status = &policy["status"];
            if status["state"] != "ready" || status["observedGeneration"] != policy["metadata"]["generation"] {
                return Ok(false);
            }
            let pods = self.cluster.api.list("/api/v1/pods?labelSelector=app%3Dnvidia-driver-daemonset")?;
            let current = pods.iter().filter(|pod| text(&pod["spec"]["containers"][0]["image"]).contains(version));
            Ok(current
                .map(|pod| text(&pod["spec"]["nodeName"]).to_owned())
                .collect::<BTreeSet<_>>()
                .is_superset(&self.nodes()?.into_iter().collect()))
        })?;
        assert!(!self.proxy.struck().is_empty(), "no request met the fault");
        assert_eq!(self.cluster.api.list("/api/v1/nodes?fieldSelector=spec.unschedulable%3Dtrue")?, [Value::Null; 0]);
        assert_eq!(self.witness.lock().unwrap().harm, [""; 0]);
        Ok(())
    }
}

fn watch(cluster: &Cluster) -> Arc<Mutex<Witness>> {
    let witness = Arc::<Mutex<Witness>>::default();
    let (of_pods, of_nodes) = (Arc::clone(&witness), Arc::clone(&witness));
    cluster.observe_pods(move |pod, is_gone| {
        let (mut seen, node, metadata) =
            (of_pods.lock().unwrap(), text(&pod["spec"]["nodeName"]).to_owned(), &pod["metadata"]);
        match text(&metadata["labels"]["app"]) {
            "train" if is_gone => _ = seen.busy.remove(&node),
            "train" => _ = seen.busy.insert(node),
            "nvidia-driver-daemonset"
                if (is_gone || metadata["deletionTimestamp"].is_string()) && seen.busy.contains(&node) =>
            {
                seen.harm.push(format!("{node} lost its driver under a job"));
            }
            _ => {}
        }
    });
    cluster.api.watch("v1", "nodes", move |node, is_gone| {
        let (mut seen, name) = (of_nodes.lock().unwrap(), text(&node["metadata"]["name"]).to_owned());
        _ = if node["spec"]["unschedulable"] == true && !is_gone {
            seen.cordoned.insert(name)
        } else {
            seen.cordoned.remove(&name)
        };
        if seen.cordoned.len() > 1 {
            let harm = format!("{:?} are cordoned at once", seen.cordoned);
            seen.harm.push(harm);
        }
    });
    witness
}
