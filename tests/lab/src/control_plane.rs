//! etcd and an API server. Starting them and serving the chart's CRDs takes a third of a test's processor time, so a
//! test can leave its own, emptied, to the next.

use std::fs::{self, File};
use std::io::{Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};
use std::process::{Child, Command};
use std::sync::{Mutex, MutexGuard, PoisonError};

use anyhow::{Context, Result, ensure};
use k8s_openapi::ByteString;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::operator::http;
use crate::processes::{Processes, cpu_seconds, free_port, tail};
use crate::servers::{api_server, start_etcd, write_credentials, write_kubeconfig};
use crate::{Api, wait_for};

/// etcd takes this many operations in one transaction.
const MOST_OPERATIONS: usize = 128;
const CRDS: &str = "/registry/apiextensions.k8s.io/customresourcedefinitions/";

/// Their processes end with ours.
static SPARE: Mutex<Vec<ControlPlane>> = Mutex::new(Vec::new());

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Whether an object stays for the next test: a CRD that every installation has, or what the API server looks after.
fn stays(key: &str) -> bool {
    let is_the_charts = |name: &str| {
        name.ends_with(".nfd.k8s-sigs.io") || name.split_once('.').is_some_and(|(_, group)| group == "nvidia.com")
    };
    key.strip_prefix(CRDS).is_some_and(is_the_charts)
        || key.starts_with("/registry/apiregistration.k8s.io/")
        || key.contains("/kube-system/")
}

pub struct ControlPlane {
    pub port: u16,
    pub kubeconfig: PathBuf,
    etcd_port: u16,
    /// etcd's revision before the first test, and the length of the audit log before the present one.
    revision: u64,
    audited: u64,
    api_server: Mutex<(Command, Child)>,
    processes: Processes,
}

impl ControlPlane {
    pub fn start(address: &str, port: u16, flags: &[&str]) -> Result<Self> {
        let processes = Processes::new()?;
        let (token, etcd_port) = (write_credentials(&processes.directory)?, start_etcd(&processes)?);
        let mut command = api_server(&processes, etcd_port, address, port)?;
        let child = processes.spawn("kube-apiserver", command.args(flags))?;
        let kubeconfig = write_kubeconfig(&processes.directory, &format!("https://127.0.0.1:{port}"), &token)?;
        let api_server = Mutex::new((command, child));
        let mut plane = Self { port, kubeconfig, etcd_port, revision: 0, audited: 0, api_server, processes };
        plane.wait_until_ready()?;
        plane.revision = plane.keys_since(0)?.0;
        Ok(plane)
    }

    pub fn spare_or_new() -> Result<Self> {
        let spare = lock(&SPARE).pop();
        spare.map_or_else(|| Self::start("127.0.0.1", free_port()?, &[]), Ok)
    }

    fn wait_until_ready(&self) -> Result<()> {
        let has = |api: &Api, path: &str| api.get(path).is_ok_and(|answer| !answer.is_null());
        let paths = ["/readyz", "/api/v1/namespaces/default", "/api/v1/namespaces/default/services/kubernetes"];
        let answers = || Ok(Api::connect(&self.kubeconfig).is_ok_and(|api| paths.iter().all(|path| has(&api, path))));
        wait_for("the API server", answers).with_context(|| tail(&self.processes.log("kube-apiserver")))
    }

    pub fn directory(&self) -> &Path {
        &self.processes.directory
    }

    pub fn api_server_cpu_seconds(&self) -> Result<f64> {
        cpu_seconds(&lock(&self.api_server).1)
    }

    pub fn restart_api_server(&self) -> Result<()> {
        let (command, child) = &mut *lock(&self.api_server);
        child.kill()?;
        child.wait()?;
        *child = self.processes.spawn("kube-apiserver", command)?;
        self.wait_until_ready()
    }

    /// What the API server has logged of the operator's requests in this test.
    pub fn audit_log(&self) -> Result<String> {
        let (mut file, mut log) = (File::open(self.processes.log("audit"))?, String::new());
        file.seek(SeekFrom::Start(self.audited))?;
        file.read_to_string(&mut log)?;
        Ok(log)
    }

    fn etcd(&self, call: &str, request: &Value) -> Result<Value> {
        let (code, answer) = http(self.etcd_port, &format!("POST /v3/kv/{call}"), &request.to_string())?;
        ensure!(code == 200, "etcd answers {answer}");
        Ok(serde_json::from_str(&answer)?)
    }

    /// etcd's revision, and the keys of the objects that were created after `revision`.
    fn keys_since(&self, revision: u64) -> Result<(u64, Vec<ByteString>)> {
        let [first, end] = ["/registry/", "/registry0"].map(|key| ByteString(key.into()));
        let range = json!({"key": first, "range_end": end, "keys_only": true, "min_create_revision": revision + 1});
        let answer = self.etcd("range", &range)?;
        let keys = answer["kvs"].as_array().into_iter().flatten().map(|found| ByteString::deserialize(&found["key"]));
        Ok((crate::text(&answer["header"]["revision"]).parse()?, keys.collect::<Result<_, _>>()?))
    }

    /// Deletes a test's objects in etcd itself, where no finalizer or policy keeps them, and offers the rest to the next
    /// test. None of the test's clients may still run.
    pub fn leave_to_the_next(mut self) -> Result<()> {
        loop {
            let (_, mut keys) = self.keys_since(self.revision)?;
            keys.retain(|key| !stays(&String::from_utf8_lossy(&key.0)));
            if keys.is_empty() {
                break;
            }
            for keys in keys.chunks(MOST_OPERATIONS) {
                let deletions: Vec<_> = keys.iter().map(|key| json!({"request_delete_range": {"key": key}})).collect();
                self.etcd("txn", &json!({"success": deletions}))?;
            }
        }
        self.audited = fs::metadata(self.processes.log("audit")).map_or(0, |log| log.len());
        lock(&SPARE).push(self);
        Ok(())
    }
}
