//! Sick GPUs, from their first sign to their return. Most rules are tried for both vendors.

use serde_json::{Value, json};

use super::controllers::CONFIG;
use super::either_vendor::{DAY, HOUR, Pool, cached, pools};
use super::world::{NEW, merge, text};
use crate::model::Kind;
use crate::model::keys::health::{CONDITION, RECORD, WORD};
use crate::model::keys::{self, amd};
use crate::snapshot::Vendor::{Amd, Nvidia};

pub const FAULT: &str = "SiteGpuFault";

/// Five nodes with a device plugin, a job and a plain pod each.
pub fn watched(health: Value) -> [Pool; 2] {
    let prepare = |mut pool: Pool| {
        let mut spec = json!({"health": {"conditions": [{"type": FAULT}]}});
        merge(&mut spec["health"], &health);
        if pool.vendor == Nvidia {
            spec["devicePlugin"] = json!({"enabled": true});
        }
        pool.edit(spec);
        pool.names(Kind::Node).iter().for_each(|node| pool.add_workload("web", node, 0));
        pool.gone.clear();
        pool
    };
    cached(format!("watched {health}"), || pools(&[1; 5], json!({})).map(prepare))
}

pub fn repairing() -> [Pool; 2] {
    watched(json!({"action": "Repair"}))
}

impl Pool {
    pub fn detect(&mut self, number: usize, status: &str) {
        let name = self.name(number);
        self.set_condition(&name, json!({"type": FAULT, "status": status, "message": "Xid 79 on GPU 3"}));
        self.settle();
    }

    pub fn offer(&mut self, number: usize, usable: u8, known: u8) {
        let (name, resource) = (self.name(number), if self.vendor == Amd { "amd.com/gpu" } else { "nvidia.com/gpu" });
        let status = json!({"allocatable": {resource: usable.to_string()}, "capacity": {resource: known.to_string()}});
        self.patch(Kind::Node, &name, json!({"status": status}));
        self.settle();
    }

    pub fn say(&mut self, number: usize, word: &str) {
        let name = self.name(number);
        self.patch(Kind::Node, &name, json!({"metadata": {"annotations": {WORD: word}}}));
        self.settle();
    }

    /// The state of each sick node, with its number.
    pub fn sick(&self) -> String {
        let states = self.status().sick_nodes.into_iter().map(|node| format!("{}{}", node.state, &node.name[4..]));
        states.collect::<Vec<_>>().join(" ")
    }

    /// The keys of the taints that keep pods off, and the word `cordon` for each cordoned node.
    pub fn fences(&self) -> Vec<&str> {
        let taints = self.all(Kind::Node).flat_map(|node| crate::json::items(&node["spec"]["taints"]));
        taints
            .filter(|taint| taint["effect"] != "PreferNoSchedule")
            .map(|taint| text(&taint["key"]))
            .chain(self.cordoned().into_iter().map(|_| "cordon"))
            .collect()
    }

    pub fn condition(&self, number: usize, name: &str) -> Option<&str> {
        let mut all = crate::json::items(&self.get(Kind::Node, &self.name(number))["status"]["conditions"]);
        all.find(|condition| condition["type"] == name)?["status"].as_str()
    }

    #[track_caller]
    pub fn assert_is_well(&self) {
        assert_eq!(
            (self.sick(), self.fences(), self.verdict()),
            (String::new(), vec![], "ready".into()),
            "{}",
            json!(self.status())
        );
    }
}

#[test]
fn missing_gpus_are_named_with_no_setting_and_nothing_is_disturbed() {
    for mut pool in watched(json!({})) {
        pool.offer(1, 7, 8);
        pool.offer(2, 0, 8);
        assert_eq!(pool.sick(), "Reported1", "a plugin that has just started offers none");
        pool.pass_time(60);
        pool.assert_mentions(&["GPUUnhealthy", "it offers 7 of 8", "it offers 0 of 8"]);
        assert_eq!(
            (pool.gone.len(), pool.fences().len(), pool.condition(1, CONDITION), pool.condition(0, CONDITION)),
            (0, 0, Some("False"), None)
        );
        assert_eq!(pool.reconcile(), []);
        pool.offer(1, 7, 7);
        assert_eq!(pool.sick(), "Reported1 Reported2", "a plugin that restarts forgets the GPU");
        pool.offer(1, 8, 8);
        pool.offer(2, 8, 8);
        pool.assert_is_well();
        assert_eq!(
            (pool.condition(1, CONDITION), &pool.get(Kind::Node, &pool.name(1))["metadata"]["annotations"][RECORD]),
            (Some("True"), &Value::Null)
        );
    }
}

