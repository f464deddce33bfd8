//! The commands that would take a driver from a job, against the real admission policy and garbage collector.

use lab::{Cluster, Node, Result, wait_for};
use serde_json::json;

use crate::scene::{POLICY, Scene, assert_said, gpu_nodes, gpu_operator, sample};

const OVERRIDE: &str = "gpu-operator/ignore-jobs=true";
const DELETE_DRIVER: &str = "delete daemonset nvidia-driver-daemonset --wait=false";

/// Two nodes, of which the first has a job, once the API server enforces the guards.
fn busy() -> Result<Scene> {
    let scene = Scene::ready(&gpu_nodes(2), json!({}))?;
    scene.start_jobs(&["gpu-0"])?;
    wait_for("the guards", || Ok(scene.kubectl(&format!("{DELETE_DRIVER} --dry-run=server")).is_err()))?;
    wait_for("the finalizer", || Ok(scene.api.get(POLICY)?["metadata"]["finalizers"].is_array()))?;
    Ok(scene)
}

#[track_caller]
fn assert_refused(result: Result<String>, job: &str) {
    let refusal = result.unwrap_err().to_string();
    assert!(refusal.contains(job) && refusal.contains(OVERRIDE), "{refusal}");
}

fn drivers_gone(scene: &Scene) -> Vec<String> {
    scene.gone().into_iter().filter(|pod| pod.starts_with("driver-")).collect()
}

fn wait_until_the_operands_have_gone(scene: &Scene) -> Result<()> {
    wait_for("the operands to go", || Ok(!scene.kubectl("get daemonsets,clusterpolicies -o name")?.contains("nvidia")))
}

#[test]
fn deletions_under_a_job_are_refused_and_change_nothing_and_an_uninstall_after_it_removes_all() -> Result<()> {
    let scene = busy()?;
    for line in [DELETE_DRIVER, &format!("{DELETE_DRIVER} --cascade=foreground"), "delete namespace gpu-operator"] {
        assert_refused(scene.kubectl(line), "default/train-gpu-0 on gpu-0");
    }
    assert_refused(scene.run("helm", &["uninstall", "gpu-operator"], ""), "default/train-gpu-0");
    assert!(scene.run("helm", &["status", "gpu-operator"], "")?.contains("STATUS: deployed"));
    scene.helm_upgrade(&json!({}), &[])?;
    scene.kubectl("annotate daemonset nvidia-driver-daemonset gpu-operator/ignore-jobs=true")?;
    scene.kubectl(&format!("{DELETE_DRIVER} --dry-run=server"))?;
    scene.kubectl("annotate daemonset nvidia-driver-daemonset gpu-operator/ignore-jobs-")?;
    assert_eq!(scene.gone(), [""; 0]);
    scene.assert_rbac_sufficed()?;

    scene.kubectl("delete pod -n default train-gpu-0")?;
    wait_for("the guards to go", || Ok(scene.kubectl("delete namespace gpu-operator --dry-run=server").is_ok()))?;
    scene.run("helm", &["uninstall", "gpu-operator"], "")?;
    wait_until_the_operands_have_gone(&scene)?;
    wait_for("the admission policies to go", || {
        Ok(scene.kubectl("get validatingadmissionpolicies,validatingadmissionpolicybindings -o name")?.is_empty())
    })
}

#[test]
fn a_policy_that_is_deleted_in_the_foreground_keeps_every_operand_until_its_job_has_ended() -> Result<()> {
    let scene = busy()?;
    scene.kubectl("delete clusterpolicy cluster-policy --cascade=foreground --wait=false")?;
    scene.wait_until_it_says(&["Removing", "default/train-gpu-0", OVERRIDE])?;
    scene.wait_for_silence()?;
    assert_eq!(scene.api.get(POLICY)?["metadata"]["finalizers"], json!(["gpu-operator/jobs"]));
    assert_eq!(scene.gone(), [""; 0]);
    scene.kubectl("get runtimeclass nvidia")?;
    scene.kubectl("delete pod -n default train-gpu-0")?;
    wait_until_the_operands_have_gone(&scene)
}

#[test]
fn a_deleted_policy_that_loses_its_finalizer_leaves_the_drivers_to_the_next_one() -> Result<()> {
    let scene = busy()?;
    scene.kubectl("delete clusterpolicy cluster-policy --wait=false")?;
    scene.api.patch(POLICY, &json!({"metadata": {"finalizers": null}}))?;
    wait_for("the plugin to go", || Ok(!scene.kubectl("get daemonsets -o name")?.contains("device-plugin")))?;
    assert_refused(scene.kubectl("delete namespace gpu-operator"), "default/train-gpu-0");
    scene.helm_upgrade(&json!({}), &[])?;
    scene.wait_until_ready()?;
    assert_eq!(drivers_gone(&scene), [""; 0]);
    Ok(())
}

