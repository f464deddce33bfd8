use lab::Node;
use serde_json::{Value, json};

use super::world::{READY, World, fleet};
use crate::model::Kind;
use crate::model::keys::{MIG_CHANGING_SINCE, MIG_CONFIG, MIG_STATE};
use crate::plan::nvidia::nodes::mig::HANG_SECONDS;

const MANAGER: &str = "nvidia-mig-manager";
const PROFILES: &str = "version: v1
mig-configs:
  all-disabled: [{devices: all, mig-enabled: false}]
  split: [{devices: all, mig-enabled: true, mig-devices: {2g.20gb: 2, 3g.40gb: 1}}]
  big: [{devices: all, mig-enabled: true, mig-devices: {3g.40gb: 3}}]
";

fn with_profiles(merged: bool) -> World {
    let config = json!({"name": "profiles", "mergeWithGenerated": merged});
    let mut world = World::new(&fleet(1), json!({"migManager": {"config": config}}));
    world.settings.images.insert("OPERATOR_IMAGE".into(), "r.example:5000/operator:1".into());
    world.write_profiles("profiles", PROFILES);
    world
}

impl World {
    fn write_profiles(&mut self, config_map: &str, text: &str) {
        self.put(Kind::ConfigMap, config_map, json!({"data": {"config.yaml": text}}));
        self.settle();
    }

    fn choose(&mut self, profile: &str) {
        self.relabel("gpu-0", json!({MIG_CONFIG: profile}));
    }

    fn agent_image(&self) -> &Value {
        &self.get(Kind::DaemonSet, MANAGER)["spec"]["template"]["spec"]["initContainers"][0]["image"]
    }
}

#[test]
fn a_profile_that_does_not_fit_is_a_notice_until_a_node_names_it() {
    for merged in [false, true] {
        let mut world = with_profiles(merged);
        world.assert_says(&[READY, "ConfigMap profiles: profile", "which holds 2"]);
        world.choose("big");
        world.assert_says(&["MigProfileInvalid (mig-manager, node gpu-0)", "which holds 2"]);
    }
}

#[test]
fn a_malformed_profile_stalls_the_whole_file_unless_it_is_merged() {
    for (merged, says) in [(false, "no profile in it works"), (true, READY)] {
        let mut world = with_profiles(merged);
        world.write_profiles("profiles", &format!("{PROFILES}  typo: [{{device: all}}]"));
        world.assert_says(&[says, "there is no field"]);
        assert_eq!(world.gone, [""; 0]);
    }
}

#[test]
fn a_label_is_checked_against_the_users_file_or_against_what_the_node_has_published() {
    let mut world = with_profiles(false);
    world.choose("all-1g.10gb");
    world.assert_says(&["MigProfileUnknown", "names no profile; choose from [all-disabled, big, split]"]);

    for mut world in [with_profiles(true), World::new(&fleet(1), json!({})).settled()] {
        world.choose("all-1g.5gb");
        world.assert_says(&[READY]);
        world.write_profiles("gpu-0-mig-config", &lab::generated_mig_profiles().to_string());
        world.assert_says(&["all-1g.5gb names no profile; choose from [all-1g.10gb, all-balanced, all-disabled]"]);
        world.choose("all-1g.10gb");
        world.assert_says(&[READY]);
    }
}

#[test]
fn several_sizes_under_the_single_strategy_are_named_and_the_strategy_stays() {
    let mut world = with_profiles(false);
    world.change(json!({"mig": {"strategy": "single"}}));
    world.choose("split");
    world.assert_says(&["MigStrategyMismatch", "mixes 2g.20gb, 3g.40gb"]);
    assert!(!world.get(Kind::DaemonSet, "nvidia-device-plugin-daemonset").to_string().contains("mixed"));
    world.change(json!({"mig": {"strategy": "mixed"}}));
    world.assert_says(&[READY]);
}

#[test]
fn a_mig_change_that_fails_or_hangs_is_named() {
    let mut world = with_profiles(false);
    world.relabel("gpu-0", json!({MIG_STATE: "pending"}));
    world.assert_says(&["MigChanging"]);
    assert_eq!(world.plan().wake_at, Some(world.now + HANG_SECONDS));
    world.now += HANG_SECONDS;
    world.settle();
    world.assert_says(&["MigChangeFailed", "pending for over 15 minutes"]);
    world.relabel("gpu-0", json!({MIG_STATE: "failed"}));
    world.assert_says(&["the change has failed"]);
    assert_eq!(world.get(Kind::Node, "gpu-0")["metadata"]["annotations"][MIG_CHANGING_SINCE], Value::Null);
    world.change(json!({"migManager": {"enabled": false}}));
    world.assert_says(&[READY]);
}

