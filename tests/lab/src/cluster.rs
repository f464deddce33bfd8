//! A control plane on loopback.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use crate::control_plane::ControlPlane;
use crate::kubelets::Kubelets;
use crate::processes::{Processes, free_port, tail};
use crate::servers::write_kubeconfig;
use crate::{Api, Deleted, Node, PodState, program, repository, wait_for};

pub const NAMESPACE: &str = "gpu-operator";
/// The node life-cycle controller is left out, because simulated kubelets send no heartbeats.
const CONTROLLERS: &str = "daemonset,deployment,replicaset,job,garbagecollector,serviceaccount,root-ca-cert-publisher,disruption,namespace,resourceclaim-controller";
/// The flag that lets DRA serve extended resources, and lets devices have taints.
pub const DRA_GATES: &str = "--feature-gates=DRAExtendedResource=true,DRADeviceTaints=true";

/// A control plane that ends with its cluster, or is left to the next.
enum Tenancy {
    Own(ControlPlane),
    Shared(Option<ControlPlane>),
}

impl Drop for Tenancy {
    fn drop(&mut self) {
        if let Self::Shared(plane) = self
            && !std::thread::panicking()
            && let Some(Err(error)) = plane.take().map(ControlPlane::leave_to_the_next)
        {
            eprintln!("The control plane is not used again: {error:#}");
        }
    }
}

impl Tenancy {
    fn plane(&self) -> &ControlPlane {
        match self {
            Self::Own(plane) => plane,
            Self::Shared(plane) => plane.as_ref().expect("it is taken only when this is dropped"),
        }
    }
}

/// The fields are dropped in this order, so that nothing writes to a control plane that is being emptied.
pub struct Cluster {
    pub(crate) kubelets: Kubelets,
    pub api: Api,
    pub kubeconfig: PathBuf,
    pub(crate) port: u16,
    has_controllers: AtomicBool,
    /// The flag that the controllers and the scheduler share with the API server.
    gates: Option<&'static str>,
    pub(crate) processes: Processes,
    tenancy: Tenancy,
}

impl Cluster {
    /// Starts etcd and the API server, with these nodes.
    pub fn start(nodes: &[Node]) -> Result<Self> {
        Self::start_with(nodes, &[])
    }

    /// Starts etcd and the API server, with these nodes and with more flags for the API server.
    pub fn start_with(nodes: &[Node], flags: &[&str]) -> Result<Self> {
        Self::on(Tenancy::Own(ControlPlane::start("127.0.0.1", free_port()?, flags)?))?.with_nodes(nodes)
    }

    /// A cluster with these nodes that may have the chart's CRDs already, and in which the test must leave those alone.
    pub fn reused(nodes: &[Node]) -> Result<Self> {
        Self::on(Tenancy::Shared(Some(ControlPlane::spare_or_new()?)))?.with_nodes(nodes)
    }

    /// Starts etcd and the API server with no simulated kubelets, on port 443 of every address, where pods look for it.
    /// Use it only in a network namespace of your own.
    pub fn start_for_real_node() -> Result<Self> {
        let plane =
            ControlPlane::start("0.0.0.0", 443, &[DRA_GATES, "--runtime-config=resource.k8s.io/v1alpha3=true"])?;
        Ok(Self { gates: Some(DRA_GATES), ..Self::on(Tenancy::Own(plane))? })
    }

    fn on(tenancy: Tenancy) -> Result<Self> {
        let (kubeconfig, port) = (tenancy.plane().kubeconfig.clone(), tenancy.plane().port);
        let api = Api::connect(&kubeconfig)?;
        api.create("/api/v1/namespaces", &json!({"metadata": {"name": NAMESPACE}}))?;
        let (kubelets, has_controllers, processes) = (Kubelets::default(), AtomicBool::new(false), Processes::new()?);
        Ok(Self { kubelets, api, kubeconfig, port, has_controllers, gates: None, processes, tenancy })
    }

