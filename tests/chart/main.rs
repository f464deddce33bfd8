//! What the chart renders, with the real helm and no cluster.

mod amd;
mod every_value;
mod guards;
mod rights;

use std::io::Write;
use std::path::Path;
use std::process::{Command, Stdio};

use serde_json::{Value, json};

fn helm(values: &str) -> Result<Value, String> {
    render(&lab::repository().join("charts/gpu-operator"), values)
}

/// The objects for this values file, each under "KIND NAME", or helm's complaint.
fn render(chart: &Path, values: &str) -> Result<Value, String> {
    let mut helm = Command::new(lab::program("helm").unwrap());
    helm.args([
        "template",
        "release",
        "--namespace=gpu",
        "--api-versions=resource.k8s.io/v1/DeviceClass",
        "--values=-",
    ])
    .arg(chart);
    let mut child = helm.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    child.stdin.take().unwrap().write_all(values.as_bytes()).unwrap();
    let output = child.wait_with_output().unwrap();
    if !output.status.success() {
        return Err(String::from_utf8(output.stderr).unwrap());
    }
    let manifest = String::from_utf8(output.stdout).unwrap();
    let objects = manifest
        .split("\n---\n")
        .map(|document| serde_yaml::from_str::<Value>(document).unwrap())
        .filter(Value::is_object);
    Ok(objects
        .map(|object| {
            (format!("{} {}", object["kind"].as_str().unwrap(), object["metadata"]["name"].as_str().unwrap()), object)
        })
        .collect())
}

fn policy(values: &str) -> Value {
    helm(values).unwrap()["ClusterPolicy cluster-policy"]["spec"].clone()
}

#[test]
fn what_cannot_work_is_refused_with_the_name_of_the_value() {
    for (values, says) in [
        ("driver: {enabled: 'yes please'}", "enabled"),
        ("toolkit: {env: {A: b}}", "env"),
        ("mig: {strategy: both}", "strategy"),
        ("driver: {upgradePolicy: {maxUnavailable: half}}", "maxUnavailable"),
        ("driver: {version: 580.10}", "driver.version was read as the number 580.1"),
        ("cdi: {enabled: false, nriPluginEnabled: true}", "set cdi.enabled=true"),
        ("{cdi: {nriPluginEnabled: true}, toolkit: {enabled: false}}", "set toolkit.enabled=true"),
        ("{driver: {usePrecompiled: true}, gds: {enabled: true}}", "gds.enabled"),
        ("driver: {usePrecompiled: true, version: 'sha256:ab'}", "driver.version is a digest"),
        ("devicePlugin: {config: {create: true, data: {a: x}}}", "devicePlugin.config.name"),
        ("devicePlugin: {config: {create: true, name: c, default: b, data: {a: x}}}", "choose one of [a]"),
        ("migManager: {config: {create: true, name: c, data: {a: x}}}", "config.yaml"),
        ("deviceConfig: {spec: {driver: {enable: true}}}", "values --from-amd"),
        ("{gpuCluster: {deployCR: true}, rbac: {dra: false}}", "rbac.dra=false"),
        ("{pruneProtection: true, operator: {cleanupCRD: true}}", "turn one off"),
        ("gpuCluster: {deployCR: true}", "set clusterPolicy.deployCR=false"),
        ("{gpuCluster: {deployCR: true}, clusterPolicy: {deployCR: false}}", "set driver.nvidiaDriverCRD.enabled=true"),
    ] {
        let complaint = helm(values).unwrap_err();
        assert!(complaint.contains(says), "{values}: {complaint}");
    }
}

#[test]
fn a_values_file_as_people_save_it_gives_the_same_policy_as_a_clean_one() {
    let clean = "driver:\n  version: \"580\"\n  env: [{name: A, value: \"false\"}]\ndaemonsets:\n  rollingUpdate: {maxUnavailable: \"2\"}\n";
    let unquoted = clean.replace('"', "");
    for values in [
        clean.replace('\n', "\r\n"),
        format!("\u{feff}{clean}"),
        format!("---\n{clean}---\n"),
        format!("{clean}gfd:\n  args:\n"),
        unquoted,
    ] {
        assert_eq!(policy(&values), policy(clean), "{values:?}");
    }
}

