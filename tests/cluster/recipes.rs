//! Each scenario of the recipes, and each `helm install` of the playbooks that they replace, from nothing to `ready`.

use lab::{Cluster, Node, Result, wait_for};
use serde_json::{Value, json};

use crate::scene::{POLICY, gpu_operator, program};

fn cluster() -> Result<Cluster> {
    let cluster = Cluster::reused(&[Node::gpu("gpu-0")])?;
    for line in [
        "create secret generic ngc-secret",
        "create configmap ca --from-literal=ca.crt=",
        "create configmap mirrors --from-literal=custom.list=",
        "create configmap licence --from-literal=gridd.conf= --from-literal=client_configuration_token.tok=",
    ] {
        cluster.kubectl(line)?;
    }
    cluster.apply(crate::scene::sample("mig-profiles.yaml")?)?;
    Ok(cluster)
}

/// Installs under a generated name, looks for `effects` in the cluster once it is ready, and uninstalls.
fn install(cluster: &Cluster, flags: &[&str], values: &str, effects: &[&str]) -> Result<()> {
    let chart = lab::repository().join("charts/gpu-operator");
    cluster.run(
        "helm",
        &[&["install", "--generate-name", &chart.to_string_lossy(), "--values=-"], flags].concat(),
        values,
    )?;
    cluster.start_controllers()?;
    let operator = cluster.run_operator(program())?;
    let ready = wait_for("the policy to be ready", || Ok(cluster.api.get(POLICY)?["status"]["state"] == "ready"));
    assert!(ready.is_ok(), "{flags:?} {values}: {}", cluster.api.get(POLICY)?["status"]);
    let found = cluster.kubectl("get daemonsets,deployments,nodes,clusterpolicies -o json")?;
    let found = serde_json::from_str::<Value>(&found)?.to_string();
    for effect in effects {
        let (text, is_wanted) = effect.strip_prefix('!').map_or((*effect, true), |absent| (absent, false));
        assert_eq!(found.contains(text), is_wanted, "{effect} with {flags:?} {values}");
    }
    drop(operator);
    cluster.run("helm", &["uninstall", cluster.run("helm", &["list", "--short"], "")?.trim()], "")?;
    wait_for("the operands to go", || Ok(cluster.kubectl("get daemonsets,pods,leases -o name")?.lines().count() <= 1))?;
    cluster.kubectl("delete leases --all")?;
    assert_eq!(gpu_operator(cluster, "cleanup", "")?.0, 0);
    Ok(())
}

/// Each scenario has its measurements by `type/subtype`, and texts that must then be in the cluster. A text that starts
/// with `!` must be absent.
fn follow(scenarios: &[(Value, &[&str])]) -> Result<()> {
    let cluster = cluster()?;
    for (measured, effects) in scenarios {
        let measurements = measured.as_object().into_iter().flatten().map(|(name, data)| {
            let (kind, subtype) = name.split_once('/').unwrap();
            json!({"type": kind, "subtypes": [{"name": subtype, "data": data}]})
        });
        let (code, values) = gpu_operator(&cluster, "values --recipe -", &measurements.collect::<Value>().to_string())?;
        assert_eq!(code, 0, "{values}");
        install(&cluster, &[], &values, effects)?;
    }
    Ok(())
}

