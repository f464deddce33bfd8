//! A ClusterPolicy with some of its pools under DRA.

use serde_json::{Value, json};

use super::either_vendor::{HOUR, Pool};
use super::machines::modelled;
use super::slices::whole;
use super::world::{MISSING, NEW, World, text};
use crate::model::{Key, Kind, keys};

const PLUGIN: &str = "nvidia-device-plugin-daemonset";
const DRA: &str = "nvidia-dra-driver-kubelet-plugin";

fn pools(name: &str, allocation: &str) -> Value {
    json!({"nodePools": [{"name": name, "nodeSelector": {"kubernetes.io/hostname": "gpu-0"}, "allocation": allocation}]})
}

fn fleet() -> Pool {
    let [pool, _] = modelled(json!({"action": "Repair"}), json!({}));
    pool
}

/// Sets the pools, and checks at every step that the first node never has both.
fn change(pool: &mut Pool, spec: Value) {
    pool.write_spec(spec);
    pool.run_until(|world| {
        let operands = world.operands_on("gpu-0");
        assert!(!(operands.contains(&PLUGIN) && operands.contains(&DRA)), "{operands:?}");
        false
    });
}

#[test]
fn a_node_moves_to_dra_and_back_once_it_is_empty_and_the_others_notice_nothing() {
    let mut pool = fleet();
    pool.protect_job(0);
    change(&mut pool, pools("claims", "DRA"));
    assert!(pool.operands_on("gpu-0").contains(&PLUGIN));
    pool.end_job(0);
    pool.publish(0, whole(8));
    assert!(pool.operands_on("gpu-0").contains(&DRA));
    pool.pass_time(HOUR);
    pool.assert_is_well();
    change(&mut pool, pools("Not a name", "DRA"));
    assert!(pool.operands_on("gpu-0").contains(&DRA));
    change(&mut pool, json!({"nodePools": []}));
    pool.pass_time(HOUR);
    pool.assert_is_well();
    assert!(pool.operands_on("gpu-0").contains(&PLUGIN) && pool.get(Kind::DaemonSet, DRA).is_null());
    assert!(pool.gone.iter().all(|pod| pod.ends_with("gpu-0") && !pod.starts_with("driver")), "{:?}", pool.gone);
}

#[test]
fn no_job_is_evicted_while_the_dra_driver_cannot_be_made_and_those_that_need_a_claim_are_named() {
    let mut pool = fleet();
    pool.refused.insert(Key::new(Kind::DeviceClass, "gpu.nvidia.com"));
    change(&mut pool, pools("claims", "DRA"));
    pool.pass_time(HOUR);
    pool.assert_mentions(&["DRAExtendedResource", "as default/train-gpu-0 does"]);
    assert_eq!(pool.gone.len(), 0);
    pool.refused.clear();
    pool.pass_time(HOUR);
    assert_eq!((pool.lost("train"), pool.status().notices.len()), ("0".into(), 0));
}

#[test]
fn a_node_under_dra_keeps_its_count_and_is_upgraded_and_tested_like_any_other() {
    let mut pool = fleet();
    change(&mut pool, pools("claims", "DRA"));
    pool.publish(0, whole(8));
    let test = json!({"name": "burn", "when": ["Upgrade"], "every": "1h", "container": {"image": "burn:1"}});
    pool.edit(json!({"health": {"action": "Quarantine", "tests": [test]}}));
    assert_eq!(pool.lost("test"), "", "no job could take a claim from it");
    pool.stuck.insert("test".into());
    pool.roll_out(NEW);
    assert!(pool.all(Kind::Pod).any(|pod| pod["spec"]["resourceClaims"][0]["resourceClaimTemplateName"] == "gpu-test"));
    pool.stuck.clear();
    pool.settle();
    pool.assert_is("nnnnn", "", "ready");
    pool.publish(0, whole(7));
    pool.assert_mentions(&["it offers 7 of 8"]);
}