#[test]
fn a_node_without_a_profile_gets_that_of_its_first_pool_and_any_label_wins() {
    let in_pool = |name: &str, pool: &str| Node::gpu(name).label("pool", pool);
    let nodes = [
        in_pool("a", "small"),
        in_pool("b", "small").label(MIG_CONFIG, "mine"),
        in_pool("c", "small").label("nvidia.com/mig.capable", "false"),
        in_pool("d", "other"),
        in_pool("e", "typo"),
    ];
    let pool = |pool: &str, profile: &str| json!({"nodeSelector": {"pool": pool}, "profile": profile});
    let pools = [pool("small", "all-1g.10gb"), pool("small", "second"), pool("typo", "all-1g.10gb+me")];
    let mut world = World::new(&nodes, json!({"migManager": {"config": {"pools": pools}}})).settled();
    world.assert_says(&["InvalidSetting", "spec.migManager.config.pools[2].profile"]);
    world
        .change(json!({"migManager": {"config": {"pools": [pool("small", "later"), pool("typo", "all-1g.10gb.me")]}}}));
    assert_eq!(
        ["a", "b", "c", "d", "e"].map(|node| world.label(node, MIG_CONFIG).unwrap_or_default()),
        ["all-1g.10gb", "mine", "", "all-disabled", "all-1g.10gb.me"]
    );
}

#[test]
fn a_new_operator_version_reaches_the_agent_only_with_a_change_that_restarts_it_anyway() {
    let mut world = with_profiles(true);
    world.settings.images.insert("OPERATOR_IMAGE".into(), "r.example:5000/operator:2".into());
    world.settle();
    assert_eq!((world.agent_image(), world.gone.len()), (&json!("r.example:5000/operator:1"), 0));
    world.change(json!({"migManager": {"version": "v9"}}));
    assert_eq!(world.agent_image(), "r.example:5000/operator:2");
    world.settings.images.insert("OPERATOR_IMAGE".into(), "mirror.example/operator:2".into());
    world.settle();
    assert_eq!(world.agent_image(), "mirror.example/operator:2");
}

#[test]
fn what_rules_merging_out_is_named_and_restarts_nothing() {
    for (change, says) in [
        (json!({"config": {"name": null}}), "set spec.migManager.config.name"),
        (json!({"args": ["x"]}), "spec.migManager.args replaces"),
        (json!({"env": [{"name": "CONFIG_FILE", "value": "/x"}]}), "CONFIG_FILE in spec.migManager.env"),
    ] {
        let mut world = with_profiles(true);
        world.change(json!({"migManager": change}));
        world.assert_says(&["InvalidSetting", says]);
        assert_eq!(world.gone, [""; 0]);
    }
    let mut world = with_profiles(true);
    world.remove(Kind::ConfigMap, "profiles");
    world.settle();
    world.assert_says(&["ConfigMap profiles does not exist"]);
}

#[test]
fn a_file_without_the_profile_that_the_operator_chose_blocks_only_once_the_manager_fails() {
    let mut world = with_profiles(false);
    world.write_profiles("profiles", &PROFILES.replace("all-disabled", "off"));
    world.assert_says(&[READY]);
    world.relabel("gpu-0", json!({MIG_STATE: "failed"}));
    world.assert_says(&["MigProfileUnknown", "all-disabled names no profile"]);
}

#[test]
fn a_pools_profile_that_could_work_on_no_node_is_named_and_not_handed_out() {
    for (merged, profile, says) in
        [(false, "nope", "names no profile"), (true, "big", "which holds 2"), (true, "split", "mixes")]
    {
        let mut world = with_profiles(merged);
        world.change(
            json!({"mig": {"strategy": "single"}, "migManager": {"config": {"pools": [{"profile": profile}]}}}),
        );
        world.add_node(&Node::gpu("new"));
        world.settle();
        world.assert_says(&["spec.migManager.config.pools[0].profile: ", says]);
        assert_eq!(world.label("new", MIG_CONFIG), None);
    }
}

#[test]
fn a_manager_that_runs_without_the_agent_gets_it_with_its_next_restart_and_says_so() {
    let mut world = World::new(&fleet(1), json!({})).settled();
    world.settings.images.insert("OPERATOR_IMAGE".into(), "r.example/operator:1".into());
    world.gone.clear();
    world.restart();
    world.settle();
    world.assert_says(&[READY, "even under jobs"]);
    assert_eq!(world.gone, [""; 0]);
    world.change(json!({"migManager": {"version": "v9"}}));
    assert_eq!((world.agent_image(), world.status().notices), (&json!("r.example/operator:1"), vec![]));
}

#[test]
fn a_profile_that_a_node_has_not_published_evicts_nothing() {
    for (published, says) in [(Some(PROFILES), "MigProfileUnknown"), (None, "RunningJob")] {
        let spec = json!({"driver": {"upgradePolicy": {"autoUpgrade": true}}});
        let mut world = World::new(&fleet(1), spec).settled().with_workloads();
        published.into_iter().for_each(|profiles| world.write_profiles("gpu-0-mig-config", profiles));
        world.gone.clear();
        world.change(json!({"nodePools": [{"name": "all", "migProfile": "all-1g10gb"}]}));
        world.assert_says(&[says, "all-1g10gb"]);
        assert_eq!((&world.gone, world.label("gpu-0", MIG_CONFIG) == Some("all-1g10gb")), (&vec![], false));
    }
}
