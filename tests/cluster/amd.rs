use lab::{Cluster, Node, Result, wait_for};
use serde_json::{Value, json};

use crate::scene::{Scene, gpu_operator, sample};

const CONFIG: &str = "/apis/amd.com/v1alpha1/namespaces/gpu-operator/deviceconfigs/instinct";

/// The versions of the nodes whose names start with `prefix`, which any write to one would change.
fn versions(scene: &Scene, prefix: &str) -> Result<Vec<Value>> {
    let nodes = scene.api.list("/api/v1/nodes")?.into_iter().map(|node| node["metadata"].clone());
    let chosen = nodes.filter(|node| node["name"].as_str().is_some_and(|name| name.starts_with(prefix)));
    Ok(chosen.map(|node| node["resourceVersion"].clone()).collect())
}

#[test]
fn a_mixed_cluster_gets_ready_and_each_vendors_upgrade_leaves_the_others_nodes_alone() -> Result<()> {
    let nodes = [Node::amd("amd-0"), Node::amd("amd-1"), Node::gpu("gpu-0")];
    let scene = Scene::ready(&nodes, json!({"amd": {"enabled": true, "deployDefaultCR": false}}))?;
    scene.apply(sample("deviceconfig.yaml")?)?;
    scene.wait_for_status(CONFIG, &["PrerequisiteNotMet", "Kernel Module Management is not installed"])?;
    let kmm = scene.run_kmm("instinct")?;
    scene.wait_for_status(CONFIG, &[r#""state":"ready""#, "6.4.1"])?;
    let (code, status) = gpu_operator(&scene, "status", "")?;
    assert!(code == 0 && status.contains("DeviceConfig gpu-operator/instinct: ready"), "{status}");
    scene.start_jobs(&["amd-0", "amd-1", "gpu-0"])?;
    let refusal = scene.kubectl("label node amd-0 gpu-operator/device-config-").unwrap_err().to_string();
    assert!(refusal.contains("the driver would be unloaded"), "{refusal}");
    let namesake = json!({
        "apiVersion": "amd.com/v1alpha1", "kind": "DeviceConfig", "metadata": {"name": "instinct", "namespace": "default"},
    });
    let (_, plan) = gpu_operator(&scene, "plan -f -", &namesake.to_string())?;
    assert!(plan.lines().any(|line| line.contains("create") && line.contains("default/instinct")), "{plan}");

    let (before, newer) = (versions(&scene, "gpu")?, sample("deviceconfig.yaml")?.replace("6.4.1", "7.0.2"));
    let (code, plan) = gpu_operator(&scene, "plan -f -", &newer)?;
    assert!(
        code == 3 && plan.contains("amd-1: cordon, evict default/train-amd-1") && !plan.contains("gpu-0"),
        "{plan}"
    );
    scene.apply(newer)?;
    scene.wait_for_status(CONFIG, &[r#""state":"ready""#, "7.0.2"])?;
    assert_eq!(*kmm.unloads.lock().unwrap(), ["amd-0", "amd-1"].map(|node| (node.to_owned(), 0)));
    let gone = scene.take_deleted();
    assert!(gone.iter().all(|pod| pod.node != "gpu-0"), "{gone:?}");
    assert_eq!(versions(&scene, "gpu")?, before);

    scene.wait_for_silence()?;
    let before = versions(&scene, "amd")?;
    scene.change(json!({"driver": {"version": "600.10.01"}}))?;
    scene.wait_for_drivers(&["600.10.01-ubuntu22.04"])?;
    assert_eq!(
        (scene.gone_in_steps(), versions(&scene, "amd")?),
        (["train-gpu-0", "driver-gpu-0", "operands-gpu-0"].map(String::from).into(), before)
    );

    scene.kubectl("delete pods -n default --all")?;
    scene.start_jobs(&["amd-0"])?;
    wait_for("the guard", || Ok(scene.api.get(CONFIG)?["metadata"]["finalizers"].to_string().contains("/jobs")))?;
    scene.kubectl("delete deviceconfig instinct --wait=false")?;
    scene.wait_for_status(CONFIG, &["Removing", "default/train-amd-0"])?;
    let without_amd = json!({"acceptDefaults": env!("CARGO_PKG_VERSION")});
    let refusal = scene.helm_upgrade(&without_amd, &[]).unwrap_err().to_string();
    assert!(refusal.contains("unguarded, such as the pod default/train-amd-0"), "{refusal}");
    scene.kubectl("delete pods -n default --all")?;
    scene.kubectl("delete deviceconfig instinct --ignore-not-found --timeout=120s")?;
    assert_eq!(kmm.unloads.lock().unwrap()[2..].iter().map(|(_, jobs)| *jobs).collect::<Vec<_>>(), [0, 0]);
    let left = scene.kubectl("get nodes,daemonsets,modules -o json")?;
    assert!(!left.contains("instinct-") && !left.contains("version-module") && !left.contains("device-config"));
    scene.assert_rbac_sufficed()
}

#[test]
fn the_charts_own_device_config_gets_ready_without_nvidias_policy_and_goes_with_the_release() -> Result<()> {
    let values = json!({"amd": {"enabled": true}, "clusterPolicy": {"deployCR": false}});
    let scene = Scene::on(Cluster::reused(&[Node::amd("amd-0")])?, values)?;
    scene.kubectl("wait deviceconfig/default --for=condition=Ready --timeout=120s")?;
    let (code, images) = gpu_operator(&scene, "images --from-cluster", "")?;
    assert!(code == 0 && images.contains("rocm/k8s-device-plugin"), "{images}");
    scene.assert_rbac_sufficed()?;

    let Scene { operator, cluster } = scene;
    drop(operator);
    cluster.kubectl("label node amd-0 gpu-operator/amd-allocation=device-plugin")?;
    let refusal = cluster.kubectl("label node amd-0 gpu-operator/amd-allocation-").unwrap_err().to_string();
    assert!(refusal.contains("handed out again"), "{refusal}");
    cluster.run("helm", &["uninstall", "gpu-operator"], "")?;
    wait_for("all to go", || Ok(cluster.kubectl("get deviceconfigs,daemonsets -o name")?.is_empty()))
}

#[test]
fn with_amd_off_nothing_of_amds_is_read_or_changed() -> Result<()> {
    let cluster = Cluster::reused(&[Node::amd("amd-0"), Node::gpu("gpu-0")])?;
    cluster.serve_kind("amd.com/v1alpha1", "DeviceConfig", "deviceconfigs", "Namespaced")?;
    cluster.apply(sample("deviceconfig.yaml")?)?;
    let theirs = "get crd/deviceconfigs.amd.com deviceconfig/instinct node/amd-0 -o json";
    let before = cluster.kubectl(theirs)?;
    let scene = Scene::on(cluster, json!({}))?;
    scene.wait_until_ready()?;
    scene.wait_for_silence()?;
    assert_eq!(scene.kubectl(theirs)?, before);
    let asked = json!(scene.requests()?).to_string();
    assert!(asked.contains("nvidia.com") && !asked.contains("amd") && !asked.contains("kmm"));
    Ok(())
}