#[test]
fn a_pool_under_dra_keeps_its_jobs_through_a_new_name_or_profile_though_its_labels_have_gone() {
    let (mut pool, product) = (fleet(), keys::GPU_PRODUCT);
    let of = |name: &str, model: &str, profile: &str| json!({"nodePools": [{"name": name, "nodeSelector": {product: model}, "allocation": "DRA", "migProfile": profile}]});
    pool.patch(Kind::Node, "gpu-0", json!({"metadata": {"labels": {product: "H100", keys::MIG_CAPABLE: "true"}}}));
    change(&mut pool, of("claims", "H100", ""));
    pool.patch(Kind::Node, "gpu-0", json!({"metadata": {"labels": {product: null}}}));
    pool.publish(0, whole(8));
    pool.gone.clear();
    change(&mut pool, of("renamed", "H100", "all-1g.10gb"));
    assert_eq!(pool.gone.len(), 0);
    assert_ne!(pool.get(Kind::Node, "gpu-0")["metadata"]["labels"][keys::MIG_CONFIG], "all-1g.10gb");
    change(&mut pool, of("renamed", "A100", ""));
    assert!(pool.operands_on("gpu-0").contains(&PLUGIN));
}

#[test]
fn a_node_moves_to_dra_without_compute_domains() {
    let mut pool = fleet();
    pool.write_spec(json!({"draDriver": {"computeDomains": {"enabled": false}}}));
    change(&mut pool, pools("claims", "DRA"));
    assert!(pool.operands_on("gpu-0").contains(&DRA));
}

#[test]
fn on_kubernetes_1_34_the_jobs_that_need_a_claim_are_named_even_with_the_feature_gate() {
    let mut pool = fleet();
    pool.patch(Kind::Node, "gpu-0", json!({"status": {"nodeInfo": {"kubeletVersion": "v1.34.3"}}}));
    pool.protect_job(0);
    change(&mut pool, pools("claims", "DRA"));
    pool.assert_mentions(&["on Kubernetes 1.34", "as default/train-gpu-0 does"]);
}

#[test]
fn the_jobs_with_a_claim_are_named_before_their_node_returns_to_the_device_plugin() {
    let mut pool = fleet();
    change(&mut pool, pools("claims", "DRA"));
    pool.publish(0, whole(8));
    let mut pod = lab::workload("", "gpu-0", 0);
    pod["spec"]["resourceClaims"] = json!([{"name": "device"}]);
    pod["metadata"]["annotations"] = json!({"karpenter.sh/do-not-disrupt": "true"});
    pool.put(Kind::Pod, "default/claimant", pod);
    change(&mut pool, pools("claims", "DevicePlugin"));
    pool.assert_mentions(&["return to the device plugin", "as default/claimant does"]);
}

#[test]
fn no_job_is_evicted_for_a_dra_driver_whose_image_cannot_be_pulled() {
    let mut pool = fleet();
    let mut spec = pools("claims", "DRA");
    spec["draDriver"] = json!({"version": MISSING});
    change(&mut pool, spec);
    pool.pass_time(HOUR);
    assert_eq!((pool.lost("train"), pool.fenced()), (String::new(), String::new()));
    pool.assert_mentions(&["PullFailed"]);
}

#[test]
fn amds_nodes_change_over_one_by_one_and_none_while_it_has_a_job() {
    let allocators = |world: &World, node: &str| -> Vec<String> {
        let names = world.operands_on(node).into_iter().filter_map(|name| name.strip_prefix("instinct-"));
        names.filter(|name| ["device-plugin", "dra-driver"].contains(name)).map(String::from).collect()
    };
    for is_turned_off_first in [false, true] {
        let [_, mut pool] = modelled(json!({"action": "Repair"}), json!({}));
        pool.protect_job(0);
        if is_turned_off_first {
            pool.edit(json!({"devicePlugin": {"enableDevicePlugin": false}}));
        }
        let kept = allocators(&pool, "amd-0");
        pool.label_node(0, keys::amd::ALLOCATION, Some("a-mistake"));
        (0..5).for_each(|number| pool.publish(number, whole(8)));
        ask_for(&mut pool, "DRA");
        pool.run_until(|world| {
            assert_eq!(allocators(world, "amd-0"), kept);
            false
        });
        (0..6).for_each(|_| pool.pass_time(60));
        assert_eq!((pool.lost("train"), allocators(&pool, "amd-4")), ("1234".into(), vec!["dra-driver".into()]));
        ask_for(&mut pool, "DevicePlugin");
        (0..6).for_each(|_| pool.pass_time(60));
        pool.assert_is_well();
        assert_eq!((pool.lost("train"), allocators(&pool, "amd-4")), ("1234".into(), vec!["device-plugin".into()]));
        assert!(pool.all(Kind::Node).all(|node| node["metadata"]["labels"][keys::amd::ALLOCATION].is_null()));
    }
}

