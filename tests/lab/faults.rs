//! `cargo demo --faults`: a GPU fails under a job. The real health agent reads a made-up kernel log.

use std::fs;
use std::path::Path;
use std::process::{Child, Command};

use lab::{Cluster, Result, wait_for, workload};
use serde_json::json;

const NODE: &str = "/api/v1/nodes/gpu-0";
const RECORD: &str = "4,1,0,-;NVRM: Xid (PCI:0000:3c:00): 79, pid=1, name=python, GPU has fallen off the bus.";

fn start_agent(cluster: &Cluster, binary: &Path, host: &Path) -> Result<Child> {
    fs::write(host.join("boot"), cluster.kubectl("get node gpu-0 -o jsonpath={.status.nodeInfo.bootID}")?)?;
    fs::write(host.join("log"), "")?;
    let mut agent = Command::new(binary);
    agent.args("health-agent watch --node=gpu-0 --log=log --boot-id=boot --state=. --sys=.".split(' '));
    let agent = cluster.spawn("agent", agent.current_dir(host).env("KUBECONFIG", &cluster.kubeconfig))?;
    cluster.kubectl("wait node/gpu-0 --for=condition=GPUFault=Unknown")?;
    Ok(agent)
}

pub fn show(cluster: &Cluster, binary: &Path, say: impl Fn(&str)) -> Result<()> {
    let health = || {
        let output = Command::new(binary).arg("health").env("KUBECONFIG", &cluster.kubeconfig).output()?;
        println!("\n$ kubectl gpu health\n{}", String::from_utf8(output.stdout)?);
        Ok::<_, lab::Error>(())
    };
    let host = tempfile::tempdir()?;
    cluster.api.create("/api/v1/namespaces/default/pods", &workload("train", "gpu-0", 1))?;
    let mut agent = start_agent(cluster, binary, host.path())?;
    say(&format!("A job runs on gpu-0, whose kernel logs: {RECORD}"));
    fs::write(host.path().join("log"), format!("{RECORD}\n"))?;
    wait_for("the pod that reboots", || Ok(cluster.kubectl("get pods -o name")?.contains("nvidia-reboot")))?;
    say("The node is tainted, cordoned and drained, and is told to reboot");
    health()?;

    agent.kill()?;
    agent.wait()?;
    cluster.api.patch(&format!("{NODE}/status"), &json!({"status": {"nodeInfo": {"bootID": "second"}}}))?;
    cluster.kubectl("wait clusterpolicy/cluster-policy --for=jsonpath={.status.sickNodes[0].state}=Verifying")?;
    say("It is back, and stays tainted until it has shown that it is well");
    health()?;

    // The agent reports no fault only once nvidia-smi has answered, and the demo has no nvidia-smi.
    let well = json!({"type": "GPUFault", "status": "False", "message": "no fault is known (boot second)"});
    let patch = json!({"status": {"conditions": [well]}}).to_string();
    cluster.run("kubectl", &["patch", "node", "gpu-0", "--subresource=status", "--patch", &patch], "")?;
    cluster.kubectl("wait clusterpolicy/cluster-policy --for=jsonpath={.status.state}=ready --timeout=60s")?;
    say("The demo has reported the GPUs as well, a new validator has passed, and the node takes jobs again");
    health()?;
    print!("$ kubectl events --for node/gpu-0\n{}", cluster.kubectl("events -A --for node/gpu-0")?);
    Ok(())
}
