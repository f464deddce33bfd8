//! The commands that read a cluster.

use std::collections::BTreeSet;
use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};

use lab::{Cluster, Node, PodState, Result};
use serde_json::{Value, json};

use crate::scene::{DAEMON_SETS, PLUGIN, POLICY, Scene, assert_said, gpu_nodes, gpu_operator, program};

impl Scene {
    /// What `plan` makes of the chart with these values. It runs as a user who may only read.
    pub fn preview(&self, values: &Value) -> Result<Value> {
        self.apply(json!({"apiVersion": "v1", "kind": "List", "items": [
            {"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": "reader"}},
            {
                "apiVersion": "rbac.authorization.k8s.io/v1", "kind": "ClusterRole", "metadata": {"name": "reader"},
                "rules": [{"apiGroups": ["*"], "resources": ["*"], "verbs": ["get", "list", "watch"]}],
            },
            {
                "apiVersion": "rbac.authorization.k8s.io/v1", "kind": "ClusterRoleBinding", "metadata": {"name": "reader"},
                "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": "reader"},
                "subjects": [{"kind": "ServiceAccount", "name": "reader", "namespace": lab::NAMESPACE}],
            },
        ]}))?;
        let chart = lab::repository().join("charts/gpu-operator");
        let rendered =
            self.run("helm", &["template", "gpu-operator", &chart.to_string_lossy(), "-f", "-"], &values.to_string())?;
        let line = format!("plan -f - -o json --context lab --kubeconfig {}", self.kubeconfig_of("reader")?.display());
        let (_, said) = gpu_operator(self, &line, &rendered)?;
        serde_json::from_str(&said).or_else(|_| lab::bail!("{said}"))
    }
}

fn texts<'a>(list: &'a Value, field: &'a str) -> impl Iterator<Item = String> + 'a {
    list.as_array().into_iter().flatten().filter_map(move |item| item.pointer(field)?.as_str().map(String::from))
}