#[test]
fn our_own_restarts_and_a_resource_that_a_new_layout_has_left_behind_are_no_fault() {
    for mut pool in repairing() {
        pool.roll_out(NEW);
        let status =
            json!({"allocatable": {"nvidia.com/mig-1g.10gb": "0"}, "capacity": {"nvidia.com/mig-1g.10gb": "56"}});
        let name = pool.name(0);
        pool.patch(Kind::Node, &name, json!({"status": status}));
        pool.settle();
        pool.pass_time(300);
        pool.patch(Kind::Node, &name, json!({"status": {"capacity": {"nvidia.com/mig-1g.10gb": "0"}}}));
        pool.pass_time(DAY);
        pool.assert_is_well();
        assert_eq!((pool.condition(0, CONDITION), pool.lost("reboot")), (None, String::new()));
    }
}

#[test]
fn amds_exporter_is_believed_unless_it_accuses_every_gpu() {
    let [_, mut pool] = watched(json!({"action": "Quarantine"}));
    pool.edit(json!({"metricsExporter": {"enable": true}}));
    let label = |gpu: u8| (format!("metricsexporter.amd.com.gpu.{gpu}.state"), json!("unhealthy"));
    pool.relabel("amd-0", [label(3)].into_iter().collect());
    pool.relabel("amd-1", (0..8).map(label).collect());
    pool.offer(1, 0, 8);
    pool.pass_time(HOUR);
    assert_eq!(pool.sick(), "Quarantined0");
    pool.assert_mentions(&["finds the GPU 3 unhealthy"]);
}

#[test]
fn a_condition_must_last_and_a_quarantine_ends_only_when_the_detector_knows_and_a_new_validator_passes() {
    for mut pool in watched(json!({"action": "Quarantine", "conditions": [{"type": FAULT, "for": "1m"}]})) {
        pool.detect(0, "True");
        pool.detect(1, "Unknown");
        pool.pass_time(59);
        pool.assert_is_well();
        pool.pass_time(1);
        pool.assert_mentions(&["SiteGpuFault is True: Xid 79 on GPU 3"]);
        pool.detect(0, "Unknown");
        assert_eq!((pool.fences(), pool.gone.len()), (vec![keys::health::TAINT], 0));
        pool.stuck.insert("nvidia-operator-validator".into());
        pool.detect(0, "False");
        pool.pass_time(59);
        pool.assert_mentions(&["it waits for the fault to stay clear"]);
        pool.pass_time(1);
        assert_eq!(pool.sick(), if pool.vendor == Nvidia { "Verifying0" } else { "" });
        pool.stuck.clear();
        pool.settle();
        pool.assert_is_well();
        assert_eq!(pool.lost("nvidia-operator-validator"), if pool.vendor == Nvidia { "0" } else { "" });
    }
}

#[test]
fn a_repair_empties_the_node_reboots_it_once_and_holds_one_slot_until_it_is_well() {
    for mut pool in repairing() {
        pool.detect(3, "True");
        assert_eq!(pool.gone, [pool.job(3), format!("web-{}", pool.name(3)), format!("reboot-{}", pool.name(3))]);
        pool.restart();
        pool.roll_out(NEW);
        assert_eq!((pool.sick(), pool.lost("driver")), ("Verifying3".into(), "0124".into()));
        pool.detect(3, "False");
        pool.assert_is_well();
        assert_eq!((pool.lost("reboot"), pool.versions()), ("3".into(), "nnnnn".into()));
        assert!(pool.all(Kind::Pod).all(|pod| pod["metadata"]["labels"][keys::TASK].is_null()));
    }
}

