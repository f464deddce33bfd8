use lab::Node;
use serde_json::{Value, json};

use super::world::{NAMESPACE, NEW, OLD, World, fleet, text};
use crate::api::State;
use crate::model::Kind;
use crate::model::keys::{self, deploy};

const JAMMY: &str = "595.91.07-ubuntu22.04";
const JAMMY_NEW: &str = "600.10.01-ubuntu22.04";

/// A fleet that runs jobs under a default NVIDIADriver.
fn pooled(nodes: &[Node]) -> World {
    let mut world = World::with_driver(nodes, json!({"useNvidiaDriverCRD": true}));
    world.add_pool("default", json!({"default": true}));
    world.with_workloads()
}

impl World {
    fn add_pool(&mut self, name: &str, spec: Value) {
        self.patch(Kind::NvidiaDriver, name, json!({"spec": spec}));
        self.settle();
    }

    fn error_of(&self, pool: &str) -> (State, String) {
        let status = self.status_of(Kind::NvidiaDriver, pool);
        (status.state, status.conditions[1].reason.clone())
    }

    fn driver_daemon_sets(&self) -> Vec<String> {
        self.names(Kind::DaemonSet).into_iter().filter(|name| name.contains("driver")).collect()
    }
}

#[test]
fn each_node_gets_its_own_image_and_a_new_kind_of_node_changes_nothing_for_the_others() {
    let mut world = World::with_driver(&fleet(1), json!({})).with_workloads();
    let before = world.get(Kind::DaemonSet, "nvidia-driver-daemonset").clone();
    for node in [
        Node::gpu("noble-0").os("ubuntu", "24.04"),
        Node::gpu("noble-1").os("ubuntu", "24.04"),
        Node::gpu("rhel").os("rhel", "9.4"),
    ] {
        world.add_node(&node);
    }
    world.settle();
    assert_eq!(world.drivers(), [JAMMY, "595.91.07-ubuntu24.04", "595.91.07-ubuntu24.04", "595.91.07-rhel9"]);
    assert_eq!(
        world.driver_daemon_sets(),
        ["nvidia-driver-daemonset", "nvidia-driver-daemonset-rhel9", "nvidia-driver-daemonset-ubuntu24.04"]
    );
    assert_eq!(*world.get(Kind::DaemonSet, "nvidia-driver-daemonset"), before);
}

#[test]
fn a_daemon_set_keeps_its_name_when_a_better_one_falls_free() {
    let mut world = World::with_driver(&[Node::gpu("a"), Node::gpu("b").os("ubuntu", "24.04")], json!({}));
    world.remove(Kind::Node, "a");
    world.remove(Kind::Pod, &format!("{NAMESPACE}/nvidia-driver-daemonset-a"));
    world.settle();
    assert_eq!((world.driver_daemon_sets(), world.gone.len()), (vec!["nvidia-driver-daemonset-ubuntu24.04".into()], 0));
}

#[test]
fn a_node_that_cannot_be_served_is_named_and_holds_up_no_other() {
    let nodes = [Node::gpu("blank").os("", ""), Node::gpu("exotic").os("gentoo", "2"), Node::gpu("usual")];
    let mut world = World::new(&nodes, json!({"driver": {"certConfig": {"name": "certs"}}}));
    world.put(Kind::ConfigMap, "certs", json!({"data": {"site.crt": ""}}));
    world.settle();
    assert_eq!(world.drivers(), ["", "", JAMMY]);
    let unserved: Vec<_> = world
        .status()
        .blockers
        .into_iter()
        .filter(|blocker| blocker.reason == "NodeUnsupported")
        .map(|blocker| blocker.node)
        .collect();
    assert_eq!(unserved, ["blank", "exotic"]);
    world.assert_says(&["system-os_release.ID is missing", "spec.driver.certConfig", "gentoo"]);
}

#[test]
fn kernels_that_differ_only_in_architecture_get_a_daemon_set_each() {
    let nodes = ["aarch64", "x86_64"].map(|arch| {
        Node::gpu(&arch[..3]).os("rhel", "9.4").label(keys::NFD_KERNEL, &format!("5.14.0-427.el9_4.{arch}"))
    });
    let world = World::with_driver(&nodes, json!({"usePrecompiled": true, "version": "580"}));
    assert_eq!(world.drivers(), ["580-5.14.0-427.el9_4.aarch64-rhel9", "580-5.14.0-427.el9_4.x86_64-rhel9"]);
    assert!(world.driver_daemon_sets().contains(&"nvidia-driver-daemonset-5.14.0-427.el9.4-rhel9".into()));
}

