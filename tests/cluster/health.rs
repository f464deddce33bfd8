//! A sick node, from its detector's word to its return. The test plays the detector and the reboot.

use lab::{Result, wait_for};
use serde_json::{Value, json};

use crate::scene::{Scene, gpu_nodes, gpu_operator};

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
    assert!(code == 3 && said.contains("gpu-1  Quarantined  0        SiteGpuFault is True: Xid 79"), "{said}");
    assert!(gpu_operator(&scene, "status gpu-1", "")?.1.contains("Xid 79"));
    assert!(gpu_operator(&scene, "repair gpu-11", "")?.1.contains("did you mean"));

    assert_eq!(gpu_operator(&scene, "repair gpu-1", "")?.0, 0);
    let reboots = || scene.api.list("/api/v1/pods?labelSelector=gpu-operator/task%3Dreboot");
    wait_for("the pod that reboots", || Ok(reboots()?.len() == 1))?;
    let mut gone = scene.gone();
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