#[test]
fn a_repair_goes_outside_the_window_and_brings_no_planned_work_with_it_but_a_pause_of_the_fleet_holds_it() {
    for mut pool in repairing() {
        let windows = json!([{"schedule": "0 0 1 12 *", "duration": "1h"}]);
        pool.edit(json!({"disruption": {"windows": windows, "paused": true}, "driver": {"version": NEW}}));
        pool.detect(4, "True");
        assert_eq!((pool.gone.len(), pool.fences()), (0, vec![keys::health::TAINT]));
        pool.edit(json!({"disruption": {"paused": false}}));
        pool.detect(4, "False");
        assert_eq!(pool.lost("reboot"), "4");
        pool.assert_is("ooooo", "", "ready Window");
    }
}

#[test]
fn a_repair_takes_the_place_of_an_upgrade_that_has_evicted_nothing_and_goes_before_all_others() {
    for mut pool in repairing() {
        pool.protected = true;
        pool.roll_out(NEW);
        pool.detect(0, "True");
        assert!(pool.events.iter().any(|event| event.note.ends_with("is put off, and waits for its repair")));
        pool.protected = false;
        pool.settle();
        assert_eq!((pool.lost("reboot"), pool.lost("driver")), ("0".into(), "1234".into()));
    }
}

#[test]
fn after_three_reboots_in_a_day_the_node_is_parked_holds_no_slot_and_obeys_a_person() {
    for mut pool in repairing() {
        pool.detect(0, "True");
        (0..5).for_each(|_| pool.pass_time(1200));
        assert_eq!(
            (pool.lost("reboot"), pool.sick(), pool.verdict()),
            ("000".into(), "Parked0".into(), "NodeParked".into())
        );
        assert_eq!(pool.fences(), [keys::health::TAINT]);
        pool.pass_time(2 * DAY);
        pool.say(0, "repair");
        assert_eq!(pool.lost("reboot"), "0000");
        pool.say(0, "release");
        pool.pass_time(DAY);
        pool.assert_is_well();
        pool.detect(0, "False");
        pool.detect(0, "True");
        assert_eq!(pool.lost("reboot"), "00000");
    }
}

#[test]
fn a_node_that_does_not_reboot_is_parked_halts_no_rollout_and_returns_once_someone_has_rebooted_it() {
    for mut pool in repairing() {
        pool.stuck.insert("reboot".into());
        pool.detect(0, "True");
        pool.pass_time(45 * 60);
        pool.assert_mentions(&["NodeParked", "has not rebooted in 45 minutes"]);
        pool.roll_out(NEW);
        assert_eq!(pool.fences(), [keys::health::TAINT]);
        let name = pool.name(0);
        pool.reboot(&name);
        pool.detect(0, "False");
        pool.assert_is("nnnnn", "", "ready");
    }
}

#[test]
fn a_fault_that_needs_a_person_has_its_node_emptied_and_left() {
    for mut pool in watched(json!({"action": "Repair", "conditions": [{"type": FAULT, "repair": "Person"}]})) {
        pool.detect(0, "True");
        assert_eq!((&pool.gone, pool.sick()), (&vec![pool.job(0)], "Parked0".into()));
        pool.detect(0, "False");
        pool.pass_time(DAY);
        pool.assert_mentions(&["NodeParked", "kubectl gpu release"]);
        pool.say(0, "release");
        pool.assert_is_well();
    }
}

#[test]
fn a_protected_job_gets_its_grace() {
    for mut pool in watched(json!({"action": "Repair", "protectedJobGrace": "2h"})) {
        pool.protect_job(0);
        pool.detect(0, "True");
        pool.pass_time(2 * HOUR - 1);
        assert_eq!((pool.gone.len(), pool.fences()), (0, vec![keys::health::TAINT]));
        pool.pass_time(1);
        assert_eq!(pool.lost("reboot"), "0");
    }
}

#[test]
fn past_max_unhealthy_nothing_further_is_tainted_or_emptied_and_releases_go_on() {
    for mut pool in repairing() {
        (0..5).for_each(|number| pool.detect(number, "True"));
        assert_eq!((pool.lost("train"), pool.verdict()), ("0".into(), "TooManyUnhealthy".into()));
        pool.detect(0, "False");
        assert_eq!((pool.fences().len(), pool.sick()), (0, "Reported1 Reported2 Reported3 Reported4".into()));
        (1..4).for_each(|number| pool.detect(number, "False"));
        assert_eq!((pool.lost("reboot"), pool.sick()), ("0".into(), "Quarantined4".into()));
        pool.edit(json!({"health": {"maxUnhealthy": 5}}));
        assert_eq!(pool.lost("reboot"), "04");
    }
}