#[test]
fn users_text_stays_text() {
    let text = "{{ fail \"x\" }}: $(id) #\n- \"y\"";
    let values = json!({
        "gfd": {"env": [{"name": "A", "value": text}], "args": [text]},
        "operator": {"annotations": {"a": text}, "env": [{"name": "VALIDATOR_IMAGE", "value": text}]},
        "dcgmExporter": {"config": {"create": true, "name": "metrics", "data": text}},
    });
    let objects = helm(&values.to_string()).unwrap();
    let (gfd, pod) = (
        &objects["ClusterPolicy cluster-policy"]["spec"]["gfd"],
        &objects["Deployment gpu-operator"]["spec"]["template"],
    );
    let images: Vec<_> = pod["spec"]["containers"][0]["env"]
        .as_array()
        .unwrap()
        .iter()
        .filter(|variable| variable["name"] == "VALIDATOR_IMAGE")
        .collect();
    let [image] = images[..] else { panic!("{images:?}") };
    for found in [&gfd["env"][0]["value"], &gfd["args"][0], &pod["metadata"]["annotations"]["a"], &image["value"]] {
        assert_eq!(found, text);
    }
    assert_eq!(objects["ConfigMap metrics"]["data"]["dcgm-metrics.csv"], format!("{text}\n"));
}

#[test]
fn the_operator_has_no_wildcard_no_cluster_wide_secrets_and_no_root() {
    let objects = helm("").unwrap();
    let (cluster, namespace) =
        (objects["ClusterRole gpu-operator"]["rules"].to_string(), objects["Role gpu-operator"]["rules"].to_string());
    assert!(cluster.contains("nodes") && namespace.contains("secrets"));
    assert!(!cluster.contains("secrets") && !(cluster + &namespace).contains('*'));
    let pod = &objects["Deployment gpu-operator"]["spec"]["template"]["spec"];
    assert_eq!(
        [&pod["securityContext"]["runAsNonRoot"], &pod["containers"][0]["securityContext"]["readOnlyRootFilesystem"]],
        [true, true]
    );
    let hooks = objects.as_object().unwrap().iter().filter(|(_, object)| object.to_string().contains("helm.sh/hook"));
    assert_eq!(hooks.map(|(name, _)| name).collect::<Vec<_>>(), ["ConfigMap gpu-operator-uninstall"]);
}

#[test]
fn crds_can_be_deleted_only_where_cleanup_is_asked_for_and_never_those_of_someone_elses_nfd() {
    let may_delete = |objects: &Value| {
        let rules = objects["ClusterRole gpu-operator"]["rules"].as_array().unwrap();
        let deletes = |rule: &&Value| rule["verbs"].as_array().unwrap().contains(&json!("delete"));
        let mut of_crds = rules.iter().filter(|rule| rule["resources"] == json!(["customresourcedefinitions"]));
        of_crds.find(deletes).map(|rule| rule["resourceNames"].clone())
    };
    assert_eq!(may_delete(&helm("").unwrap()), None);
    let objects = helm("{operator: {cleanupCRD: true}, nfd: {enabled: false}}").unwrap();
    assert_eq!(
        may_delete(&objects),
        Some(json!([
            "clusterpolicies.nvidia.com",
            "nvidiadrivers.nvidia.com",
            "gpuclusters.nvidia.com",
            "maintenances.gpu-operator.io"
        ]))
    );
    let hook = &objects["Job gpu-operator-cleanup-crd"]["spec"]["template"]["spec"]["containers"][0];
    assert_eq!(hook["args"], json!(["delete-crds"]));
    assert_eq!(objects["ClusterPolicy cluster-policy"]["metadata"]["annotations"]["helm.sh/resource-policy"], "keep");
}

