//! Which signs are believed: no false alarm, and no fault that another hides.

use serde_json::{Value, json};

use super::either_vendor::{DAY, HOUR, Pool};
use super::health::{FAULT, repairing, watched};
use super::repairs::with_agent;
use crate::api::Remedy::{Person, Reboot, Reset};
use crate::faults::{Finding, smi};
use crate::model::Kind;
use crate::model::keys::health::{CONDITION, RECORD, TAINT, WORD};
use crate::plan::status::rfc3339;

impl Pool {
    /// Sets a condition whose detector last reported `age` seconds ago.
    fn report(&mut self, number: usize, [name, status, reason]: [&str; 3], age: i64) {
        let (node, time) = (self.name(number), rfc3339(self.now - age));
        self.set_condition(&node, json!({"type": name, "status": status, "reason": reason, "lastHeartbeatTime": time}));
        self.settle();
    }

    fn unchecked(&self) -> String {
        self.status().unchecked_nodes.iter().map(|node| &node.name[4..]).collect()
    }

    fn set_record(&mut self, number: usize, record: Value) {
        let (node, text) = (self.name(number), (!record.is_null()).then(|| record.to_string()));
        self.patch(Kind::Node, &node, json!({"metadata": {"annotations": {RECORD: text}}}));
    }
}

#[test]
fn a_detector_that_has_left_is_reported_and_not_believed() {
    for mut pool in repairing() {
        pool.report(0, [FAULT, "True", ""], 30 * DAY);
        pool.report(1, [FAULT, "False", ""], 30 * DAY);
        let (node, started) = (pool.name(2), rfc3339(pool.now - HOUR));
        pool.set_condition(&node, json!({"type": "Ready", "status": "True", "lastTransitionTime": started}));
        pool.report(2, [FAULT, "True", ""], 2 * HOUR);
        pool.assert_is_well();
        assert_eq!((pool.unchecked(), pool.gone.len()), ("012".into(), 0));
        pool.edit(json!({"health": {"conditions": [{"type": FAULT, "maxSilence": "0s"}]}}));
        assert_eq!((pool.unchecked(), pool.lost("reboot")), ("2".into(), "0".into()));
    }
}

#[test]
fn no_job_is_evicted_on_the_word_of_an_earlier_boot_or_of_a_detector_that_has_left_since() {
    for mut pool in repairing() {
        let (node, started) = (pool.name(0), rfc3339(pool.now));
        pool.set_condition(&node, json!({"type": "Ready", "status": "True", "lastTransitionTime": started}));
        pool.report(0, [FAULT, "True", ""], 120);
        pool.edit(json!({"health": {"protectedJobGrace": "48h"}}));
        pool.protect_job(1);
        pool.report(1, [FAULT, "True", ""], 0);
        (0..3).for_each(|_| pool.pass_time(DAY));
        assert_eq!((pool.unchecked(), pool.sick(), pool.gone.len()), ("01".into(), "Quarantined1".into(), 0));
        pool.report(1, [FAULT, "True", ""], 0);
        pool.end_job(1);
        assert_eq!(pool.lost("reboot"), "1");
    }
}

#[test]
fn a_fault_for_a_person_that_ends_with_its_evicted_job_parks_the_node() {
    for mut pool in watched(json!({"action": "Repair", "conditions": [{"type": FAULT, "repair": "Person"}]})) {
        let due = rfc3339(pool.now + 30);
        pool.edit_job(0, json!({"metadata": {"deletionTimestamp": due, "finalizers": ["example.com/slow"]}}));
        pool.stuck.insert("train".into());
        pool.detect(0, "True");
        pool.detect(0, "False");
        pool.assert_mentions(&["a job was evicted for a fault that needs a technician"]);
        pool.stuck.clear();
        pool.pass_time(DAY);
        assert_eq!((pool.sick(), pool.fences()), ("Parked0".into(), vec![TAINT]));
    }
}

#[test]
fn a_rule_goes_by_the_reason_and_a_detectors_own_outage_is_no_fault_and_no_cure() {
    let rule = json!({"type": FAULT, "reasons": ["Ecc", "Link"], "exceptReasons": ["DCGMError"]});
    for mut pool in watched(json!({"action": "Quarantine", "conditions": [rule]})) {
        [(0, "Ecc"), (1, "DCGMError"), (2, "Warm"), (0, "DCGMError")]
            .into_iter()
            .for_each(|(number, reason)| pool.report(number, [FAULT, "True", reason], 0));
        assert_eq!((pool.unchecked(), pool.fences()), ("01".into(), vec![TAINT]));
        pool.report(0, [FAULT, "True", "Ecc"], 0);
        pool.say(0, "release");
        pool.assert_is_well();
        pool.report(0, [FAULT, "True", "Link"], 0);
        assert_eq!(pool.sick(), "Quarantined0");
    }
}