#[test]
fn a_node_that_nvsentinel_looks_after_is_only_reported_and_a_bad_setting_changes_nothing() {
    for mut pool in repairing() {
        let name = pool.name(0);
        pool.set_condition(&name, json!({"type": "SysLogsXIDError", "status": "False"}));
        pool.detect(0, "True");
        assert_eq!((pool.sick(), pool.fences().len()), ("Reported0".into(), 0));
        pool.edit(json!({"health": {"conditions": [{"type": FAULT, "for": "a while"}], "maxUnhealthy": 5}}));
        pool.detect(1, "True");
        pool.assert_mentions(&["InvalidSetting", "spec.health.conditions[0].for"]);
        assert_eq!(pool.gone.len(), 0);
    }
}

#[test]
fn a_person_can_have_a_healthy_node_rebooted_where_faults_are_only_reported() {
    for mut pool in watched(json!({})) {
        pool.say(2, "repair");
        assert_eq!((pool.lost("train"), pool.lost("reboot")), ("2".into(), "2".into()));
        pool.assert_is_well();
    }
}

pub fn with_workflow(mapping: Value, settings: Value) -> Pool {
    let [_, mut pool] = watched(json!({"conditions": []}));
    let mut entry = json!({"nodeCondition": FAULT, "workflowTemplate": "default-template"});
    merge(&mut entry, &mapping);
    pool.put(Kind::ConfigMap, "mappings", json!({"data": {"workflow": json!([entry]).to_string()}}));
    pool.write_spec(json!({"remediationWorkflow": {"enable": true, "config": {"name": "mappings"}}}));
    pool.edit(json!({"remediationWorkflow": settings}));
    pool.gone.clear();
    pool
}

#[test]
fn amds_workflow_has_its_own_taint_labels_approval_and_limit() {
    let mapping = json!({"workflowTemplate": "mine", "recoveryPolicy": {"maxAllowedRunsPerWindow": 2}});
    let mut pool =
        with_workflow(mapping, json!({"autoStartWorkflow": false, "nodeRemediationLabels": {"repair": "yes"}}));
    pool.detect(0, "True");
    assert_eq!(
        (pool.fences(), pool.label("amd-0", "repair"), pool.gone.len()),
        (vec![amd::SICK_TAINT], Some("yes"), 0)
    );
    pool.assert_config_says(CONFIG, &[amd::RESUME_REPAIR, "workflowTemplate of SiteGpuFault has no effect"]);
    pool.relabel("amd-0", json!({amd::RESUME_REPAIR: "true"}));
    (0..4).for_each(|_| pool.pass_time(1200));
    assert_eq!(
        (pool.lost("reboot"), pool.sick(), pool.label("amd-0", amd::RESUME_REPAIR)),
        ("00".into(), "Parked0".into(), None)
    );
    pool.say(0, "release");
    pool.assert_is_well();
    assert_eq!(pool.label("amd-0", "repair"), None);
}

#[test]
fn amds_physical_action_waits_on_an_empty_node_and_an_abort_leaves_the_taint() {
    let mut pool = with_workflow(json!({"physicalActionNeeded": true}), json!({}));
    pool.detect(0, "True");
    assert_eq!((pool.lost("train"), pool.lost("reboot")), ("0".into(), String::new()));
    pool.relabel("amd-0", json!({amd::RESUME_REPAIR: "true"}));
    assert_eq!(pool.lost("reboot"), "0");
    pool.relabel("amd-0", json!({amd::ABORT_REPAIR: "true"}));
    pool.pass_time(DAY);
    assert_eq!((pool.lost("reboot"), pool.fences()), ("0".into(), vec![amd::SICK_TAINT]));
}