/// The pool must have the startup taint `starting`.
fn assert_new_node_waits_for_its_slices(pool: &mut Pool) {
    pool.join(5);
    pool.edit_node(5, json!({"spec": {"taints": [{"key": "starting", "effect": "NoSchedule"}]}}));
    assert!(pool.fences().contains(&"starting"));
    pool.publish(5, whole(8));
    assert!(!pool.fences().contains(&"starting"));
}

#[test]
fn an_amd_node_under_dra_keeps_its_startup_taint_until_it_has_published_gpus() {
    let [_, mut pool] = modelled(json!({}), json!({}));
    let dra = json!({"devicePlugin": {"enableDevicePlugin": false}, "draDriver": {"enable": true}});
    pool.edit(dra);
    pool.edit(json!({"readinessGate": {"taintKey": "starting"}}));
    assert_new_node_waits_for_its_slices(&mut pool);
}

#[test]
fn a_node_keeps_its_job_and_its_plugin_behind_a_taint_and_when_it_loses_its_labels() {
    for (mut pool, plugin) in modelled(json!({}), json!({})).into_iter().zip([PLUGIN, "instinct-device-plugin"]) {
        let of_amd = json!({"devicePlugin": {"enableDevicePlugin": false}, "draDriver": {"enable": true}});
        pool.edit_node(0, json!({"spec": {"taints": [{"key": "team", "effect": "NoSchedule"}]}}));
        pool.edit(if plugin == PLUGIN { pools("claims", "DRA") } else { of_amd });
        pool.assert_mentions(&["the taint team:NoSchedule to go"]);
        pool.protect_job(0);
        let node = pool.get(Kind::Node, &pool.name(0));
        let keys = node["metadata"]["labels"].as_object().unwrap().keys();
        let ours = keys.filter(|key| key.starts_with(keys::deploy::PREFIX) || *key == keys::amd::ALLOCATION);
        let labels: serde_json::Map<_, _> = ours.map(|key| (key.clone(), Value::Null)).collect();
        pool.edit_node(0, json!({"metadata": {"labels": labels}, "spec": {"taints": null}}));
        let operands = pool.operands_on(&pool.name(0));
        assert!(operands.contains(&plugin) && operands.iter().all(|name| !name.contains("dra-driver")), "{operands:?}");
        assert!(!pool.lost("train").contains('0'));
    }
}

#[test]
fn a_node_stays_cordoned_while_its_old_slices_are_there_and_amds_does_not_pass_without_new_ones() {
    let [mut pool, mut amd] = modelled(json!({}), json!({}));
    change(&mut pool, pools("claims", "DRA"));
    pool.publish(0, whole(8));
    pool.pass_time(HOUR);
    change(&mut pool, pools("claims", "DevicePlugin"));
    assert_eq!(pool.fenced(), "0");
    pool.pass_time(35);
    assert_eq!(pool.fenced(), "");

    amd.edit(json!({"devicePlugin": {"enableDevicePlugin": false}, "draDriver": {"enable": true}}));
    amd.pass_time(HOUR);
    assert_eq!((amd.lost("train"), amd.fenced()), ("0".into(), "0".into()));
}

#[test]
fn a_node_that_lacks_a_gpu_stays_quarantined_throughout_its_move() {
    let [mut pool, _] = modelled(json!({"action": "Quarantine"}), json!({}));
    pool.leave_gpus(0, 7);
    pool.write_spec(pools("claims", "DRA"));
    pool.run_until(|world| {
        assert!(world.get(Kind::Node, "gpu-0")["spec"]["taints"].to_string().contains(keys::health::TAINT));
        false
    });
    pool.publish(0, whole(7));
    assert!(pool.operands_on("gpu-0").contains(&DRA));
    assert_eq!(pool.sick(), "Quarantined0");
}