#[test]
fn suspects_count_so_that_a_bad_detector_evicts_nothing() {
    for mut pool in watched(json!({"action": "Repair", "conditions": [{"type": FAULT, "for": "25s"}]})) {
        for number in 0..5 {
            pool.detect(number, "True");
            pool.pass_time(4);
        }
        pool.pass_time(HOUR);
        assert_eq!((pool.verdict(), pool.gone.len(), pool.fences().len()), ("TooManyUnhealthy".into(), 0, 0));
    }
}

#[test]
fn a_fault_that_has_yet_to_last_hides_no_other_and_a_release_dismisses_only_what_was_shown() {
    for mut pool in watched(json!({"action": "Quarantine", "conditions": [{"type": FAULT, "for": "6h"}]})) {
        pool.offer(0, 8, 8);
        pool.detect(0, "True");
        pool.offer(0, 7, 8);
        assert_eq!(pool.sick(), "Quarantined0");
        pool.say(0, "release");
        pool.offer(0, 0, 8);
        pool.offer(0, 7, 8);
        pool.assert_is_well();
        pool.offer(0, 5, 5);
        pool.assert_mentions(&["it offers 5 of 7"]);
        pool.say(0, "release");
        pool.pass_time(6 * HOUR);
        pool.assert_mentions(&["SiteGpuFault is True"]);
    }
}

#[test]
fn the_gravest_fault_decides_and_a_dismissed_one_does_not() {
    let mut pool = with_agent(json!({}));
    pool.find_fault(0, Person);
    pool.say(0, "release");
    pool.find(0, Finding::Fault(vec![(Person, "Xid for Person".into()), (Reset, "Xid 48".into())], "GPU-1f".into()));
    assert_eq!(pool.steps(), "train web reboot");
    assert_eq!(pool.status().sick_nodes[0].evidence, "Xid 48");
}

#[test]
fn a_dismissed_fault_counts_again_once_it_asks_for_more_or_comes_in_another_boot() {
    let mut pool = with_agent(json!({"action": "Quarantine"}));
    let finding = |remedy| Finding::Fault(vec![(remedy, "Xid 154".into())], "GPU-1f".into());
    pool.find(0, finding(Reset));
    pool.assert_mentions(&["Xid 154 (GPU-1f)"]);
    pool.say(0, "release");
    pool.find(0, finding(Reboot));
    assert_eq!(pool.sick(), "Quarantined0");
    pool.say(0, "release");
    pool.reboot("gpu-0");
    pool.find(0, finding(Reboot));
    assert_eq!(pool.sick(), "Quarantined0");
}

#[test]
fn a_persons_quarantine_outlasts_its_record() {
    for mut pool in watched(json!({})) {
        pool.say(0, "quarantine: it is slow");
        pool.set_record(0, Value::Null);
        pool.pass_time(HOUR);
        assert_eq!((pool.sick(), pool.fences()), ("Quarantined0".into(), vec![TAINT]));
    }
}

#[test]
fn a_driver_that_hangs_for_long_is_a_fault_and_any_other_lasting_silence_is_reported() {
    let mut pool = with_agent(json!({}));
    pool.find(0, Finding::Unknown(smi::HANGS.into()));
    pool.find(1, Finding::Unknown("no driver with nvidia-smi is loaded".into()));
    pool.pass_time(599);
    assert_eq!((pool.steps(), pool.unchecked()), (String::new(), String::new()));
    pool.pass_time(HOUR);
    assert_eq!(pool.lost("reboot"), "0");
    assert!(pool.unchecked().contains('1'));
}

#[test]
fn the_exporter_of_a_node_with_one_gpu_is_not_believed_and_is_named() {
    let [_, mut pool] = watched(json!({}));
    pool.offer(0, 1, 1);
    pool.say(0, "release");
    pool.edit(json!({"metricsExporter": {"enable": true}, "health": {"action": "Repair"}}));
    pool.relabel("amd-0", json!({"metricsexporter.amd.com.gpu.0.state": "unhealthy"}));
    pool.offer(0, 0, 1);
    pool.pass_time(HOUR);
    assert_eq!((pool.unchecked(), pool.lost("train")), ("0".into(), String::new()));
}

#[test]
fn nvsentinels_old_conditions_turn_no_repair_off() {
    for mut pool in repairing() {
        pool.report(0, ["GpuMemWatch", "False", ""], 90 * DAY);
        pool.detect(0, "True");
        assert_eq!(pool.lost("reboot"), "0");
    }
}

#[test]
fn our_marks_go_from_a_well_node_whatever_became_of_its_record() {
    for record in [Value::Null, json!("not a record")] {
        for mut pool in watched(json!({"action": "Quarantine"})) {
            pool.detect(0, "True");
            pool.set_record(0, record.clone());
            pool.settle();
            assert_eq!(pool.sick(), "Quarantined0");
            pool.set_record(0, record.clone());
            pool.detect(0, "False");
            pool.assert_is_well();
            assert_eq!(pool.condition(0, CONDITION), Some("True"));
        }
    }
}