#[test]
fn mappings_that_are_missing_or_cannot_be_read_release_no_node() {
    let mut pool = with_workflow(json!({}), json!({"autoStartWorkflow": false}));
    pool.detect(0, "True");
    pool.put(Kind::ConfigMap, "mappings", json!({"data": {"workflow": "- nodeCondition: [a]"}}));
    pool.settle();
    pool.assert_mentions(&["InvalidSetting", "the key workflow of ConfigMap mappings", "nodeCondition"]);
    pool.remove(Kind::ConfigMap, "mappings");
    pool.settle();
    assert_eq!((pool.verdict(), pool.fences()), ("MissingConfigMap".into(), vec![amd::SICK_TAINT]));
}

#[test]
fn a_former_layouts_count_is_not_expected_of_the_new_one() {
    for mut pool in repairing() {
        pool.offer(0, 0, 56);
        pool.offer(0, 8, 8);
        pool.pass_time(DAY);
        pool.assert_is_well();
        assert_eq!(pool.gone.len(), 0);
    }
}

#[test]
fn a_node_returns_only_with_the_gpus_that_it_fell_sick_with() {
    for mut pool in watched(json!({"action": "Quarantine"})) {
        pool.offer(0, 8, 8);
        pool.detect(0, "True");
        pool.offer(0, 7, 7);
        pool.detect(0, "False");
        pool.assert_mentions(&["it offers 7 of 8"]);
    }
}

#[test]
fn a_mistyped_selector_ends_no_parking_and_no_quarantine() {
    let [_, mut pool] = watched(json!({"action": "Repair", "conditions": [{"type": FAULT, "repair": "Person"}]}));
    pool.edit(json!({"driver": {"enable": false}}));
    ["True", "False"].into_iter().for_each(|status| pool.detect(0, status));
    pool.say(1, "quarantine: bad riser");
    (2..5).for_each(|number| pool.end_job(number));
    pool.end_job(1);
    let before = (pool.sick(), pool.fences().len());
    pool.edit(json!({"selector": {"rack": "typo"}}));
    pool.pass_time(HOUR);
    assert_eq!(pool.fences(), [""; 0]);
    pool.edit(json!({"selector": {"rack": null}}));
    assert_eq!((pool.sick(), pool.fences().len()), before);
    assert!(before.0.contains("Parked0") && before.0.contains("Quarantined1"), "{before:?}");
}

#[test]
fn a_quarantined_node_that_loses_its_last_gpu_stays_in_care_and_one_that_is_let_go_keeps_no_mark() {
    for mut pool in watched(json!({"action": "Repair", "conditions": [{"type": FAULT, "repair": "Person"}]})) {
        pool.detect(0, "True");
        pool.offer(0, 0, 0);
        let name = pool.name(0);
        let nfd = ["pci-10de.present", "amd-gpu"].map(|label| (format!("{}{label}", keys::NFD_PREFIX), Value::Null));
        pool.relabel(&name, nfd.into_iter().collect());
        pool.pass_time(HOUR);
        assert_eq!(pool.sick(), "Parked0");
        pool.say(0, "release");
        (0..2).for_each(|_| pool.pass_time(HOUR));
        assert_eq!((pool.sick(), pool.fences(), pool.condition(0, CONDITION)), (String::new(), vec![], Some("True")));
    }
}

#[test]
fn no_count_is_awaited_from_a_plugin_that_has_been_turned_off() {
    for mut pool in repairing() {
        pool.detect(0, "True");
        let switch = if pool.vendor == Amd { "enableDevicePlugin" } else { "enabled" };
        pool.edit(json!({"devicePlugin": {switch: false}}));
        pool.offer(0, 0, 8);
        pool.detect(0, "False");
        pool.assert_is_well();
    }
}

#[test]
fn a_node_whose_upgrade_has_failed_is_repaired_and_keeps_its_pool_halted_until_it_passes() {
    let [mut pool, _] = repairing();
    pool.stuck.insert("nvidia-operator-validator".into());
    pool.roll_out(NEW);
    pool.pass_time(HOUR);
    pool.detect(0, "True");
    assert_eq!((pool.lost("reboot"), pool.lost("driver")), ("0".into(), "0".into()));
    pool.assert_mentions(&["UpgradeFailed", "Halted"]);
    pool.stuck.clear();
    pool.detect(0, "False");
    pool.assert_is("nnnnn", "", "ready");
}