fn ask_for(pool: &mut Pool, allocation: &str) {
    let is_dra = allocation == "DRA";
    pool.write_spec(match pool.resource().0 {
        Kind::DeviceConfig => json!({"devicePlugin": {"enableDevicePlugin": !is_dra}, "draDriver": {"enable": is_dra}}),
        _ => pools("claims", allocation),
    });
}

/// Both vendors' fleets at the moment when the first node's plugin has been told to go, each with its DRA driver's name.
fn in_the_middle_of_a_move() -> impl Iterator<Item = (Pool, &'static str)> {
    modelled(json!({}), json!({})).into_iter().zip([DRA, "instinct-dra-driver"]).map(|(mut pool, driver)| {
        let node = pool.name(0);
        (1..5).for_each(|number| pool.protect_job(number));
        ask_for(&mut pool, "DRA");
        pool.run_until(|world| {
            world.label(&node, keys::amd::ALLOCATION) == Some("changing")
                || world.get(Kind::Node, &node)["metadata"]["annotations"][keys::CHANGING_ROLE] == "true"
        });
        (pool, driver)
    })
}

fn add_late_job(pool: &mut Pool) {
    let (node, mut job) = (pool.name(0), pool.get(Kind::Pod, &format!("default/{}", pool.job(1))).clone());
    job["spec"]["nodeName"] = json!(node);
    job["metadata"] = json!({"annotations": {"karpenter.sh/do-not-disrupt": "true"}});
    pool.put(Kind::Pod, "default/late", job);
    pool.patch(Kind::Node, &node, json!({"spec": {"unschedulable": null, "taints": null}}));
}

#[test]
fn a_job_that_comes_while_the_fence_is_lifted_in_a_move_never_meets_the_dra_driver() {
    for (mut pool, driver) in in_the_middle_of_a_move() {
        add_late_job(&mut pool);
        let node = pool.name(0);
        pool.run_until(|world| {
            assert!(!world.operands_on(&node).contains(&driver));
            false
        });
        pool.assert_mentions(&["default/late"]);
        pool.remove(Kind::Pod, "default/late");
        pool.settle();
        assert!(pool.operands_on(&node).contains(&driver));
    }
}

#[test]
fn a_move_that_is_taken_back_spares_such_a_job_and_is_not_recorded_as_done() {
    for (mut pool, _) in in_the_middle_of_a_move() {
        add_late_job(&mut pool);
        ask_for(&mut pool, "DevicePlugin");
        (0..3).for_each(|_| pool.pass_time(60));
        assert!(!pool.get(Kind::Pod, "default/late").is_null());
        pool.assert_is_well();
        let history = pool.get(Kind::ConfigMap, &crate::plan::history::journal().name).to_string();
        assert!(history.contains("the device plugin in place of the DRA driver"), "{history}");
    }
}

#[test]
fn a_restart_of_the_dra_driver_does_not_cure_a_gpu_that_it_had_tainted() {
    let [mut pool, _] = modelled(json!({"action": "Quarantine"}), json!({}));
    change(&mut pool, pools("claims", "DRA"));
    pool.publish(0, whole(8));
    pool.pass_time(HOUR);
    let mut devices = whole(8);
    devices[3]["taints"] = json!([{"key": "gpu.nvidia.com/xid", "value": "79", "effect": "NoSchedule"}]);
    pool.publish(0, devices);
    pool.pass_time(HOUR);
    let pod = pool.entries(Kind::Pod).find(|(key, _)| key.name.contains(DRA)).unwrap().0.name.clone();
    pool.remove(Kind::Pod, &pod);
    pool.settle();
    pool.publish(0, whole(8));
    pool.pass_time(HOUR);
    assert_eq!(pool.sick(), "Quarantined0");
    pool.say(0, "repair");
    pool.pass_time(HOUR);
    pool.assert_is_well();
}