    fn with_nodes(mut self, nodes: &[Node]) -> Result<Self> {
        self.kubelets.start(&self.api);
        self.api.in_parallel(nodes, |node| self.add_node(node))?;
        Ok(self)
    }

    pub fn api_server_cpu_seconds(&self) -> Result<f64> {
        self.tenancy.plane().api_server_cpu_seconds()
    }

    /// Kills the API server, and starts it again.
    pub fn restart_api_server(&self) -> Result<()> {
        self.tenancy.plane().restart_api_server()
    }

    /// Starts a process that ends with the cluster.
    pub fn serve(&self, name: &str, command: &mut Command) -> Result<()> {
        self.processes.serve(name, command)
    }

    /// Starts a process that ends with the cluster, and that the caller may end sooner.
    pub fn spawn(&self, name: &str, command: &mut Command) -> Result<Child> {
        self.processes.spawn(name, command)
    }

    pub fn last_log_lines(&self, name: &str) -> String {
        tail(&self.processes.log(name))
    }

    /// Starts the controller manager and the scheduler. It is best done once the CRDs exist, since the garbage
    /// collector looks for new kinds only every 30 s.
    pub fn start_controllers(&self) -> Result<()> {
        self.start_control_loops(CONTROLLERS, true)
    }

    /// Starts only these controllers and no scheduler, for large fleets. The kubelets bind their nodes' pods
    /// themselves.
    pub fn start_few_controllers(&self, names: &str) -> Result<()> {
        self.kubelets.state().binds = true;
        self.start_control_loops(names, false)
    }

    fn start_control_loops(&self, controllers: &str, with_scheduler: bool) -> Result<()> {
        if self.has_controllers.swap(true, Ordering::Relaxed) {
            return Ok(());
        }
        let authority = format!("--root-ca-file={}", self.tenancy.plane().directory().join("apiserver.crt").display());
        let manager = ("kube-controller-manager", vec![format!("--controllers={controllers}"), authority]);
        for (name, flags) in [manager].into_iter().chain(with_scheduler.then_some(("kube-scheduler", vec![]))) {
            let common = [
                "--secure-port=0",
                "--leader-elect=false",
                "--kube-api-qps=1000",
                "--kube-api-burst=2000",
                "--kubeconfig",
            ];
            self.processes.serve(
                name,
                Command::new(program(name)?).args(flags).args(self.gates).args(common).arg(&self.kubeconfig),
            )?;
        }
        wait_for("the controllers", || {
            Ok(!self.api.get("/api/v1/namespaces/default/serviceaccounts/default")?.is_null())
        })
    }

    pub fn add_node(&self, node: &Node) -> Result<()> {
        self.api.create("/api/v1/nodes", &node.json()).map(drop)
    }

    /// Adds a CRD without a schema, which stands in for another project's.
    pub fn serve_kind(&self, api_version: &str, kind: &str, plural: &str, scope: &str) -> Result<()> {
        let (group, version) = api_version.split_once('/').context("a custom kind has a group")?;
        let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
        self.apply(json!({
            "apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition",
            "metadata": {"name": format!("{plural}.{group}"), "annotations": {"api-approved.kubernetes.io": "unapproved"}},
            "spec": {
                "group": group, "scope": scope, "names": {"kind": kind, "plural": plural},
                "versions": [{"name": version, "served": true, "storage": true, "schema": schema}],
            },
        }))?;
        wait_for(kind, || Ok(!self.api.get(&format!("/apis/{api_version}/{plural}"))?.is_null()))
    }

    /// Installs or upgrades the chart, and starts the controllers.
    pub fn install(&self, values: &Value) -> Result<String> {
        let notes = self.helm_upgrade(values, &[])?;
        self.start_controllers()?;
        Ok(notes)
    }

    pub fn helm_upgrade(&self, values: &Value, flags: &[&str]) -> Result<String> {
        self.helm_upgrade_to(&repository().join("charts/gpu-operator"), values, flags)
    }