#[test]
fn the_operators_version_is_not_the_validators_and_nvidias_operator_is_never_run_in_its_place() {
    for (values, image) in [
        ("operator: {repository: r.example, version: 'sha256:ab'}", "r.example/gpu-operator@sha256:ab"),
        (
            "operator: {repository: nvcr.io/nvidia, version: v26.7.0}",
            concat!("localhost/gpu-operator:", env!("CARGO_PKG_VERSION")),
        ),
    ] {
        let objects = helm(values).unwrap();
        assert_eq!(objects["Deployment gpu-operator"]["spec"]["template"]["spec"]["containers"][0]["image"], image);
        assert_eq!(objects["ClusterPolicy cluster-policy"]["spec"]["validator"]["version"], "v26.7.0");
    }
}

#[test]
fn a_released_chart_runs_the_released_image_and_any_other_explains_its_default() {
    let pod = |objects: Value| objects["Deployment gpu-operator"]["spec"]["template"].to_string();
    assert!(pod(helm("").unwrap()).contains("push it, and set operator.repository"));

    let directory = tempfile::tempdir().unwrap();
    let helm_directory = lab::program("helm").unwrap().with_file_name("");
    let path = format!("{}:{}", helm_directory.display(), std::env::var("PATH").unwrap());
    let mut package = Command::new(lab::repository().join(".github/package-chart.sh"));
    assert!(package.arg("r.example/team/gpus").arg(directory.path()).env("PATH", path).status().unwrap().success());
    let archive = directory.path().join(concat!("gpu-operator-", env!("CARGO_PKG_VERSION"), ".tgz"));
    for values in ["", "operator: {repository: nvcr.io/nvidia}"] {
        let pod = pod(render(&archive, values).unwrap());
        assert!(pod.contains(concat!("r.example/team/gpus:", env!("CARGO_PKG_VERSION"))), "{pod}");
        assert!(!pod.contains("advice"));
    }
}

#[test]
fn the_default_nvidia_driver_takes_the_driver_values_under_its_own_names() {
    let values = "driver: {nvidiaDriverCRD: {enabled: true}, repoConfig: {configMapName: r}, virtualTopology: {config: t}, \
                  licensingConfig: {configMapName: l, nlsEnabled: false}, upgradePolicy: {paused: true, gpuPodDeletion: {force: true}}}";
    let spec = &helm(values).unwrap()["NVIDIADriver default"]["spec"];
    assert_eq!([&spec["repoConfig"]["name"], &spec["virtualTopologyConfig"]["name"]], ["r", "t"]);
    assert_eq!(spec["licensingConfig"], json!({"name": "l", "nlsEnabled": false}));
    assert_eq!(
        [&spec["default"], &spec["upgradePolicy"]["paused"], &spec["upgradePolicy"]["podDeletion"]["force"]],
        [true; 3]
    );
}

#[test]
fn the_mirror_and_the_gate_reach_the_operator_and_node_feature_discovery() {
    let objects =
        helm("{registry: {mirror: m.example/gpu/, imagePullSecrets: [pull]}, readinessGate: {taintKey: starting}}")
            .unwrap();
    let pods: Vec<_> =
        objects.as_object().unwrap().values().filter_map(|object| object.pointer("/spec/template/spec")).collect();
    assert_eq!(pods.len(), 4);
    for pod in pods {
        assert!(pod["containers"][0]["image"].as_str().unwrap().starts_with("m.example/gpu/"), "{pod}");
        assert_eq!(pod["imagePullSecrets"], json!([{"name": "pull"}]));
    }
    let worker = &objects["DaemonSet release-node-feature-discovery-worker"]["spec"]["template"]["spec"];
    assert_eq!(worker["containers"][0]["image"], "m.example/gpu/nfd/node-feature-discovery:v0.19.0");
    assert_eq!(worker["tolerations"][2], json!({"key": "starting", "operator": "Exists"}));
}

