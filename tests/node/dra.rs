//! The scenario on NVIDIA's real DRA driver: the node moves to it and back, and its driver is upgraded under a claim.

use std::sync::{Arc, Mutex};

use lab::{Cluster, POLICY, Result, repository, wait_up_to};
use serde_json::{Value, json};

use crate::images::DRIVERS;
use crate::machine::{Machine, NAME};
use crate::programs::Programs;
use crate::steps::{self, PATIENCE, image, say, wait_until_ready};
use crate::{journal, with_programs};

const PODS: &str = "/api/v1/namespaces/default/pods";
const PLUGINS: [&str; 2] = ["nvidia-device-plugin-daemonset", "nvidia-dra-driver-kubelet-plugin"];

pub fn scenario(cluster: &Cluster, programs: &Programs) -> Result<()> {
    let mut machine = with_programs::start(cluster, programs)?;
    let apply = |allocation, driver| {
        let chart = repository().join("charts/gpu-operator");
        cluster.helm_upgrade_to(&chart, &values(allocation, driver), &["--no-hooks"]).map(drop)
    };
    say("Installing with the device plugin");
    apply("DevicePlugin", DRIVERS[0])?;
    let _operator = cluster.run_operator(env!("CARGO_BIN_EXE_gpu-operator").as_ref())?;
    wait_until_ready(cluster)?;
    run_job(cluster, Request::Resource, DRIVERS[0])?;
    let had_both = watch_for_both_plugins(cluster);
    let driver_pod = || cluster.kubectl("get pods -l app=nvidia-driver-daemonset -o name");

    say("Moving to DRA under a job");
    let before = driver_pod()?;
    apply("DRA", DRIVERS[0])?;
    expect_served_by(&machine, PLUGINS[1])?;
    assert_eq!(driver_pod()?, before);
    let is_old = lab::text(&machine.node()?["status"]["nodeInfo"]["kubeletVersion"]).starts_with("v1.34.");
    let notices = cluster.api.get(POLICY)?["status"]["notices"].to_string();
    assert_eq!(notices.contains("run no pod that requests nvidia.com/gpu"), is_old, "{notices}");
    run_job(cluster, Request::Claim, DRIVERS[0])?;

    say("Upgrading the driver under the claim");
    apply("DRA", DRIVERS[1])?;
    expect_served_by(&machine, PLUGINS[1])?;
    journal::expect(&[&["train: stopped", "nvidia-driver: stopped", "nvidia-driver: started"]])?;
    steps::expect_upgraded(&machine)?;
    run_job(cluster, Request::Claim, DRIVERS[1])?;

    say("Moving back under the claim");
    let before = driver_pod()?;
    apply("DevicePlugin", DRIVERS[1])?;
    expect_served_by(&machine, PLUGINS[0])?;
    assert_eq!(driver_pod()?, before);
    run_job(cluster, Request::Resource, DRIVERS[1])?;

    say("Running a pod that requests nvidia.com/gpu on a new node under DRA");
    apply("DRA", DRIVERS[1])?;
    expect_served_by(&machine, PLUGINS[1])?;
    machine.replace(&with_programs::as_nfd_finds_it())?;
    run_job(cluster, Request::Resource, DRIVERS[1])?;
    assert!(cluster.api.get(&format!("{PODS}/train"))?["status"]["extendedResourceClaimStatus"].is_object());
    assert!(had_both.lock().is_ok_and(|had_both| !*had_both), "the node had both plugins at once");
    Ok(())
}

fn values(allocation: &str, driver: &str) -> Value {
    let mut values = with_programs::values_for_an_outside_operator(driver);
    values["nodePools"] = json!([{"name": "all", "allocation": allocation}]);
    values["draDriver"] = image("dra-driver");
    // These need the devices of a multi-node NVLink fabric.
    values["draDriver"]["computeDomains"]["enabled"] = json!(false);
    values["rbac"]["dra"] = json!(true);
    values
}

enum Request {
    Resource,
    Claim,
}

/// Has the scheduler place a job, which must get one GPU of the eight, and this driver's library.
fn run_job(cluster: &Cluster, request: Request, driver: &str) -> Result<()> {
    let mut job = steps::job();
    job["spec"]["nodeName"].take();
    if let Request::Claim = request {
        let requests = json!([{"name": "gpu", "exactly": {"deviceClassName": "gpu.nvidia.com"}}]);
        cluster.run(
            "kubectl",
            &["apply", "-n", "default", "-f", "-"],
            &json!({
                "apiVersion": "resource.k8s.io/v1", "kind": "ResourceClaimTemplate", "metadata": {"name": "gpu"},
                "spec": {"spec": {"devices": {"requests": requests}}},
            })
            .to_string(),
        )?;
        job["spec"]["resourceClaims"] = json!([{"name": "gpu", "resourceClaimTemplateName": "gpu"}]);
        job["spec"]["containers"][0]["resources"] = json!({"claims": [{"name": "gpu"}]});
    }
    journal::expect(&[])?;
    cluster.api.create(PODS, &job)?;
    journal::expect(&[&[&format!("train: has 1 GPU and libnvidia-ml.so.{driver}"), "train: started"]])
}

/// Waits until the job has been evicted, and the node is back in service with this plugin and its eight GPUs.
fn expect_served_by(machine: &Machine, plugin: &str) -> Result<()> {
    let cluster = machine.cluster;
    wait_up_to(PATIENCE, "the eviction", || Ok(cluster.api.get(&format!("{PODS}/train"))?.is_null()))?;
    wait_up_to(PATIENCE, "the uncordon", || Ok(machine.node()?["spec"]["unschedulable"].is_null()))?;
    wait_until_ready(cluster)?;
    let pods = cluster.kubectl("get pods -o name")?;
    assert_eq!(PLUGINS.map(|name| pods.contains(name)), PLUGINS.map(|name| name == plugin), "{pods}");
    let (node, devices) = (machine.node()?, cluster.kubectl("get resourceslices -o jsonpath={..devices[*].name}")?);
    let offered = lab::text(&node["status"]["allocatable"]["nvidia.com/gpu"]).parse().unwrap_or_default();
    let expected = if plugin == PLUGINS[0] { [8, 0] } else { [0, 8] };
    assert_eq!([offered, devices.split_whitespace().count()], expected, "on {NAME}");
    Ok(())
}

fn watch_for_both_plugins(cluster: &Cluster) -> Arc<Mutex<bool>> {
    let (had_both, present) = (Arc::new(Mutex::new(false)), Mutex::new([false; 2]));
    let noted = Arc::clone(&had_both);
    cluster.api.watch("v1", "pods", move |pod, is_gone| {
        let plugin = PLUGINS.iter().position(|name| pod["metadata"]["ownerReferences"][0]["name"] == *name);
        if let (Some(plugin), Ok(mut present), Ok(mut had_both)) = (plugin, present.lock(), noted.lock()) {
            present[plugin] = !is_gone;
            *had_both |= *present == [true; 2];
        }
    });
    had_both
}
