//! The scenario on NVIDIA's real programs and its mock NVML.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;
use std::sync::{Arc, Mutex, mpsc};
use std::thread;

use lab::{Cluster, Node, Result, wait_for, wait_up_to};
use serde_json::{Value, json};

use crate::images::{self, DRIVERS};
use crate::journal;
use crate::machine::{DROP_IN, Machine, NAME, RUN};
use crate::programs::Programs;
use crate::steps::{self, PATIENCE, image, say, wait_until_ready};

const PLUGIN_LABEL: &str = "nvidia.com/gpu.deploy.device-plugin";

pub fn as_nfd_finds_it() -> Node {
    Node::cpu(NAME).label("feature.node.kubernetes.io/pci-10de.present", "true")
}

/// Starts the node with the operands' images, and the controllers.
pub fn start<'c>(cluster: &'c Cluster, programs: &Programs) -> Result<Machine<'c>> {
    say("Building the images");
    programs.furnish_node()?;
    let machine = Machine::start(cluster, &[], &as_nfd_finds_it())?;
    images::build_stand_ins(|root| programs.add_mock(root))?;
    programs.build_images()?;
    label_as_nfd_does(cluster)?;
    cluster.start_controllers()?;
    Ok(machine)
}

pub fn scenario(cluster: &Cluster, programs: &Programs) -> Result<()> {
    let mut machine = start(cluster, programs)?;
    steps::build_operator()?;
    say(&format!("Installing on {}", machine.node()?["status"]["nodeInfo"]["containerRuntimeVersion"]));
    install(&machine)?;
    say("Upgrading the driver under a job");
    upgrade(&machine)?;
    say("Sharing each GPU four ways");
    let mut shared = values(DRIVERS[1]);
    let sharing = "{version: v1, sharing: {timeSlicing: {resources: [{name: nvidia.com/gpu, replicas: 4}]}}}";
    shared["devicePlugin"]["config"] =
        json!({"create": true, "name": "sharing", "default": "any", "data": {"any": sharing}});
    cluster.helm_upgrade(&shared, &["--wait", "--timeout=5m"])?;
    expect_working(&machine, "32", DRIVERS[1])?;
    assert_eq!(machine.node()?["metadata"]["labels"]["nvidia.com/gpu.replicas"], "4");
    say("Restarting the node");
    restart(&mut machine)?;
    say("Moving the node to an NVIDIADriver under an admin's cordon, with sandbox workloads on");
    cluster.kubectl(&format!("cordon {NAME}"))?;
    shared["sandboxWorkloads"]["enabled"] = json!(true);
    shared["driver"]["nvidiaDriverCRD"]["enabled"] = json!(true);
    shared["driver"]["version"] = json!(DRIVERS[0]);
    // That version is the chart's default, which replaces no driver unless it is accepted.
    shared["acceptDefaults"] = json!(env!("CARGO_PKG_VERSION"));
    cluster.helm_upgrade(&shared, &[])?;
    expect_working(&machine, "32", DRIVERS[0])?;
    assert_eq!(machine.node()?["spec"]["unschedulable"], true, "the admin's cordon was lifted");
    say("Replacing the driver by hand, where the driver manager lifts any cordon");
    shared["driver"]["upgradePolicy"]["autoUpgrade"] = json!(false);
    cluster.helm_upgrade(&shared, &[])?;
    let annotation = "nvidia.com/gpu-driver-upgrade-enabled";
    wait_for("the annotation to go", || Ok(machine.node()?["metadata"]["annotations"][annotation].is_null()))?;
    cluster.kubectl("delete pods -l app.kubernetes.io/component=nvidia-driver")?;
    wait_for("the cordon to be lifted", || Ok(machine.node()?["spec"]["unschedulable"].is_null()))?;
    wait_until_ready(cluster)?;
    say("Uninstalling");
    steps::uninstall(cluster)?;
    // The toolkit has taken its runtime out of containerd, which still works.
    assert!(!Path::new(DROP_IN).exists());
    cluster.kubectl("run after -n default --image=localhost/pause:1")?;
    cluster.kubectl("wait pod/after -n default --for=condition=Ready").map(drop)
}

fn values(driver_version: &str) -> Value {
    let mut values = steps::values(driver_version, "driver-manager");
    for (block, name) in [
        ("toolkit", "toolkit"),
        ("devicePlugin", "device-plugin"),
        ("gfd", "device-plugin"),
        ("validator", "validator"),
        ("nodeStatusExporter", "validator"),
    ] {
        values[block] = image(name);
    }
    values["nodeStatusExporter"]["enabled"] = json!(true);
    for block in ["dcgmExporter", "migManager"] {
        values[block]["enabled"] = json!(false);
    }
    // The toolkit and the validator look for the driver in /proc/devices, which cannot be made up.
    values["toolkit"]["env"] = json!([{"name": "CREATE_DEVICE_NODES", "value": "none"}]);
    values["validator"]["driver"]["env"] = json!([{"name": "DISABLE_DEV_CHAR_SYMLINK_CREATION", "value": "true"}]);
    values
}

/// For an operator that runs beside the node, so that its image need not be built. NVIDIA's chart takes them too.
pub fn values_for_an_outside_operator(driver_version: &str) -> Value {
    let mut values = values(driver_version);
    values["operator"] = json!({"nodeSelector": {"no-such-label": "true"}});
    (values["health"], values["nodeStatusExporter"]["enabled"]) = (json!({}), json!(false));
    values
}

