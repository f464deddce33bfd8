use lab::Node;
use serde_json::{Value, json};

use super::world::{NEW, READY, World, fleet, text};
use crate::model::Kind;
use crate::model::keys::{self, deploy, upgrade};

const TOOLKIT: &str = "nvidia-container-toolkit-daemonset";

impl World {
    fn pod_spec(&self, daemon_set: &str) -> &Value {
        &self.get(Kind::DaemonSet, daemon_set)["spec"]["template"]["spec"]
    }

    fn write_config(&mut self, name: &str, data: Value) {
        self.patch(Kind::ConfigMap, name, json!({"data": data}));
        self.settle();
    }
}

#[test]
fn the_gate_opens_only_after_the_validator_the_layout_and_the_gpus_and_lifts_no_other_taint() {
    let mut world =
        World::new(&fleet(1), json!({"readinessGate": {"taintKey": "starting"}, "migManager": {"config": {}}}));
    let other = json!({"key": "nvidia.com/gpu", "effect": "NoSchedule", "timeAdded": "2026-01-01T00:00:00Z"});
    let fresh = json!({
        "metadata": {"labels": {keys::GPU_PRODUCT: null, keys::MIG_CAPABLE: null}},
        "spec": {"taints": [{"key": "starting", "effect": "NoSchedule"}, other]},
        "status": {"allocatable": null},
    });
    world.patch(Kind::Node, "gpu-0", fresh);
    let operands = ["nvidia-operator-validator", "nvidia-mig-manager", "nvidia-device-plugin-daemonset"];
    world.stuck.extend(operands.map(String::from));
    world.settle();
    world.assert_says(&["GateClosed", "the taint starting stays until the validator has passed"]);
    world.stuck.remove(operands[0]);
    world.settle();
    world.assert_says(&["until GPU feature discovery has labelled the node"]);
    world.relabel("gpu-0", json!({keys::GPU_PRODUCT: "H100"}));
    world.assert_says(&["until the MIG layout is applied"]);
    world.stuck.remove(operands[1]);
    world.settle();
    world.assert_says(&["until the node offers GPUs"]);
    world.patch(
        Kind::Node,
        "gpu-0",
        json!({"status": {"capacity": {"nvidia.com/gpu": null, "nvidia.com/mig-1g.10gb": "7"}}}),
    );
    world.stuck.clear();
    world.settle();
    assert_eq!(world.get(Kind::Node, "gpu-0")["spec"]["taints"], json!([other]));
    world.assert_says(&[READY]);
}

