//! The chart for AMD's GPUs.

use serde_json::json;

use crate::helm;

#[test]
fn a_release_that_is_only_for_amd_has_no_cluster_wide_object_of_the_default_one() {
    let with_agent = |values: &str| helm(&format!("{{health: {{agent: {{enabled: true}}}}, {values}}}")).unwrap();
    let (default, only_amd) = (with_agent(""), with_agent("amd: {enabled: true, only: true}, nfd: {enabled: false}"));
    let shared = only_amd.as_object().unwrap().iter().filter(|(name, _)| default.get(name).is_some());
    let cluster_wide: Vec<_> = shared.filter(|(_, object)| object["metadata"]["namespace"].is_null()).collect();
    assert_eq!(cluster_wide, []);
    assert!(only_amd["Deployment gpu-operator"].to_string().contains("--only-amd"));
    assert!(!only_amd["ClusterRole gpu-operator-amd"]["rules"].to_string().contains("clusterpolicies"));
}

#[test]
fn the_startup_taint_and_the_tolerations_that_are_not_nvidias_reach_the_device_config() {
    let spec = |values| helm(values).unwrap()["DeviceConfig default"]["spec"].clone();
    assert!(spec("amd: {enabled: true}")["commonConfig"].is_null());
    let spec = spec(
        "{amd: {enabled: true}, readinessGate: {taintKey: new}, daemonsets: {tolerations: [{key: nvidia.com/gpu}, {key: own}]}}",
    );
    assert_eq!(
        [&spec["readinessGate"], &spec["commonConfig"]],
        [&json!({"taintKey": "new"}), &json!({"tolerations": [{"key": "own"}]})]
    );
}

#[test]
fn kmm_is_opt_in_and_its_crds_outlive_the_release() {
    assert!(!helm("amd: {enabled: true}").unwrap().to_string().contains("kernel-module-management"));
    let objects =
        helm("{kmm: {enabled: true}, global: {imagePullSecrets: [{name: pull}], proxy: {env: {HTTPS_PROXY: p}}}}")
            .unwrap();
    let crd = &objects["CustomResourceDefinition modules.kmm.sigs.x-k8s.io"];
    assert_eq!(crd["metadata"]["annotations"]["helm.sh/resource-policy"], "keep");
    let pod = &objects["Deployment release-kmm-controller"]["spec"]["template"]["spec"];
    assert_eq!(pod["imagePullSecrets"], json!([{"name": "pull"}]));
    for (name, value) in [("RELATED_IMAGE_WORKER_PULL_SECRET", "pull"), ("HTTPS_PROXY", "p")] {
        assert!(
            pod["containers"][0]["env"].as_array().unwrap().contains(&json!({"name": name, "value": value})),
            "{name}"
        );
    }
}