#[test]
fn status_names_the_cause_and_the_next_step_and_can_be_watched_until_all_is_ready() -> Result<()> {
    let cluster = Cluster::start(&[Node::gpu("gpu-0"), Node::gpu("gpu-1"), Node::cpu("cpu-0")])?;
    assert_said(gpu_operator(&cluster, "status", "")?, 1, &["the cluster has no ClusterPolicy"]);
    let is_hit = |pod: &Value| pod["metadata"]["labels"]["app"] == PLUGIN && pod["spec"]["nodeName"] == "gpu-1";
    cluster.decide_pod_states(
        move |pod| if is_hit(pod) { PodState::Waiting("CrashLoopBackOff") } else { PodState::Ready },
    );
    let scene = Scene::on(cluster, json!({}))?;
    scene.wait_until_it_says(&["CrashLoopBackOff", r#""blockerCount":1,"#])?;

    let run = |line| gpu_operator(&scene, line, "");
    let words =
        ["cluster-policy: notReady", "1/2", "CrashLoopBackOff gpu-1, device-plugin", "Next:  read the container's log"];
    assert_said(run("status")?, 3, &words);
    assert_said(run("status gpu-0 -n gpu-operator")?, 0, &["✓ discovery", "✓ driver", "8 nvidia.com/gpu"]);
    assert_said(run("status gpu-1")?, 3, &["✓ toolkit", "✗ device-plugin", "Next: read"]);
    assert_said(run("status cpu-0")?, 3, &["✗ discovery  NFD reports no"]);
    assert_said(run("status gpu-01")?, 1, &["there is no node gpu-01; did you mean"]);
    assert_said(run("status -o json")?, 3, &[r#""ready": false"#, r#""nextStep": "read"#]);

    let mut command = Command::new("timeout");
    command.arg("240").arg(program());
    let mut watch =
        command.args(["status", "--watch"]).env("KUBECONFIG", &scene.kubeconfig).stdout(Stdio::piped()).spawn()?;
    let mut lines = BufReader::new(watch.stdout.take().unwrap()).lines().map_while(|line| line.ok());
    assert!(lines.any(|line| line.contains("██████████░░░░░░░░░░")));
    scene.decide_pod_states(|_| PodState::Ready);
    assert!(lines.collect::<String>().contains("cluster-policy: ready") && watch.wait()?.success());
    Ok(())
}

#[test]
fn plan_predicts_what_then_happens() -> Result<()> {
    let nodes = [
        Node::gpu("gpu-0"),
        Node::gpu("gpu-1"),
        Node::gpu("gpu-2").label("nvidia.com/gpu-driver-upgrade.skip", "true"),
    ];
    let scene = Scene::ready(&nodes, json!({}))?;
    scene.start_jobs(&["gpu-0", "gpu-2"])?;
    assert_said(gpu_operator(&scene, "plan", "")?, 0, &["Nothing would change."]);
    assert_eq!(scene.preview(&json!({}))?["objects"], json!([]));

    let values = json!({
        "driver": {"version": "600.10.01"}, "gfd": {"enabled": false}, "nodeStatusExporter": {"enabled": true},
        "devicePlugin": {"env": [{"name": "A", "value": "1"}]},
    });
    let (plan, before) = (scene.preview(&values)?, scene.api.list(DAEMON_SETS)?);
    let plugin = plan["objects"].as_array().unwrap().iter().find(|object| object["name"] == PLUGIN).unwrap();
    let path = "spec.template.spec.containers[nvidia-device-plugin].env[A].value";
    assert_eq!(plugin["fields"], json!([{"path": path, "old": null, "new": "1"}]));
    assert!(!plan["objects"].to_string().contains("DRAIN_POD_SELECTOR_LABEL"), "an empty variable has not changed");

    scene.install(&values)?;
    scene.wait_for_drivers(&["600.10.01-ubuntu22.04", "600.10.01-ubuntu22.04", "595.91.07-ubuntu22.04"])?;
    let replaced = plan["driverReplacements"].as_array().unwrap().iter().filter(|node| node["obstacle"].is_null());
    let by_upgrades = replaced.flat_map(|node| {
        let evicted = texts(&node["evicts"], "").map(|pod| pod.replace("default/", ""));
        evicted.chain(texts(&json!([node]), "/node").map(|node| format!("driver-{node}")).collect::<Vec<_>>())
    });
    let predicted: BTreeSet<_> = texts(&plan["restarts"], "/pod").chain(by_upgrades).collect();
    // The other operands of a node go with its driver, which the plan does not list.
    let (mut missed, mut went) = (Vec::new(), BTreeSet::new());
    for pod in scene.take_deleted() {
        let name = if pod.is_driver { format!("driver-{}", pod.node) } else { pod.name };
        if predicted.contains(&name) {
            went.insert(name);
        } else {
            missed.push((pod.node, name));
        }
    }
    assert_eq!((predicted.len(), &predicted), (9, &went));
    assert!(missed.iter().all(|(node, pod)| node != "gpu-2" && pod.starts_with("nvidia-")), "{missed:?}");

    let specs = |list: Vec<Value>| -> BTreeSet<_> {
        list.iter().map(|found| (found["metadata"]["name"].to_string(), found["spec"].to_string())).collect()
    };
    let (before, after) = (specs(before), specs(scene.api.list(DAEMON_SETS)?));
    let objects = plan["objects"].as_array().unwrap().iter().filter(|object| object["kind"] == "DaemonSet");
    assert_eq!(
        objects.map(|object| object["name"].to_string()).collect::<BTreeSet<_>>(),
        before.symmetric_difference(&after).map(|(name, _)| name.clone()).collect()
    );
    Ok(())
}

#[test]
fn plan_takes_values_keeps_what_was_patched_by_hand_and_says_what_it_ignored() -> Result<()> {
    let scene = Scene::ready(&gpu_nodes(1), json!({"inventory": {"rack": "1"}}))?;
    scene.wait_until_it_says(&["the Helm value inventory has no effect"])?;
    scene.start_jobs(&["gpu-0"])?;
    let plan = |input: &str| gpu_operator(&scene, "plan -f -", input);
    assert_said(plan("driver: {upgradePolicy: {pause: true}}")?, 1, &["did you mean driver.upgradePolicy.paused?"]);
    let newer =
        "{driver: {version: 600.10.01, upgradePolicy: {pause: true}}, ignoredValues: [driver.upgradePolicy.pause]}";
    assert_said(
        plan(newer)?,
        3,
        &["evict default/train-gpu-0", "upgradePolicy.pause has no effect; did you mean paused?"],
    );
    assert_said(plan("{apiVersion: v1, kind: Service, metadata: {name: a}}")?, 0, &["Not looked at", "1 Service"]);

    scene.api.patch(POLICY, &json!({"spec": {"driver": {"upgradePolicy": {"paused": true}}}}))?;
    assert_said(plan("gfd: {enabled: true}")?, 0, &["Nothing would change."]);
    assert_said(plan(newer)?, 3, &["paused", "Workloads evicted: 0."]);
    Ok(())
}

#[test]
fn what_is_rendered_offline_is_what_the_operator_makes_and_images_are_those_that_run() -> Result<()> {
    let scene = Scene::ready(&[Node::gpu("a"), Node::gpu("b").os("ubuntu", "24.04")], json!({}))?;
    let manifest = scene.run("helm", &["get", "manifest", "gpu-operator"], "")?;
    assert_said(gpu_operator(&scene, "validate -f -", &manifest)?, 0, &["Errors: 0, warnings: 0"]);
    let (_, rendered) = gpu_operator(&scene, "render -f - --os ubuntu22.04,ubuntu24.04", &manifest)?;
    scene.serve_kind("monitoring.coreos.com/v1", "ServiceMonitor", "servicemonitors", "Namespaced")?;
    let applied = scene.run(
        "kubectl",
        &["apply", "--server-side", "--force-conflicts", "--dry-run=server", "-f", "-"],
        &rendered,
    )?;
    assert!(applied.contains("daemonset.apps/nvidia-driver-daemonset-ubuntu"), "{applied}");

    let running = scene.kubectl("get pods -o jsonpath={..spec..image}")?;
    for line in ["images --from-cluster", "images -f - --os ubuntu22.04,ubuntu24.04"] {
        let (_, listed) = gpu_operator(&scene, line, &manifest)?;
        assert_eq!(listed.lines().collect::<BTreeSet<_>>(), running.split(' ').collect(), "{line}");
    }
    Ok(())
}

#[test]
fn values_measured_on_a_cluster_take_it_to_ready() -> Result<()> {
    let cluster = Cluster::start(&gpu_nodes(2))?;
    cluster.kubectl("taint node gpu-1 team=vision:NoSchedule")?;
    cluster.kubectl("label namespace gpu-operator pod-security.kubernetes.io/enforce=baseline")?;
    let values: Value = serde_json::from_str(&gpu_operator(&cluster, "values --from-cluster -o json", "")?.1)?;
    // The nodes offer GPUs already.
    assert_eq!([&values["driver"]["enabled"], &values["psa"]["enabled"]], [false, true]);
    Scene::on(cluster, values)?.wait_until_it_says(&[r#""state":"ready""#, r#""name":"device-plugin","ready":2"#])
}

#[test]
fn a_report_holds_the_state_and_no_secret() -> Result<()> {
    let cluster = Cluster::start(&gpu_nodes(1))?;
    cluster.kubectl("create secret generic proxy --from-literal=password=hunter2")?;
    cluster.kubectl("create configmap licence --from-literal=token=hunter2")?;
    let env = json!([{"name": "HTTPS_PROXY", "value": "http://me:hunter2@proxy.example"}, {"name": "NGC_TOKEN", "value": "hunter2"}]);
    let scene = Scene::on(cluster, json!({"driver": {"secretEnv": "proxy", "env": env}}))?;
    scene.wait_until_ready()?;
    let directory = tempfile::tempdir()?;
    let archive = directory.path().join("report.tar.gz");
    let line = format!("report {}", archive.display());
    assert_said(gpu_operator(&scene, &line, "")?, 0, &["Wrote "]);
    assert_said(gpu_operator(&scene, &line, "")?, 1, &["cannot create"]);

    let content = String::from_utf8(Command::new("tar").arg("-xzOf").arg(archive).output()?.stdout)?;
    assert!(["state: ready", "name: gpu-0", "(hidden)@proxy.example"].iter().all(|word| content.contains(word)));
    // `aHVudGVyMg` is `hunter2` in base64.
    assert!(!content.contains("hunter2") && !content.contains("aHVudGVyMg"));
    Ok(())
}