#[test]
fn each_distribution_gets_its_socket_from_the_node_or_the_preset_and_explicit_settings_win() {
    let explicit = json!({"env": [{"name": "CONTAINERD_SOCKET", "value": "/mine/c.sock"}]});
    let k3s = json!({"status": {"nodeInfo": {"containerRuntimeVersion": "containerd://2.0.5-k3s1"}}});
    for (node, toolkit, socket, shown) in [
        (&k3s, json!({}), "/run/k3s/containerd", "k3s"),
        (&json!({"status": {"nodeInfo": {"kubeletVersion": "v1.34.1+k0s"}}}), json!({}), "/run/k0s", "k0s"),
        (
            &json!({"metadata": {"labels": {"microk8s.io/cluster": "true"}}}),
            json!({}),
            "/var/snap/microk8s/common/run",
            "microk8s",
        ),
        (
            &json!({"status": {"nodeInfo": {"kubeletVersion": "v1.34.1+k3s1"}}}),
            json!({}),
            "/run/containerd",
            "containerd",
        ),
        (&json!({}), json!({"distribution": "rke2"}), "/run/k3s/containerd", "k3s"),
        (&k3s, explicit, "/mine", "containerd"),
    ] {
        let mut world = World::new(&fleet(1), json!({"toolkit": toolkit}));
        world.patch(Kind::Node, "gpu-0", node.clone());
        world.settle();
        let volumes = world.pod_spec(TOOLKIT)["volumes"].as_array().unwrap();
        assert_eq!(
            volumes.iter().find(|volume| volume["name"] == "runtime-socket").unwrap()["hostPath"]["path"],
            socket
        );
        world.assert_says(&[READY, &format!(r#""runtime":"{shown}""#)]);
    }
}

#[test]
fn a_paused_toolkit_of_another_runtime_stays_paused_and_keeps_its_daemon_set() {
    let mut world = World::new(&fleet(2), json!({"cdi": {"enabled": false}}));
    world.patch(Kind::Node, "gpu-1", json!({"status": {"nodeInfo": {"containerRuntimeVersion": "cri-o://1.33"}}}));
    world.settle();
    assert_eq!(world.label("gpu-1", deploy::TOOLKIT), Some("crio"));
    world.relabel("gpu-1", json!({deploy::TOOLKIT: "crio_paused-for-driver-upgrade"}));
    assert_eq!(world.gone, [format!("{TOOLKIT}-crio-gpu-1")]);
    // The operands ask for a RuntimeClass, which CRI-O's hooks would not give them.
    assert!(world.pod_spec(&format!("{TOOLKIT}-crio")).to_string().contains(r#""CRIO_CONFIG_MODE","value":"config""#));
}

#[test]
fn an_edit_to_a_config_map_rolls_only_the_operands_that_read_it() {
    let plugin = json!({"config": {"name": "sharing", "default": "shared"}});
    let spec = json!({"devicePlugin": plugin, "dcgmExporter": {"config": {"name": "metrics"}}});
    let mut world = World::new(&[Node::gpu("n").label(keys::MPS_CAPABLE, "true")], spec);
    let sharing =
        |how: &str, replicas: u8| format!("sharing: {{{how}: {{resources: [{{name: gpu, replicas: {replicas}}}]}}}}");
    world.write_config("metrics", json!({"dcgm-metrics.csv": "DCGM_A, gauge, A"}));
    world.write_config("sharing", json!({"sliced": sharing("timeSlicing", 2), "shared": sharing("mps", 2)}));
    let readers =
        ["gpu-feature-discovery-n", "nvidia-device-plugin-daemonset-n", "nvidia-device-plugin-mps-control-daemon-n"];
    for (name, edit, rolled) in [
        ("metrics", json!({"dcgm-metrics.csv": "DCGM_B, gauge, B"}), &["nvidia-dcgm-exporter-n"][..]),
        ("sharing", json!({"sliced": sharing("timeSlicing", 4)}), &[]),
        ("sharing", json!({"shared": sharing("mps", 4)}), &readers),
    ] {
        world.write_config(name, edit);
        world.pass_time(1);
        world.gone.sort();
        assert_eq!(std::mem::take(&mut world.gone), rolled);
    }
}

#[test]
fn an_edit_that_the_driver_reads_is_pending_until_a_node_is_asked_to_take_it() {
    for edit in [json!({"site.crt": "new"}), json!({"other.crt": "added"})] {
        let mut world = World::with_driver(&fleet(2), json!({"certConfig": {"name": "certs"}})).with_workloads();
        world.write_config("certs", json!({"site.crt": "old"}));
        assert_eq!(world.status().notices, [""; 0]);
        world.gone.clear();
        world.write_config("certs", edit.clone());
        world.now += 60;
        world.restart();
        world.settle();
        world.assert_says(&[READY, "an edit to ConfigMap certs is pending on 2 of the nodes"]);
        assert_eq!(world.ever_cordoned.len(), 0);

        world.patch(Kind::Node, "gpu-0", json!({"metadata": {"annotations": {upgrade::REQUESTED: "true"}}}));
        world.settle();
        assert_eq!(world.gone, ["train-gpu-0", "driver-gpu-0", "nvidia-operator-validator-gpu-0"]);
        assert!(
            world.driver_pod("gpu-0").unwrap().to_string().contains(edit.as_object().unwrap().keys().next().unwrap())
        );
        world.assert_says(&["pending on 1 of the nodes, such as gpu-1"]);
        world.change(json!({"driver": {"version": NEW}}));
        assert_eq!((world.ever_cordoned.len(), world.status().notices.len()), (2, 0));
    }
}

#[test]
fn the_mirror_and_its_secrets_reach_every_image() {
    let spec = json!({
        "registry": {"mirror": "m.example:5000/gpu/", "imagePullSecrets": ["pull"]},
        "gds": {"enabled": true}, "gfd": {"repository": "m.example:5000/gpu/own"}, "dcgm": {"image": "dcgm:1"},
    });
    let world = World::new(&fleet(1), spec).settled();
    for daemon_set in world.all(Kind::DaemonSet) {
        assert!(!daemon_set.to_string().contains("nvcr.io"), "{daemon_set}");
        assert_eq!(daemon_set["spec"]["template"]["spec"]["imagePullSecrets"], json!([{"name": "pull"}]));
    }
    let image = |name| text(&world.pod_spec(name)["containers"][0]["image"]);
    assert_eq!(
        ["nvidia-driver-daemonset", "gpu-feature-discovery", "nvidia-dcgm"].map(image),
        [
            "m.example:5000/gpu/nvidia/driver:595.91.07-ubuntu22.04",
            "m.example:5000/gpu/own/k8s-device-plugin:v0.20.0",
            "m.example:5000/gpu/dcgm:1"
        ]
    );
}

#[test]
fn each_component_takes_its_own_tolerations_volumes_and_variables() {
    let own = json!({
        "enabled": true,
        "tolerations": [{"key": "own-taint"}],
        "extraVolumes": [{"name": "own-volume", "emptyDir": {}}],
        "extraVolumeMounts": [{"name": "own-volume", "mountPath": "/own-path"}],
        "env": [{"name": "OWN", "valueFrom": {"secretKeyRef": {"name": "own-secret", "key": "k"}}}],
    });
    for block in [
        "driver",
        "toolkit",
        "devicePlugin",
        "gfd",
        "dcgm",
        "dcgmExporter",
        "migManager",
        "nodeStatusExporter",
        "validator",
    ] {
        let world = World::new(&fleet(1), json!({block: own})).settled();
        let pods = world.all(Kind::DaemonSet).map(|daemon_set| daemon_set["spec"].to_string());
        let touched: Vec<_> = pods.filter(|pod| pod.contains("own-")).collect();
        assert_eq!(touched.len(), if block == "devicePlugin" { 2 } else { 1 }, "{block}");
        for word in
            ["own-taint", "nvidia.com/gpu\"", r#"{"emptyDir":{},"name":"own-volume"}"#, "/own-path", "own-secret"]
        {
            assert!(touched[0].contains(word), "{block} lacks {word}");
        }
    }
}

#[test]
fn a_node_that_an_affinity_leaves_out_is_not_waited_for() {
    let term =
        json!({"matchExpressions": [{"key": "kubernetes.io/hostname", "operator": "NotIn", "values": ["gpu-0"]}]});
    let affinity =
        json!({"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [term]}}});
    let mut world = World::with_driver(&fleet(1), json!({}));
    world.stuck.insert("nvidia-operator-validator".into());
    world.change(json!({"validator": {"affinity": affinity}, "driver": {"version": NEW}}));
    assert_eq!(world.pod_spec("nvidia-operator-validator")["affinity"], affinity);
    world.assert_says(&[READY, r#""desired":0,"name":"validator""#]);
}

#[test]
fn a_bad_pod_setting_names_its_field_and_restarts_nothing() {
    let mount = json!([{"name": "host-sys", "mountPath": "/x"}]);
    for (gfd, says) in [
        (json!({"affinity": {"nodeAfinity": {}}}), "spec.gfd.affinity: Kubernetes has no field"),
        (json!({"extraVolumes": [{"name": "v", "emptyDir": {}}]}), "spec.gfd.extraVolumes[0]: nothing mounts"),
        (json!({"extraVolumes": [{"name": "host-sys"}], "extraVolumeMounts": mount}), "choose another name"),
        (json!({"extraVolumeMounts": mount}), "spec.gfd.extraVolumeMounts[0]: there is no volume"),
        (json!({"env": [{"name": "A", "valueFrom": {"secretKeyRef": "s"}}]}), "env[A].valueFrom: secretKeyRef"),
        (json!({"env": [{"name": "A", "value": "1", "valueFrom": {}}]}), "has a value too"),
    ] {
        let mut world = World::new(&fleet(1), json!({})).settled();
        world.change(json!({"gfd": gfd}));
        world.assert_says(&["InvalidSetting", says]);
        assert_eq!(world.gone, [""; 0]);
    }
}
