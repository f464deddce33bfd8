//! `nodePools`, and the commands that show a fleet.

use lab::{Cluster, Node, Result, wait_for, workload};
use serde_json::{Value, json};

use crate::scene::{PLUGIN, Scene, assert_said, gpu_operator};

/// Some fields of each row that `nodes` or `pods` prints as JSON.
fn rows(cluster: &Cluster, line: &str, fields: &[&str]) -> Result<Value> {
    let said: Value = serde_json::from_str(&gpu_operator(cluster, &format!("{line} -o json"), "")?.1)?;
    let rows = said[line.split(' ').next().unwrap()].as_array().unwrap().iter();
    Ok(rows.map(|row| fields.iter().map(|field| row[field].clone()).collect::<Value>()).collect())
}

#[test]
fn a_node_that_joins_a_pool_gets_its_settings_as_planned_and_no_other_node_notices() -> Result<()> {
    let sharing = "sharing: {timeSlicing: {resources: [{name: nvidia.com/gpu, replicas: 4}]}}";
    let config = json!({"create": true, "name": "shared", "default": "four", "data": {"four": sharing}});
    let pool = json!({"name": "inference", "nodeSelector": {"use": "inference"}, "devicePlugin": {"config": config}});
    let nodes = [Node::gpu("gpu-0"), Node::gpu("gpu-1"), Node::gpu("gpu-2").label("use", "inference")];
    let scene = Scene::ready(&nodes, json!({"nodePools": [pool]}))?;
    scene.start_jobs(&["gpu-0", "gpu-1"])?;
    let pooled = scene.daemon_set(&format!("{PLUGIN}-pool-inference"))?;
    assert_eq!((&pooled["status"]["numberReady"], pooled["spec"].to_string().contains("four")), (&json!(1), true));
    assert!(scene.daemon_set("nvidia-dcgm-exporter-pool-inference")?.is_null());

    let relabelled = scene.kubectl("label node gpu-1 use=inference --dry-run=client -o yaml")?;
    let plan: Value = serde_json::from_str(&gpu_operator(&scene, "plan -f - -o json", &relabelled)?.1)?;
    let restarts = plan["restarts"].as_array().unwrap().iter();
    let mut predicted: Vec<_> = restarts.map(|restart| restart["pod"].as_str().unwrap()).collect();
    scene.kubectl("label node gpu-1 use=inference")?;
    wait_for("the node to move", || {
        Ok(scene.daemon_set("gpu-feature-discovery-pool-inference")?["status"]["numberReady"] == 2
            && scene.daemon_set(&format!("{PLUGIN}-pool-inference"))?["status"]["numberReady"] == 2)
    })?;
    scene.wait_until_ready()?;
    scene.wait_for_silence()?;
    let mut gone = scene.gone();
    gone.sort();
    predicted.sort_unstable();
    assert_eq!((gone.len(), &gone), (2, &predicted.into_iter().map(String::from).collect()));

    assert_eq!(
        rows(&scene, "nodes --pool inference", &["name", "driver"])?,
        json!([["gpu-1", "595.91.07"], ["gpu-2", "595.91.07"]])
    );
    assert!(scene.kubectl("get clusterpolicy")?.contains("595.91.07"));
    let (_, metrics) = scene.operator.get(scene.operator.metrics_port, "/metrics")?;
    let series = r#"{vendor="nvidia",model="NVIDIA-H100-80GB-HBM3",pool="inference",driver_version="595.91.07"}"#;
    assert!(metrics.contains(&format!("gpu_operator_fleet_gpus{series} 16\n")), "{metrics}");
    assert!(!metrics.contains("gpu-0"), "a healthy node has no series of its own: {metrics}");
    scene.assert_rbac_sufficed()
}

