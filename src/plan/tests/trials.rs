//! An operand's new pod is tried on one node.

use serde_json::{Value, json};

use super::either_vendor::{HOUR, Pool};
use super::machines::modelled;
use super::world::{BLIND, NEW, text};
use crate::model::Kind;
use crate::snapshot::Vendor::{Amd, Nvidia};

fn plugin(pool: &Pool, version: &str) -> Value {
    match pool.vendor {
        Nvidia => json!({"devicePlugin": {"version": version}}),
        Amd => json!({"devicePlugin": {"devicePluginImage": format!("r.example/plugin:{version}")}}),
    }
}

fn pods_with(pool: &Pool, version: &str) -> usize {
    pool.all(Kind::Pod).filter(|pod| text(&pod["spec"]["containers"][0]["image"]).contains(version)).count()
}

#[test]
fn a_plugin_that_offers_no_gpu_reaches_one_node() {
    for (health, brings_driver) in [(json!({}), false), (json!({"action": "Repair", "maxUnhealthy": 5}), true)] {
        for mut pool in modelled(health, json!({})) {
            let spec = plugin(&pool, BLIND);
            pool.write_spec(spec);
            if brings_driver {
                pool.roll_out(NEW);
            }
            for _ in 0..2 {
                pool.pass_time(HOUR);
                assert_eq!((pods_with(&pool, BLIND), pool.verdict()), (1, "UpdateWithheld".into()), "{:?}", pool.gone);
            }
            assert!(
                pool.lost("train").len() <= usize::from(brings_driver) && pool.lost("reboot").is_empty(),
                "{:?}",
                pool.gone
            );
            pool.edit(plugin(&pool, "v8.8.8"));
            assert_eq!(pods_with(&pool, "v8.8.8"), 5);
            pool.assert_is_well();
        }
    }
}

#[test]
fn a_bad_plugin_costs_no_job_when_it_comes_through_a_pool_or_is_taken_back() {
    let in_pool = json!({"nodePools": [{"name": "all", "nodeSelector": {}, "devicePlugin": {"version": BLIND}}]});
    let changes = [
        (in_pool, json!({"nodePools": null})),
        (json!({"devicePlugin": {"version": BLIND}}), json!({"devicePlugin": {"version": null}})),
    ];
    for (change, way_back) in changes {
        let [mut pool, _] = modelled(json!({"action": "Repair", "maxUnhealthy": 5}), json!({}));
        pool.edit(change);
        (0..3).for_each(|_| pool.pass_time(300));
        assert_eq!((pool.sick(), pool.verdict()), ("Quarantined0".into(), "UpdateWithheld".into()));
        pool.edit(way_back);
        (0..3).for_each(|_| pool.pass_time(300));
        pool.assert_is_well();
        assert_eq!(pool.lost("train"), "");
    }
}

#[test]
fn a_bad_plugin_stays_on_one_node_through_further_edits() {
    for mut pool in modelled(json!({"action": "Quarantine", "maxUnhealthy": 5}), json!({})) {
        for suffix in ["", "-2", "-3"] {
            pool.edit(plugin(&pool, &format!("{BLIND}{suffix}")));
            pool.pass_time(HOUR);
            assert_eq!((pods_with(&pool, BLIND), pool.verdict()), (1, "UpdateWithheld".into()));
        }
        pool.edit(plugin(&pool, "v8.8.8"));
        pool.pass_time(HOUR);
        assert_eq!(pods_with(&pool, "v8.8.8"), 5);
    }
}

#[test]
fn a_bad_plugin_that_fails_a_nodes_upgrade_goes_no_further_and_turns_no_driver_back() {
    for mut pool in modelled(json!({}), json!({"autoRollback": true})) {
        pool.write_spec(json!({"driver": {"version": NEW}}));
        pool.run_until(|world| !world.gone.is_empty() && world.gone.iter().any(|pod| pod.starts_with("train")));
        pool.edit(plugin(&pool, BLIND));
        (0..3).for_each(|_| pool.pass_time(HOUR));
        assert_eq!((pods_with(&pool, BLIND), pool.versions()), (1, "noooo".into()));
    }
}

