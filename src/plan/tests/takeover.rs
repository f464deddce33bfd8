use lab::Node;
use serde_json::{Value, json};

use super::world::{NAMESPACE, NEW, Stream, World, fleet, merge, text};
use crate::model::keys::{self, upgrade};
use crate::model::{Key, Kind};
use crate::plan::{SETTLE_SECONDS, hand_back};

const PLUGIN: &str = "nvidia-device-plugin-daemonset";
const MPS: &str = "nvidia-device-plugin-mps-control-daemon";
const DRIVER: &str = "nvidia-driver-daemonset";
const JAMMY: &str = "595.91.07-ubuntu22.04";
const JAMMY_NEW: &str = "600.10.01-ubuntu22.04";
/// What goes from a node in its upgrade: the new driver's manager pauses the operands.
const UPGRADE: [&str; 9] = [
    "train",
    "driver",
    "gpu-feature-discovery",
    "nvidia-container-toolkit-daemonset",
    "nvidia-dcgm",
    "nvidia-dcgm-exporter",
    PLUGIN,
    "nvidia-mig-manager",
    "nvidia-operator-validator",
];

/// A fleet that runs jobs as NVIDIA's operator has left it, with or without a default NVIDIADriver.
fn inherited(nodes: &[Node], pooled: bool, extra: Value) -> World {
    inherited_from(|_| {}, nodes, pooled, extra)
}

/// `release` turns a driver's pod template of v26.7.0 into that of another release.
fn inherited_from(release: impl Fn(&mut Value), nodes: &[Node], pooled: bool, extra: Value) -> World {
    let mut spec = json!({"driver": {"useNvidiaDriverCRD": pooled, "upgradePolicy": {"autoUpgrade": true}}});
    merge(&mut spec, &extra);
    let mut world = World::new(nodes, spec);
    if pooled {
        world.put(Kind::NvidiaDriver, "default", json!({"spec": {"default": true}}));
    }
    world.settle();
    for (Key { kind, name }, mut object) in world.objects.clone() {
        lab::as_nvidia_leaves_it(&mut object);
        if kind == Kind::DaemonSet && name.contains("driver") {
            release(&mut object["spec"]["template"]);
        }
        if kind == Kind::Pod { world.remove(kind, &name) } else { world.put(kind, &name, object) }
    }
    // Only the releases that select on the owner label write it.
    let selects_owner =
        |daemon_set: &Value| daemon_set["spec"]["template"]["spec"]["nodeSelector"][keys::DRIVER_OWNER].is_string();
    if !world.all(Kind::DaemonSet).any(selects_owner) {
        for node in world.names(Kind::Node) {
            world.patch(Kind::Node, &node, json!({"metadata": {"labels": {keys::DRIVER_OWNER: null}}}));
        }
    }
    world.hosts.clear();
    (0..6).for_each(|_| world.run_controllers());
    world.restart();
    world.with_workloads()
}

impl World {
    /// Settles, also past the wait before a DaemonSet is pinned.
    fn take_over(&mut self) {
        self.settle();
        self.now += SETTLE_SECONDS;
        self.settle();
    }

    fn templates(&self) -> Vec<Value> {
        self.all(Kind::DaemonSet).map(|daemon_set| daemon_set["spec"]["template"].clone()).collect()
    }

    /// The DaemonSets whose templates are ours.
    fn owned(&self) -> Vec<&str> {
        let is_ours = |daemon_set: &&Value| daemon_set["metadata"]["annotations"][keys::NVIDIA_HASH].is_null();
        self.all(Kind::DaemonSet).filter(is_ours).map(|daemon_set| text(&daemon_set["metadata"]["name"])).collect()
    }

    fn edit(&mut self, spec: Value) {
        self.patch(Kind::ClusterPolicy, "policy", json!({"spec": spec}));
    }

    fn set_driver_version(&mut self, pooled: bool) {
        if pooled {
            self.patch(Kind::NvidiaDriver, "default", json!({"spec": {"version": NEW}}));
        } else {
            self.edit(json!({"driver": {"version": NEW}}));
        }
    }

    fn gone_from(&self, node: &str) -> Vec<&str> {
        self.gone.iter().filter_map(|pod| pod.strip_suffix(node)?.strip_suffix('-')).collect()
    }
}