#[test]
fn a_repair_that_format_2_began_is_finished_and_what_it_parked_or_dismissed_stays_so() {
    for mut pool in watched(json!({"action": "Repair", "maxUnhealthy": 5})) {
        let illness = |more: Value| {
            let mut illness =
                json!({"fault": FAULT, "evidence": "x", "isConfirmed": true, "wasEmptied": true, "taints": [TAINT]});
            super::world::merge(&mut illness, &more);
            json!({"illness": illness, "reboots": [100 * DAY]})
        };
        pool.set_record(0, illness(json!({"attempt": {"boot": "earlier", "emptiedAt": 100 * DAY}})));
        pool.set_record(1, illness(json!({"parked": "it was reset or rebooted 3 times in 24 hours"})));
        pool.set_record(2, json!({"dismissed": [FAULT]}));
        pool.detect(2, "True");
        assert_eq!((pool.sick(), pool.fences(), pool.lost("reboot")), ("Parked1".into(), vec![TAINT], String::new()));
    }
}

#[test]
fn a_mistake_in_the_settings_hides_no_sick_node_and_opens_none() {
    let mut pool = with_agent(json!({}));
    pool.find_fault(0, Reboot);
    pool.edit(json!({"health": {"protectedJobGrace": "1d"}}));
    assert_eq!((pool.sick(), pool.fences()), ("Verifying0".into(), vec![TAINT, "cordon"]));
    assert_eq!(pool.status().sick_nodes[0].reboots, 1);
    pool.edit(json!({"health": {"protectedJobGrace": null}}));
    pool.find(0, Finding::Well);
    pool.assert_is_well();
}

#[test]
fn a_suspect_from_before_a_reboot_counts_only_once_its_detector_has_reported_again() {
    for mut pool in repairing() {
        pool.edit(json!({"health": {"conditions": [{"type": FAULT, "for": "1m"}]}}));
        pool.report(0, [FAULT, "True", ""], 0);
        let node = pool.name(0);
        pool.patch(Kind::Node, &node, json!({"status": {"nodeInfo": {"bootID": "another"}}}));
        (0..2).for_each(|_| pool.pass_time(100));
        assert_eq!((pool.unchecked(), pool.gone.len()), ("0".into(), 0));
        pool.report(0, [FAULT, "True", ""], 0);
        pool.pass_time(60);
        assert_eq!(pool.lost("reboot"), "0");
    }
}

#[test]
fn a_repair_that_has_evicted_nothing_stops_when_its_detector_can_no_longer_tell() {
    for mut pool in repairing() {
        pool.protect_job(0);
        pool.report(0, [FAULT, "True", "Outage"], 0);
        pool.edit(json!({"health": {"conditions": [{"type": FAULT, "exceptReasons": ["Outage"]}]}}));
        pool.edit_job(0, json!({"metadata": {"annotations": null}}));
        pool.pass_time(HOUR);
        assert_eq!(pool.lost("train"), "");
        pool.report(0, [FAULT, "True", "Real"], 0);
        assert_eq!(pool.lost("train"), "0");
    }
}

#[test]
fn a_release_dismisses_a_lone_suspect_and_no_gpu_that_is_lost_before_it_is_read() {
    for mut pool in watched(json!({"action": "Quarantine", "conditions": [{"type": FAULT, "for": "1m"}]})) {
        pool.report(0, [FAULT, "True", ""], 0);
        pool.say(0, "release");
        pool.pass_time(HOUR);
        pool.assert_is_well();
        [8, 7].into_iter().for_each(|usable| pool.offer(1, usable, usable));
        let node = pool.name(1);
        pool.patch(Kind::Node, &node, json!({"metadata": {"annotations": {WORD: "release"}}}));
        pool.offer(1, 6, 6);
        pool.assert_mentions(&["it offers 6 of 8"]);
    }
}

#[test]
fn a_partition_does_not_clear_a_lost_gpu() {
    let [_, mut pool] = watched(json!({"action": "Quarantine"}));
    [8, 7].into_iter().for_each(|usable| pool.offer(0, usable, usable));
    pool.label_node(0, "dcm.amd.com/gpu-config-profile", Some("cpx"));
    pool.offer(0, 56, 56);
    pool.pass_time(HOUR);
    assert_eq!(pool.fences(), [TAINT]);
    pool.say(0, "release");
    pool.pass_time(HOUR);
    pool.assert_is_well();
}

