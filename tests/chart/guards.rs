//! Values that the chart refuses or marks, because they are not what was meant.

use serde_json::{Value, json};

use crate::{helm, policy};

#[test]
fn a_near_miss_is_refused_with_its_likely_name_whatever_its_value() {
    for (values, misses) in [
        (
            "{driver: {enable: false, verison: '', Repository: null, use_precompiled: 0, tag: x}, Driver: {}, gsd: {}}",
            &[
                ("driver.enable", "driver.enabled"),
                ("driver.verison", "driver.version"),
                ("driver.Repository", "driver.repository"),
                ("driver.use_precompiled", "driver.usePrecompiled"),
                ("driver.tag", "driver.version"),
                ("Driver", "driver"),
                ("gsd", "gds"),
            ][..],
        ),
        (
            "{driver: {toolkit: {enabled: false}, autoUpgrade: false, upgradePolicy: {maxParalelUpgrade: 0}}, upgradePolicy: {}}",
            &[
                ("driver.toolkit", "toolkit"),
                ("driver.autoUpgrade", "driver.upgradePolicy.autoUpgrade"),
                ("driver.upgradePolicy.maxParalelUpgrade", "driver.upgradePolicy.maxParallelUpgrades"),
                ("upgradePolicy", "driver.upgradePolicy"),
            ],
        ),
        (
            "nodePools: [{name: a, nodeSelectors: {a: b}}, {name: b, nodeSelector: null, pool: b, gfd: {enable: false}}]",
            &[
                ("nodePools[0].nodeSelectors", "nodePools[0].nodeSelector"),
                ("nodePools[1].pool", "nodePools[1].nodeSelector"),
                ("nodePools[1].gfd.enable", "nodePools[1].gfd.enabled"),
            ],
        ),
        (
            "{amd: {enabled: true, deviceConfig: {driver: {enabled: true}, pool: a}}, kmm: {enable: true}, \
             gpuCluster: {deployCr: true}, draDriver: {computeDomains: {enable: false}}}",
            &[
                ("amd.deviceConfig.driver.enabled", "amd.deviceConfig.driver.enable"),
                ("amd.deviceConfig.pool", "amd.deviceConfig.selector"),
                ("kmm.enable", "kmm.enabled"),
                ("gpuCluster.deployCr", "gpuCluster.deployCR"),
                ("draDriver.computeDomains.enable", "draDriver.computeDomains.enabled"),
            ],
        ),
    ] {
        let complaint = helm(values).unwrap_err();
        for (written, meant) in misses {
            assert!(complaint.contains(&format!("{written} does not exist; did you mean {meant}?")), "{complaint}");
        }
    }
    assert!(helm("driver.enabled: false").unwrap_err().contains("nested keys"));
    assert!(helm("driver: {upgradePolicy.autoUpgrade: false}").unwrap_err().contains("nested keys"));
    assert!(helm("disruption: {windows: {duration: 3h}}").unwrap_err().contains("disruption.windows must be a list"));
    assert!(helm("nodePools: {name: a}").unwrap_err().contains("nodePools must be a list"));
    assert!(helm("spec: {driver: {enabled: false}}").unwrap_err().contains("up one level"));
    assert!(helm("{driver: {version: '580'}, enabled: false}").unwrap_err().contains("value enabled does not exist"));
}

#[test]
fn other_unknown_keys_pass_and_are_named() {
    let values = "{driver: {enable: false, nodeSelector: {a: b}, futureLimit: 0}, operator: {tag: x}, x-common: {driver: {}}, \
                  enabled: true, ignoredValues: [driver.enable]}";
    let policy = &helm(values).unwrap()["ClusterPolicy cluster-policy"];
    let ignored: Value =
        serde_json::from_str(policy["metadata"]["annotations"]["gpu-operator/ignored-values"].as_str().unwrap())
            .unwrap();
    let paths: Vec<_> = ignored.as_object().unwrap().keys().collect();
    assert_eq!(paths, ["driver.enable", "driver.futureLimit", "driver.nodeSelector", "operator.tag", "x-common"]);
}

#[test]
fn a_selector_is_empty_only_on_purpose() {
    for (values, says) in [
        ("nodePools: [{name: a, nodeSelector: null}]", "nodePools[0].nodeSelector is null"),
        ("nodePools: [{name: a, nodeSelector: {pool: null}}]", "only labels without a value"),
        ("nodePools: [{name: a}, {name: b, nodeSelector: {pool: b}}]", "the pools after it would get no node"),
        ("driver: {upgradePolicy: {canary: {nodeSelector: {pool: null}}}}", "canary.nodeSelector has only"),
        ("amd: {enabled: true, deviceConfig: {selector: {pool: null}}}", "amd.deviceConfig.selector has only"),
    ] {
        let complaint = helm(values).unwrap_err();
        assert!(complaint.contains(says), "{values}: {complaint}");
    }
    for values in ["nodePools: [{name: all}]", "nodePools: [{name: all, nodeSelector: {}}]"] {
        assert_eq!(policy(values)["nodePools"], json!([{"name": "all"}]));
    }
}

#[test]
fn default_versions_are_marked_until_they_are_chosen_or_accepted_for_this_chart() {
    let marked = |values: &str, resource: &str| {
        let objects = helm(values).unwrap();
        let annotation = objects[resource]["metadata"]["annotations"]["gpu-operator/default-versions"].as_str();
        let mark: Value = serde_json::from_str(annotation.unwrap_or("{}")).unwrap();
        mark["versions"].as_object().into_iter().flatten().map(|(field, _)| field.clone()).collect::<Vec<_>>()
    };
    let (policy, extensions) = ("ClusterPolicy cluster-policy", ["spec.gdrcopy.version", "spec.gds.version"]);
    assert_eq!(marked("acceptDefaults: 0.0.1", policy)[0], "spec.driver.version");
    assert_eq!(marked("driver: {version: '580'}", policy), extensions);
    assert_eq!(marked("driver: {nvidiaDriverCRD: {enabled: true}}", "NVIDIADriver default")[2], "spec.version");
    assert_eq!(marked(concat!("acceptDefaults: ", env!("CARGO_PKG_VERSION")), policy), [""; 0]);
}

#[test]
fn the_record_of_chosen_values_knows_the_defaults() {
    let chosen = |values| {
        let objects = helm(values).unwrap();
        let record = &objects["Deployment gpu-operator"]["metadata"]["annotations"]["gpu-operator/chosen-values"];
        let record: Value = serde_json::from_str(record.as_str().unwrap()).unwrap();
        record.as_object().unwrap().keys().cloned().collect::<Vec<_>>()
    };
    assert_eq!(chosen(""), [""; 0]);
    assert_eq!(
        chosen("{driver: {enabled: 'false', env: []}, nodePools: [{name: a}]}"),
        ["driver.enabled", "nodePools"]
    );
}
