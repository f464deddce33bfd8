use std::thread;
use std::time::Duration;

use lab::{Cluster, Node, PodState, Result, wait_for};
use serde_json::{Value, json};

use crate::scene::{DAEMON_SETS, PLUGIN, POLICY, Scene, gpu_nodes, program, sample};

#[test]
fn helm_waits_for_the_gpu_nodes_and_uninstalling_removes_every_operand() -> Result<()> {
    let cluster = Cluster::start(&[Node::gpu("gpu-0"), Node::cpu("cpu-0")])?;
    cluster.decide_pod_states(|pod| {
        if pod["metadata"]["labels"]["app"] == PLUGIN { PodState::Unready } else { PodState::Ready }
    });
    cluster.start_controllers()?;
    let everything = json!({"dcgm": {"enabled": true}, "nodeStatusExporter": {"enabled": true}, "psa": {"enabled": true}, "dcgmExporter": {"enablePodUID": true}});
    let operator = thread::scope(|scope| {
        let helm = scope.spawn(|| cluster.helm_upgrade(&everything, &["--wait"]));
        let operator = cluster.run_operator(program())?;
        cluster.kubectl("rollout status deployment/gpu-operator")?;
        assert!(cluster.kubectl("wait clusterpolicy/cluster-policy --for=condition=Ready --timeout=5s").is_err());
        // Helm 3 does not wait for custom resources.
        assert!(!helm.is_finished() || cluster.run("helm", &["version", "--short"], "")?.starts_with("v3"));
        cluster.decide_pod_states(|_| PodState::Ready);
        cluster.kubectl("wait clusterpolicy/cluster-policy --for=condition=Ready --timeout=120s")?;
        helm.join().unwrap().map(|_| operator)
    })?;
    let scene = Scene { operator, cluster };
    let table = scene.kubectl("get clusterpolicy")?;
    assert_eq!(
        table.split_whitespace().take(6).collect::<Vec<_>>(),
        ["NAME", "STATUS", "AGE", "DRIVER", "cluster-policy", "ready"]
    );
    assert_eq!(
        scene.api.get("/api/v1/namespaces/gpu-operator")?["metadata"]["labels"]["pod-security.kubernetes.io/enforce"],
        "privileged"
    );
    wait_for("an Event", || {
        Ok(scene
            .kubectl("get events -n default --field-selector=reason=Ready")?
            .contains("clusterpolicy/cluster-policy"))
    })?;
    scene.assert_rbac_sufficed()?;

    scene.run("helm", &["uninstall", "gpu-operator"], "")?;
    wait_for("the operands to go", || {
        Ok(scene.kubectl("get daemonsets,services,runtimeclasses,roles -o name")?.is_empty())
    })?;
    assert_eq!(scene.api.get("/api/v1/nodes/gpu-0")?["metadata"]["labels"]["nvidia.com/gpu.present"], "true");
    Ok(())
}

#[test]
fn an_empty_spec_is_refused_and_the_samples_reach_ready_however_they_were_saved() -> Result<()> {
    let scene = Scene::on(Cluster::start(&gpu_nodes(1))?, json!({"clusterPolicy": {"deployCR": false}}))?;
    let empty =
        json!({"apiVersion": "nvidia.com/v1", "kind": "ClusterPolicy", "metadata": {"name": "empty"}, "spec": {}});
    let refusal = scene.apply(empty).unwrap_err().to_string();
    assert!(
        ["spec.driver: Required", "spec.toolkit: Required"].iter().all(|missing| refusal.contains(missing)),
        "{refusal}"
    );
    assert!(scene.kubectl("explain clusterpolicy.spec.driver.usePrecompiled")?.contains("built for each kernel"));

    scene.apply(sample("clusterpolicy.yaml")?)?;
    scene.wait_until_ready()?;
    scene.apply(format!("\u{feff}{}", sample("clusterpolicy-host-driver.yaml")?.replace('\n', "\r\n")))?;
    scene.wait_until_ready()?;
    let gate = &scene.daemon_set(PLUGIN)?["spec"]["template"]["spec"]["initContainers"][0];
    assert_eq!(gate["image"], "mirror.example/nvidia/gpu-operator:v26.7.0");
    wait_for("the driver to go", || Ok(scene.daemon_set("nvidia-driver-daemonset")?.is_null()))
}