#[test]
fn an_uninstall_without_hooks_leaves_the_drivers_guarded_and_can_be_taken_back() -> Result<()> {
    let Scene { operator, cluster } = busy()?;
    cluster.run("helm", &["uninstall", "gpu-operator", "--no-hooks"], "")?;
    drop(operator);
    assert_refused(cluster.kubectl("delete namespace gpu-operator"), "default/train-gpu-0");

    cluster.kubectl("delete clusterpolicy cluster-policy --cascade=orphan --wait=false")?;
    let scene = Scene::on(cluster, json!({}))?;
    wait_for("the deleted policy to go", || Ok(scene.api.get(POLICY)?.is_null()))?;
    scene.helm_upgrade(&json!({}), &[])?;
    scene.wait_until_ready()?;
    assert_eq!(drivers_gone(&scene), [""; 0]);
    Ok(())
}

#[test]
fn a_label_or_a_taint_takes_the_driver_from_the_idle_node_at_once_and_from_the_busy_one_after_its_job() -> Result<()> {
    let scene = busy()?;
    let node =
        scene.kubectl("label node gpu-0 nvidia.com/gpu.deploy.driver=false --overwrite --dry-run=client -o yaml")?;
    assert_said(gpu_operator(&scene, "plan -f -", &node)?, 3, &["waits for default/train-gpu-0 to end"]);

    scene.kubectl("label nodes --all --overwrite nvidia.com/gpu.deploy.driver=false")?;
    scene.wait_until_it_says(&["RunningJob", "default/train-gpu-0", "nvidia.com/gpu.deploy.driver"])?;
    scene.wait_for_silence()?;
    assert_eq!(drivers_gone(&scene), ["driver-gpu-1"]);

    scene.kubectl("taint node gpu-0 team=vision:NoExecute")?;
    scene.kubectl("label node gpu-0 --overwrite nvidia.com/gpu.deploy.driver=true")?;
    scene.wait_until_it_says(&["RunningJob", "default/train-gpu-0", "does not tolerate the taint team"])?;
    scene.wait_for_silence()?;
    assert_eq!(drivers_gone(&scene), [""; 0]);
    scene.kubectl("delete pod -n default train-gpu-0")?;
    wait_for("the driver to go", || Ok(drivers_gone(&scene) == ["driver-gpu-0"]))
}

#[test]
fn a_device_config_and_its_module_outlast_a_foreground_deletion_until_the_job_has_ended() -> Result<()> {
    const CONFIG: &str = "/apis/amd.com/v1alpha1/namespaces/gpu-operator/deviceconfigs/instinct";
    let values = json!({"amd": {"enabled": true, "deployDefaultCR": false}, "clusterPolicy": {"deployCR": false}});
    let cluster = Cluster::reused(&[Node::amd("amd-0")])?;
    cluster.helm_upgrade(&values, &[])?;
    let kmm = cluster.run_kmm("instinct")?;
    let scene = Scene::on(cluster, values)?;
    scene.apply(sample("deviceconfig.yaml")?)?;
    scene.wait_for_status(CONFIG, &[r#""state":"ready""#])?;
    scene.start_jobs(&["amd-0"])?;
    wait_for("the guards", || Ok(scene.kubectl("delete module instinct --dry-run=server").is_err()))?;

    scene.kubectl("delete deviceconfig instinct --cascade=foreground --wait=false")?;
    scene.wait_for_status(CONFIG, &["Removing", "default/train-amd-0", OVERRIDE])?;
    scene.wait_for_silence()?;
    assert_eq!((scene.gone().len(), kmm.unloads.lock().unwrap().len()), (0, 0));
    scene.kubectl("delete pod -n default train-amd-0")?;
    wait_for("the DeviceConfig to go", || Ok(scene.api.get(CONFIG)?.is_null()))?;
    assert_eq!(*kmm.unloads.lock().unwrap(), [("amd-0".to_owned(), 0)]);
    Ok(())
}

#[test]
fn plan_says_when_a_node_would_offer_less_than_its_pods_hold() -> Result<()> {
    let values = |rename: bool| {
        let sharing = json!({"renameByDefault": rename, "resources": [{"name": "nvidia.com/gpu", "replicas": 4}]});
        let data = json!({"all": json!({"version": "v1", "sharing": {"timeSlicing": sharing}}).to_string()});
        json!({"devicePlugin": {"config": {"create": true, "name": "sharing", "default": "all", "data": data}}})
    };
    let scene = Scene::ready(&gpu_nodes(1), values(false))?;
    scene.start_jobs(&["gpu-0"])?;
    let says = "gpu-0: it would offer 0 of nvidia.com/gpu, and its pods hold 1: default/train-gpu-0";
    for change in [values(true), json!({"devicePlugin": {"enabled": false}})] {
        assert_said(gpu_operator(&scene, "plan -f -", &change.to_string())?, 3, &[says]);
    }
    let node =
        scene.kubectl("label node gpu-0 nvidia.com/mig.config=all-1g.10gb --overwrite --dry-run=client -o yaml")?;
    let says = "the MIG profile all-1g.10gb waits for default/train-gpu-0 to end";
    assert_said(gpu_operator(&scene, "plan -f -", &node)?, 3, &[says]);
    Ok(())
}
