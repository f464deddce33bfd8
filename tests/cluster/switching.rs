//! The `helm upgrade` from a chart that has other defaults, ignores some values, and has left an older CRD.

use std::fs;

use lab::{Cluster, Result, repository, wait_for};
use serde_json::{Value, json};

use crate::scene::{POLICY, Scene, gpu_nodes, gpu_operator};

const EXPORTER: &str = "nvidia-dcgm-exporter";

/// Installs a chart that has only a policy with these versions, and its CRD.
fn install_older(cluster: &Cluster, versions: &Value) -> Result<()> {
    let ours = repository().join("charts/gpu-operator");
    let mut crd: Value = serde_yaml::from_slice(&fs::read(ours.join("crds/clusterpolicies.nvidia.com.yaml"))?)?;
    let spec = &mut crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["spec"];
    for (block, field) in [
        ("", "registry"),
        ("/properties/dcgmExporter", "tolerations"),
        ("/properties/dcgmExporter/properties/serviceMonitor", "scrapeTimeout"),
        ("/properties/gfd/properties/env/items", "valueFrom"),
    ] {
        let fields = spec.pointer_mut(&format!("{block}/properties")).and_then(Value::as_object_mut);
        assert!(fields.and_then(|fields| fields.remove(field)).is_some(), "{field}");
    }
    let args = ["template", &ours.to_string_lossy(), "--show-only=templates/resources.yaml", "--values=-"];
    let mut policy: Value = serde_yaml::from_str(&cluster.run("helm", &args, &versions.to_string())?)?;
    policy["metadata"]["labels"] = json!({"app.kubernetes.io/version": "v26.3.3"});
    policy["spec"]["dcgmExporter"]["serviceMonitor"] = json!({});

    cluster.run("kubectl", &["apply", "--server-side", "-f", "-"], &crd.to_string())?;
    wait_for("the CRD", || Ok(cluster.kubectl("get clusterpolicies").is_ok()))?;
    let chart = tempfile::tempdir()?;
    fs::create_dir(chart.path().join("templates"))?;
    fs::write(chart.path().join("templates/policy.yaml"), policy.to_string())?;
    fs::write(chart.path().join("Chart.yaml"), "{apiVersion: v2, name: gpu-operator, version: v26.3.3}")?;
    cluster.helm_upgrade_to(chart.path(), &json!({}), &[]).map(drop)
}

#[test]
fn a_switch_changes_no_version_wakes_no_ignored_value_and_loses_no_new_setting() -> Result<()> {
    let cluster = Cluster::start(&gpu_nodes(1))?;
    let versions = [("driver", "580.126.20"), ("toolkit", "v1.100.0"), ("gfd", "v0.9.0")];
    let mut older = Value::from_iter(versions.map(|(block, version)| (block, json!({"version": version}))));
    older["vfioManager"] = json!({"image": "cuda", "version": "13.0.1-base-ubi9"});
    install_older(&cluster, &older)?;
    let refusal = cluster.helm_upgrade(&json!({}), &[]).unwrap_err().to_string();
    let lines = "switch:\ndriver: {version: \"580.126.20\"}\ntoolkit: {version: \"v1.100.0\"}";
    assert!(refusal.contains(lines) && !refusal.contains("gfd"), "{refusal}");
    assert!(!refusal.contains("vfioManager"), "{refusal}");
    assert_eq!(cluster.kubectl("get deployments -o name")?, "");

    let mut values: Value = serde_json::from_str(&gpu_operator(&cluster, "values --from-cluster -o json", "")?.1)?;
    assert_eq!([&values["driver"]["version"], &values["gfd"]["version"]], ["580.126.20", "v0.9.0"]);
    values["dcgmExporter"]["tolerations"] = json!([{"key": "slumber", "operator": "Exists"}]);
    values["gfd"]["env"] = json!([{"name": "NODE", "valueFrom": {"fieldRef": {"fieldPath": "metadata.uid"}}}]);
    values["registry"] = json!({"mirror": "m.example"});
    let scene = Scene::on(cluster, values.clone())?;
    let notices = ["dcgmExporter.tolerations has no effect", "gfd.env[].valueFrom has no effect"];
    scene.wait_until_it_says(&[
        r#""state":"ready""#,
        "into the spec: dcgmExporter, registry",
        notices[0],
        notices[1],
    ])?;
    let exporter = scene.daemon_set(EXPORTER)?["spec"].to_string();
    assert!(exporter.contains("m.example/") && !exporter.contains("slumber"), "{exporter}");
    assert!(!scene.daemon_set("gpu-feature-discovery")?.to_string().contains("metadata.uid"));

    assert!(scene.install(&values)?.contains("stay off"));
    scene.wait_until_it_says(&notices)?;
    let policy = scene.api.get(POLICY)?;
    assert!(policy["spec"]["registry"].is_object() && !policy.to_string().contains("deferred-spec"), "{policy}");
    assert_eq!(scene.daemon_set(EXPORTER)?["spec"].to_string(), exporter);

    values["dcgmExporter"]["tolerations"][0]["effect"] = json!("NoSchedule");
    scene.install(&values)?;
    scene.wait_until_it_says(&[r#""state":"ready""#, notices[1]])?;
    assert!(scene.daemon_set(EXPORTER)?.to_string().contains("slumber"));

    scene.kubectl("annotate clusterpolicy cluster-policy gpu-operator/dormant-values-")?;
    scene.install(&values)?;
    scene.wait_until_ready()?;
    assert!(scene.daemon_set("gpu-feature-discovery")?.to_string().contains("metadata.uid"));
    Ok(())
}