#[test]
fn the_same_settings_change_no_template_and_then_nothing_is_written() {
    for pooled in [false, true] {
        let mut world = inherited(&fleet(2), pooled, json!({}));
        let before = world.templates();
        world.take_over();
        assert_eq!((world.templates(), world.gone.len(), world.ever_cordoned.len()), (before, 0, 0));
        world.assert_says(&[r#""state":"ready""#, r#""desired":2,"name":"driver"#]);
        let notices = world.status().notices;
        assert!(notices.len() == usize::from(pooled) && notices.iter().all(|text| text.contains("loses its driver")));
        world.restart();
        assert_eq!(world.reconcile(), []);
    }
}

#[test]
fn a_change_takes_only_the_templates_that_depend_on_it_whether_pending_or_later() {
    let plugin_and_mps = vec![PLUGIN, "nvidia-device-plugin-mps-control-daemon"];
    for (change, owned) in [
        (json!({"devicePlugin": {"version": "v9"}}), plugin_and_mps.clone()),
        (json!({"devicePlugin": {"env": null}}), vec![PLUGIN]),
        (json!({"devicePlugin": {"args": ["--verbose"]}}), vec![PLUGIN]),
        (json!({"devicePlugin": {"resources": {"limits": {"cpu": "2"}}}}), plugin_and_mps),
        (json!({"validator": {"args": ["sleep 9"]}}), vec!["nvidia-operator-validator"]),
        (json!({"toolkit": {"imagePullSecrets": ["mirror"]}}), vec!["nvidia-container-toolkit-daemonset"]),
        (json!({"daemonsets": {"labels": {"app.kubernetes.io/part-of": "platform"}}}), vec![]),
        (json!({"dcgmExporter": {"hostPID": true}}), vec!["nvidia-dcgm-exporter"]),
        (json!({"driver": {"startupProbe": {"periodSeconds": 7}}}), vec![DRIVER]),
        (json!({"daemonsets": {"updateStrategy": "OnDelete", "labels": {"helm.sh/chart": "2"}}}), vec![]),
    ] {
        for is_pending in [true, false] {
            let mut world =
                inherited(&fleet(1), false, json!({"devicePlugin": {"env": [{"name": "A", "value": "1"}]}}));
            if !is_pending {
                world.take_over();
            }
            world.edit(change.clone());
            world.take_over();
            assert_eq!(world.owned(), owned, "{change}");
            assert_eq!(world.ever_cordoned.len(), 0);
        }
    }
}

#[test]
fn a_setting_that_nvidias_operator_ignored_is_named_and_waits_for_a_change() {
    let mut world = inherited(&fleet(1), false, json!({}));
    world.edit(json!({"devicePlugin": {"mps": {"root": "/mps"}}}));
    world.take_over();
    assert_eq!(world.gone, [""; 0]);
    world.assert_says(&["keeps the pod template", "env[MPS_ROOT]", "remove its annotation"]);
    world.change(json!({"devicePlugin": {"mps": {"root": "/elsewhere"}}}));
    assert_eq!((world.owned().len(), world.status().notices.len()), (2, 0));
}

#[test]
fn removing_nvidias_hash_ends_an_adoption_and_replaces_no_driver() {
    let mut world = inherited(&fleet(1), false, json!({}));
    world.take_over();
    for name in [PLUGIN, DRIVER] {
        world.patch(Kind::DaemonSet, name, json!({"metadata": {"annotations": {keys::NVIDIA_HASH: null}}}));
    }
    world.take_over();
    assert_eq!(world.gone_from("gpu-0"), [PLUGIN]);
    assert!(
        world.get(Kind::DaemonSet, DRIVER)["spec"]["template"]["metadata"]["annotations"][keys::TEMPLATE].is_string()
    );
}

#[test]
fn a_component_that_is_disabled_in_the_same_step_goes_and_unknown_objects_stay() {
    let mut world = inherited(&fleet(1), false, json!({}));
    let owners = world.get(Kind::DaemonSet, PLUGIN)["metadata"]["ownerReferences"].clone();
    world.put(Kind::ServiceAccount, "nvidia-kata-manager", json!({"metadata": {"ownerReferences": owners}}));
    world.edit(json!({"dcgmExporter": {"enabled": false}}));
    world.take_over();
    assert!(!world.objects.keys().any(|key| key.name.contains("dcgm-exporter")));
    assert!(world.get(Kind::ServiceAccount, "nvidia-kata-manager").is_object());
}

#[test]
fn a_pending_driver_version_waits_for_the_labels_to_settle_and_then_evicts_first() {
    for pooled in [false, true] {
        let mut world = inherited(&fleet(2), pooled, json!({}));
        world.set_driver_version(pooled);
        world.settle();
        assert_eq!((world.owned().len(), world.ever_cordoned.len()), (0, 0));
        assert_eq!(world.plan().wake_at, Some(world.now + SETTLE_SECONDS));
        world.take_over();
        assert_eq!(world.drivers(), [JAMMY_NEW; 2]);
        assert_eq!(world.gone, ["gpu-0", "gpu-1"].map(|node| UPGRADE.map(|pod| format!("{pod}-{node}"))).concat());
    }
}

#[test]
fn a_daemon_set_is_not_pinned_while_one_of_its_nodes_refuses_the_label() {
    let mut world = inherited(&fleet(2), false, json!({}));
    world.refused.insert(Key::new(Kind::Node, "gpu-1"));
    world.set_driver_version(false);
    world.take_over();
    assert_eq!((world.owned().len(), world.gone.len()), (0, 0));
    world.assert_says(&["Node gpu-1: denied by a webhook"]);
}

#[test]
fn an_upgrade_that_is_under_way_is_resumed_with_the_adopted_template() {
    let mut world = inherited(&fleet(2), false, json!({"driver": {"version": NEW}}));
    for (node, state) in [("gpu-0", "upgrade-required"), ("gpu-1", "pod-deletion-required")] {
        let path = format!("{NAMESPACE}/{DRIVER}-{node}");
        let old = world.get(Kind::Pod, &path).to_string().replace(NEW, "1").replace("DRIVER_CONFIG_DIGEST", "OLD");
        world.put(Kind::Pod, &path, serde_json::from_str(&old).unwrap());
        let cordon = (node == "gpu-1").then_some(true);
        world.patch(
            Kind::Node,
            node,
            json!({"metadata": {"labels": {upgrade::STATE: state}}, "spec": {"unschedulable": cordon}}),
        );
    }
    world.settle();
    assert_eq!(world.gone, ["gpu-1", "gpu-0"].map(|node| UPGRADE.map(|pod| format!("{pod}-{node}"))).concat());
    assert_eq!((world.drivers(), world.cordoned().len(), world.owned().len()), (vec![JAMMY_NEW; 2], 0, 0));
}

#[test]
fn a_new_node_gets_its_own_image_and_the_others_keep_their_drivers() {
    for pooled in [false, true] {
        let mut world = inherited(&fleet(1), pooled, json!({}));
        world.take_over();
        world.add_node(&Node::gpu("jammy"));
        world.take_over();
        assert_eq!((world.drivers(), world.owned().len()), (vec![JAMMY; 2], 0));
        world.add_node(&Node::gpu("noble").os("ubuntu", "24.04"));
        world.take_over();
        assert_eq!(world.drivers(), [JAMMY, JAMMY, "595.91.07-ubuntu24.04"]);
        assert_eq!(world.gone_from("gpu-0").len() + world.gone_from("jammy").len(), 0);
    }
}

#[test]
fn leaving_an_adopted_daemon_set_goes_through_an_upgrade() {
    type Leave = fn(&mut World);
    let ways: [(bool, Leave, &str); 4] = [
        (false, |world| world.edit(json!({"driver": {"enabled": false}})), ""),
        (
            false,
            |world| world.edit(json!({"driver": {"usePrecompiled": true, "version": "580"}})),
            "580-5.15.0-119-generic-ubuntu22.04",
        ),
        (true, |world| world.edit(json!({"driver": {"useNvidiaDriverCRD": false}})), JAMMY),
        (true, |world| world.put(Kind::NvidiaDriver, "all", json!({"spec": {"version": NEW}})), JAMMY_NEW),
    ];
    for (pooled, leave, tag) in ways {
        for is_pending in [true, false] {
            let mut world = inherited(&fleet(1), pooled, json!({}));
            let old = world.driver_pod("gpu-0").unwrap()["metadata"]["ownerReferences"][0]["name"].clone();
            if !is_pending {
                world.take_over();
            }
            leave(&mut world);
            world.take_over();
            // Without a successor, the operands must go before the driver.
            let order =
                if tag.is_empty() { [&UPGRADE[..1], &UPGRADE[2..], &UPGRADE[1..2]].concat() } else { UPGRADE.into() };
            assert_eq!((world.drivers(), world.gone_from("gpu-0")), (vec![tag], order));
            assert_eq!((world.get(Kind::DaemonSet, text(&old)), world.cordoned().len()), (&Value::Null, 0));
        }
    }
}

#[test]
fn a_deleted_pool_keeps_its_drivers_and_their_account_until_its_nodes_have_moved() {
    for is_adoptable in [true, false] {
        let mut world = inherited(&fleet(1), true, json!({}));
        if !is_adoptable {
            world.patch(Kind::NvidiaDriver, "default", json!({"spec": {"repoConfig": {"name": "missing"}}}));
        }
        world.take_over();
        world.protected = true;
        world.remove(Kind::NvidiaDriver, "default");
        world.take_over();
        assert_eq!(world.drivers(), [JAMMY]);
        assert!(!is_adoptable || world.get(Kind::ServiceAccount, "nvidia-gpu-driver-default-ubuntu22.04").is_object());
    }
}

#[test]
fn an_edit_to_a_config_map_rolls_an_adopted_operand_too() {
    let mut world = inherited(&fleet(1), false, json!({}));
    world.put(Kind::ConfigMap, "metrics", json!({"data": {"metrics": "DCGM_A, gauge, A"}}));
    let variable = json!({"name": "DCGM_EXPORTER_CONFIGMAP_DATA", "value": format!("{NAMESPACE}:metrics")});
    world.change(json!({"dcgmExporter": {"env": [variable]}}));
    let mut theirs = world.get(Kind::DaemonSet, "nvidia-dcgm-exporter").clone();
    theirs["kind"] = json!("DaemonSet");
    lab::as_nvidia_leaves_it(&mut theirs);
    world.put(Kind::DaemonSet, "nvidia-dcgm-exporter", theirs);
    world.take_over();
    assert_eq!(world.owned(), [""; 0]);
    world.patch(Kind::ConfigMap, "metrics", json!({"data": {"metrics": "DCGM_B, gauge, B"}}));
    world.settle();
    assert_eq!(world.owned(), ["nvidia-dcgm-exporter"]);
}

#[test]
fn lost_discovery_labels_at_the_takeover_remove_nothing() {
    let mut world = inherited(&fleet(1), false, json!({}));
    world.relabel("gpu-0", json!({keys::NFD_OS: null}));
    world.take_over();
    world.relabel("gpu-0", json!({keys::NFD_OS: "ubuntu"}));
    world.take_over();
    assert_eq!((world.gone.len(), world.ever_cordoned.len(), world.owned().len()), (0, 0, 0));
    world.assert_says(&[r#""state":"ready""#]);
}

/// Turns a driver's template into that of an unknown release, with this digest or none, and with no owner label.
fn another_release(digest: Option<&'static str>) -> impl Fn(&mut Value) {
    move |template| {
        merge(&mut template["metadata"]["labels"], &json!({"helm.sh/chart": "gpu-operator-v99", "novel": "yes"}));
        let spec = &mut template["spec"];
        spec["nodeSelector"].as_object_mut().unwrap().remove(keys::DRIVER_OWNER);
        spec["initContainers"][0]["image"] = json!("nvcr.io/nvidia/cloud-native/k8s-driver-manager:v9");
        for list in ["initContainers", "containers"] {
            let env = spec[list][0]["env"].as_array_mut().unwrap();
            env.retain(|variable| variable["name"] != "DRIVER_CONFIG_DIGEST");
            env.push(json!({"name": "NOVEL", "value": "yes"}));
            env.extend(digest.map(|digest| json!({"name": "DRIVER_CONFIG_DIGEST", "value": digest})));
        }
        spec["initContainers"].as_array_mut().unwrap().push(json!({"name": "novel-wait", "image": "wait:1"}));
    }
}

fn from_each_release(check: impl Fn(World, bool)) {
    for (digest, pooled) in [(Some("12345"), false), (Some("12345"), true), (None, false), (None, true)] {
        check(inherited_from(another_release(digest), &fleet(2), pooled, json!({})), pooled);
    }
}

#[test]
fn the_same_driver_from_another_release_keeps_running_until_it_is_changed() {
    from_each_release(|mut world, pooled| {
        world.take_over();
        world.restart();
        assert_eq!(world.reconcile(), []);
        assert_eq!((world.gone.len(), world.ever_cordoned.len(), world.owned().len()), (0, 0, 1));
        world.assert_says(&[r#""state":"ready""#]);

        world.set_driver_version(pooled);
        world.settle();
        assert_eq!(world.drivers(), [JAMMY_NEW; 2]);
        assert_eq!(world.gone_from("gpu-0"), UPGRADE);
    });
}

#[test]
fn a_pool_selects_on_its_owner_label_only_once_all_its_nodes_have_had_that_for_a_while() {
    let mut world = inherited_from(another_release(None), &fleet(2), true, json!({}));
    let is_selected_on = |world: &World| world.templates().iter().any(|it| it.to_string().contains(keys::DRIVER_OWNER));
    world.refused.insert(Key::new(Kind::Node, "gpu-1"));
    world.take_over();
    assert!(!is_selected_on(&world));
    world.refused.clear();
    world.restart();
    world.settle();
    assert!(!is_selected_on(&world));
    world.take_over();
    assert!(is_selected_on(&world));
    assert_eq!((world.gone.len(), world.ever_cordoned.len()), (0, 0));
}

#[test]
fn a_change_that_comes_with_the_switch_from_another_release_is_an_upgrade() {
    let env = json!({"env": [{"name": "A", "value": "1"}]});
    for change in [json!({"version": NEW}), env, json!({"args": ["init", "-a"]}), json!({"rdma": {"enabled": true}})] {
        from_each_release(|mut world, pooled| {
            match pooled {
                true => world.patch(Kind::NvidiaDriver, "default", json!({"spec": change})),
                false => world.edit(json!({"driver": change})),
            }
            world.take_over();
            assert_eq!(world.gone_from("gpu-1").first(), Some(&"train"), "{change}");
        });
    }
}

#[test]
fn taking_a_change_back_spares_the_drivers_of_another_release() {
    let as_in_the_chart = json!({"driver": {"manager": {"version": "v0.12.0"}}});
    let mut world = inherited_from(another_release(Some("12345")), &fleet(2), false, as_in_the_chart);
    world.take_over();
    world.edit(json!({"driver": {"version": NEW, "upgradePolicy": {"paused": true}}}));
    world.settle();
    world.edit(json!({"driver": {"version": null, "upgradePolicy": {"paused": false}}}));
    world.settle();
    assert_eq!((world.gone.len(), world.ever_cordoned.len()), (0, 0));
}

#[test]
fn the_charts_default_version_replaces_no_driver_of_nvidias_operator_until_someone_says_so() {
    for (pooled, is_meant) in [(false, false), (false, true), (true, false), (true, true)] {
        let older = |template: &mut Value| {
            another_release(Some("12345"))(template);
            template["spec"]["containers"][0]["image"] = json!("nvcr.io/nvidia/driver:580.1.2-ubuntu22.04");
        };
        let mut world = inherited_from(older, &fleet(2), pooled, json!({}));
        let set_version = |world: &mut World, version| match pooled {
            true => world.patch(Kind::NvidiaDriver, "default", json!({"spec": {"version": version}})),
            false => world.edit(json!({"driver": {"version": version}})),
        };
        set_version(&mut world, "595.91.07");
        let (kind, name) = if pooled { (Kind::NvidiaDriver, "default") } else { (Kind::ClusterPolicy, "policy") };
        let field = if pooled { "spec.version" } else { "spec.driver.version" };
        world.patch(kind, name, json!({"metadata": super::default_versions::defaulted(json!({field: "595.91.07"}))}));
        world.take_over();
        world.assert_status(kind, name, &["version: 595.91.07 is the chart's default", r#"set \"580.1.2\""#]);
        assert_eq!((world.gone.len(), world.ever_cordoned.len()), (0, 0));

        if is_meant {
            world.patch(kind, name, json!({"metadata": {"annotations": {keys::DEFAULT_VERSIONS: null}}}));
            world.take_over();
            assert_eq!(world.drivers(), [JAMMY; 2]);
            assert_eq!(world.gone_from("gpu-0"), UPGRADE);
        } else {
            set_version(&mut world, "580.1.2");
            world.take_over();
            assert_eq!((world.gone.len(), world.ever_cordoned.len()), (0, 0));
            assert_eq!(world.status_of(kind, name).rollouts, []);
        }
        world.assert_status(kind, name, &[r#""state":"ready""#]);
    }
}

#[test]
fn fields_that_nvidias_operator_ignored_stay_off_until_they_are_changed() {
    let mut world = inherited(&fleet(1), true, json!({"gfd": {"env": [{"name": "A"}]}}));
    let from_pod = json!({"name": "A", "valueFrom": {"fieldRef": {"fieldPath": "metadata.uid"}}});
    world.edit(json!({"devicePlugin": {"tolerations": [{"key": "slumber"}]}, "gfd": {"env": [from_pod]}}));
    world.patch(Kind::NvidiaDriver, "default", json!({"spec": {"livenessProbe": {"periodSeconds": 7}}}));
    world.catch_up();
    let forecast = crate::preview::forecast(&world.snapshot, &world.settings, world.now);
    assert_eq!(forecast.objects[&Key::new(Kind::DaemonSet, PLUGIN)], crate::preview::Effect::Amended);
    world.take_over();
    assert_eq!((world.gone.len(), world.owned().len()), (0, 0));
    world.assert_says(&[
        r#""state":"ready""#,
        "spec.devicePlugin.tolerations has no",
        "spec.gfd.env[].valueFrom has no",
    ]);
    world.assert_status(Kind::NvidiaDriver, "default", &["spec.livenessProbe has no effect"]);

    world.change(
        json!({"devicePlugin": {"tolerations": [{"key": "awake"}]}, "dcgm": {"tolerations": [{"key": "new"}]}}),
    );
    assert_eq!(world.owned(), ["nvidia-dcgm", PLUGIN, MPS]);
    world.patch(Kind::ClusterPolicy, "policy", json!({"metadata": {"annotations": {keys::DORMANT_FIELDS: null}}}));
    world.settle();
    assert_eq!(world.owned(), ["gpu-feature-discovery", "nvidia-dcgm", PLUGIN, MPS]);
}

#[test]
fn an_operand_of_a_later_release_is_not_downgraded_and_one_of_an_earlier_release_is_upgraded() {
    let running = json!({"devicePlugin": {"version": "v0.100.1"}, "gfd": {"version": "v0.9.0"}});
    let mut world = inherited(&fleet(1), false, running);
    world.edit(json!({"devicePlugin": {"version": null}, "gfd": {"version": null}}));
    world.take_over();
    assert_eq!(world.gone_from("gpu-0"), ["gpu-feature-discovery"]);
    world.assert_says(&["the version of the image k8s-device-plugin", r#"set \"v0.100.1\" in your values"#]);
    world.change(json!({"devicePlugin": {"version": "v0.100.1"}}));
    world.assert_says(&[r#""state":"ready""#]);
    assert_eq!(world.owned(), ["gpu-feature-discovery"]);
    world.change(json!({"devicePlugin": {"version": "v0.99.0"}}));
    assert_eq!(world.owned(), ["gpu-feature-discovery", PLUGIN, MPS]);
}

#[test]
fn a_line_end_that_the_chart_adds_to_the_exporters_metrics_restarts_nothing() {
    let mut world = World::new(&fleet(1), json!({"dcgmExporter": {"config": {"name": "metrics"}}}));
    for (text, restarts) in [("DCGM_A, gauge, A", 0), ("DCGM_A, gauge, A\n", 0), ("DCGM_B, gauge, B\n", 1)] {
        world.put(Kind::ConfigMap, "metrics", json!({"data": {"dcgm-metrics.csv": text}}));
        world.settle();
        assert_eq!(world.gone.len(), restarts, "{text:?}");
    }
}

#[test]
fn a_hand_back_is_refused_while_nvidias_operator_would_take_something_from_under_a_job() {
    let obstacles = |world: &mut World| {
        let verdicts = world.plan().verdicts;
        world.relist(Stream::Jobs);
        hand_back::obstacles(&world.snapshot, &verdicts).join("\n")
    };
    let mut world = World::with_driver(&fleet(1), json!({})).with_workloads();
    assert_eq!(obstacles(&mut world), "");
    world.add_node(&Node::gpu("other").label(keys::NFD_OS_VERSION, "24.04"));
    world.settle();
    assert_eq!(obstacles(&mut world), "");
    world.add_workload("train", "other", 1);
    let said = obstacles(&mut world);
    assert!(said.contains("has no place for the pod") && said.ends_with("drain other"), "{said}");
    world.change(json!({"driver": {"version": NEW, "upgradePolicy": {"paused": true}}}));
    assert!(obstacles(&mut world).contains("has an unfinished rollout"));
}
