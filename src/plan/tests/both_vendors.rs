//! The faults of AMD's GPUs on a node that has NVIDIA's too.

use lab::Node;
use serde_json::json;

use super::either_vendor::{DAY, HOUR, Pool};
use super::health::FAULT;
use super::world::{OLD, World};
use crate::model::keys;
use crate::snapshot::Vendor::{Amd, Nvidia};

fn shared(nvidia: &str, amd: &str) -> Pool {
    let node = Node::gpu("gpu-0").label(keys::amd::GPU, "true");
    let mut pool = Pool { vendor: Nvidia, world: World::with_driver(&[node], json!({"version": OLD})) };
    let health = json!({"action": amd, "conditions": [{"type": FAULT}]});
    pool.configure(json!({"selector": {keys::amd::GPU: "true"}, "devicePlugin": {}, "health": health}));
    pool.edit(json!({"health": {"action": nvidia}}));
    offer(&mut pool, "8");
    pool.add_workload("train", "gpu-0", 1);
    pool.pass_time(HOUR);
    pool.gone.clear();
    pool
}

fn offer(pool: &mut Pool, gpus: &str) {
    let offer = json!({"amd.com/gpu": gpus});
    pool.edit_node(0, json!({"status": {"allocatable": offer, "capacity": offer}}));
}

fn amds_verdict(pool: &Pool) -> String {
    Pool { vendor: Amd, world: pool.world.clone() }.verdict()
}

#[test]
fn the_milder_action_holds_for_a_lost_gpu_and_for_a_condition() {
    let expected = [
        ("Repair", "Repair", "Verifying0", "0"),
        ("Repair", "Quarantine", "Quarantined0", ""),
        ("Repair", "Report", "Reported0", ""),
        ("Report", "Repair", "Reported0", ""),
    ];
    for (nvidia, amd, state, rebooted) in expected {
        for is_condition in [false, true] {
            let mut pool = shared(nvidia, amd);
            if is_condition {
                pool.detect(0, "True")
            } else {
                offer(&mut pool, "5")
            }
            assert_eq!([pool.sick(), pool.lost("reboot"), pool.lost("train")], [state, rebooted, rebooted]);
            assert_ne!(amds_verdict(&pool), "ready");
            offer(&mut pool, "8");
            pool.detect(0, "False");
            pool.assert_is_well();
            assert_eq!(amds_verdict(&pool), "ready");
        }
    }
}

#[test]
fn the_node_stays_quarantined_while_amds_settings_cannot_be_read_and_returns_by_release() {
    let mut pool = shared("Quarantine", "Quarantine");
    offer(&mut pool, "5");
    pool.configure(json!({"health": {"rebootTimeout": "soon"}}));
    pool.pass_time(DAY);
    assert_eq!((pool.sick(), pool.fenced()), ("Quarantined0".into(), "0".into()));
    pool.configure(json!({"health": {"rebootTimeout": null}}));
    pool.say(0, "release");
    pool.assert_is_well();
    assert_eq!(amds_verdict(&pool), "ready");
}

#[test]
fn the_sharing_of_nvidias_gpus_is_not_taken_for_amds() {
    let mut pool = shared("Report", "Report");
    pool.label_node(0, keys::GPU_REPLICAS, Some("4"));
    offer(&mut pool, "7");
    pool.say(0, "release");
    offer(&mut pool, "6");
    pool.assert_mentions(&["it offers 6 of 7 amd.com/gpu"]);
}
