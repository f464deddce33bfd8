//! A job of several pods, as its owner sees a rollout.

use lab::{Result, wait_for, workload};
use serde_json::json;

use crate::scene::{Scene, assert_said, gpu_nodes, gpu_operator};

const PODS: &str = "/api/v1/namespaces/default/pods";

#[test]
fn a_gang_is_priced_told_and_evicted_whole_and_its_owner_learns_why_with_the_rights_of_one_namespace() -> Result<()> {
    let driver = json!({"version": "595.91.07", "upgradePolicy": {"maxUnavailable": 2}});
    let scene = Scene::ready(&gpu_nodes(2), json!({"driver": driver, "disruption": {"notice": "1h"}}))?;
    for (name, node, gpus) in [("worker-0", "gpu-0", 8), ("worker-1", "gpu-1", 8), ("launcher", "gpu-0", 0)] {
        let mut pod = workload(name, node, gpus);
        pod["metadata"]["labels"]["training.kubeflow.org/job-name"] = json!("pretrain");
        scene.api.create(PODS, &pod)?;
    }
    scene.kubectl("create role tenant -n default --verb=list --resource=pods,events")?;
    scene.kubectl("create serviceaccount tenant")?;
    scene.kubectl("create rolebinding tenant -n default --role=tenant --serviceaccount=gpu-operator:tenant")?;
    let tenant = scene.kubeconfig_of("tenant")?;
    let as_tenant =
        |line: &str| gpu_operator(&scene, &format!("{line} -n default --kubeconfig {}", tenant.display()), "");
    assert_said(as_tenant("pods")?, 0, &["worker-1", "Pods: 2. GPUs used: 16."]);
    assert_said(as_tenant("why pretrain")?, 0, &["It runs on gpu-0, gpu-1.", "No work is announced"]);
    assert_said(as_tenant("why pretrian")?, 1, &["pretrain"]);
    let plan = gpu_operator(
        &scene,
        "plan -f -",
        r#"{"driver": {"version": "600.10.01", "upgradePolicy": {"maxUnavailable": 2}}}"#,
    )?;
    assert_said(plan, 3, &["default/pretrain, GPUs: 16, restarts once"]);
    let patient = r#"{"driver": {"version": "600.10.01"}, "disruption": {"evictAfter": "72h"}}"#;
    assert_said(gpu_operator(&scene, "plan -f -", patient)?, 3, &["Idle nodes go first"]);

    scene.kubectl("annotate pod -n default launcher karpenter.sh/do-not-disrupt=true")?;
    assert_said(as_tenant("why worker-1")?, 0, &["The pod launcher is protected"]);
    let (_, listed) = as_tenant("pods")?;
    assert_eq!(listed.lines().filter(|line| line.contains("worker-") && line.contains(" yes ")).count(), 2, "{listed}");
    scene.kubectl("annotate pod -n default launcher karpenter.sh/do-not-disrupt-")?;

    let newer = json!({"version": "600.10.01", "upgradePolicy": {"maxUnavailable": 2}});
    let give_notice = || {
        scene.install(&json!({"driver": newer, "disruption": {"notice": "1h"}}))?;
        scene.wait_until_it_says(&["the notice to its jobs to run out"])
    };
    give_notice()?;
    // The right to patch pods has to outlast the setting.
    scene.install(&json!({"driver": driver, "acceptDefaults": ["driver.version"]}))?;
    wait_for("the notice to be withdrawn", || {
        Ok(scene.api.list(PODS)?.iter().all(|pod| pod["metadata"]["annotations"].is_null()))
    })?;
    scene.wait_until_it_says(&[r#""state":"ready""#])?;
    give_notice()?;
    let pods = scene.api.list(PODS)?;
    assert!(
        pods.len() == 3
            && pods.iter().all(|pod| pod["metadata"]["annotations"]["gpu-operator/eviction-time"].is_string())
    );
    assert_eq!(scene.cordoned()?, ["gpu-0", "gpu-1"]);
    assert_said(as_tenant("why launcher")?, 0, &["The node gpu-1 is to be drained for", "The job will be evicted at"]);

    scene.kubectl("annotate pods -n default worker-0 worker-1 gpu-operator/ready-for-eviction=true")?;
    scene.wait_for_drivers(&["600.10.01-ubuntu22.04"; 2])?;
    wait_for("the Events", || {
        Ok(as_tenant("why pretrain")?.1.contains("the node gpu-1 is being drained for the driver's upgrade"))
    })?;
    assert!(scene.api.list("/api/v1/nodes")?.iter().all(|node| node["spec"]["taints"].is_null()));
    scene.assert_rbac_sufficed()
}