#[test]
fn a_gpu_that_the_dra_driver_has_withdrawn_is_not_cured_by_the_way_back_and_no_slices_are_no_pass() {
    let [mut pool, _] = modelled(json!({"action": "Quarantine"}), json!({}));
    change(&mut pool, pools("claims", "DRA"));
    pool.pass_time(HOUR);
    pool.assert_mentions(&["its DRA driver to publish"]);
    let mut devices = whole(8);
    devices[3]["taints"] = json!([{"key": "gpu.nvidia.com/xid", "value": "79", "effect": "NoSchedule"}]);
    pool.publish(0, devices);
    change(&mut pool, pools("claims", "DevicePlugin"));
    pool.pass_time(HOUR);
    assert!(pool.operands_on("gpu-0").contains(&PLUGIN));
    assert_eq!(pool.sick(), "Quarantined0");
    pool.say(0, "repair");
    pool.pass_time(HOUR);
    pool.assert_is_well();
}

#[test]
fn a_move_that_is_taken_back_midway_cures_no_gpu() {
    let [mut pool, _] = modelled(json!({"action": "Quarantine"}), json!({}));
    pool.leave_gpus(0, 7);
    pool.write_spec(pools("claims", "DRA"));
    pool.run_until(|world| world.get(Kind::Node, "gpu-0")["metadata"]["labels"][keys::deploy::DEVICE_PLUGIN].is_null());
    pool.gpus.insert("gpu-0".into(), 8);
    change(&mut pool, pools("claims", "DevicePlugin"));
    pool.pass_time(HOUR);
    assert_eq!(pool.sick(), "Quarantined0");
}

#[test]
fn the_dra_driver_waits_for_the_pod_of_a_pools_own_plugin() {
    let mut pool = fleet();
    let mut own = pools("claims", "DevicePlugin");
    own["nodePools"][0]["devicePlugin"] = json!({"env": [{"name": "A", "value": "b"}]});
    pool.edit(own);
    pool.pass_time(HOUR);
    let is_plugin = |pod: &&Value| text(&pod["metadata"]["name"]).starts_with(&format!("{PLUGIN}-pool"));
    let mut slow = pool.all(Kind::Pod).find(is_plugin).unwrap().clone();
    let path = format!("{}/{}", lab::NAMESPACE, text(&slow["metadata"]["name"]));
    pool.write_spec(pools("claims", "DRA"));
    pool.run_until(|world| world.get(Kind::Pod, &path).is_null());
    slow["metadata"]["deletionTimestamp"] = json!(crate::plan::status::rfc3339(pool.now));
    pool.remove(Kind::DaemonSet, text(&slow["metadata"]["ownerReferences"][0]["name"]));
    pool.put(Kind::Pod, &path, slow);
    (0..5).for_each(|_| _ = pool.reconcile());
    assert_eq!(pool.label("gpu-0", keys::deploy::DRA_DRIVER), None);
    pool.settle();
    assert!(pool.operands_on("gpu-0").contains(&DRA));
}

#[test]
fn a_node_that_waits_to_move_is_tested_through_the_plugin_that_it_has() {
    for (before, after, has_claim) in [("DevicePlugin", "DRA", false), ("DRA", "DevicePlugin", true)] {
        let mut pool = fleet();
        change(&mut pool, pools("claims", before));
        pool.publish(0, whole(if has_claim { 8 } else { 0 }));
        pool.pass_time(HOUR);
        let test = json!({"name": "burn", "when": ["Maintenance"], "container": {"image": "burn:1"}});
        pool.edit(json!({"health": {"tests": [test]}}));
        pool.put(
            Kind::Maintenance,
            "visit",
            json!({"spec": {"nodes": ["gpu-0"], "action": "Hold", "reason": "a cable"}}),
        );
        pool.settle();
        change(&mut pool, pools("claims", after));
        pool.stuck.insert("test".into());
        pool.remove(Kind::Maintenance, "visit");
        pool.settle();
        let test = pool.all(Kind::Pod).find(|pod| pod["metadata"]["labels"][keys::TASK] == "test").unwrap();
        assert_eq!(test["spec"]["resourceClaims"].is_array(), has_claim);
    }
}

#[test]
fn a_new_node_under_dra_of_which_gpus_are_expected_keeps_its_startup_taint_until_it_has_published_them() {
    let (mut pool, mut spec) = (fleet(), json!({"readinessGate": {"taintKey": "starting"}}));
    let selector = json!({"kubernetes.io/hostname": "gpu-5"});
    spec["nodePools"] =
        json!([{"name": "claims", "nodeSelector": selector, "allocation": "DRA", "expect": {"gpus": 8}}]);
    pool.edit(spec);
    assert_new_node_waits_for_its_slices(&mut pool);
}

