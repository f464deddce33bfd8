//! The node's own programs: containerd and the kubelet. Every path here is private to the namespaces.

use std::fs;
use std::process::{Child, Command};

use lab::{Cluster, DRA_GATES, Node, Result, repository, wait_for};
use serde_json::{Value, json};

use crate::images::PAUSE;
use crate::run;

pub const NAME: &str = "gpu-node";
/// Where the stand-ins write what they do.
pub const JOURNAL: &str = "/var/log/journal/entries";
/// What the node has as `/run`. Each boot starts with an empty one.
pub const RUN: &str = "/run/node";
/// Where the toolkit registers its runtime.
pub const DROP_IN: &str = "/etc/containerd/conf.d/99-nvidia.toml";

pub struct Machine<'c> {
    pub cluster: &'c Cluster,
    boot: Child,
}

pub fn ctr() -> Command {
    let mut ctr = Command::new("ctr");
    ctr.arg(format!("--address={RUN}/containerd/containerd.sock")).arg("--namespace=k8s.io");
    ctr
}

/// `handlers` are further runtime handlers, each with its program.
fn configure_containerd(handlers: &[(&str, &str)]) -> Result<()> {
    let handler = |(name, program): &(&str, &str)| {
        format!(
            "containerd.runtimes.{name} = {{ runtime_type = 'io.containerd.runc.v2', options = {{ BinaryName = '{program}' }} }}\n"
        )
    };
    // Root may lack the right to lower a process's OOM score.
    let config = format!(
        "version = 2
        [plugins.'io.containerd.internal.v1.opt']
        path = '/run/containerd-opt'
        [plugins.'io.containerd.grpc.v1.cri']
        sandbox_image = '{PAUSE}'
        restrict_oom_score_adj = true
        disable_apparmor = true
        cni = {{ bin_dir = '/usr/lib/cni', conf_dir = '/var/lib/pod-network' }}
        {}",
        [("runc", "runc")].iter().chain(handlers).map(handler).collect::<String>()
    );
    let addresses = json!({"type": "host-local", "subnet": "10.78.0.0/24"});
    let bridge = json!({"type": "bridge", "bridge": "pods", "isDefaultGateway": true, "ipam": addresses});
    for directory in ["/etc/containerd", "/var/lib/pod-network", "/var/log/journal"] {
        fs::create_dir_all(directory)?;
    }
    let network = json!({"cniVersion": "0.4.0", "name": "pods", "plugins": [bridge]});
    fs::write("/var/lib/pod-network/pods.conflist", network.to_string())?;
    Ok(fs::write("/etc/containerd/config.toml", config)?)
}

fn configure_kubelet() -> Result<()> {
    let open_files: u64 = run(Command::new("sh").args(["-c", "ulimit -Hn"]))?.parse()?;
    let config = json!({
        "apiVersion": "kubelet.config.k8s.io/v1beta1", "kind": "KubeletConfiguration",
        "containerRuntimeEndpoint": "unix:///run/containerd/containerd.sock",
        "cgroupDriver": "cgroupfs", "failCgroupV1": false, "failSwapOn": false,
        "oomScoreAdj": 0, "maxOpenFiles": open_files, "protectKernelDefaults": true,
        "resolvConf": "", "makeIPTablesUtilChains": false, "volumePluginDir": "/run/volume-plugins",
        "authentication": {"webhook": {"enabled": false}}, "authorization": {"mode": "AlwaysAllow"},
        // An image that was collected could not be pulled back.
        "imageGCHighThresholdPercent": 100, "evictionHard": {"memory.available": "1Mi"},
    });
    Ok(fs::write("/etc/kubelet.json", config.to_string())?)
}

fn boot(cluster: &Cluster) -> Result<Child> {
    fs::create_dir(RUN)?;
    let mut command = Command::new("unshare");
    command.args(["--mount", "--pid", "--fork", "--kill-child", "--mount-proc", "--propagation=private", "bash"]);
    command.arg(repository().join("tests/node/boot.sh")).arg(RUN).arg(lab::program("kubelet")?);
    command
        .args(["--config=/etc/kubelet.json", "--node-ip=10.77.0.1", DRA_GATES, "--kubeconfig"])
        .arg(&cluster.kubeconfig);
    let boot = cluster.spawn("kubelet", &mut command)?;
    wait_for("containerd", || Ok(run(ctr().arg("version")).is_ok()))?;
    Ok(boot)
}

impl<'c> Machine<'c> {
    /// Starts the node, and gives it the labels that NFD would.
    pub fn start(cluster: &'c Cluster, handlers: &[(&str, &str)], labelled_as: &Node) -> Result<Self> {
        configure_containerd(handlers)?;
        configure_kubelet()?;
        let machine = Self { cluster, boot: boot(cluster)? };
        machine.join(labelled_as)?;
        Ok(machine)
    }

    fn join(&self, labelled_as: &Node) -> Result<()> {
        let is_ready = || Ok(self.cluster.kubectl(&format!("wait node/{NAME} --for=condition=Ready")).is_ok());
        wait_for("the node", is_ready)?;
        let labels = json!({"metadata": labelled_as.json()["metadata"]});
        self.cluster.api.patch(&format!("/api/v1/nodes/{NAME}"), &labels).map(drop)
    }

    pub fn node(&self) -> Result<Value> {
        self.cluster.api.get(&format!("/api/v1/nodes/{NAME}"))
    }

    /// Cuts the power, and returns once the kubelet has reported the new boot.
    pub fn restart(&mut self) -> Result<()> {
        let boot_id = |machine: &Self| Ok::<_, lab::Error>(machine.node()?["status"]["nodeInfo"]["bootID"].take());
        let before = boot_id(self)?;
        self.power_off()?;
        self.boot = boot(self.cluster)?;
        wait_for("the new boot", || Ok(boot_id(self)? != before))
    }

    /// Puts a node in this one's place that has its images, and has never had a toolkit or a GPU.
    pub fn replace(&mut self, labelled_as: &Node) -> Result<()> {
        self.power_off()?;
        self.cluster.kubectl(&format!("delete node {NAME}"))?;
        self.cluster.kubectl("delete pods --all --force")?;
        run(Command::new("rm").args(["-rf", DROP_IN, "/usr/local/nvidia", "/var/lib/kubelet/device-plugins"]))?;
        self.boot = boot(self.cluster)?;
        self.join(labelled_as)
    }

    fn power_off(&mut self) -> Result<()> {
        self.boot.kill()?;
        self.boot.wait()?;
        let is_running = |program| run(Command::new("pidof").arg(program)).is_ok();
        wait_for("the node's processes to end", || {
            Ok(!["kubelet", "containerd", "containerd-shim-runc-v2"].map(is_running).contains(&true))
        })?;
        wait_for("the node's mounts to go", || Ok(fs::remove_dir_all(RUN).is_ok()))
    }
}