#[test]
fn a_node_that_boots_into_another_kernel_gets_its_driver_without_waiting_for_the_budget() {
    let mut world = World::with_driver(
        &fleet(1),
        json!({"usePrecompiled": true, "version": "580", "upgradePolicy": {"paused": true}}),
    );
    world.stuck.extend(world.driver_daemon_sets());
    world.relabel("gpu-0", json!({keys::NFD_KERNEL: "6.8.0"}));
    assert_eq!(
        (world.drivers(), world.ever_cordoned.len(), world.status().state),
        (vec!["580-6.8.0-ubuntu22.04"], 0, State::Ready)
    );
}

#[test]
fn precompiled_on_and_off_and_migration_there_and_back_each_evict_first() {
    let mut world = World::with_driver(&fleet(2), json!({}));
    world.add_pool("default", json!({"default": true, "version": NEW}));
    assert_eq!(world.error_of("default"), (State::Disabled, "Reconciled".into()));
    for (driver, tag, owner) in [
        (json!({"usePrecompiled": true}), "595.91.07-5.15.0-119-generic-ubuntu22.04", None),
        (json!({"usePrecompiled": false}), JAMMY, None),
        (json!({"useNvidiaDriverCRD": true}), JAMMY_NEW, Some("default")),
        (json!({"useNvidiaDriverCRD": false, "version": OLD}), JAMMY, None),
    ] {
        world = world.with_workloads();
        world.change(json!({"driver": driver}));
        assert_eq!(
            std::mem::take(&mut world.gone),
            [
                "train-gpu-0",
                "driver-gpu-0",
                "nvidia-operator-validator-gpu-0",
                "train-gpu-1",
                "driver-gpu-1",
                "nvidia-operator-validator-gpu-1"
            ],
            "{driver}"
        );
        assert_eq!((world.drivers(), world.label("gpu-1", keys::DRIVER_OWNER)), (vec![tag, tag], owner));
        assert_eq!((world.driver_daemon_sets().len(), world.status().state), (1, State::Ready));
    }
}

#[test]
fn a_migration_waits_for_its_first_pool() {
    let mut world = World::with_driver(&fleet(1), json!({})).with_workloads();
    world.change(json!({"driver": {"useNvidiaDriverCRD": true}}));
    assert_eq!((world.drivers(), world.gone.len()), (vec![JAMMY], 0));
    assert!(!world.get(Kind::ServiceAccount, "nvidia-driver").is_null());
}

#[test]
fn a_selector_wins_over_the_default_and_a_deleted_pool_hands_its_nodes_back_or_empties_them() {
    let mut world = pooled(&fleet(2));
    world.add_pool("gold", json!({"version": NEW, "nodeSelector": {"tier": "gold"}}));
    world.relabel("gpu-1", json!({"tier": "gold"}));
    assert_eq!((world.drivers(), world.label("gpu-1", keys::DRIVER_OWNER)), (vec![JAMMY, JAMMY_NEW], Some("gold")));
    for (pool, drivers) in [("gold", [JAMMY, JAMMY]), ("default", ["", ""])] {
        world.change(json!({"disruption": {"deletionWaitsForJobs": false}}));
        world = world.with_workloads();
        world.remove(Kind::NvidiaDriver, pool);
        world.settle();
        assert_eq!(world.drivers(), drivers);
        assert!(!world.objects.keys().any(|key| key.name.contains(&format!("driver-{pool}"))));
    }
    assert_eq!((world.label("gpu-0", keys::DRIVER_OWNER), world.cordoned().len()), (None, 0));
}

#[test]
fn a_pools_pods_select_only_on_labels_that_the_operator_writes() {
    let mut world = pooled(&[Node::gpu("n").label("tier", "gold").label("rack", "1")]);
    world.add_pool("gold", json!({"nodeSelector": {"tier": "gold"}}));
    world = world.with_workloads();
    world.gone.clear();
    world.add_pool(
        "gold",
        json!({"nodeSelector": {"tier": null, "rack": "1"}, "labels": {"a": "b"}, "tolerations": [{"key": "k"}]}),
    );
    world.relabel("n", json!({"tier": null}));
    assert_eq!(world.gone, [""; 0]);
    let pod = world.driver_pod("n").unwrap();
    let name = text(&pod["metadata"]["labels"]["app"]);
    assert_eq!(
        pod["spec"]["nodeSelector"],
        json!({deploy::DRIVER: "true", keys::GPU_PRESENT: "true", keys::DRIVER_OWNER: "gold", keys::DRIVER_VARIANT: name})
    );
}

#[test]
fn a_node_stays_in_its_pool_while_the_labels_that_it_was_selected_by_are_being_rediscovered() {
    let mut world = pooled(&fleet(1));
    world.add_pool("default", json!({"version": OLD}));
    world.add_pool("h100", json!({"version": NEW, "nodeSelector": {keys::GPU_PRODUCT: "NVIDIA-H100-80GB-HBM3"}}));
    world.relabel("gpu-0", json!({keys::GPU_PRODUCT: null}));
    assert_eq!(world.drivers(), [JAMMY_NEW]);
    world.relabel("gpu-0", json!({keys::GPU_PRODUCT: "NVIDIA-L4"}));
    assert_eq!(world.drivers(), [JAMMY]);
}