#[test]
fn the_last_nodes_of_an_alarm_that_recedes_are_repaired_only_once_it_has_stopped_receding() {
    for mut pool in watched(json!({"action": "Repair", "conditions": [{"type": FAULT, "for": "1m"}]})) {
        (0..5).for_each(|number| pool.detect(number, "True"));
        pool.pass_time(HOUR);
        for number in 0..4 {
            pool.detect(number, "False");
            (0..5).for_each(|_| pool.pass_time(60));
        }
        ["Quarantine", "Repair"].into_iter().for_each(|action| pool.edit(json!({"health": {"action": action}})));
        assert_eq!((pool.sick(), pool.lost("train")), ("Quarantined4".into(), "".into()));
        pool.assert_mentions(&["together with 4 nodes"]);
        pool.pass_time(600);
        assert_eq!(pool.lost("train"), "4");
    }
}

#[test]
fn two_blips_around_an_outage_are_no_lasting_fault() {
    for mut pool in watched(json!({"action": "Repair", "conditions": [{"type": FAULT, "for": "10m"}]})) {
        let accuse = |pool: &mut Pool| {
            let (node, now) = (pool.name(0), rfc3339(pool.now));
            pool.set_condition(&node, json!({"type": FAULT, "status": "True", "lastTransitionTime": now}));
            pool.settle();
        };
        accuse(&mut pool);
        pool.now += 900;
        accuse(&mut pool);
        assert_eq!(pool.sick(), "");
        // A detector that writes a new time with each heartbeat is believed all the same.
        pool.now += 600;
        accuse(&mut pool);
        assert_eq!(pool.lost("train"), "0");
    }
}

#[test]
fn a_missed_heartbeat_of_the_kubelet_does_not_silence_a_fault_of_this_boot() {
    for mut pool in watched(json!({"action": "Repair", "conditions": [{"type": FAULT, "maxSilence": "0s"}]})) {
        let (node, now) = (pool.name(0), rfc3339(pool.now));
        pool.protect_job(0);
        pool.set_condition(&node, json!({"type": FAULT, "status": "True", "lastHeartbeatTime": now}));
        pool.settle();
        pool.pass_time(HOUR);
        let now = rfc3339(pool.now);
        pool.set_condition(&node, json!({"type": "Ready", "status": "True", "lastTransitionTime": now}));
        pool.settle();
        pool.end_job(0);
        assert_eq!(pool.lost("reboot"), "0");
    }
}

#[test]
fn a_fault_whose_rule_is_removed_is_not_said_to_have_cleared() {
    for mut pool in watched(json!({"action": "Repair", "conditions": [{"type": FAULT, "repair": "Person"}]})) {
        pool.detect(0, "True");
        pool.edit(json!({"health": {"conditions": []}}));
        pool.assert_mentions(&["(no longer looked for)"]);
    }
}

#[test]
fn a_node_that_has_only_waited_for_anothers_repair_is_repaired_at_once() {
    for mut pool in repairing() {
        [0, 1].into_iter().for_each(|number| pool.detect(number, "True"));
        assert_eq!((pool.lost("train"), pool.verdict()), ("0".into(), "TooManyUnhealthy".into()));
        pool.detect(0, "False");
        assert_eq!(pool.lost("train"), "01");
    }
}

#[test]
fn a_graver_rule_for_the_same_condition_has_its_own_clock() {
    let rules = json!([{"type": FAULT, "for": "1h", "repair": "Reboot"}, {"type": FAULT, "repair": "ResetWhenIdle"}]);
    for mut pool in watched(json!({"action": "Repair", "conditions": rules})) {
        pool.detect(0, "True");
        pool.pass_time(HOUR - 1);
        assert_eq!((pool.sick(), pool.lost("train")), ("Repairing0".into(), "".into()));
        pool.pass_time(1);
        assert_eq!(pool.lost("train"), "0");
    }
}

#[test]
fn a_node_that_joins_does_not_end_the_stop_for_a_bad_detector_at_once() {
    for mut pool in watched(json!({"action": "Repair", "conditions": [{"type": FAULT, "for": "1m"}]})) {
        (0..2).for_each(|number| pool.detect(number, "True"));
        pool.pass_time(HOUR);
        pool.join(5);
        pool.pass_time(300);
        assert_eq!(pool.lost("train"), "");
        pool.pass_time(600);
        assert_eq!(pool.lost("train"), "01");
    }
}

#[test]
fn a_detector_whose_clock_is_ahead_is_believed_on_time() {
    for mut pool in watched(json!({"action": "Repair", "conditions": [{"type": FAULT, "for": "10m"}]})) {
        let (node, ahead) = (pool.name(0), rfc3339(pool.now + HOUR));
        pool.set_condition(&node, json!({"type": FAULT, "status": "True", "lastTransitionTime": ahead}));
        pool.settle();
        pool.pass_time(599);
        assert_eq!(pool.sick(), "");
        pool.pass_time(1);
        assert_eq!(pool.lost("train"), "0");
    }
}