#[test]
fn a_components_own_pod_settings_reach_the_policy_unchanged() {
    let gfd = json!({
        "extraVolumes": [{"name": "scratch", "emptyDir": {}}],
        "extraVolumeMounts": [{"name": "scratch", "mountPath": "/scratch"}],
        "env": [{"name": "A", "valueFrom": {"secretKeyRef": {"name": "s", "key": "k"}}}],
    });
    let rendered = &policy(&json!({"gfd": gfd}).to_string())["gfd"];
    assert!(gfd.as_object().unwrap().iter().all(|(field, value)| rendered[field] == *value), "{rendered}");
}

#[test]
fn node_feature_discovery_can_be_left_out_or_set_up_in_full() {
    assert!(!helm("nfd: {enabled: false}").unwrap().to_string().contains("node-feature-discovery"));
    let objects = helm(
        "node-feature-discovery: {fullnameOverride: nfd, prometheus: {enable: true}, topologyUpdater: {enable: true}, \
         master: {replicaCount: 2, podDisruptionBudget: {enable: true}}, gc: {port: 9000, networkPolicy: {enabled: true}}}",
    )
    .unwrap();
    for name in [
        "PodMonitor nfd",
        "DaemonSet nfd-topology-updater",
        "PodDisruptionBudget nfd-master",
        "NetworkPolicy nfd-gc-network-policy",
    ] {
        assert!(objects[name].is_object(), "{name}");
    }
    let args = |name: &str| objects[name]["spec"]["template"]["spec"]["containers"][0]["args"].clone();
    assert_eq!(args("Deployment nfd-master"), json!(["-enable-leader-election", "-port=8080"]));
    assert_eq!(args("Deployment nfd-gc"), json!(["-gc-interval=1h", "-port=9000"]));
}

#[test]
fn the_forms_that_nvidias_chart_takes_mean_what_they_do_there() {
    for (loose, clean) in [
        ("toolkit: {enabled: 'false'}", "toolkit: {enabled: false}"),
        (
            "driver: {enabled: 'false', nvidiaDriverCRD: {enabled: true}}",
            "driver: {enabled: false, nvidiaDriverCRD: {enabled: true}}",
        ),
        ("{gfd: {env: {}, imagePullSecrets: '', args: ''}, operator: {env: '', imagePullSecrets: {}}}", ""),
        ("dcgmExporter: {config: {name: site, create: true}}", "dcgmExporter: {config: {name: site}}"),
    ] {
        assert_eq!(helm(loose).unwrap(), helm(clean).unwrap(), "{loose}");
    }
}