#[test]
fn a_conflict_freezes_only_the_contested_nodes() {
    let mut world =
        pooled(&[Node::gpu("both").label("tier", "gold").label("rack", "1"), Node::gpu("one").label("tier", "gold")]);
    world.add_pool("gold", json!({"nodeSelector": {"tier": "gold"}}));
    world.add_pool("rack", json!({"nodeSelector": {"rack": "1"}}));
    world.add_pool("gold", json!({"version": NEW}));
    assert_eq!((world.drivers(), world.label("both", keys::DRIVER_OWNER)), (vec![JAMMY, JAMMY_NEW], Some("gold")));
    for pool in ["gold", "rack"] {
        assert_eq!(world.error_of(pool), (State::NotReady, "ConflictingNodeSelector".into()));
    }
    assert_eq!(world.error_of("default").0, State::Ready);
}

#[test]
fn a_second_default_and_a_pool_that_cannot_be_carried_out_change_no_node() {
    for (name, spec) in [
        ("second", json!({"default": true, "version": NEW})),
        ("default", json!({"driverType": "quantum"})),
        ("default", json!({"nodeSelector": {"tier": "gold"}})),
        ("default", json!({"version": NEW, "repoConfig": {"name": "absent"}})),
    ] {
        let mut world = pooled(&fleet(1));
        world.add_pool(name, spec);
        assert_eq!(world.error_of("default"), (State::NotReady, "ReconcileFailed".into()));
        assert_eq!(
            (world.drivers(), world.gone.len(), world.label("gpu-0", keys::DRIVER_OWNER)),
            (vec![JAMMY], 0, Some("default"))
        );
    }
}

#[test]
fn each_pool_has_its_own_budget_and_status() {
    let mut world = pooled(&[
        Node::gpu("a"),
        Node::gpu("b"),
        Node::gpu("c").label("tier", "gold"),
        Node::gpu("d").label("tier", "gold"),
    ]);
    world.add_pool("gold", json!({"nodeSelector": {"tier": "gold"}}));
    world = world.with_workloads();
    world.protected = true;
    world.add_pool("default", json!({"version": NEW}));
    world.add_pool("gold", json!({"version": NEW, "upgradePolicy": {"maxParallelUpgrades": 2, "maxUnavailable": 2}}));
    assert_eq!(world.cordoned(), ["a", "c", "d"]);
    let in_progress = |kind, name| world.status_of(kind, name).upgrade.unwrap().in_progress;
    assert_eq!(
        [
            in_progress(Kind::NvidiaDriver, "default"),
            in_progress(Kind::NvidiaDriver, "gold"),
            in_progress(Kind::ClusterPolicy, "policy")
        ],
        [1, 2, 3]
    );
}

#[test]
fn with_manual_upgrades_a_node_changes_pools_when_its_pod_is_deleted() {
    let mut world = pooled(&fleet(1));
    world.add_pool("manual", json!({"version": NEW, "upgradePolicy": {"autoUpgrade": false}}));
    assert_eq!(world.drivers(), [JAMMY]);
    world.remove(Kind::Pod, "default/train-gpu-0");
    world.terminate(&format!("{NAMESPACE}/{}", text(&world.driver_pod("gpu-0").unwrap()["metadata"]["name"])));
    world.settle();
    assert_eq!((world.drivers(), world.ever_cordoned.len()), (vec![JAMMY_NEW], 0));
}

#[test]
fn a_new_default_for_the_manager_image_waits_for_a_real_change() {
    let mut world = pooled(&fleet(1));
    let manager = |world: &World| world.driver_pod("gpu-0").unwrap()["spec"]["initContainers"][0]["image"].clone();
    world.settings.images.insert("DRIVER_MANAGER_IMAGE".into(), "registry.example/manager:2".into());
    world.settle();
    assert_eq!(world.gone, [""; 0]);
    world.add_pool("default", json!({"version": NEW}));
    assert_eq!(manager(&world), "registry.example/manager:2");
}

