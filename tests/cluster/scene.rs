//! A cluster with the chart installed and the operator running.

use std::io::{Seek, Write};
use std::ops::Deref;
use std::path::Path;
use std::process::Command;
use std::time::Duration;

pub use lab::POLICY;
pub use lab::assert_said;
use lab::{Cluster, Node, Operator, Result, bail, wait_for, workload};
use serde_json::{Value, json};

pub const DAEMON_SETS: &str = "/apis/apps/v1/namespaces/gpu-operator/daemonsets";
pub const LEASE: &str = "/apis/coordination.k8s.io/v1/namespaces/gpu-operator/leases/53822513.nvidia.com";
pub const PLUGIN: &str = "nvidia-device-plugin-daemonset";

pub fn program() -> &'static Path {
    Path::new(env!("CARGO_BIN_EXE_gpu-operator"))
}

/// Runs a command as the cluster's admin. Gives its exit code and its stdout, or its stderr if stdout is empty.
pub fn gpu_operator(cluster: &Cluster, line: &str, input: &str) -> Result<(i32, String)> {
    let mut stdin = tempfile::tempfile()?;
    stdin.write_all(input.as_bytes())?;
    stdin.rewind()?;
    let mut command = Command::new(program());
    command.env_clear().env("KUBECONFIG", &cluster.kubeconfig).env("PATH", lab::program("helm")?.with_file_name(""));
    let output = command.args(line.split(' ')).stdin(stdin).output()?;
    let said = if output.stdout.is_empty() { output.stderr } else { output.stdout };
    Ok((output.status.code().unwrap_or(-1), String::from_utf8(said)?))
}

pub fn gpu_nodes(count: usize) -> Vec<Node> {
    (0..count).map(|index| Node::gpu(&format!("gpu-{index}"))).collect()
}

pub fn sample(name: &str) -> Result<String> {
    Ok(std::fs::read_to_string(lab::repository().join("config/samples").join(name))?)
}

pub struct Scene {
    pub operator: Operator,
    pub cluster: Cluster,
}

impl Deref for Scene {
    type Target = Cluster;

    fn deref(&self) -> &Cluster {
        &self.cluster
    }
}

impl Scene {
    pub fn on(cluster: Cluster, values: Value) -> Result<Self> {
        cluster.install(&values)?;
        Ok(Self { operator: cluster.run_operator(program())?, cluster })
    }

    pub fn ready(nodes: &[Node], values: Value) -> Result<Self> {
        let scene = Self::on(Cluster::reused(nodes)?, values)?;
        scene.wait_until_ready()?;
        Ok(scene)
    }

    pub fn change(&self, spec: Value) -> Result<()> {
        self.api.patch(POLICY, &json!({"spec": spec})).map(drop)
    }

    pub fn daemon_set(&self, name: &str) -> Result<Value> {
        self.api.get(&format!("{DAEMON_SETS}/{name}"))
    }

    pub fn wait_until_it_says(&self, words: &[&str]) -> Result<()> {
        self.wait_for_status(POLICY, words)
    }

    /// Waits until a resource's status describes its current spec, and holds each of these words.
    pub fn wait_for_status(&self, path: &str, words: &[&str]) -> Result<()> {
        let mut status = String::new();
        let said = wait_for(&format!("the status to say {words:?}"), || {
            let resource = self.api.get(path)?;
            status = resource["status"].to_string();
            Ok(resource["status"]["observedGeneration"] == resource["metadata"]["generation"]
                && words.iter().all(|word| status.contains(word)))
        });
        said.or_else(|error| bail!("{error}\n{status}\n{}", self.operator.last_log_lines()))
    }

    pub fn wait_until_ready(&self) -> Result<()> {
        self.wait_until_it_says(&[r#""state":"ready""#])
    }

    /// Passes once the operator has written nothing for five seconds.
    pub fn wait_for_silence(&self) -> Result<()> {
        let writes = || {
            Ok::<_, lab::Error>(
                self.requests()?
                    .iter()
                    .filter(|request| !["list", "watch", "get"].map(Value::from).contains(&request["verb"]))
                    .count(),
            )
        };
        wait_for("the operator to stop writing", || {
            let before = writes()?;
            std::thread::sleep(Duration::from_secs(5));
            Ok(before > 0 && writes()? == before)
        })
    }

    pub fn assert_rbac_sufficed(&self) -> Result<()> {
        // For some seconds after a CRD is made, the API server refuses owners of its kind whatever the rights.
        let is_refused = |status: &Value| status["code"] == 403 && !status.to_string().contains("find RESTMapping");
        let refused: Vec<_> =
            self.requests()?.into_iter().filter(|request| is_refused(&request["responseStatus"])).collect();
        assert_eq!(refused, [Value::Null; 0]);
        Ok(())
    }

    /// A GPU pod `train-NODE` and a plain pod `web-NODE` on each of these nodes.
    pub fn start_jobs(&self, nodes: &[&str]) -> Result<()> {
        for (node, (role, gpus)) in nodes.iter().flat_map(|node| [(node, ("train", 1)), (node, ("web", 0))]) {
            self.api.create("/api/v1/namespaces/default/pods", &workload(&format!("{role}-{node}"), node, gpus))?;
        }
        self.kubectl("wait pods -n default --all --for=condition=Ready")?;
        self.take_deleted();
        Ok(())
    }

    /// Waits until the nodes, in order, run drivers with these tags, and all is ready.
    pub fn wait_for_drivers(&self, tags: &[&str]) -> Result<()> {
        wait_for(&format!("the drivers {tags:?}"), || {
            let mut pods = self.api.list("/api/v1/pods?labelSelector=app.kubernetes.io/component%3Dnvidia-driver")?;
            pods.sort_by_key(|pod| pod["spec"]["nodeName"].to_string());
            Ok(pods
                .iter()
                .filter_map(|pod| pod["spec"]["containers"][0]["image"].as_str()?.rsplit(':').next())
                .eq(tags.iter().copied()))
        })?;
        self.wait_until_ready()
    }

    /// The pods that have gone, oldest first; a driver pod as `driver-NODE`.
    pub fn gone(&self) -> Vec<String> {
        self.take_deleted()
            .into_iter()
            .map(|pod| if pod.is_driver { format!("driver-{}", pod.node) } else { pod.name })
            .collect()
    }

    /// The pods that have gone, oldest first. A driver pod is `driver-NODE`, and consecutive operands of one node
    /// become `operands-NODE`.
    pub fn gone_in_steps(&self) -> Vec<String> {
        let step = |pod: lab::Deleted| match pod.name.starts_with("nvidia-") || pod.name.starts_with("gpu-feature-") {
            _ if pod.is_driver => format!("driver-{}", pod.node),
            true => format!("operands-{}", pod.node),
            false => pod.name,
        };
        let mut steps: Vec<_> = self.take_deleted().into_iter().map(step).collect();
        steps.dedup_by(|a, b| a == b && a.starts_with("operands-"));
        steps
    }

    pub fn cordoned(&self) -> Result<Vec<Value>> {
        Ok(self
            .api
            .list("/api/v1/nodes?fieldSelector=spec.unschedulable%3Dtrue")?
            .iter()
            .map(|node| node["metadata"]["name"].clone())
            .collect())
    }
}
