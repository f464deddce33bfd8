use std::thread::sleep;
use std::time::Duration;

use lab::{Cluster, Ending, Fault, Node, PodState, Result, wait_for};
use serde_json::{Value, json};

use crate::scene::{POLICY, Scene, gpu_nodes, program, sample};

const NEW: &str = "600.10.01";
const WEB: &str = "/api/v1/namespaces/default/pods/web-gpu-0";

#[test]
fn an_upgrade_waits_silently_for_a_disruption_budget_and_then_goes_node_by_node() -> Result<()> {
    let scene = Scene::ready(&gpu_nodes(2), json!({}))?;
    scene.start_jobs(&["gpu-0", "gpu-1"])?;
    scene.kubectl("create poddisruptionbudget keep-training -n default --selector=app=train --min-available=2")?;
    scene.change(json!({"driver": {"version": NEW}}))?;
    scene.wait_until_it_says(&["gpu-0 waits for pod default/train-gpu-0", "budget keep-training needs 2"])?;
    scene.wait_for_silence()?;
    assert_eq!((scene.cordoned()?, scene.gone().len()), (vec![json!("gpu-0")], 0));

    scene.kubectl("delete poddisruptionbudget keep-training -n default")?;
    scene.wait_for_drivers(&["600.10.01-ubuntu22.04"; 2])?;
    assert_eq!(
        scene.gone_in_steps(),
        ["train-gpu-0", "driver-gpu-0", "operands-gpu-0", "train-gpu-1", "driver-gpu-1", "operands-gpu-1"]
    );
    assert_eq!(scene.cordoned()?.len(), 0);
    assert!(scene.kubectl("get events -n default --field-selector=reason=GPUDriverUpgrade")?.contains("node/gpu-0"));
    scene.assert_rbac_sufficed()
}

#[test]
fn a_dozen_nodes_share_a_watch_and_each_driver_waits_for_its_job_even_if_that_watch_breaks() -> Result<()> {
    let (cluster, nodes) =
        (Cluster::reused(&gpu_nodes(12))?, Vec::from_iter((0..12).map(|node| format!("gpu-{node}"))));
    let policy =
        json!({"maxParallelUpgrades": 0, "maxUnavailable": "100%", "waitForCompletion": {"podSelector": "app=train"}});
    cluster.install(&json!({"driver": {"upgradePolicy": policy}}))?;
    let proxy = cluster.proxy()?;
    let scene = Scene { operator: cluster.run_operator_through(program(), Some(&proxy.kubeconfig))?, cluster };
    scene.wait_until_ready()?;
    scene.start_jobs(&Vec::from_iter(nodes.iter().map(String::as_str)))?;
    scene.change(json!({"driver": {"version": NEW}}))?;
    wait_for("all nodes to be cordoned", || Ok(scene.cordoned()?.len() == nodes.len()))?;
    scene.wait_for_silence()?;
    proxy.end_watches(Ending::Expired);
    scene.wait_for_silence()?;
    assert_eq!(scene.gone(), [""; 0]);
    scene.kubectl("delete pods -n default --selector=app=train")?;
    scene.wait_for_drivers(&["600.10.01-ubuntu22.04"; 12])
}

#[test]
fn where_listing_a_nodes_pods_is_slow_one_node_does_it_and_the_others_ask_the_cache() -> Result<()> {
    const OF_ONE_NODE: &str = "spec.nodeName%3D";
    let (nodes, cluster) = (["gpu-0", "gpu-1", "gpu-2"], Cluster::reused(&gpu_nodes(3))?);
    let policy =
        json!({"maxParallelUpgrades": 0, "maxUnavailable": "100%", "waitForCompletion": {"podSelector": "app=train"}});
    cluster.install(&json!({"driver": {"upgradePolicy": policy}}))?;
    let proxy = cluster.proxy()?;
    let scene = Scene { operator: cluster.run_operator_through(program(), Some(&proxy.kubeconfig))?, cluster };
    scene.wait_until_ready()?;
    scene.start_jobs(&nodes)?;
    proxy.decide(|call| call.query.contains(OF_ONE_NODE).then_some(Fault::Hold));
    scene.change(json!({"driver": {"version": NEW}}))?;
    wait_for("the first list", || Ok(!proxy.struck().is_empty()))?;
    sleep(Duration::from_secs(5));
    assert_eq!(proxy.struck().len(), 1);

    proxy.release();
    let waits = nodes.map(|node| format!("pod default/train-{node} to finish"));
    let mut changes = 0;
    wait_for("all jobs to be seen", || {
        // With an old etcd, only a change to a pod moves the API server's cache on.
        changes += 1;
        scene.api.patch(WEB, &json!({"metadata": {"annotations": {"changes": changes.to_string()}}}))?;
        let status = scene.api.get(POLICY)?["status"].to_string();
        Ok(waits.iter().all(|wait| status.contains(wait)))
    })?;
    sleep(Duration::from_secs(2));
    proxy.end_watches(Ending::Clean);
    scene.kubectl("delete pods -n default --selector=app=train")?;
    scene.wait_for_drivers(&["600.10.01-ubuntu22.04"; 3])?;
    let gone = scene.gone();
    for node in nodes {
        let on_node: Vec<_> = gone.iter().filter_map(|pod| pod.strip_suffix(&format!("-{node}"))).collect();
        assert_eq!(on_node, ["train", "driver"], "{gone:?}");
    }

    // Each node was listed before its cordon and after it. The watches were resumed, and so needed no further list.
    let lists = scene.requests()?.into_iter().filter(|request| request["verb"] == "list");
    let of_nodes = lists.map(|request| request["requestURI"].to_string()).filter(|uri| uri.contains(OF_ONE_NODE));
    assert_eq!(
        of_nodes.map(|uri| uri.contains("NotOlderThan")).collect::<Vec<_>>(),
        [false, true, true, true, true, true]
    );
    Ok(())
}