#[test]
fn the_vgpu_manager_is_upgraded_and_moved_like_any_driver() {
    let mut world = World::new(
        &fleet(2),
        json!({"driver": {"useNvidiaDriverCRD": true}, "sandboxWorkloads": {"enabled": true, "defaultWorkload": "vm-vgpu"}}),
    );
    world.add_pool("default", json!({"default": true, "driverType": "vgpu-host-manager"}));
    for (pool, spec) in
        [("default", json!({"version": NEW})), ("other", json!({"version": NEW, "driverType": "vgpu-host-manager"}))]
    {
        world = world.with_workloads();
        world.add_pool(pool, spec);
        assert_eq!(
            std::mem::take(&mut world.gone),
            [
                "train-gpu-0",
                "driver-gpu-0",
                "nvidia-sandbox-validator-gpu-0",
                "train-gpu-1",
                "driver-gpu-1",
                "nvidia-sandbox-validator-gpu-1"
            ]
        );
        assert_eq!((world.drivers(), world.error_of(pool).0), (vec![JAMMY_NEW; 2], State::Ready));
    }
}

#[test]
fn a_node_that_leaves_a_pool_waits_for_the_jobs_that_the_pool_names() {
    let mut world = pooled(&[Node::gpu("n").label("tier", "gold")]);
    let policy = json!({"waitForCompletion": {"podSelector": "app=train"}});
    world.remove(Kind::Pod, "default/train-n");
    world.add_pool("gold", json!({"nodeSelector": {"tier": "gold"}, "upgradePolicy": policy}));
    world = world.with_workloads();
    world.relabel("n", json!({"tier": null}));
    world.assert_status(Kind::NvidiaDriver, "default", &["waits for pod default/train-n to finish"]);
}

#[test]
fn a_deleted_pools_nodes_keep_their_driver_while_the_default_is_invalid() {
    let mut world = pooled(&[Node::gpu("n").label("tier", "gold")]);
    world.add_pool("gold", json!({"version": NEW, "nodeSelector": {"tier": "gold"}}));
    world.add_pool("default", json!({"driverType": "quantum"}));
    world.remove(Kind::NvidiaDriver, "gold");
    world.settle();
    assert_eq!(world.drivers(), [JAMMY_NEW]);
}

#[test]
fn a_node_with_another_runtime_replaces_no_driver_on_red_hat() {
    let mut world = World::with_driver(&[], json!({}));
    for (node, runtime) in [("a", "cri-o://1.30"), ("b", "containerd://2.0")] {
        world.add_node(&Node::gpu(node).os("rhel", "9.4"));
        world.patch(Kind::Node, node, json!({"status": {"nodeInfo": {"containerRuntimeVersion": runtime}}}));
        world.settle();
    }
    assert_eq!((world.drivers(), world.ever_cordoned.len()), (vec!["595.91.07-rhel9"; 2], 0));
}

#[test]
fn labels_and_annotations_are_added_to_running_drivers_and_removed_from_them_in_place() {
    const APPARMOR: &str = "container.apparmor.security.beta.kubernetes.io/nvidia-driver-ctr";
    let mut world = World::with_driver(&fleet(1), json!({})).with_workloads();
    let metadata = |world: &World| world.driver_pod("gpu-0").unwrap()["metadata"].clone();
    let before = metadata(&world);
    let path = format!("gpu/{}", before["name"].as_str().unwrap());
    world.patch(Kind::Pod, &path, json!({"metadata": {"labels": {"theirs": "x"}}}));
    world
        .change(json!({"daemonsets": {"labels": {"team": "a"}, "annotations": {"note": "b", APPARMOR: "unconfined"}}}));
    let after = metadata(&world);
    assert_eq!(
        [&after["uid"], &after["labels"]["team"], &after["annotations"]["note"]],
        [&before["uid"], &json!("a"), &json!("b")]
    );
    assert!(after["annotations"][APPARMOR].is_null());

    world.change(json!({"daemonsets": null}));
    let mut last = metadata(&world);
    assert_eq!(last["labels"].as_object_mut().unwrap().remove("theirs"), Some(json!("x")));
    assert_eq!(
        ["uid", "labels", "annotations"].map(|field| &last[field]),
        ["uid", "labels", "annotations"].map(|field| &before[field])
    );
    assert!(!json!(world.all(Kind::DaemonSet).collect::<Vec<_>>()).to_string().contains(keys::DROPPED_KEYS));
}

#[test]
fn pools_share_one_cluster_role_and_keep_any_that_an_earlier_release_gave_them() {
    let mut world = World::with_driver(&fleet(1), json!({"useNvidiaDriverCRD": true}));
    world.put(Kind::NvidiaDriver, "default", json!({"spec": {"default": true}}));
    world.settle();
    let account = "nvidia-gpu-driver-default-ubuntu22.04";
    let binding = world.get(Kind::ClusterRoleBinding, "nvidia-driver-pools");
    assert_eq!(binding["subjects"], json!([{"kind": "ServiceAccount", "name": account, "namespace": "gpu"}]));
    assert!(world.get(Kind::ClusterRole, account).is_null());
    world.put(Kind::ClusterRole, account, json!({"metadata": world.get(Kind::ServiceAccount, account)["metadata"]}));
    assert_eq!(world.reconcile(), []);
}