#[test]
fn a_new_node_keeps_its_startup_taint_while_a_fault_is_suspected() {
    for mut pool in watched(json!({"conditions": [{"type": FAULT, "for": "5m"}]})) {
        pool.edit(json!({"readinessGate": {"taintKey": "starting"}}));
        pool.detect(0, "True");
        pool.edit_node(0, json!({"spec": {"taints": [{"key": "starting", "effect": "NoSchedule"}]}}));
        assert_eq!((pool.sick(), pool.fences()), (String::new(), vec!["starting"]));
        pool.assert_mentions(&["stays until the node's GPUs are well"]);
        pool.detect(0, "False");
        pool.assert_is_well();
    }
}

#[test]
fn a_fault_that_is_only_reported_keeps_no_repair_going_whose_own_fault_has_cleared() {
    let mut pool = with_workflow(json!({}), json!({}));
    pool.protect_job(0);
    pool.offer(0, 7, 8);
    pool.detect(0, "True");
    pool.detect(0, "False");
    (0..3).for_each(|_| pool.pass_time(DAY));
    assert_eq!((pool.gone.len(), pool.sick(), pool.fences()), (0, "Reported0".into(), vec![]));
}

#[test]
fn amds_plugin_comes_back_under_the_workflows_taint() {
    let mut pool = with_workflow(json!({}), json!({"autoStartWorkflow": false}));
    pool.detect(0, "True");
    pool.remove(Kind::Pod, &format!("{}/instinct-device-plugin-amd-0", lab::NAMESPACE));
    pool.settle();
    assert!(pool.fences() == [amd::SICK_TAINT] && pool.operands_on("amd-0").contains(&"instinct-device-plugin"));
    assert!(pool.get(Kind::DaemonSet, "instinct-device-plugin").to_string().contains(amd::SICK_TAINT));
}

#[test]
fn amds_node_is_rebooted_for_its_other_fault_once_a_person_has_cured_the_first() {
    let mut pool = with_workflow(json!({}), json!({}));
    let workflow = json!([{"nodeCondition": FAULT, "physicalActionNeeded": true}, {"nodeCondition": "Hang"}]);
    pool.put(Kind::ConfigMap, "mappings", json!({"data": {"workflow": workflow.to_string()}}));
    pool.detect(0, "True");
    pool.set_condition("amd-0", json!({"type": "Hang", "status": "True"}));
    pool.detect(0, "False");
    assert_eq!(pool.lost("reboot"), "");
    pool.pass_time(60);
    assert_eq!(pool.lost("reboot"), "0");
}

#[test]
fn an_abort_and_a_users_own_marks_outlast_the_loss_of_the_record() {
    let marks = json!({"nodeRemediationTaints": [{"key": "site/sick", "effect": "NoSchedule"}], "nodeRemediationLabels": {"sick": "1"}});
    let mut pool = with_workflow(json!({}), marks);
    pool.protected = true;
    pool.detect(0, "True");
    pool.relabel("amd-0", json!({amd::ABORT_REPAIR: "true"}));
    pool.protected = false;
    pool.edit_node(0, json!({"metadata": {"annotations": {keys::health::RECORD: null}}}));
    assert_eq!((pool.lost("train"), pool.sick()), (String::new(), "Parked0".into()));
    pool.detect(0, "False");
    pool.pass_time(60);
    assert_eq!((pool.fences().len(), pool.label("amd-0", "sick")), (0, None));
}

#[test]
fn a_workflows_taint_that_only_steers_keeps_jobs_off_a_parked_node() {
    let taints = json!([{"key": "sick", "effect": "PreferNoSchedule"}]);
    let settings = json!({"autoStartWorkflow": false, "nodeRemediationTaints": taints});
    let mut pool = with_workflow(json!({"physicalActionNeeded": true}), settings);
    pool.detect(0, "True");
    assert_eq!(pool.fences(), [""; 0]);
    pool.relabel("amd-0", json!({amd::RESUME_REPAIR: "true"}));
    assert_eq!((pool.sick(), pool.fences()), ("Parked0".into(), vec!["sick"]));
    pool.detect(0, "False");
    (0..2).for_each(|_| pool.pass_time(HOUR));
    pool.assert_is_well();
}