#[test]
fn recipes_for_the_driver_reach_ready() -> Result<()> {
    let registry = json!({"pullSecretName": "ngc-secret", "certConfigMap": "ca", "driverRepoConfig": "mirrors"});
    let vgpu = json!({"enabled": "true", "licenseServer": "nls.example", "licensingConfigMap": "licence", "nlsEnabled": "true"});
    let both = json!({"gdsEnabled": "true", "gdrcopyEnabled": "true"});
    follow(&[
        (
            json!({"K8s/image": {"gpu-driver": "580.82.07"}, "OS/security": {"secureBoot": "false"}}),
            &["580.82.07-ubuntu22.04"],
        ),
        (json!({"K8s/registry": registry}), &[r#"[{"name":"ngc-secret"}]"#, "/ca.crt", "/custom.list"]),
        (json!({"GPU/vgpu": vgpu}), &["client_configuration_token.tok"]),
        (
            json!({"GPU/network": {"rdmaEnabled": "true"}, "GPU/advanced": both}),
            &["nvidia-peermem-ctr", "nvidia-fs-ctr", "!USE_HOST_MOFED"],
        ),
        (json!({"GPU/network": {"rdmaEnabled": "true", "useHostMofed": "true"}}), &["USE_HOST_MOFED"]),
        (json!({"K8s/preinstalled": {"driver": "true"}}), &["!nvidia-driver-ctr", "nvidia-container-toolkit-ctr"]),
        (json!({"K8s/preinstalled": {"toolkit": "true"}}), &["nvidia-driver-ctr", "!nvidia-container-toolkit-ctr"]),
    ])
}

#[test]
fn recipes_for_the_other_components_reach_ready() -> Result<()> {
    let custom = json!({"enabled": "true", "strategy": "mixed", "profile": "x100-80gb-20-20-40", "configMapName": "custom-mig-parted-config"});
    let limits = json!({"operatorCPULimit": "501m", "operatorMemoryLimit": "351Mi", "driverCPULimit": "1000m", "driverMemoryLimit": "3Gi"});
    let affinity = "preferredDuringSchedulingIgnoredDuringExecution:\n- {weight: 77, preference: {matchExpressions: [{key: a, operator: Exists}]}}";
    let scheduling = json!({"priorityClassName": "system-cluster-critical", "tolerations": "- {key: team, operator: Exists}", "nodeAffinity": affinity});
    let updates = json!({"strategy": "RollingUpdate", "maxUnavailable": "7", "autoUpgrade": "true", "maxParallelUpgrades": "4", "drainEnabled": "true"});
    let features =
        json!({"cdiEnabled": "true", "cdiDefault": "false", "nfdEnabled": "true", "nfdNodeFeatureRules": "true"});
    follow(&[
        (
            json!({"GPU/mig": {"enabled": "true", "strategy": "single", "profile": "all-disabled", "configMapName": ""}}),
            &[r#"mig.config":"all-disabled""#],
        ),
        (json!({"GPU/mig": custom}), &[r#"mig.config":"x100-80gb-20-20-40""#, r#""value":"mixed""#]),
        (
            json!({"GPU/confidential-computing": {"enabled": "true", "defaultMode": "devtools", "capableDeviceIDs": "0x2339,0x2331"}}),
            &[r#"{"name":"DEFAULT_CC_MODE","value":"devtools"}"#, r#"deploy.cc-manager":"true""#, "0x2339,0x2331"],
        ),
        (json!({"K8s/features": features}), &["CDI_ENABLED"]),
        (
            json!({"K8s/resources": limits, "K8s/scheduling": scheduling}),
            &["501m", "351Mi", "3Gi", r#""key":"team""#, r#""weight":77"#],
        ),
        (json!({"K8s/update-policy": updates}), &[r#""maxUnavailable":7"#, r#""maxParallelUpgrades":4"#]),
    ])
}

#[test]
fn the_playbooks_commands_reach_ready() -> Result<()> {
    let cluster = cluster()?;
    let commands: [(&str, &[&str]); 5] = [
        ("driver.version=580.82.07", &["580.82.07-ubuntu22.04"]),
        (
            "driver.rdma.enabled=true,driver.version=580.82.07,mig.strategy=mixed,registry.mirror=air.example",
            &["air.example/nvidia/driver:", "nvidia-peermem-ctr", r#""value":"mixed""#],
        ),
        (
            "driver.rdma.enabled=true,driver.version=580.82.07,driver.imagePullSecrets[0]=ngc-secret,gds.enabled=true,driver.useOpenKernelModules=true",
            &["nvidia-fs-ctr", r#"[{"name":"ngc-secret"}]"#],
        ),
        (
            "driver.repository=r.example/vgpu,driver.version=580.82.07-grid,driver.imagePullSecrets[0]=ngc-secret,driver.licensingConfig.configMapName=licence",
            &["r.example/vgpu/driver:580.82.07-grid-ubuntu22.04", "gridd.conf"],
        ),
        ("driver.enabled=false,toolkit.enabled=false", &["!nvidia-driver-ctr", "!nvidia-container-toolkit-ctr"]),
    ];
    commands.iter().try_for_each(|(settings, effects)| install(&cluster, &["--set", settings], "", effects))
}
