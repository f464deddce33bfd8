use lab::{Cluster, Node, Result, wait_for};
use serde_json::{Value, json};

use crate::scene::{Scene, gpu_operator};

const CLUSTER: &str = "/apis/nvidia.com/v1alpha1/gpuclusters/gpu-cluster";

fn scene(api_flags: &[&str]) -> Result<Scene> {
    let cluster = Cluster::start_with(&[Node::gpu("gpu-0"), Node::cpu("cpu-0")], api_flags)?;
    let values = json!({
        "clusterPolicy": {"deployCR": false}, "gpuCluster": {"deployCR": true}, "dcgm": {"enabled": true},
        "driver": {"nvidiaDriverCRD": {"enabled": true}}, "draDriver": {"featureGates": {"MPSSupport": true}},
    });
    Scene::on(cluster, values)
}

/// Does the scheduler's work for pods with claims, since no simulated node publishes a device.
fn bind_claiming_pods(scene: &Scene) -> Result<()> {
    const PODS: &str = "/api/v1/namespaces/gpu-operator/pods";
    let is_waiting = |pod: &Value| pod["spec"]["resourceClaims"].is_array() && pod["spec"]["nodeName"].is_null();
    for pod in scene.api.list(PODS)?.into_iter().filter(is_waiting) {
        let name = pod["metadata"]["name"].as_str().unwrap_or_default();
        scene.api.create(
            &format!("{PODS}/{name}/binding"),
            &json!({"metadata": {"name": name}, "target": {"name": "gpu-0"}}),
        )?;
    }
    Ok(())
}

#[test]
fn a_gpu_cluster_gets_ready_confines_its_plugin_and_goes_with_the_charts_hook() -> Result<()> {
    let scene = scene(&[])?;
    wait_for("it to be ready", || {
        bind_claiming_pods(&scene)?;
        Ok(scene.api.get(CLUSTER)?["status"]["state"] == "ready")
    })?;
    scene.wait_for_silence()?;
    for (line, says) in [
        ("status", "GPUCluster gpu-cluster: ready"),
        ("status gpu-0", "dra-validator"),
        ("plan", "Nothing would change"),
        ("images --from-cluster", "dra-driver-nvidia-gpu:v0.5.0"),
    ] {
        let (code, said) = gpu_operator(&scene, line, "")?;
        assert!(code == 0 && said.contains(says), "{line}: {said}");
    }

    let pod =
        scene.kubectl("get pods -l app=nvidia-dra-driver-kubelet-plugin -o jsonpath={.items[0].metadata.name}")?;
    let token = scene.kubectl(&format!(
        "create token nvidia-dra-driver-kubeletplugin --bound-object-kind=Pod --bound-object-name={pod}"
    ))?;
    let publish = |node: &str| {
        let spec = json!({"driver": "gpu.nvidia.com", "nodeName": node, "pool": {"name": node, "generation": 1, "resourceSliceCount": 1}});
        let slice = json!({"apiVersion": "resource.k8s.io/v1", "kind": "ResourceSlice", "metadata": {"name": node}, "spec": spec});
        scene.run("kubectl", &["create", "-f", "-", "--token", token.trim()], &slice.to_string())
    };
    publish("gpu-0")?;
    assert!(publish("cpu-0").unwrap_err().to_string().contains("only its own node's ResourceSlices"));

    scene.take_deleted();
    let account = scene.kubeconfig_of("gpu-operator")?;
    assert_eq!(gpu_operator(&scene, &format!("delete-gpu-cluster --kubeconfig={}", account.display()), "")?.0, 0);
    assert!(scene.api.get(CLUSTER)?.is_null());
    wait_for("its parts to go", || Ok(!scene.kubectl("get deviceclasses,pods -o name")?.contains("-dra")))?;
    let mut gone = Vec::new();
    wait_for("the plugin's end to be seen", || {
        gone.extend(scene.gone());
        Ok(gone.iter().any(|pod| pod.starts_with("nvidia-dra-driver-kubelet-plugin")))
    })?;
    let place = |name: &str| gone.iter().position(|pod| pod.starts_with(name)).unwrap();
    let claiming = ["nvidia-dcgm-dra", "nvidia-dcgm-exporter-dra", "nvidia-dra-validator"];
    assert!(claiming.map(place).iter().all(|at| *at < place("nvidia-dra-driver-kubelet-plugin")), "{gone:?}");
    scene.assert_rbac_sufficed()
}

#[test]
fn a_cluster_without_the_dra_api_is_told_so_and_one_with_its_beta_is_served() -> Result<()> {
    let without =
        scene(&["--runtime-config=resource.k8s.io/v1=false", "--feature-gates=DynamicResourceAllocation=false"])?;
    without.wait_for_status(CLUSTER, &["PrerequisiteNotMet", "does not serve resource.k8s.io"])?;
    drop(without);

    let beta = scene(&["--runtime-config=resource.k8s.io/v1=false,resource.k8s.io/v1beta1=true"])?;
    beta.wait_for_status(CLUSTER, &["dra-validator"])?;
    let list = || beta.api.list("/apis/resource.k8s.io/v1beta1/resourceclaimtemplates");
    wait_for("the templates", || Ok(list()?.len() == 3))?;
    beta.wait_for_silence()?;
    let templates = list()?;
    let access: Vec<_> =
        templates.iter().map(|found| &found["spec"]["spec"]["devices"]["requests"][0]["adminAccess"]).collect();
    assert_eq!(access, [true; 3]);
    beta.assert_rbac_sufficed()
}

#[test]
fn no_label_gives_a_node_both_the_device_plugin_and_the_dra_driver() -> Result<()> {
    let pool = json!({"name": "claims", "nodeSelector": {"rack": "c"}, "allocation": "DRA"});
    let scene = Scene::ready(&[Node::gpu("gpu-0")], json!({"nodePools": [pool]}))?;
    let label =
        |value| scene.kubectl(&format!("label node gpu-0 nvidia.com/gpu.deploy.dra-driver={value} --dry-run=server"));
    wait_for("the guard", || Ok(label("true").is_err_and(|refusal| refusal.to_string().contains("both hand out"))))?;
    assert!(label("true nvidia.com/gpu.deploy.device-plugin-").is_err());
    label("false").map(drop)
}
