//! Slips with Helm and kubectl, on a cluster that runs jobs.

use lab::{Result, assert_said, wait_for};
use serde_json::json;

use crate::scene::{Scene, gpu_nodes, gpu_operator};

#[test]
fn a_forgotten_values_file_is_refused_under_a_job_and_moves_no_driver_without_one() -> Result<()> {
    let driver = json!({"version": "600.10.01"});
    let scene = Scene::ready(&gpu_nodes(1), json!({"driver": driver, "nodePools": [{"name": "all"}]}))?;
    scene.start_jobs(&["gpu-0"])?;
    let refusal = scene.helm_upgrade(&json!({"dcgmExporter": {"enabled": false}}), &[]).unwrap_err().to_string();
    let words = ["driver.version, nodePools back to", "default/train-gpu-0", "acceptDefaults="];
    assert!(words.iter().all(|word| refusal.contains(word)), "{refusal}");
    let refusal = scene.helm_upgrade(&json!({"driver": driver}), &[]).unwrap_err().to_string();
    assert!(refusal.contains("set nodePools back to"), "{refusal}");
    scene.install(&json!({"driver": driver, "nodePools": [{"name": "every"}], "mig": {"strategy": "mixed"}}))?;
    let mut values = json!({"driver": driver, "nodePools": [{"name": "every"}]});
    let refusal = scene.helm_upgrade(&values, &[]).unwrap_err().to_string();
    assert!(refusal.contains("acceptDefaults={mig.strategy}"), "{refusal}");
    values["acceptDefaults"] = json!(["mig.strategy"]);
    scene.install(&values)?;

    assert_said(gpu_operator(&scene, "pods -n default", "")?, 0, &["train-gpu-0", "Pods: 1."]);
    assert_said(gpu_operator(&scene, "pods -n gpu-operator", "")?, 0, &["train-gpu-0"]);
    assert_said(gpu_operator(&scene, "pods -n vision", "")?, 0, &["Pods: 0. GPUs used: 0."]);
    // The last upgrade restarts operands.
    wait_for("the status to be found from another namespace", || {
        let (code, said) = gpu_operator(&scene, "status -n vision", "")?;
        Ok(code == 0 && said.contains("cluster-policy: ready") && said.contains("1/1"))
    })?;

    scene.kubectl("delete pods -n default --all")?;
    scene.install(&json!({"dcgmExporter": {"enabled": false}}))?;
    scene.wait_until_it_says(&[r#""state":"ready""#, "so the nodes keep 600.10.01"])?;
    scene.install(&json!({"acceptDefaults": env!("CARGO_PKG_VERSION")}))?;
    scene.wait_for_drivers(&["595.91.07-ubuntu22.04"])
}

#[test]
fn values_that_were_lost_under_helm_template_are_refused_under_a_job() -> Result<()> {
    let values = json!({"driver": {"kernelModuleType": "open", "nvidiaDriverCRD": {"enabled": true}}});
    let scene = Scene::ready(&gpu_nodes(1), values)?;
    scene.start_jobs(&["gpu-0"])?;
    scene.kubectl("wait clusterpolicy/cluster-policy --for=jsonpath={.metadata.finalizers}")?;
    let apply = |flags: &str| {
        let chart = concat!(env!("CARGO_MANIFEST_DIR"), "/charts/gpu-operator");
        let fixed = ["template", "gpu-operator", chart, "--show-only=templates/resources.yaml", "--set", flags];
        scene.run("kubectl", &["apply", "-f", "-"], &scene.run("helm", &fixed, "")?)
    };
    let refusal = apply("driver.nvidiaDriverCRD.enabled=true").unwrap_err().to_string();
    assert_eq!(refusal.matches("acceptDefaults: [driver.kernelModuleType]").count(), 2, "{refusal}");
    apply("driver.nvidiaDriverCRD.enabled=true,acceptDefaults={driver.kernelModuleType}").map(drop)
}

#[test]
fn the_api_server_lets_no_selector_be_lost_and_a_blank_one_is_reported() -> Result<()> {
    let pool = json!({"name": "a", "nodeSelector": {"pool": "a"}});
    let values =
        json!({"nodePools": [pool], "amd": {"enabled": true}, "driver": {"nvidiaDriverCRD": {"enabled": true}}});
    let scene = Scene::on(lab::Cluster::reused(&[])?, values)?;
    let create = |name: &str, selector| {
        let spec = json!({"driverType": "gpu", "image": "driver", "nodeSelector": selector});
        let body = json!({"apiVersion": "nvidia.com/v1alpha1", "kind": "NVIDIADriver", "metadata": {"name": name}, "spec": spec});
        scene.run("kubectl", &["apply", "-f", "-"], &body.to_string())
    };
    create("trial", json!({"pool": "a"}))?;
    for (resource, spec) in [
        ("clusterpolicy/cluster-policy", json!({"nodePools": [{"name": "a", "nodeSelectors": {"pool": "a"}}]})),
        ("nvidiadriver/trial", json!({"nodeSelector": {"pool": null}})),
        ("deviceconfig/default", json!({"selector": null})),
    ] {
        let patch = json!({"spec": spec}).to_string();
        let refusal = scene.run("kubectl", &["patch", resource, "--type=merge", "-p", &patch], "").unwrap_err();
        assert!(refusal.to_string().contains("select every node"), "{refusal}");
    }
    scene.change(json!({"nodePools": [{"name": "all"}]}))?;

    create("blank", json!(null))?;
    scene.wait_for_status("/apis/nvidia.com/v1alpha1/nvidiadrivers/blank", &["spec.nodeSelector: it is null"])
}
