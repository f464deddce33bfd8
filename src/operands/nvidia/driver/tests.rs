//! The digests here are what NVIDIA's GPU Operator v26.7.0 computed for the same settings.

use serde_json::{Value, json};

use super::*;
use crate::api::{ClusterPolicySpec, NvidiaDriverSpec};
use crate::operands::Settings;

const UID: &str = "bfac7359-6033-45ce-88d6-53db0078526e";
const KERNEL: &str = "5.15.0-119-generic";

fn render(policy: &ClusterPolicySpec, config: &DriverConfig, platform: &str) -> Result<Driver, Unbuildable> {
    let entries = |name: &str| {
        let entries: &[&str] = match name {
            "repos" => &["mirror.list"],
            "certs" => &["site.crt"],
            _ => &["nvidia-uvm.conf", "nvidia.conf"],
        };
        Some(entries.iter().map(|entry| (*entry).to_owned()).collect())
    };
    let stack = Stack { policy, settings: &Settings::default(), setup: Default::default(), openshift: None };
    build(
        &stack,
        &Request {
            variant: &config.variant(&Platform::parse(platform).unwrap()),
            shares_selector: None,
            config,
            platform: &Platform::parse(platform).unwrap(),
            name: "driver",
            entries: &entries,
            runtime: stack.setup.runtime,
            toolkit: None,
            manager_image: None,
            digest: None,
        },
    )
}

fn from_policy(spec: Value, platform: &str) -> Result<Driver, Unbuildable> {
    let policy = serde_json::from_value(spec).unwrap();
    render(&policy, &DriverConfig::of_policy(&policy), platform)
}

fn from_resource(spec: Value, platform: &str) -> Driver {
    let policy = serde_json::from_value(json!({"hostPaths": {"rootFS": "/"}})).unwrap();
    render(&policy, &DriverConfig::of_resource("pool", UID, &serde_json::from_value(spec).unwrap()), platform).unwrap()
}

#[test]
fn a_policys_digest_equals_nvidias() {
    let env = |name: &str| json!([{"name": name, "value": "1"}, {"name": "AAA"}]);
    let everything = json!({
        "hostPaths": {"rootFS": "/rootfs"},
        "gds": {"enabled": true, "env": env("G")},
        "gdrcopy": {"enabled": true, "env": env("R")},
        "driver": {
            "args": ["--driver"], "env": env("DRIVER"), "manager": {"env": env("M")}, "kernelModuleType": "open",
            "rdma": {"enabled": true, "useHostMofed": true}, "secretEnv": "subscription",
            "repoConfig": {"configMapName": "repos"}, "certConfig": {"name": "certs"}, "kernelModuleConfig": {"name": "modules"},
            "licensingConfig": {"secretName": "licence", "nlsEnabled": true}, "virtualTopology": {"config": "topology"},
        },
    });
    let mut precompiled = json!({"driver": everything["driver"]});
    (precompiled["driver"]["usePrecompiled"], precompiled["driver"]["version"]) = (json!(true), json!("580"));
    for (spec, platform, digest) in [
        (json!({}), "ubuntu/22.04", "3379408550"),
        (json!({}), "rhel/9.4", "2162438889"),
        (everything, "ubuntu/22.04", "1381599841"),
        (precompiled, "sles/15.6/6.4.0-150600.23.7_default.x86_64", "2140100209"),
    ] {
        assert_eq!(from_policy(spec, platform).unwrap().digest, digest, "{platform}");
    }
}

#[test]
fn an_nvidia_drivers_digest_equals_nvidias() {
    let licensed = json!({
        "version": "580", "usePrecompiled": true, "secretEnv": "subscription", "certConfig": {"name": "certs"},
        "licensingConfig": {"name": "repos2"},
    });
    for (spec, platform, digest) in [
        (json!({}), "ubuntu/22.04", "3643376969"),
        (json!({}), "rhel/9.4", "1404498458"),
        (licensed.clone(), "rocky/9.5/5.14.0-503.14.1.el9_5.x86_64", "185981539"),
        (licensed, &format!("sles/15.6/{KERNEL}"), "2740322779"),
    ] {
        assert_eq!(from_resource(spec, platform).digest, digest, "{platform}");
    }
}

