//! A maintenance from its command to its place in the history. The test plays the reboot.

use lab::{Result, wait_for};
use serde_json::json;

use crate::scene::{Scene, gpu_nodes, gpu_operator};

#[test]
fn a_reboot_and_a_hold_are_previewed_made_shown_and_remembered() -> Result<()> {
    let scene = Scene::ready(&gpu_nodes(2), json!({"maintenance": {"serveNodeMaintenance": true}}))?;
    scene.start_jobs(&["gpu-0", "gpu-1"])?;
    let says = |line: &str, input: &str, words: &[&str]| -> Result<String> {
        let (_, said) = gpu_operator(&scene, line, input)?;
        assert!(words.iter().all(|word| said.contains(word)), "{line}: {said}");
        Ok(said)
    };
    let reboot = "maintain reboot kernel --nodes gpu-1 --reason CVE-1";
    let manifest = says(&format!("{reboot} --dry-run"), "", &["kind: Maintenance"])?;
    says("plan -f -", &manifest, &["evict default/train-gpu-1"])?;
    says("maintain reboot kernel --nodes gpu-11 --reason CVE-1", "", &["did you mean"])?;
    says(reboot, "", &["Made the Maintenance kernel"])?;
    wait_for("the reboot", || Ok(scene.api.list("/api/v1/pods?labelSelector=gpu-operator/task%3Dreboot")?.len() == 1))?;
    scene.api.patch("/api/v1/nodes/gpu-1/status", &json!({"status": {"nodeInfo": {"bootID": "second"}}}))?;
    scene.kubectl("wait maintenance/kernel --for=condition=Complete --timeout=90s")?;

    let spec = json!({"requestorID": "network", "nodeName": "gpu-0", "drainSpec": {}});
    let request = json!({"apiVersion": "maintenance.nvidia.com/v1alpha1", "kind": "NodeMaintenance", "metadata": {"name": "a"}, "spec": spec});
    scene.run("kubectl", &["create", "-f", "-"], &request.to_string())?;
    scene.kubectl("wait nodemaintenance/a --for=condition=Ready --timeout=90s")?;
    says("map", "", &["H·", "H held (1)"])?;
    assert!(scene.helm_upgrade(&json!({}), &[]).unwrap_err().to_string().contains("would return the node gpu-0"));
    scene.kubectl("delete nodemaintenance/a --timeout=90s")?;
    assert_eq!(scene.cordoned()?.len(), 0);

    says("maintain list", "", &["kernel  Reboot  Complete"])?;
    says("maintain end kernel", "", &["Ended"])?;
    scene.wait_until_ready()?;
    scene.wait_for_silence()?;
    scene.kubectl("delete node gpu-1")?;
    says("history gpu-1", "", &["default/train-gpu-1", "CVE-1", "Done"])?;
    says("history --by namespace", "", &["default"])?;
    says("report gpu-1", "", &["The node has been deleted"])?;
    scene.assert_rbac_sufficed()
}
