//! A staged rollout, steered by the commands.

use lab::{PodState, Result, wait_for, workload};
use serde_json::{Value, json};

use crate::scene::{POLICY, Scene, gpu_nodes, gpu_operator};

const OLD: &str = "595.91.07-ubuntu22.04";
const NEW: &str = "600.10.01-ubuntu22.04";

fn run(scene: &Scene, line: &str, code: i32, words: &str) -> Result<()> {
    let (exit, said) = gpu_operator(scene, line, "")?;
    assert!(exit == code && said.contains(words), "{line}: {exit}\n{said}");
    Ok(())
}

#[test]
fn a_pause_and_an_approval_outlast_helm_and_a_protected_job_is_left_alone() -> Result<()> {
    let values =
        |version: &str| json!({"driver": {"version": version, "upgradePolicy": {"canary": {"approval": "Manual"}}}});
    let scene = Scene::ready(&gpu_nodes(3), values("595.91.07"))?;
    let mut protected = workload("week-long", "gpu-0", 8);
    protected["metadata"]["annotations"] = json!({"gpu-operator/do-not-disrupt": "true"});
    scene.api.create("/api/v1/namespaces/default/pods", &protected)?;
    scene.start_jobs(&["gpu-1"])?;
    run(&scene, "rollout status", 0, "no rollout is under way")?;
    run(&scene, "rollout approve", 1, "no new driver waits")?;
    run(&scene, "rollout pause gold", 1, "name one of ClusterPolicy/cluster-policy")?;
    run(&scene, "rollout pause", 0, "the fleet is paused")?;

    scene.install(&values("600.10.01"))?;
    scene.wait_until_it_says(&[r#""state":"ready""#, r#""stage":"Paused""#])?;
    run(&scene, "rollout resume", 0, "resumed")?;
    scene.wait_until_it_says(&[r#""state":"ready""#, r#""stage":"Approval""#])?;
    scene.wait_for_drivers(&[OLD, OLD, NEW])?;
    run(&scene, "rollout status cluster-policy", 3, "from 595.91.07 to 600.10.01: Approval")?;
    run(&scene, "plan", 3, " Batch 1:\n  gpu-1: cordon, evict default/train-gpu-1")?;

    scene.change(json!({"driver": {"upgradePolicy": {"canary": {"soak": "1 day"}}}}))?;
    run(&scene, "rollout status", 3, "any rollout waits for a setting to be corrected")?;
    scene.change(json!({"driver": {"upgradePolicy": {"canary": {"soak": null}}}}))?;

    run(&scene, "rollout approve clusterpolicy/cluster-policy", 0, "approved 600.10.01")?;
    scene.install(&values("600.10.01"))?;
    scene.wait_for_drivers(&[OLD, NEW, NEW])?;
    run(&scene, "rollout status", 3, "gpu-0 waits for the protected pod default/week-long")?;
    let events = scene
        .api
        .list("/api/v1/namespaces/default/events?fieldSelector=reason%3DGPUEviction,involvedObject.kind%3DPod")?;
    let [event] = &events[..] else { panic!("{events:?}") };
    assert_eq!(event["involvedObject"]["name"], "train-gpu-1");
    assert!(event["message"].to_string().contains(&format!("from {OLD} to {NEW}")), "{event}");
    scene.wait_for_silence()?;
    scene.assert_rbac_sufficed()
}

#[test]
fn a_driver_that_was_rolled_back_is_tried_again_on_request_also_during_a_pause() -> Result<()> {
    let scene = Scene::ready(&gpu_nodes(2), json!({"driver": {"upgradePolicy": {"autoRollback": true}}}))?;
    wait_for("the proven driver", || {
        Ok(scene.api.get(POLICY)?["metadata"]["annotations"]["gpu-operator/rollouts"].is_string())
    })?;
    let is_new = |pod: &Value| pod["spec"]["containers"][0]["image"].to_string().contains(NEW);
    scene.decide_pod_states(
        move |pod| if is_new(pod) { PodState::Waiting("CrashLoopBackOff") } else { PodState::Ready },
    );
    scene.change(json!({"driver": {"version": "600.10.01"}}))?;
    scene.wait_until_it_says(&["RolledBack", r#""done":2"#])?;
    assert_eq!(scene.cordoned()?, [Value::Null; 0]);
    scene.decide_pod_states(|_| PodState::Ready);
    run(&scene, "rollout pause", 0, "paused")?;
    run(&scene, "rollout retry", 0, "tried again")?;
    scene.wait_until_it_says(&[r#""stage":"Paused""#])?;
    run(&scene, "rollout resume", 0, "resumed")?;
    scene.wait_for_drivers(&[NEW, NEW])
}