#[test]
fn a_wrapper_may_define_or_call_the_templates_of_nvidias_chart() {
    let wrapper = tempfile::tempdir().unwrap();
    for directory in ["charts", "templates"] {
        std::fs::create_dir(wrapper.path().join(directory)).unwrap();
    }
    std::os::unix::fs::symlink(
        lab::repository().join("charts/gpu-operator"),
        wrapper.path().join("charts/gpu-operator"),
    )
    .unwrap();
    std::fs::write(wrapper.path().join("Chart.yaml"), "{apiVersion: v2, name: gpu-operator, version: 1.0.0}").unwrap();
    let own = r#"{{ define "gpu-operator.labels" }}team: a{{ end }}{{ define "gpu-operator.image" }}b{{ end }}"#;
    std::fs::write(wrapper.path().join("templates/_helpers.tpl"), own).unwrap();
    assert_eq!(render(wrapper.path(), "").unwrap(), helm("").unwrap());

    let names = ["name", "fullname", "chart", "matchLabels", "operand-labels"];
    let data = names.map(|name| format!(r#"{name}: {{{{ include "gpu-operator.{name}" . | quote }}}}"#)).join(", ");
    let extra = format!("{{kind: ConfigMap, metadata: {{name: extra}}, data: {{ {data} }} }}");
    let objects = helm(&json!({"extraObjects": [extra]}).to_string()).unwrap();
    let [name, full_name, chart, selector, operands] =
        names.map(|name| objects["ConfigMap extra"]["data"][name].as_str().unwrap());
    assert_eq!([name, full_name], ["gpu-operator", "release-gpu-operator"]);
    assert!(selector.contains("instance: release") && !selector.contains(chart));
    assert_eq!(operands, format!("app.kubernetes.io/managed-by: gpu-operator\nhelm.sh/chart: {chart}"));
}

#[test]
fn a_gpu_cluster_gets_the_node_pools() {
    let values = "{clusterPolicy: {deployCR: false}, gpuCluster: {deployCR: true}, driver: {enabled: false}, \
                  nodePools: [{name: all, expect: {gpus: 8}}]}";
    let pools = &helm(values).unwrap()["GPUCluster gpu-cluster"]["spec"]["nodePools"];
    assert_eq!(*pools, json!([{"name": "all", "expect": {"gpus": 8}}]));
}

#[test]
fn a_selector_for_amd_takes_the_place_of_the_default_one() {
    let selector = |values| helm(values).unwrap()["DeviceConfig default"]["spec"]["selector"].clone();
    assert_eq!(selector("amd: {enabled: true}"), json!({"feature.node.kubernetes.io/amd-gpu": "true"}));
    assert_eq!(selector("amd: {enabled: true, deviceConfig: {selector: {pool: a}}}"), json!({"pool": "a"}));
}

#[test]
fn the_guard_of_a_switch_knows_the_default_drivers() {
    let extra =
        r#"{kind: ConfigMap, metadata: {name: known}, data: {{ include "gpu-operator.own.driverDefaults" . }} }"#;
    let objects = helm(&json!({"extraObjects": [extra]}).to_string()).unwrap();
    let spec = &objects["ClusterPolicy cluster-policy"]["spec"];
    let defaults = ["driver", "gds", "gdrcopy"].map(|block| (block, spec[block]["version"].clone()));
    assert_eq!(objects["ConfigMap known"]["data"], Value::from_iter(defaults));
}

#[test]
fn the_rules_and_the_dashboard_are_shipped_on_request_as_they_are_tested() {
    let file = |name: &str| std::fs::read_to_string(lab::repository().join("config/monitoring").join(name)).unwrap();
    let groups = |name: &str| serde_yaml::from_str::<Value>(&file(name)).unwrap()["groups"][0].clone();
    assert!(helm("").unwrap()["PrometheusRule gpu-operator"].is_null());
    let values = "{amd: {enabled: true}, monitoring: {prometheusRule: {enabled: true, labels: {release: 1}}, dashboard: {enabled: true}}}";
    let objects = helm(values).unwrap();
    let rule = &objects["PrometheusRule gpu-operator"];
    assert_eq!(
        rule["spec"]["groups"],
        json!([groups("alerts.yaml"), groups("amd-alerts.yaml")]),
        "copy them to the chart's files"
    );
    assert_eq!(rule["metadata"]["labels"]["release"], "1");
    assert_eq!(objects["ConfigMap gpu-operator-dashboard"]["data"]["gpu-operator.json"], file("dashboard.json"));

    let linked = helm("monitoring: {prometheusRule: {enabled: true, runbookUrl: 'https://r.example/book'}}").unwrap();
    let first = &linked["PrometheusRule gpu-operator"]["spec"]["groups"][0]["rules"][0];
    assert_eq!(first["annotations"]["runbook_url"], "https://r.example/book#gpuoperatorabsent");
    for name in ["alerts.yaml", "amd-alerts.yaml", "node-alerts.yaml"] {
        for rule in groups(name)["rules"].as_array().unwrap() {
            let alert = rule["alert"].as_str().unwrap();
            assert_eq!(rule["annotations"]["runbook_url"], format!("docs/runbook.md#{}", alert.to_lowercase()));
            assert!(include_str!("../../docs/runbook.md").contains(&format!("# {alert}\n")), "{alert}");
        }
    }
}