#[test]
fn nodes_and_pods_cover_both_vendors_and_claims() -> Result<()> {
    let sliced = Node::gpu("gpu-1")
        .label("nvidia.com/gpu.sharing-strategy", "time-slicing")
        .label("nvidia.com/gpu.replicas", "2");
    let amd =
        Node::amd("amd-0").label("amd.com/gpu.product-name", "MI300X").label("amd.com/gpu.driver-version", "6.12");
    let by_dra = Node::cpu("dra-0").label("nvidia.com/gpu.present", "true");
    let cluster = Cluster::reused(&[amd, by_dra, Node::gpu("gpu-0"), sliced, Node::cpu("cpu-0")])?;
    cluster.api.patch("/api/v1/nodes/gpu-0/status", &json!({"status": {"allocatable": {"nvidia.com/gpu": "7"}}}))?;
    cluster.start_controllers()?;
    wait_for("the account", || Ok(cluster.kubectl("get -n default serviceaccount default").is_ok()))?;
    let create = |pod: Value| cluster.api.create("/api/v1/namespaces/default/pods", &pod);
    for (name, node, gpus) in [("a", "amd-0", 2), ("b", "gpu-0", 4), ("c", "gpu-0", 1), ("web", "gpu-0", 0)] {
        create(workload(name, node, gpus))?;
    }

    let attributes = json!({"type": {"string": "gpu"}, "productName": {"string": "NVIDIA L4"}, "driverVersion": {"version": "580.1.0"}});
    let devices = ["gpu-0", "gpu-1"].map(|name| json!({"name": name, "attributes": attributes}));
    let (driver, pool) = ("gpu.nvidia.com", json!({"name": "dra-0", "generation": 1, "resourceSliceCount": 1}));
    let object = |kind: &str, spec: Value| json!({"apiVersion": "resource.k8s.io/v1", "kind": kind, "metadata": {"name": "it", "namespace": "default"}, "spec": spec});
    cluster.apply(object(
        "ResourceSlice",
        json!({"driver": driver, "nodeName": "dra-0", "pool": pool, "devices": devices}),
    ))?;
    let request = json!({"name": "gpu", "exactly": {"deviceClassName": driver}});
    cluster.apply(object("ResourceClaim", json!({"devices": {"requests": [request]}})))?;
    let mut holders = Vec::new();
    for name in ["d", "e"] {
        let mut pod = workload(name, "dra-0", 0);
        pod["spec"]["resourceClaims"] = json!([{"name": "gpu", "resourceClaimName": "it"}]);
        holders.push(json!({"resource": "pods", "name": name, "uid": create(pod)?["metadata"]["uid"]}));
    }
    let result = json!({"request": "gpu", "driver": driver, "pool": "dra-0", "device": "gpu-1"});
    let status = json!({"status": {"allocation": {"devices": {"results": [result]}}, "reservedFor": holders}});
    cluster.api.patch("/apis/resource.k8s.io/v1/namespaces/default/resourceclaims/it/status", &status)?;

    let pods = json!([
        ["a", {"amd.com/gpu": 2}, []], ["b", {"nvidia.com/gpu": 4}, []], ["c", {"nvidia.com/gpu": 1}, []],
        ["d", {}, ["gpu-1"]], ["e", {}, ["gpu-1"]],
    ]);
    wait_for("the API server's cache", || Ok(rows(&cluster, "pods", &["name", "requests", "devices"])? == pods))?;
    assert_eq!(
        rows(&cluster, "nodes", &["name", "model", "used", "offered", "expected", "driver", "sharing", "health"])?,
        json!([
            ["amd-0", "MI300X", 2, 8, 8, "6.12", [], "Healthy"],
            ["dra-0", "NVIDIA-L4", 1, 2, 2, "580.1.0", [], "Healthy"],
            ["gpu-0", "NVIDIA-H100-80GB-HBM3", 5, 7, 8, "", [], "MissingGPUs"],
            ["gpu-1", "NVIDIA-H100-80GB-HBM3", 0, 8, 8, "", ["time-slicing x2"], "Healthy"],
        ])
    );
    assert_eq!(rows(&cluster, "pods -l kubernetes.io/hostname=amd-0", &["name"])?, json!([["a"]]));
    let run = |line| gpu_operator(&cluster, line, "");
    assert_said(run("nodes")?, 0, &["Nodes: 4, unhealthy: 1,", "GPUs used: 8, offered: 25, expected: 26."]);
    assert_said(run("pods gpu-0")?, 0, &["4 nvidia.com/gpu", "Trainer/trainer", "Pods: 2. GPUs used: 5."]);
    assert_said(run("nodes gpu-00")?, 1, &["did you mean gpu-0?"]);
    Ok(())
}
