use lab::{Cluster, Fault, PodState, Result, wait_for};
use serde_json::json;

use crate::scene::{PLUGIN, Scene, gpu_nodes, program};

#[test]
fn each_stuck_pod_and_tainted_node_is_named_and_then_nothing_is_written() -> Result<()> {
    let cluster = Cluster::reused(&gpu_nodes(4))?;
    cluster.kubectl("taint node gpu-3 team=vision:NoSchedule")?;
    cluster.decide_pod_states(|pod| {
        match (pod["metadata"]["labels"]["app"] == PLUGIN, pod["spec"]["nodeName"].as_str()) {
            (true, Some("gpu-0")) => PodState::Waiting("CrashLoopBackOff"),
            (true, Some("gpu-1")) => PodState::Waiting("ErrImagePull"),
            (true, Some("gpu-2")) => PodState::Initialising,
            _ => PodState::Ready,
        }
    });
    let scene = Scene::on(cluster, json!({"devicePlugin": {"imagePullSecrets": ["mirror"]}}))?;
    scene.wait_until_it_says(&[
        r#""blockerCount":4"#,
        r#""reason":"CrashLoopBackOff""#,
        r#""node":"gpu-0","pod":"nvidia-device-plugin-daemonset-"#,
        "k8s-device-plugin:v0.20.0 (ErrImagePull); the pull Secret mirror does not exist",
        "init container toolkit-validation has not finished",
        "the taint team=vision:NoSchedule keeps operands off",
        r#""desired":4,"name":"toolkit","ready":3"#,
    ])?;
    let (_, metrics) = scene.operator.get(scene.operator.metrics_port, "/metrics")?;
    let causes: Vec<_> = metrics.lines().filter(|line| line.starts_with("gpu_operator_cause")).collect();
    assert!(causes.len() == 4 && (0..4).all(|node| causes.concat().contains(&format!("gpu-{node}"))), "{causes:?}");
    wait_for("an Event for each fault", || {
        let events = scene.kubectl("get events -n default")?;
        Ok(["gpu-0", "gpu-1", "gpu-3"].iter().all(|node| events.contains(node)))
    })?;
    scene.wait_for_silence()
}

#[test]
fn what_is_missing_or_refused_is_named_and_mends_without_a_restart() -> Result<()> {
    let cluster = Cluster::reused(&gpu_nodes(1))?;
    cluster.kubectl("label namespace gpu-operator pod-security.kubernetes.io/enforce=restricted")?;
    let values = json!({"driver": {"secretEnv": "proxy"}, "dcgmExporter": {"config": {"name": "metrics"}, "service": {"type": "Nonsense"}}});
    let scene = Scene::on(cluster, values)?;
    scene.wait_until_it_says(&[
        "Secret proxy does not exist",
        "ConfigMap metrics does not exist",
        r#"Service \"nvidia-dcgm-exporter\" is invalid"#,
        "violates PodSecurity",
        r#""status":"True","type":"Stalled""#,
    ])?;
    // The operator's own pod is the one that the strictest level admits.
    scene.kubectl("rollout status deployment/gpu-operator --timeout=120s")?;

    scene.kubectl("create secret generic proxy")?;
    scene.kubectl("create configmap metrics --from-literal=dcgm-metrics.csv=")?;
    scene.change(json!({"psa": {"enabled": true}, "dcgmExporter": {"service": null}}))?;
    scene.wait_until_ready()
}

#[test]
fn a_kind_that_may_not_be_watched_is_named_and_holds_up_no_other() -> Result<()> {
    let cluster = Cluster::reused(&gpu_nodes(1))?;
    cluster.install(&json!({}))?;
    let path = "/apis/rbac.authorization.k8s.io/v1/clusterroles/gpu-operator";
    let all = cluster.api.get(path)?["rules"].as_array().cloned().unwrap();
    let fewer: Vec<_> = all.iter().filter(|rule| rule["resources"][0] != "runtimeclasses").collect();
    cluster.api.patch(path, &json!({"rules": fewer}))?;
    let scene = Scene { operator: cluster.run_operator(crate::scene::program())?, cluster };
    scene.wait_until_it_says(&[
        "Forbidden",
        "runtimeclasses.node.k8s.io is forbidden",
        r#""name":"driver","ready":1"#,
    ])?;
    scene.api.patch(path, &json!({"rules": all}))?;
    scene.wait_until_ready()
}

#[test]
fn a_kind_that_cannot_be_listed_for_long_is_named_and_the_rest_goes_on() -> Result<()> {
    let cluster = Cluster::reused(&gpu_nodes(1))?;
    cluster.install(&json!({}))?;
    let proxy = cluster.proxy()?;
    proxy.decide(|call| call.path.ends_with("/poddisruptionbudgets").then_some(Fault::Refuse(500, "out of order")));
    let scene = Scene { operator: cluster.run_operator_through(program(), Some(&proxy.kubeconfig))?, cluster };
    scene.wait_until_it_says(&[
        "WatchFailing",
        "cannot watch the kind PodDisruptionBudget: out of order",
        r#""name":"validator","ready":1"#,
    ])
}

#[test]
fn a_resource_that_nests_too_deep_is_reported_and_holds_up_no_other() -> Result<()> {
    const DRIVERS: &str = "/apis/nvidia.com/v1alpha1/nvidiadrivers";
    let cluster = Cluster::reused(&gpu_nodes(1))?;
    cluster.install(&json!({"driver": {"nvidiaDriverCRD": {"enabled": true}}}))?;
    let create = |cluster: &Cluster, name: &str| {
        let deep = (0..500).fold(json!(1), |inner, _| json!({"a": inner}));
        let spec = json!({"driverType": "gpu", "image": "driver", "env": [{"name": "A", "valueFrom": deep}]});
        let driver = json!({"apiVersion": "nvidia.com/v1alpha1", "kind": "NVIDIADriver", "metadata": {"name": name}, "spec": spec});
        cluster.api.create(DRIVERS, &driver)
    };
    create(&cluster, "listed")?;
    let scene = Scene { operator: cluster.run_operator(program())?, cluster };
    scene.wait_until_it_says(&[r#""state":"ready""#, r#""name":"validator","ready":1"#])?;
    create(&scene, "watched")?;
    scene.kubectl("wait nvidiadriver listed watched --for=condition=Stalled --timeout=120s")?;
    let said = scene.kubectl("get nvidiadrivers -o jsonpath={.items[*].status.blockers[*].message}")?;
    assert_eq!(said.matches("it nests more than 100 levels deep").count(), 2, "{said}");
    assert!(!std::fs::read_to_string(scene.operator.log_path())?.contains("recursion limit"));
    Ok(())
}