#[test]
fn a_node_that_has_lost_a_gpu_in_its_move_is_not_uncordoned_before_its_slices_are_seen() {
    let mut pool = fleet();
    change(&mut pool, pools("claims", "DRA"));
    pool.pass_time(5);
    assert_eq!(pool.fenced(), "0");
    pool.publish(0, whole(7));
    pool.pass_time(60);
    assert_eq!(pool.cordoned(), ["gpu-0"]);
}

#[test]
fn the_plugin_of_an_amd_node_that_waits_to_move_is_still_watched() {
    let [_, mut pool] = modelled(json!({}), json!({}));
    (0..5).for_each(|number| pool.protect_job(number));
    ask_for(&mut pool, "DRA");
    pool.settle();
    let ready = |pool: &Pool| pool.status().components.iter().find(|it| it.name == "device-plugin").unwrap().ready;
    assert_eq!((ready(&pool), pool.verdict().starts_with("ready")), (5, true));
    pool.stuck.insert("instinct-device-plugin".into());
    pool.settle();
    assert_eq!((ready(&pool), pool.verdict().starts_with("ready")), (0, false));
}

#[test]
fn a_node_that_did_not_work_and_returns_with_too_few_gpus_is_tainted_before_its_cordon_goes() {
    let [mut pool, _] = modelled(json!({"action": "Quarantine"}), json!({}));
    pool.end_job(0);
    pool.stuck.insert(PLUGIN.into());
    pool.pass_time(HOUR);
    pool.publish(0, whole(7));
    pool.write_spec(pools("claims", "DRA"));
    pool.run_until(|world| world.cordoned() == ["gpu-0"]);
    for _ in 0..2 {
        pool.run_until(|world| {
            let spec = &world.get(Kind::Node, "gpu-0")["spec"];
            assert!(spec["unschedulable"] == true || spec["taints"].to_string().contains(keys::health::TAINT));
            false
        });
        pool.now += 60;
    }
    assert_eq!(pool.sick(), "Quarantined0");
}

#[test]
fn a_failing_dra_driver_that_a_node_has_from_its_former_device_config_is_named() {
    let [_, mut pool] = modelled(json!({}), json!({}));
    (0..5).for_each(|number| pool.publish(number, whole(8)));
    ask_for(&mut pool, "DRA");
    (0..6).for_each(|_| pool.pass_time(60));
    let mut job = lab::workload("", "amd-0", 0);
    job["spec"]["resourceClaims"] = json!([{"name": "device"}]);
    job["metadata"]["annotations"] = json!({"karpenter.sh/do-not-disrupt": "true"});
    pool.put(Kind::Pod, "default/claimant", job);
    pool.label_node(0, "rack", Some("c"));
    pool.edit_config("next", json!({"selector": {"rack": "c"}, "devicePlugin": {}}));
    pool.label_node(0, keys::amd::GPU, Some("false"));
    pool.stuck.insert("instinct-dra-driver".into());
    pool.settle();
    let has_it = |name| pool.config(name)["status"]["blockers"].to_string().contains("instinct-dra-driver-amd-0");
    assert!(has_it("next") || has_it("instinct"));
}

#[test]
fn a_node_whose_plugin_is_turned_off_does_not_move_and_a_pools_own_exporter_is_said_to_have_no_effect() {
    let (mut pool, mut spec) = (fleet(), pools("claims", "DRA"));
    pool.end_job(0);
    pool.label_node(0, keys::deploy::DEVICE_PLUGIN, Some("false"));
    spec["nodePools"][0]["dcgmExporter"] = json!({"enabled": true});
    change(&mut pool, spec);
    pool.assert_mentions(&["device-plugin=false to be removed", "dcgmExporter has no effect"]);
    assert!(!pool.operands_on("gpu-0").contains(&DRA));
    pool.label_node(0, keys::deploy::DEVICE_PLUGIN, Some("true"));
    pool.settle();
    assert!(pool.operands_on("gpu-0").contains(&DRA));
}