#[test]
fn our_fields_are_put_back_dropped_ones_go_and_other_peoples_stay() -> Result<()> {
    let plugin = json!({"env": [{"name": "OURS", "value": 1}], "resources": {"requests": {"cpu": "1000m"}}});
    let scene = Scene::ready(&gpu_nodes(1), json!({"devicePlugin": plugin}))?;
    let template = || Ok::<_, lab::Error>(scene.daemon_set(PLUGIN)?["spec"]["template"].to_string());
    scene.kubectl(&format!("rollout restart daemonset/{PLUGIN}"))?;
    scene.kubectl(&format!("set env daemonset/{PLUGIN} -c nvidia-device-plugin THEIRS=1 FAIL_ON_INIT_ERROR=edited"))?;
    scene.kubectl("delete configmap nvidia-device-plugin-entrypoint")?;
    wait_for("the repairs", || {
        Ok(!template()?.contains("edited") && scene.kubectl("get configmap nvidia-device-plugin-entrypoint").is_ok())
    })?;
    scene.change(json!({"devicePlugin": {"env": null}}))?;
    wait_for("the variable to go", || Ok(!template()?.contains("OURS")))?;
    assert!(template()?.contains("THEIRS") && template()?.contains("restartedAt"));
    scene.wait_for_silence()
}

#[test]
fn a_restart_of_the_operator_writes_nothing() -> Result<()> {
    let mut scene = Scene::ready(
        &gpu_nodes(1),
        json!({"dcgm": {"enabled": true}, "gfd": {"resources": {"limits": {"cpu": 0.5, "memory": "1024Mi"}}}}),
    )?;
    scene.wait_for_silence()?;
    scene.operator.signal("TERM")?;
    scene.operator.wait_for_exit()?;
    let before = scene.requests()?.len();
    scene.operator = scene.run_operator(program())?;
    wait_for("the operator", || {
        Ok(scene.operator.get(scene.operator.health_port, "/readyz").is_ok_and(|(code, _)| code == 200))
    })?;
    thread::sleep(Duration::from_secs(2));
    let mut verbs: Vec<_> = scene.requests()?[before..].iter().map(|request| request["verb"].clone()).collect();
    verbs.retain(|verb| verb != "watch");
    verbs.dedup();
    assert_eq!(verbs, ["get", "list"]);
    Ok(())
}

#[test]
fn service_monitors_follow_their_crd_without_a_restart() -> Result<()> {
    let scene = Scene::ready(&gpu_nodes(1), json!({}))?;
    for exporter_is_on in [true, false] {
        scene.serve_kind("monitoring.coreos.com/v1", "ServiceMonitor", "servicemonitors", "Namespaced")?;
        let count = if exporter_is_on { 2 } else { 1 };
        wait_for("the ServiceMonitors", || {
            Ok(scene.api.list("/apis/monitoring.coreos.com/v1/servicemonitors")?.len() == count)
        })?;
        scene.kubectl("delete crd servicemonitors.monitoring.coreos.com")?;
        scene.change(json!({"dcgmExporter": {"enabled": false}}))?;
        scene.wait_until_ready()?;
    }
    assert!(
        !scene.api.list(DAEMON_SETS)?.iter().any(|daemon_set| daemon_set["metadata"]["name"] == "nvidia-dcgm-exporter")
    );
    Ok(())
}

#[test]
fn the_stored_resources_equal_the_rendered_ones_and_the_notes_name_unknown_values() -> Result<()> {
    let cluster = Cluster::start(&[])?;
    let notes = cluster.helm_upgrade(
        &json!({
            "driver": {"version": 580, "nvidiaDriverCRD": {"enabled": true}},
            "daemonsets": {"labels": {"tier": 1}, "tolerations": null},
            "dcgmExporter": {"serviceMonitor": {"relabelings": [{"targetLabel": "node", "replacement": ""}]}},
            "kataManager": {"config": {"runtimeClasses": []}},
            "migManager": {"config": {"default": ""}},
            "toolkit": {"flavour": false},
        }),
        &[],
    )?;
    assert!(notes.trim_end().ends_with("These values have no effect:\n  toolkit.flavour"), "{notes}");
    let manifest = cluster.run("helm", &["get", "manifest", "gpu-operator"], "")?;
    let rendered: Vec<Value> = manifest.split("\n---\n").map(serde_yaml::from_str).collect::<Result<_, _>>()?;
    for path in [POLICY, "/apis/nvidia.com/v1alpha1/nvidiadrivers/default"] {
        let stored = cluster.api.get(path)?;
        assert_eq!(rendered.iter().find(|object| object["kind"] == stored["kind"]).unwrap()["spec"], stored["spec"]);
    }
    Ok(())
}
