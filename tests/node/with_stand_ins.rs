//! The scenario on stand-ins: an installation, a driver upgrade, a MIG change, a power limit, two repairs, a
//! maintenance, a test of the node and an uninstall.

use std::fs;
use std::process::Command;

use lab::{Cluster, Node, POLICY, Result, repository, wait_for};
use serde_json::{Value, json};

use crate::images::{self, DRIVERS};
use crate::machine::{Machine, NAME, RUN};
use crate::steps::{self, image, say, wait_until_ready};
use crate::{journal, repairs, run};

/// What a node does once its driver is there.
const START_UP: [&[&str]; 6] = [
    &["nvidia-driver: started", "nvidia-validator: driver passed", "nvidia-toolkit: started"],
    &[
        "nvidia-validator: driver passed",
        TOOLKIT_PASSED,
        "nvidia-validator: cuda passed",
        "nvidia-validator: plugin passed",
    ],
    &[TOOLKIT_PASSED, "nvidia-device-plugin: started"],
    &[TOOLKIT_PASSED, "gpu-feature-discovery: started"],
    &[TOOLKIT_PASSED, "nvidia-mig-manager: started"],
    &[TOOLKIT_PASSED, "dcgm-exporter: started"],
];
const TOOLKIT_PASSED: &str = "nvidia-validator: toolkit passed";

pub fn scenario(cluster: &Cluster) -> Result<()> {
    say("Building the images");
    // The stand-ins neither configure containerd nor offer GPUs.
    let handler = ("nvidia", "/usr/local/nvidia/toolkit/nvidia-container-runtime");
    let mut machine = Machine::start(cluster, &[handler], &Node::gpu(NAME))?;
    offer_gpu(cluster)?;
    images::build_stand_ins(|_| Ok(()))?;
    steps::build_operator()?;
    cluster.start_controllers()?;
    say("Installing");
    install(cluster)?;
    say("Upgrading the driver under a job");
    upgrade(&machine)?;
    say("Choosing a MIG profile, and then writing it");
    partition(cluster)?;
    say("Limiting the power");
    limit_power(cluster)?;
    repairs::reset(&machine)?;
    repairs::reboot(&mut machine, offer_gpu)?;
    repairs::patch_and_reboot(&mut machine, offer_gpu)?;
    crate::acceptance::test_while_idle(machine.cluster)?;
    say("Uninstalling");
    steps::uninstall(cluster)?;
    // The preStop hooks have left no result that a later installation could trust.
    assert_eq!(run(Command::new("ls").arg("-A").arg(format!("{RUN}/nvidia/validations")))?, "");
    journal::expect(&[&["nvidia-driver: stopped"], &["nvidia-toolkit: stopped"]])
}

fn offer_gpu(cluster: &Cluster) -> Result<()> {
    let gpus = json!({"status": {"capacity": {"nvidia.com/gpu": "1"}}});
    cluster.api.patch(&format!("/api/v1/nodes/{NAME}/status"), &gpus).map(drop)
}

fn values(driver_version: &str) -> Value {
    let mut values = steps::values(driver_version, "stand-in");
    for block in ["toolkit", "devicePlugin", "gfd", "dcgmExporter", "migManager", "nodeStatusExporter", "validator"] {
        values[block] = image("stand-in");
    }
    values["nodeStatusExporter"]["enabled"] = json!(true);
    values["devicePlugin"]["config"] =
        json!({"create": true, "name": "sharing", "default": "any", "data": {"any": "version: v1"}});
    let pools = json!([{"profile": "all-1g.10gb"}]);
    let profiles = json!({"config.yaml": "version: v1"});
    values["migManager"]["config"] = json!({"create": true, "name": "custom-mig-parted-config", "data": profiles, "mergeWithGenerated": true, "pools": pools});
    values["mig"]["strategy"] = json!("mixed");
    values
}

fn install(cluster: &Cluster) -> Result<()> {
    cluster.helm_upgrade(&values(DRIVERS[0]), &["--wait", "--timeout=5m"])?;
    wait_until_ready(cluster)?;
    journal::expect(&START_UP)?;
    // The agents' processes have the operator's name too, but start later.
    let processes = run(Command::new("pidof").arg("gpu-operator"))?;
    let operator = processes.split(' ').filter_map(|id| id.parse::<u32>().ok()).min().unwrap_or_default();
    let status = fs::read_to_string(format!("/proc/{operator}/status"))?;
    for line in ["Uid:\t65532", "CapEff:\t0000000000000000", "NoNewPrivs:\t1"] {
        assert!(status.contains(line), "{line} is not in {status}");
    }
    // Every container here has some seccomp filter, so it takes the pod to show that this one is the runtime's.
    let profile = cluster.kubectl("get pods -l app=gpu-operator -o jsonpath={..seccompProfile.type}")?;
    assert_eq!(profile, "RuntimeDefault");
    Ok(())
}

fn upgrade(machine: &Machine) -> Result<()> {
    let cluster = machine.cluster;
    steps::start_job(cluster)?;
    cluster.helm_upgrade(&values(DRIVERS[1]), &[])?;
    wait_until_ready(cluster)?;
    let replacement: &[&str] = &[
        "train: stopped",
        "nvidia-driver: stopped",
        "driver-manager: unloaded the old driver",
        "nvidia-driver: started",
    ];
    journal::expect(&[&START_UP[..], &[replacement]].concat())?;
    steps::expect_upgraded(machine)?;
    let restarts = cluster.kubectl("get pods -o jsonpath={..restartCount}")?;
    assert!(restarts.split(' ').all(|count| count == "0"), "{restarts}");
    Ok(())
}

fn partition(cluster: &Cluster) -> Result<()> {
    let applied = || fs::read_to_string("/var/log/journal/applied");
    assert!(applied()?.starts_with("all-1g.10gb "));
    cluster.kubectl(&format!("label node {NAME} --overwrite nvidia.com/mig.config=x100-80gb-20-20-40"))?;
    cluster.kubectl(&format!(
        r"wait node/{NAME} --for=jsonpath={{.metadata.labels.nvidia\.com/mig\.config\.state}}=failed"
    ))?;
    cluster.apply(fs::read_to_string(repository().join("config/samples/mig-profiles.yaml"))?)?;
    wait_for("the profile to be applied", || Ok(applied()?.contains("\nx100-80gb-20-20-40 ")))?;
    assert!(
        cluster.kubectl(&format!("get configmap {NAME}-mig-config -o yaml"))?.contains("x100-80gb-20-20-40: custom")
    );
    wait_until_ready(cluster)
}

fn limit_power(cluster: &Cluster) -> Result<()> {
    let limit = |watts: u32| {
        cluster.api.patch(POLICY, &json!({"spec": {"nodePools": [{"name": "all", "powerLimitWatts": watts}]}}))
    };
    limit(900)?;
    wait_for("the range to be named", || {
        Ok(cluster.api.get(POLICY)?["status"].to_string().contains("takes 200 to 700 W, not 900"))
    })?;
    limit(500)?;
    journal::expect(&[&[repairs::POWER_LIMITED]])?;
    wait_until_ready(cluster)
}