#[test]
fn a_pools_names_equal_nvidias() {
    let spec = NvidiaDriverSpec::default();
    let config = DriverConfig::of_resource("pool", UID, &spec);
    let name = |platform: &str| config.daemon_set_names(&Platform::parse(platform).unwrap()).concat();
    assert_eq!(name("ubuntu/20.04"), "nvidia-gpu-driver-ubuntu20.04-67cc6dbb79");
    assert_eq!(name("ubuntu/20.04/5.15.0-70-generic"), "nvidia-gpu-driver-ubuntu20.04-59b779bcc5");
    assert_eq!(name(&format!("{}/1", "x".repeat(60))), format!("nvidia-gpu-driver-{}-67cc6dbb79", "x".repeat(34)));
    assert_eq!(config.account_name(&Platform::new("rocky", "9.5", None)), "nvidia-gpu-driver-pool-rocky9");
}

#[test]
fn liveness_and_readiness_repeat_the_startup_check_only_when_asked_for() {
    let container = |spec| {
        from_resource(spec, "ubuntu/22.04").operand.daemon_set.unwrap().template()["spec"]["containers"][0].take()
    };
    let probed = container(json!({"livenessProbe": {"periodSeconds": 20}, "startupProbe": {"periodSeconds": 5}}));
    assert_eq!(
        (&probed["livenessProbe"]["exec"], &probed["livenessProbe"]["periodSeconds"]),
        (&probed["startupProbe"]["exec"], &json!(20))
    );
    assert!(probed["readinessProbe"].is_null() && container(json!({}))["livenessProbe"].is_null());
}

#[test]
fn a_module_that_is_built_on_the_node_cannot_be_precompiled() {
    let failure = from_policy(
        json!({"gdrcopy": {"enabled": true}, "driver": {"usePrecompiled": true}}),
        &format!("ubuntu/22.04/{KERNEL}"),
    );
    assert!(failure.unwrap_err().to_string().starts_with("spec.gdrcopy: "));
}

#[test]
fn a_config_map_whose_name_no_volume_may_have_is_mounted_all_the_same() {
    let driver = from_resource(json!({"certConfig": {"name": "site.example"}}), "ubuntu/22.04");
    let body = driver.operand.daemon_set.unwrap().manifest().body;
    let volume = body["spec"]["template"]["spec"]["volumes"]
        .as_array()
        .unwrap()
        .iter()
        .find(|volume| volume["configMap"]["name"] == "site.example");
    assert!(!volume.unwrap()["name"].as_str().unwrap().contains('.'));
}

#[test]
fn a_config_map_with_the_name_of_one_of_the_pods_volumes_is_refused() {
    let refusal = from_policy(json!({"driver": {"kernelModuleConfig": {"name": "nv-firmware"}}}), "ubuntu/22.04");
    assert!(refusal.unwrap_err().to_string().contains("has a volume \"nv-firmware\" already"));
}

#[test]
fn the_startup_probe_has_no_delay_unless_a_user_has_timed_it() {
    let defaults =
        json!({"initialDelaySeconds": 60, "periodSeconds": 10, "timeoutSeconds": 60, "failureThreshold": 120});
    let mut patient = defaults.clone();
    patient["failureThreshold"] = json!(240);
    for (timing, expected) in [
        (json!(null), json!([null, 126, "--wait"])),
        (defaults, json!([null, 126, "--wait"])),
        (patient, json!([60, 240, null])),
        (json!({"initialDelaySeconds": 60}), json!([60, 120, null])),
    ] {
        let driver = from_resource(json!({"startupProbe": timing}), "ubuntu/22.04").operand.daemon_set.unwrap();
        let probe = driver.template()["spec"]["containers"][0]["startupProbe"].take();
        assert_eq!(
            json!([probe["initialDelaySeconds"], probe["failureThreshold"], probe["exec"]["command"][2]]),
            expected
        );
    }
}
