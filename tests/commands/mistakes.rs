//! Mistakes that `validate` catches before they act.

use serde_json::{Value, json};

use crate::{assert_said, run_on};

fn validate(values: Value) -> (i32, String) {
    run_on("validate -f", values.to_string())
}

fn pool(name: &str, mut spec: Value) -> String {
    (spec["driverType"], spec["image"]) = (json!("gpu"), json!("driver"));
    (spec["repository"], spec["version"]) = (json!("r.example"), json!("580"));
    format!(
        "---\n{}\n",
        json!({"apiVersion": "nvidia.com/v1alpha1", "kind": "NVIDIADriver", "metadata": {"name": name}, "spec": spec})
    )
}

#[test]
fn a_misspelt_value_is_named_with_its_likely_name() {
    for (values, words) in [
        (json!({"drivr": {"version": "580"}}), "FILE:1: the Helm value drivr does not exist; did you mean driver?"),
        (
            json!({"driver": {"upgradePolicy": {"maxParalelUpgrades": 2}}}),
            "did you mean driver.upgradePolicy.maxParallelUpgrades?",
        ),
        (json!({"monitoring": {"dashbord": {"enabled": true}}}), "did you mean monitoring.dashboard?"),
        (json!({"nodePools": [{"name": "a", "migProfil": "b"}]}), "did you mean nodePools[0].migProfile?"),
    ] {
        assert_said(validate(values), 1, &[words]);
    }
    assert_said(validate(json!({"driver": {"futureLimit": 0}})), 0, &["driver.futureLimit has no effect"]);
    assert_said(run_on("validate -f", pool("a", json!({"nodeSelector": null}))), 1, &["spec.nodeSelector: it is null"]);
}

#[test]
fn pools_and_health_rules_have_limits_and_pools_without_blocks_cost_no_copy() {
    let policy = |pool: Value| {
        let env: Vec<_> =
            (0..5000).map(|index| json!({"name": format!("V{index}"), "value": "x".repeat(100)})).collect();
        let pools = (0..100).map(|index| {
            let mut pool = pool.clone();
            (pool["name"], pool["nodeSelector"]) = (json!(format!("p{index}")), json!({"a": index.to_string()}));
            pool
        });
        let blocks =
            ["daemonsets", "dcgm", "dcgmExporter", "driver", "gfd", "nodeStatusExporter", "operator", "toolkit"];
        let mut spec = Value::from_iter(blocks.map(|block| (block, json!({}))));
        (spec["devicePlugin"], spec["nodePools"]) = (json!({"env": env}), pools.collect());
        validate(
            json!({"apiVersion": "nvidia.com/v1", "kind": "ClusterPolicy", "metadata": {"name": "a"}, "spec": spec}),
        )
    };
    assert_said(policy(json!({"driver": {"enabled": false}})), 0, &["Errors: 0"]);
    assert_said(policy(json!({"devicePlugin": {"version": "v1"}})), 1, &["100 pools", "use fewer pools"]);
    let conditions: Vec<_> = (0..101).map(|index| json!({"type": format!("Fault{index}")})).collect();
    let xids: Value = (0..1001).map(|code| (code.to_string(), "Report")).collect();
    let health = json!({"conditions": conditions, "xids": xids, "agent": {"enabled": true}});
    let limits = ["health.conditions: there may be at most 100", "health.xids: there may be at most 1000"];
    assert_said(validate(json!({"health": health})), 1, &limits);
}

#[test]
fn sharing_and_metrics_files_are_checked_offline() {
    let plugin = |text: &str| json!({"devicePlugin": {"config": {"create": true, "name": "c", "data": {"a": text}}}});
    let replicas =
        |count: &str| plugin(&format!("sharing: {{timeSlicing: {{resources: [{{name: gpu, replicas: {count}}}]}}}}"));
    assert_said(validate(replicas("2")), 0, &["Errors: 0, warnings: 0"]);
    assert_said(validate(replicas("[")), 1, &["data: a: it is not valid YAML"]);
    assert_said(validate(replicas("0")), 1, &["replicas: it must be at least 2"]);
    assert_said(validate(plugin("sharng: {}")), 1, &["did you mean sharing?"]);
    let metrics =
        json!({"dcgmExporter": {"config": {"create": true, "name": "m", "data": "DCGM_FI_DEV_SM_CLOCK, gauge"}}});
    assert_said(validate(metrics), 1, &["it has 2 columns"]);
}

#[test]
fn a_version_that_ends_in_its_system_is_doubted_and_our_own_mig_table_is_not() {
    assert_said(validate(json!({"driver": {"version": "580.126.20-ubuntu24.04"}})), 0, &["ubuntu24.04", "warnings: 1"]);
    assert_said(
        validate(json!({"migManager": {"config": {"name": "default-mig-parted-config"}}})),
        0,
        &["warnings: 0"],
    );
}

#[test]
fn too_much_of_anything_gets_a_short_answer() {
    let overlapping: String = (0..400).map(|index| pool(&format!("pool-{index}"), json!({}))).collect();
    let variables: Vec<_> = (0..100_000).map(|index| json!({"name": format!("V{index}")})).collect();
    for (file, words) in [
        (overlapping, "same node"),
        (pool("twice", json!({})).repeat(2), "twice"),
        (pool("wordy", json!({"env": variables})), "10000"),
    ] {
        let (code, said) = run_on("validate -f", file);
        assert!(said.lines().count() < 60 && said.len() < 20_000, "{said}");
        assert_said((code, said), 1, &[words]);
    }
}

#[test]
fn a_users_rare_characters_are_rendered_as_they_are() {
    let (_, rendered) = run_on("render -f", pool("a", json!({"env": [{"name": "RARE", "value": "\u{e000}on"}]})));
    let daemon_set = rendered.split("---\n").find(|document| document.contains("RARE")).unwrap();
    assert!(serde_yaml::from_str::<Value>(daemon_set).unwrap().to_string().contains("\"\u{e000}on\""));
}
