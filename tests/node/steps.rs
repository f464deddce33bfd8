//! The steps that both scenarios take.

use std::sync::LazyLock;
use std::time::{Duration, Instant};

use lab::{Cluster, POLICY, Result, wait_for, wait_up_to, workload};
use serde_json::{Value, json};

use crate::images::{self, DRIVERS, REGISTRY};
use crate::journal;
use crate::machine::{Machine, NAME};

pub const PATIENCE: Duration = Duration::from_secs(420);

pub fn say(text: &str) {
    static STARTED: LazyLock<Instant> = LazyLock::new(Instant::now);
    eprintln!("[{:5.1} s] {text}", STARTED.elapsed().as_secs_f32());
}

pub fn build_operator() -> Result<()> {
    let size = images::build_operator()?;
    say(&format!("The operator's image has {:.1} MB", size as f64 / 1e6));
    assert!(size < 25_000_000);
    Ok(())
}

/// The values that name one of the test's images.
pub fn image(name: &str) -> Value {
    json!({"repository": REGISTRY, "image": name, "version": "1"})
}

/// The chart's values, with the driver's stand-in and this image of its manager.
pub fn values(driver_version: &str, manager: &str) -> Value {
    let driver = json!({
        "repository": REGISTRY, "image": "driver", "version": driver_version, "manager": image(manager),
        "env": [{"name": "IS_OLDER_IMAGE", "value": (driver_version == DRIVERS[0]).to_string()}],
    });
    let health = json!({"action": "Repair", "allowReset": true, "agent": {"enabled": true}});
    json!({"nfd": {"enabled": false}, "operator": {"cleanupCRD": true}, "driver": driver, "health": health})
}

pub fn wait_until_ready(cluster: &Cluster) -> Result<()> {
    wait_up_to(PATIENCE, "the policy to be ready", || {
        journal::read()?;
        let policy = cluster.api.get(POLICY)?;
        Ok(policy["status"]["state"] == "ready"
            && policy["status"]["observedGeneration"] == policy["metadata"]["generation"])
    })
}

/// NVIDIA's operator does not say which generation its state is for.
pub fn wait_for_state(cluster: &Cluster, state: &str) -> Result<()> {
    wait_up_to(PATIENCE, state, || Ok(cluster.api.get(POLICY)?["status"]["state"] == state))
}

/// The pod `train`, which requests one GPU.
pub fn job() -> Value {
    let mut job = workload("train", NAME, 1);
    job["spec"]["containers"][0]["image"] = json!(format!("{REGISTRY}/stand-in:1"));
    job["spec"]["containers"][0]["command"] = json!(["train"]);
    job
}

pub fn start_job(cluster: &Cluster) -> Result<()> {
    cluster.api.create("/api/v1/namespaces/default/pods", &job())?;
    cluster.kubectl("wait pod/train -n default --for=condition=Ready").map(drop)
}

/// Fails unless the node has the second driver, and is open again.
pub fn expect_upgraded(machine: &Machine) -> Result<()> {
    let pods = machine.cluster.kubectl("get pods -l app=nvidia-driver-daemonset -o yaml")?;
    assert!(pods.contains(&format!("driver:{}-ubuntu22.04", DRIVERS[1])));
    assert_eq!(machine.node()?["spec"]["unschedulable"], Value::Null);
    Ok(())
}

/// Uninstalls under a job, which must change nothing, and again once the job has ended.
pub fn uninstall(cluster: &Cluster) -> Result<()> {
    cluster.kubectl("delete pod train -n default --ignore-not-found")?;
    start_job(cluster)?;
    let is_guarded = || cluster.kubectl("delete namespace gpu-operator --dry-run=server").is_err();
    wait_for("the guards", || Ok(is_guarded()))?;
    let pods = || cluster.kubectl("get pods -A -o jsonpath={.items[*].metadata.uid}{..deletionTimestamp}");
    let before = pods()?;
    let refusal = cluster.run("helm", &["uninstall", "gpu-operator", "--wait"], "").unwrap_err().to_string();
    assert!(refusal.contains("default/train"), "{refusal}");
    assert!(cluster.run("helm", &["status", "gpu-operator"], "")?.contains("STATUS: deployed"));
    assert_eq!(pods()?, before);

    cluster.kubectl("delete pod train -n default")?;
    wait_for("the guards to go", || Ok(!is_guarded()))?;
    cluster.run("helm", &["uninstall", "gpu-operator", "--wait"], "")?;
    wait_for("the pods to go, and all CRDs but those of compute domains and NFD", || {
        let stays = |name: &str| name.ends_with(".resource.nvidia.com") || name.ends_with(".nfd.k8s-sigs.io");
        Ok(cluster.kubectl("get pods,crds -o name")?.lines().all(stays))
    })
}
