use lab::Node;
use serde_json::json;

use super::{Edit, Fleet, Vendor};
use crate::model::Kind;
use crate::model::keys::amd::{RETRY, STATE};
use crate::plan::disruption::{Failure, Phase};
use crate::plan::tests::controllers::CONFIG;
use crate::plan::tests::world::{NEW, OLD, World, text};

pub struct Amd;

impl Vendor for Amd {
    fn node(index: usize) -> Node {
        Node::amd(&format!("amd-{index}")).kernel(&format!("6.{index}"))
    }

    fn world(nodes: &[Node], fleet: &Fleet) -> World {
        let mut policy = fleet.policy("maxUnavailableNodes", json!(fleet.unavailable));
        policy["nodeDrainPolicy"] = json!({});
        World::amd(nodes, json!({"driver": {"version": OLD, "upgradePolicy": policy}}))
    }

    fn edit(world: &mut World, edit: Edit) {
        let spec = match edit {
            Edit::Version(version) => json!({"driver": {"version": version}}),
            Edit::Setting(is_set) => {
                json!({"driver": {"kernelModuleConfig": {"parameters": is_set.then_some(["noretry=1"])}}})
            }
            Edit::Harmless(value) => json!({"driver": {"tolerations": [{"key": value.to_string()}]}}),
            Edit::Mode(reboots) => json!({"driver": {"upgradePolicy": {"rebootRequired": reboots}}}),
            Edit::GoldPool(only_gold) => json!({"selector": {"tier": only_gold.then_some("gold")}}),
        };
        world.edit_config(CONFIG, spec);
    }

    fn state(world: &World, node: &str) -> Phase {
        match text(&world.get(Kind::Node, node)["metadata"]["annotations"][STATE]) {
            "" | "Upgrade-Complete" => Phase::Idle,
            "Upgrade-Started" => Phase::Fence,
            "Upgrade-In-Progress" | "Reboot-In-Progress" => Phase::Work,
            _ => Phase::Failed(Failure::Other),
        }
    }

    fn retry(world: &mut World, node: &str) {
        world.patch(Kind::Node, node, json!({"metadata": {"labels": {RETRY: "upgrade-required"}}}));
    }

    fn pool_of(_: &World, _: &str) -> &'static str {
        CONFIG
    }

    fn can_start_job(world: &World, node: &str) -> bool {
        world.module(node).is_object()
    }

    fn assert_converged(world: &World, node: &str) {
        let (config, loaded) = (world.config(CONFIG), &world.module(node)["config"]);
        if config["spec"]["selector"]["tier"].is_string() && world.label(node, "tier").is_none() {
            return assert!(loaded.is_null(), "{:#}", config["status"]);
        }
        assert_eq!(config["status"]["state"], "ready", "{:#}", config["status"]);
        assert!(text(&loaded["containerImage"]).ends_with(NEW));
        assert_eq!(loaded["modprobe"]["parameters"], config["spec"]["driver"]["kernelModuleConfig"]["parameters"]);
    }
}