#[test]
fn a_failed_trial_outlives_its_node_until_the_change_is_replaced() {
    for mut pool in modelled(json!({}), json!({})) {
        pool.edit(plugin(&pool, BLIND));
        pool.pass_time(HOUR);
        let name = pool.name(0);
        pool.remove(Kind::Node, &name);
        pool.gpus.remove(&name);
        (0..2).for_each(|_| pool.pass_time(HOUR));
        assert_eq!((pods_with(&pool, BLIND), pool.verdict()), (0, "UpdateWithheld".into()));
        pool.edit(plugin(&pool, "v8.8.8"));
        pool.pass_time(HOUR);
        assert_eq!((pods_with(&pool, "v8.8.8"), pool.verdict()), (4, "ready".into()));
    }
}

#[test]
fn taking_a_failed_plugin_back_restarts_no_other_pod_even_if_its_node_has_gone() {
    for mut pool in modelled(json!({}), json!({})) {
        pool.edit(plugin(&pool, "v8.8.8"));
        pool.pass_time(HOUR);
        pool.edit(plugin(&pool, BLIND));
        pool.pass_time(HOUR);
        let name = pool.name(0);
        pool.remove(Kind::Node, &name);
        pool.gpus.remove(&name);
        pool.settle();
        let uids = |pool: &Pool| Vec::from_iter(pool.all(Kind::Pod).map(|pod| pod["metadata"]["uid"].clone()));
        let before = uids(&pool);
        pool.edit(plugin(&pool, "v8.8.8"));
        pool.pass_time(HOUR);
        assert_eq!((uids(&pool), pool.verdict()), (before, "ready".into()));
    }
}

#[test]
fn a_node_that_could_not_get_the_new_pod_keeps_its_own_and_is_not_tried() {
    for mut pool in modelled(json!({}), json!({})) {
        pool.edit_node(0, json!({"spec": {"taints": [{"key": "karpenter.sh/disrupted", "effect": "NoSchedule"}]}}));
        pool.edit(plugin(&pool, BLIND));
        pool.pass_time(HOUR);
        assert_eq!((pool.offered(&pool.name(0)), pool.sick()), (8, "Reported1".into()));
    }
}

#[test]
fn a_plugin_that_passes_its_trial_and_harms_later_nodes_costs_no_job() {
    let pools = || modelled(json!({"action": "Repair", "maxUnhealthy": 5}), json!({}));
    let ([nvidia, amd], [with_setting, _]) = (pools(), pools());
    let setting = json!({"devicePlugin": {"env": [{"name": "DEVICE_ID_STRATEGY", "value": "index"}]}});
    for (change, mut pool) in
        [(plugin(&nvidia, "v8.8.8"), nvidia), (plugin(&amd, "v8.8.8"), amd), (setting, with_setting)]
    {
        pool.edit(change);
        pool.pass_time(15);
        pool.assert_is_well();
        pool.leave_gpus(4, 4);
        pool.pass_time(300);
        assert_eq!((pool.sick(), pool.lost("train")), ("Quarantined4".into(), "".into()));
        pool.assert_mentions(&["a change to DaemonSet"]);
        pool.leave_gpus(3, 7);
        assert_eq!(pool.lost("train"), "3");
    }
}

#[test]
fn a_new_pool_carries_no_image_that_has_failed_to_further_nodes() {
    let [mut pool, _] = modelled(json!({}), json!({}));
    pool.edit(plugin(&pool, BLIND));
    pool.pass_time(HOUR);
    let settings = json!({"env": [{"name": "DEVICE_ID_STRATEGY", "value": "index"}]});
    pool.edit(json!({"nodePools": [{"name": "b", "nodeSelector": {"rack": "b"}, "devicePlugin": settings}]}));
    pool.pass_time(HOUR);
    assert_eq!(pods_with(&pool, BLIND), 1);
}
