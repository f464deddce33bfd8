use lab::Node;
use serde_json::{Value, json};

use super::{Edit, Fleet, Vendor};
use crate::api;
use crate::model::Kind;
use crate::model::keys::{self, upgrade};
use crate::plan::disruption::{Failure, Phase};
use crate::plan::tests::world::{NEW, OLD, World, text};

pub struct Nvidia;

fn change(world: &mut World, spec: Value) {
    world.patch(Kind::ClusterPolicy, "policy", json!({"spec": spec}));
}

/// Changes the driver in the policy and in every pool.
fn edit_drivers(world: &mut World, driver: Value) {
    change(world, json!({"driver": driver}));
    for pool in world.names(Kind::NvidiaDriver) {
        world.patch(Kind::NvidiaDriver, &pool, json!({"spec": driver}));
    }
}

impl Vendor for Nvidia {
    fn node(index: usize) -> Node {
        Node::gpu(&format!("gpu-{index}"))
    }

    fn world(nodes: &[Node], fleet: &Fleet) -> World {
        let policy = fleet.policy("maxUnavailable", json!(fleet.unavailable));
        let mut world = World::with_driver(nodes, json!({"version": OLD, "upgradePolicy": policy}));
        world.put(
            Kind::NvidiaDriver,
            "default",
            json!({"spec": {"default": true, "version": OLD, "upgradePolicy": policy}}),
        );
        world
    }

    fn edit(world: &mut World, edit: Edit) {
        match edit {
            Edit::Version(version) => edit_drivers(world, json!({"version": version})),
            Edit::Setting(precompiled) => edit_drivers(world, json!({"usePrecompiled": precompiled})),
            Edit::Harmless(value) => change(world, json!({"daemonsets": {"labels": {"l": value.to_string()}}})),
            Edit::Mode(pools) => change(world, json!({"driver": {"useNvidiaDriverCRD": pools}})),
            Edit::GoldPool(false) => world.remove(Kind::NvidiaDriver, "gold"),
            Edit::GoldPool(true) => {
                world.patch(
                    Kind::NvidiaDriver,
                    "gold",
                    json!({"spec": world.get(Kind::NvidiaDriver, "default")["spec"]}),
                );
                world.patch(
                    Kind::NvidiaDriver,
                    "gold",
                    json!({"spec": {"default": false, "nodeSelector": {"tier": "gold"}}}),
                );
            }
        }
    }

    fn state(world: &World, node: &str) -> Phase {
        match world.label(node, upgrade::STATE).unwrap_or("upgrade-done") {
            "upgrade-done" => Phase::Idle,
            "upgrade-required" => Phase::Pending,
            "cordon-required" => Phase::Fence,
            "uncordon-required" => Phase::Release,
            "upgrade-failed" => Phase::Failed(Failure::Other),
            _ => Phase::Work,
        }
    }

    fn retry(world: &mut World, node: &str) {
        world.patch(Kind::Node, node, json!({"metadata": {"labels": {upgrade::STATE: "upgrade-required"}}}));
    }

    fn pool_of(world: &World, node: &str) -> &'static str {
        let has_gold = !world.get(Kind::NvidiaDriver, "gold").is_null() && world.label(node, "tier") == Some("gold");
        match (world.get(Kind::ClusterPolicy, "policy")["spec"]["driver"]["useNvidiaDriverCRD"] == true, has_gold) {
            (false, _) => "policy",
            (true, true) => "gold",
            (true, false) => "default",
        }
    }

    fn can_start_job(world: &World, node: &str) -> bool {
        world.has_ready_driver(node)
    }

    fn assert_converged(world: &World, node: &str) {
        let precompiled = world.get(Kind::ClusterPolicy, "policy")["spec"]["driver"]["usePrecompiled"] == true;
        let [kernel, release] = [keys::NFD_KERNEL, keys::NFD_OS_VERSION].map(|key| world.label(node, key).unwrap());
        let kernel = if precompiled { format!("{kernel}-") } else { String::new() };
        assert_eq!(world.status().state, api::State::Ready, "{:#?}", world.status());
        let pod = &world.driver_pod(node).unwrap()["spec"];
        assert_eq!(
            text(&pod["containers"][0]["image"]),
            format!("nvcr.io/nvidia/driver:{NEW}-{kernel}ubuntu{release}")
        );
        assert_eq!(pod["nodeSelector"][keys::DRIVER_OWNER].as_str().unwrap_or("policy"), Self::pool_of(world, node));
    }
}