    pub fn helm_upgrade_to(&self, chart: &Path, values: &Value, flags: &[&str]) -> Result<String> {
        let args =
            ["upgrade", "--install", "gpu-operator", &chart.to_string_lossy(), "--reset-values", "--values", "-"];
        self.run("helm", &[&args, flags].concat(), &values.to_string())
    }

    /// Runs kubectl with these words, which hold no spaces.
    pub fn kubectl(&self, line: &str) -> Result<String> {
        let patience = (line.starts_with("wait ") && !line.contains("--timeout")).then_some("--timeout=120s");
        self.run("kubectl", &line.split(' ').chain(patience).collect::<Vec<_>>(), "")
    }

    /// `kubectl apply` of YAML or JSON.
    pub fn apply(&self, manifest: impl ToString) -> Result<String> {
        self.run("kubectl", &["apply", "-f", "-"], &manifest.to_string())
    }

    /// Runs kubectl or helm as the cluster's admin.
    pub fn run(&self, name: &str, args: &[&str], input: &str) -> Result<String> {
        let mut command = Command::new(program(name)?);
        command
            .args(args)
            .env("KUBECONFIG", &self.kubeconfig)
            .env("KUBECACHEDIR", self.processes.directory.join("cache"));
        let mut child = self
            .processes
            .adopt(&mut command)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()?;
        child.stdin.take().context("no input pipe")?.write_all(input.as_bytes())?;
        let output = child.wait_with_output()?;
        ensure!(
            output.status.success(),
            "{name} {}: {}",
            args.join(" "),
            String::from_utf8_lossy(&output.stderr).trim()
        );
        Ok(String::from_utf8(output.stdout)?)
    }

    /// From now on pods start at once and run none of NVIDIA's programs, whose traffic would swamp a large fleet.
    pub fn leave_programs_out(&self) {
        self.kubelets.state().is_bare = true;
    }

    /// Decides what becomes of each pod from now on, those that exist included.
    pub fn decide_pod_states(&self, rule: impl Fn(&Value) -> PodState + Send + 'static) {
        self.kubelets.state().decide(Box::new(rule));
    }

    /// Calls `observer` with each version of each pod, in order, and whether it was deleted.
    pub fn observe_pods(&self, observer: impl FnMut(&Value, bool) + Send + 'static) {
        self.kubelets.state().observer = Some(Box::new(observer));
    }

    /// The pods that have gone since the last call, oldest first.
    pub fn take_deleted(&self) -> Vec<Deleted> {
        std::mem::take(&mut self.kubelets.state().deleted)
    }

    /// The operator's finished requests so far, as the API server's audit log has them. Its lease is left out.
    pub fn requests(&self) -> Result<Vec<Value>> {
        let log = self.tenancy.plane().audit_log()?;
        let events = log.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok());
        Ok(events.filter(|event| event["objectRef"]["resource"] != "leases").collect())
    }

    /// A kubeconfig for a service account in the operator's namespace.
    pub fn kubeconfig_of(&self, account: &str) -> Result<PathBuf> {
        self.kubeconfig_with(&self.token_of(account)?)
    }

    pub fn kubeconfig_with(&self, token: &str) -> Result<PathBuf> {
        self.kubeconfig_for(&format!("https://127.0.0.1:{}", self.port), token)
    }

    pub(crate) fn token_of(&self, account: &str) -> Result<String> {
        let path = format!("/api/v1/namespaces/{NAMESPACE}/serviceaccounts/{account}/token");
        let token = self.api.create(&path, &json!({"spec": {"expirationSeconds": 7 * 86_400}}))?;
        Ok(token["status"]["token"].as_str().unwrap_or_default().into())
    }

    pub(crate) fn kubeconfig_for(&self, server: &str, token: &str) -> Result<PathBuf> {
        write_kubeconfig(self.tenancy.plane().directory(), server, token)
    }
}
