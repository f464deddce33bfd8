//! Runs the operator on this machine as the chart's Deployment would in a pod.

use std::fs;
use std::io::{Read, Write};
use std::net::TcpStream;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use crate::processes::{cpu_seconds, free_port, tail};
use crate::{Cluster, NAMESPACE, wait_for};

pub struct Operator {
    child: Child,
    log: PathBuf,
    pub metrics_port: u16,
    pub health_port: u16,
}

impl Cluster {
    /// Starts `program` with the arguments, environment and service account of the installed Deployment.
    pub fn run_operator(&self, program: &Path) -> Result<Operator> {
        self.run_operator_through(program, None)
    }

    /// The same with the kubeconfig of a proxy or a tunnel.
    pub fn run_operator_through(&self, program: &Path, kubeconfig: Option<&Path>) -> Result<Operator> {
        let path = format!("/apis/apps/v1/namespaces/{NAMESPACE}/deployments/gpu-operator");
        wait_for("the operator's Deployment", || Ok(!self.api.get(&path)?.is_null()))?;
        let pod = &self.api.get(&path)?["spec"]["template"]["spec"];
        let account = pod["serviceAccountName"].as_str().context("the Deployment has no service account")?;
        let kubeconfig = kubeconfig.map_or_else(|| self.kubeconfig_of(account), |given| Ok(given.into()))?;

        let list = |field: &str| pod["containers"][0][field].as_array().into_iter().flatten();
        let env = list("env").filter_map(|variable| {
            // The namespace is the only value that the chart takes from the pod. The API server omits an empty value.
            let otherwise = if variable["valueFrom"].is_null() { "" } else { NAMESPACE };
            Some((variable["name"].as_str()?, variable["value"].as_str().unwrap_or(otherwise)))
        });
        let (metrics_port, health_port) = (free_port()?, free_port()?);
        let mut command = Command::new(program);
        command.env_clear().envs(env).env("KUBECONFIG", kubeconfig).args(list("args").filter_map(Value::as_str));
        command
            .arg(format!("--leader-elect-namespace={NAMESPACE}"))
            .arg(format!("--metrics-bind-address=127.0.0.1:{metrics_port}"))
            .arg(format!("--health-probe-bind-address=127.0.0.1:{health_port}"));
        let name = format!("operator-{health_port}");
        let child = self.processes.spawn(&name, &mut command)?;
        self.kubelets.state().operator_health_port = Some(health_port);
        Ok(Operator { child, log: self.processes.log(&name), metrics_port, health_port })
    }
}

impl Operator {
    pub fn log_path(&self) -> &Path {
        &self.log
    }

    pub fn last_log_lines(&self) -> String {
        tail(&self.log)
    }

    /// Sends a signal such as `TERM`.
    pub fn signal(&self, name: &str) -> Result<()> {
        let sent = Command::new("sh")
            .args(["-c", r#"kill "-$1" "$2""#, "kill", name, &self.child.id().to_string()])
            .status()?;
        ensure!(sent.success(), "cannot signal the operator");
        Ok(())
    }

    pub fn has_exited(&mut self) -> Result<bool> {
        Ok(self.child.try_wait()?.is_some())
    }

    /// Its processor time so far, in seconds.
    pub fn cpu_seconds(&self) -> Result<f64> {
        cpu_seconds(&self.child)
    }

    /// Its peak resident memory so far, in MiB.
    pub fn peak_memory(&self) -> Result<f64> {
        self.memory("VmHWM:")
    }

    /// Its resident memory at this moment, in MiB.
    pub fn resident_memory(&self) -> Result<f64> {
        self.memory("VmRSS:")
    }

    fn memory(&self, field: &str) -> Result<f64> {
        let status = fs::read_to_string(format!("/proc/{}/status", self.child.id()))?;
        let size = status.lines().find_map(|line| line.strip_prefix(field)).context("the operator has exited")?;
        Ok(size.trim().trim_end_matches(" kB").parse::<f64>()? / 1024.0)
    }

    pub fn wait_for_exit(&mut self) -> Result<ExitStatus> {
        wait_for("the operator to exit", || self.has_exited())?;
        Ok(self.child.wait()?)
    }

    /// The status code and body that one of the operator's ports answers with.
    pub fn get(&self, port: u16, path: &str) -> Result<(u16, String)> {
        http_get(port, path).with_context(|| tail(&self.log))
    }
}

impl Drop for Operator {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

pub(crate) fn http_get(port: u16, path: &str) -> Result<(u16, String)> {
    http(port, &format!("GET {path}"), "")
}

/// `request` is a method and a path.
pub(crate) fn http(port: u16, request: &str, body: &str) -> Result<(u16, String)> {
    let mut stream = TcpStream::connect(("127.0.0.1", port))?;
    stream.set_read_timeout(Some(Duration::from_secs(5)))?;
    stream.write_all(format!("{request} HTTP/1.0\r\nContent-Length: {}\r\n\r\n{body}", body.len()).as_bytes())?;
    let mut answer = String::new();
    stream.read_to_string(&mut answer)?;
    let (head, body) = answer.split_once("\r\n\r\n").context("the answer has no body")?;
    Ok((head.split(' ').nth(1).unwrap_or_default().parse()?, body.into()))
}