/// Gives the node the labels in its NodeFeature, for as long as that exists.
fn label_as_nfd_does(cluster: &Cluster) -> Result<()> {
    const API: &str = "nfd.k8s-sigs.io/v1alpha1";
    cluster.serve_kind(API, "NodeFeature", "nodefeatures", "Namespaced")?;
    let (sender, changes) = mpsc::channel();
    cluster.api.watch(API, "nodefeatures", move |feature, is_gone| _ = sender.send((feature, is_gone)));
    let (api, mut labels) = (cluster.api.clone(), BTreeMap::new());
    thread::spawn(move || {
        for (feature, is_gone) in changes {
            labels.values_mut().for_each(|value| *value = Value::Null);
            labels.extend(feature["spec"]["labels"].as_object().filter(|_| !is_gone).cloned().unwrap_or_default());
            // An error is ignored here, since a missing label fails the test later.
            _ = api.patch(&format!("/api/v1/nodes/{NAME}"), &json!({"metadata": {"labels": labels}}));
        }
    });
    Ok(())
}

/// Waits until the policy is ready, the kubelet offers so many GPUs, and the node is labelled with this driver.
fn expect_working(machine: &Machine, gpus: &str, driver: &str) -> Result<()> {
    wait_until_ready(machine.cluster)?;
    wait_up_to(PATIENCE, &format!("{gpus} GPUs, and the labels of the driver {driver}"), || {
        let node = machine.node()?;
        let labels = &node["metadata"]["labels"];
        Ok(node["status"]["allocatable"]["nvidia.com/gpu"] == gpus
            && labels["nvidia.com/cuda.driver-version.full"] == driver
            && labels["nvidia.com/gpu.count"] == "8"
            && labels["nvidia.com/gpu.product"].as_str().is_some_and(|product| product.starts_with("NVIDIA")))
    })
}

/// Starts a job, which must get one GPU of the eight, and this driver's library.
fn run_job(cluster: &Cluster, driver: &str) -> Result<()> {
    steps::start_job(cluster)?;
    journal::expect(&[&[&format!("train: has 1 GPU and libnvidia-ml.so.{driver}")]])
}

fn install(machine: &Machine) -> Result<()> {
    let cluster = machine.cluster;
    cluster.helm_upgrade(&values(DRIVERS[0]), &["--wait", "--timeout=7m"])?;
    // Helm has waited for the policy to be ready.
    assert_eq!(cluster.kubectl("get clusterpolicy cluster-policy -o jsonpath={.status.state}")?, "ready");
    expect_working(machine, "8", DRIVERS[0])?;
    assert!(fs::read_to_string(DROP_IN)?.contains("/usr/local/nvidia/toolkit/nvidia-container-runtime"));
    for device in fs::read_dir("/sys/bus/pci/devices")? {
        assert_eq!(fs::read_to_string(device?.path().join("driver_override"))?.trim(), "");
    }
    run_job(cluster, DRIVERS[0])
}

fn upgrade(machine: &Machine) -> Result<()> {
    let cluster = machine.cluster;
    // Each value that the plugin's label takes, with whether the node is cordoned.
    let history = Arc::new(Mutex::new(Vec::new()));
    let recorded = Arc::clone(&history);
    cluster.api.watch("v1", "nodes", move |node, _| {
        let entry = json!([node["metadata"]["labels"][PLUGIN_LABEL], node["spec"]["unschedulable"] == true]);
        recorded.lock().into_iter().for_each(|mut history| history.push(entry.clone()));
    });
    cluster.helm_upgrade(&values(DRIVERS[1]), &["--wait", "--timeout=7m"])?;
    expect_working(machine, "8", DRIVERS[1])?;
    journal::expect(&[&["train: stopped", "nvidia-driver: stopped", "nvidia-driver: started"]])?;
    steps::expect_upgraded(machine)?;

    let mut history = history.lock().map(|history| history.clone()).unwrap_or_default();
    history.dedup();
    let paused = "paused-for-driver-upgrade";
    assert_eq!(
        json!(history),
        json!([["true", false], ["true", true], [paused, true], ["true", true], ["true", false]])
    );
    run_job(cluster, DRIVERS[1])?;
    cluster.kubectl("delete pod train -n default").map(drop)
}

fn restart(machine: &mut Machine) -> Result<()> {
    let cluster = machine.cluster;
    let driver_pod = || cluster.kubectl("get pods -l app=nvidia-driver-daemonset -o name");
    let before = driver_pod()?;
    journal::expect(&[])?;
    machine.restart()?;
    journal::expect(&[&["nvidia-driver: started"]])?;
    // What the cluster knows of the node may be from before the reboot, and this file cannot be.
    let result = format!("{RUN}/nvidia/validations/plugin-ready");
    wait_up_to(PATIENCE, "the validator to pass again", || Ok(Path::new(&result).exists()))?;
    expect_working(machine, "32", DRIVERS[1])?;
    assert_eq!(driver_pod()?, before);
    assert_eq!(machine.node()?["spec"]["unschedulable"], Value::Null);
    run_job(cluster, DRIVERS[1])?;
    cluster.kubectl("delete pod train -n default")?;
    wait_for("the job to go", || Ok(journal::read()?.contains("train: stopped")))
}