#[test]
fn without_pulling_first_a_bad_tag_holds_one_node_while_the_kubelet_retries_and_a_revert_heals_it() -> Result<()> {
    let scene = Scene::ready(
        &gpu_nodes(3),
        json!({"driver": {"upgradePolicy": {"maxUnavailable": "100%"}}, "disruption": {"pullFirst": false}}),
    )?;
    let is_new = |pod: &Value| pod["spec"]["containers"][0]["image"].to_string().contains(NEW);
    scene.decide_pod_states(
        move |pod| if is_new(pod) { PodState::Waiting("ImagePullBackOff") } else { PodState::Ready },
    );
    scene.change(json!({"driver": {"version": NEW}}))?;
    scene.wait_until_it_says(&["cannot get the image", r#""failed":0,"inProgress":1"#])?;
    scene.change(json!({"driver": {"version": "595.91.07"}}))?;
    scene.wait_for_drivers(&["595.91.07-ubuntu22.04"; 3])?;
    let gone = scene.gone_in_steps();
    assert_eq!(
        (&gone[..3], scene.cordoned()?.len()),
        (&["driver-gpu-0", "operands-gpu-0", "driver-gpu-0"].map(String::from)[..], 0)
    );
    assert!(gone[3..].iter().all(|step| step == "operands-gpu-0"), "{gone:?}");
    Ok(())
}

#[test]
fn migrating_and_migrating_back_evict_first_and_deleting_a_pool_waits() -> Result<()> {
    let nodes = [Node::gpu("a").label("pool", "inference"), Node::gpu("b").os("ubuntu", "24.04")];
    let scene = Scene::ready(&nodes, json!({}))?;
    let (from_policy, precompiled) =
        (["595.91.07-ubuntu22.04", "595.91.07-ubuntu24.04"], "580-5.15.0-119-generic-ubuntu22.04");
    let expect_evicted_first = |nodes: &[&str]| {
        let gone = scene.gone();
        for node in nodes {
            let on_node: Vec<_> = gone.iter().filter_map(|pod| pod.strip_suffix(&format!("-{node}"))).collect();
            assert_eq!(on_node, ["train", "driver"], "{gone:?}");
        }
        scene.kubectl("delete pods -n default --all").and_then(|_| scene.start_jobs(&["a", "b"]))
    };
    let expect_wait_for = |job: &str| {
        let pending = "get clusterpolicies,nvidiadrivers -o jsonpath={..status.pending}";
        wait_for(job, || scene.kubectl(pending).map(|pending| pending.contains("RunningJob") && pending.contains(job)))
    };
    scene.start_jobs(&["a", "b"])?;
    scene.apply(sample("nvidiadrivers.yaml")?)?;
    scene.kubectl("wait nvidiadriver/inference --for=jsonpath={.status.state}=disabled")?;

    scene.install(&json!({"driver": {"version": NEW, "nvidiaDriverCRD": {"enabled": true}}}))?;
    scene.wait_for_drivers(&[precompiled, "600.10.01-ubuntu24.04"])?;
    scene.kubectl("wait nvidiadrivers --all --for=condition=Ready")?;
    let table = scene.kubectl("get nvidiadrivers default")?;
    assert_eq!(
        table.split_whitespace().take(8).collect::<Vec<_>>(),
        ["NAME", "STATUS", "DEFAULT", "AGE", "DRIVER", "default", "ready", "true"]
    );
    expect_evicted_first(&["a", "b"])?;

    // Argo CD deletes in the foreground, which does not wait for finalizers before it takes a resource's dependents.
    scene.kubectl("delete nvidiadriver inference --cascade=foreground")?;
    expect_wait_for("default/train-a")?;
    scene.kubectl("delete pod -n default train-a")?;
    scene.wait_for_drivers(&["600.10.01-ubuntu22.04", "600.10.01-ubuntu24.04"])?;
    expect_evicted_first(&["a"])?;

    scene.install(&json!({"acceptDefaults": env!("CARGO_PKG_VERSION")}))?;
    // The chart has deleted the default pool too.
    expect_wait_for("default/train-b")?;
    scene.kubectl("delete pods -n default train-a train-b")?;
    scene.wait_for_drivers(&from_policy)?;
    expect_evicted_first(&["a", "b"])?;
    wait_for("the pools' objects to go", || {
        Ok(!scene.kubectl("get daemonsets,serviceaccounts,clusterroles -o name")?.contains("nvidia-gpu-driver"))
    })?;
    scene.assert_rbac_sufficed()
}
