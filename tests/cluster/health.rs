//! A sick node, from its detector's word to its return. The test plays the detector and the reboot.

use std::fs;
use std::process::Command;

use lab::{Result, wait_for};
use serde_json::{Value, json};

use crate::scene::{Scene, gpu_nodes, gpu_operator, program};

const NODE: &str = "/api/v1/nodes/gpu-1";

fn detect(scene: &Scene, status: &str) -> Result<()> {
    let patch = json!({"status": {"conditions": [{"type": "SiteGpuFault", "status": status, "message": "Xid 79"}]}});
    scene
        .run("kubectl", &["patch", "node", "gpu-1", "--subresource=status", "--patch", &patch.to_string()], "")
        .map(drop)
}

fn wait_for_condition(scene: &Scene, status: &str) -> Result<()> {
    scene.kubectl(&format!("wait node/gpu-1 --for=condition=GPUHealthy={status} --timeout=60s")).map(drop)
}

#[test]
fn a_sick_node_is_quarantined_repaired_on_a_persons_word_and_returned() -> Result<()> {
    let scene = Scene::ready(
        &gpu_nodes(2),
        json!({"health": {"action": "Quarantine", "conditions": [{"type": "SiteGpuFault"}]}}),
    )?;
    scene.start_jobs(&["gpu-0", "gpu-1"])?;
    assert_eq!(gpu_operator(&scene, "health", "")?, (0, "No node is sick.\n".into()));
    detect(&scene, "True")?;
    wait_for_condition(&scene, "False")?;
    assert_eq!(
        scene.api.get(NODE)?["spec"]["taints"],
        json!([{"key": "gpu-operator/unhealthy", "effect": "NoSchedule"}])
    );
    let (code, said) = gpu_operator(&scene, "health", "")?;
    assert!(code == 3 && said.contains("gpu-1  Quarantined  0       0        SiteGpuFault is True: Xid 79"), "{said}");
    assert!(gpu_operator(&scene, "status gpu-1", "")?.1.contains("Xid 79"));
    assert!(gpu_operator(&scene, "repair gpu-11", "")?.1.contains("did you mean"));

    assert_eq!(gpu_operator(&scene, "repair gpu-1", "")?.0, 0);
    let reboots = || scene.api.list("/api/v1/pods?labelSelector=gpu-operator/task%3Dreboot");
    wait_for("the pod that reboots", || Ok(reboots()?.len() == 1))?;
    let mut gone = scene.gone();
    gone.retain(|pod| !pod.contains("node-feature-discovery"));
    gone.sort();
    assert_eq!(
        (gone, &reboots()?[0]["spec"]["nodeName"]),
        (vec!["train-gpu-1".into(), "web-gpu-1".into()], &json!("gpu-1"))
    );
    scene.api.patch(&format!("{NODE}/status"), &json!({"status": {"nodeInfo": {"bootID": "second"}}}))?;
    scene.wait_until_it_says(&[r#""state":"Verifying""#])?;
    detect(&scene, "False")?;
    wait_for_condition(&scene, "True")?;
    scene.wait_until_ready()?;
    assert_eq!((&scene.api.get(NODE)?["spec"]["taints"][0], scene.cordoned()?.len()), (&Value::Null, 0));
    scene.wait_for_silence()?;
    scene.assert_rbac_sufficed()
}

#[test]
fn the_agent_reports_a_record_once_and_can_write_only_its_own_node() -> Result<()> {
    let health = json!({"action": "Repair", "allowReset": true, "agent": {"enabled": true}});
    let scene = Scene::ready(&gpu_nodes(2), json!({"health": health}))?;
    let pod = scene.kubectl("get pods -l app=gpu-health-agent --field-selector=spec.nodeName=gpu-1 -o name")?;
    let pod = pod.trim().trim_start_matches("pod/");
    let token =
        scene.kubectl(&format!("create token gpu-health-agent --bound-object-kind=Pod --bound-object-name={pod}"))?;
    // Unlike the agent, kubectl reads what it patches.
    scene.kubectl("create clusterrole reader --verb=get --resource=nodes/status")?;
    scene.kubectl("create clusterrolebinding reader --clusterrole=reader --group=system:serviceaccounts")?;
    let write = |node: &str, patch: &str| {
        let flags = ["patch", "node", node, "--subresource=status", "--patch", patch, "--token", token.trim()];
        scene.run("kubectl", &flags, "").err().map(|error| error.to_string()).unwrap_or_default()
    };
    let condition = r#"{"status": {"conditions": [{"type": "GPUFault", "status": "Unknown"}]}}"#;
    assert!(write("gpu-0", condition).contains("only its own node"));
    assert!(write("gpu-1", r#"{"metadata": {"labels": {"a": "b"}}}"#).contains("no label"));

    let host = tempfile::tempdir()?;
    let boot = scene.api.get(NODE)?["status"]["nodeInfo"]["bootID"].take();
    fs::write(host.path().join("boot"), boot.as_str().unwrap())?;
    let start = |code: u32| {
        fs::write(host.path().join("log"), "")?;
        let mut agent = Command::new(program());
        agent.args("health-agent watch --node=gpu-1 --log=log --boot-id=boot --state=. --sys=.".split(' '));
        agent.current_dir(host.path()).env_clear().env("KUBECONFIG", scene.kubeconfig_with(token.trim())?);
        let agent = scene.spawn("agent", &mut agent)?;
        scene.kubectl("wait node/gpu-1 --for=condition=GPUFault=Unknown")?;
        let record = |(number, code)| format!("4,{number},0,-;NVRM: Xid (PCI:0000:3c:00): {code}, pid=1, name=a\n");
        fs::write(host.path().join("log"), [(1, 13), (code, code)].map(record).concat())?;
        let events = || scene.kubectl("get events -A --field-selector=reason=GPUError");
        wait_for("the Event", || Ok(events()?.contains(&format!("Xid {code}"))))?;
        assert_eq!(events()?.matches("Xid 13").count(), 1);
        Ok::<_, lab::Error>(agent)
    };
    let mut first = start(31)?;
    first.kill()?;
    first.wait()?;
    let mut second = start(48)?;
    wait_for_condition(&scene, "False")?;
    assert!(gpu_operator(&scene, "health", "")?.1.contains("Xid 48 on GPU 0000:3c:00"));
    wait_for("the pod that resets", || {
        Ok(scene.api.list("/api/v1/pods?labelSelector=gpu-operator/task%3Dreset")?.len() == 1)
    })?;
    second.kill()?;
    second.wait()?;
    scene.assert_rbac_sufficed()
}
