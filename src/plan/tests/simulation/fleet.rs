//! The fleets that are simulated, and the edits to their resources.

use std::ops::Range;

use lab::Node;
use proptest::prelude::*;
use serde_json::{Value, json};

use crate::api::{GPU_CLUSTER_NAME, MIG_DISABLED, State};
use crate::model::{Kind, keys};
use crate::plan::tests::controllers::CONFIG;
use crate::plan::tests::sandbox;
use crate::plan::tests::world::{NAMESPACE, NEW, OLD, World, merge, text};

/// What serves NVIDIA's nodes. A cluster can have only one of these.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Stack {
    /// A policy whose drivers are its own or NVIDIADrivers.
    Containers,
    /// The same with virtual machines, MIG and MPS.
    Sandbox,
    /// A GPUCluster. AMD's nodes then have a DRA plugin too.
    Dra,
}

#[derive(Clone, Copy, Debug)]
pub struct Machine {
    is_amds: bool,
    release: &'static str,
    pub is_cordoned: bool,
}

#[derive(Clone, Debug)]
pub struct Fleet {
    stack: Stack,
    pub nodes: Vec<Machine>,
    pub parallel: usize,
    pub unavailable: usize,
    failures: usize,
    has_canary: bool,
    rolls_back: bool,
    pub fences_protected_nodes: bool,
    pub has_racks: bool,
    /// How many neighbouring nodes' pods are one job.
    pub gang_size: usize,
    pub has_notice: bool,
    pub is_patient: bool,
    pub has_tests: bool,
}

#[derive(Clone, Copy, Debug)]
pub enum Edit {
    Version(&'static str),
    /// A setting that replaces the driver or a guarded operand, which `Harmless` never does.
    Setting(bool),
    Harmless(u8),
    /// NVIDIADrivers or the policy's own driver, a MIG layout, and whether AMD's upgrades reboot.
    Mode(bool),
    /// A pool for the nodes of the gold tier, or another workload on one node.
    Membership(bool),
}

pub fn fleets(size: Range<usize>) -> impl Strategy<Value = Fleet> {
    let node = (prop::bool::weighted(0.35), prop::sample::select(vec!["22.04", "24.04"]), prop::bool::weighted(0.1));
    let nodes = node.prop_map(|(is_amds, release, is_cordoned)| Machine { is_amds, release, is_cordoned });
    let stack = prop::sample::select(vec![Stack::Containers, Stack::Containers, Stack::Sandbox, Stack::Dra]);
    let limits = (0..3_usize, 1..4_usize, 0..2_usize, 1..4_usize);
    (stack, prop::collection::vec(nodes, size), limits, prop::array::uniform7(prop::bool::weighted(0.4))).prop_map(
        |(
            stack,
            nodes,
            (parallel, unavailable, failures, gang_size),
            [has_canary, rolls_back, fences_protected_nodes, has_racks, has_notice, is_patient, has_tests],
        )| {
            let unavailable = unavailable * nodes.len().div_ceil(10);
            Fleet {
                stack,
                nodes,
                parallel,
                unavailable,
                failures,
                has_canary,
                rolls_back,
                fences_protected_nodes,
                has_racks,
                gang_size,
                has_notice,
                is_patient,
                has_tests,
            }
        },
    )
}

pub fn is_amds(node: &str) -> bool {
    node.starts_with("amd")
}

impl Fleet {
    /// The resource that serves NVIDIA's nodes.
    pub fn resource(&self) -> (Kind, &'static str) {
        if self.stack == Stack::Dra { (Kind::GpuCluster, GPU_CLUSTER_NAME) } else { (Kind::ClusterPolicy, "policy") }
    }

    /// A pool's own budget is wide, so that the fleet's is the one that holds.
    fn policy(&self, budget: &str) -> Value {
        json!({
            "maxParallelUpgrades": self.parallel, budget: "100%", "maxFailures": self.failures,
            "canary": self.has_canary.then(|| json!({"soak": "5m"})), "autoRollback": self.rolls_back,
        })
    }

    fn node(&self, index: usize, machine: Machine) -> Node {
        let role = if index.is_multiple_of(2) { "container" } else { "vm-passthrough" };
        let node = match self.stack {
            _ if machine.is_amds => Node::amd(&format!("amd-{index}")).kernel(&format!("6.{}", machine.release)),
            Stack::Sandbox => {
                Node::gpu(&format!("gpu-{index}")).label(keys::WORKLOAD, role).label(keys::MPS_CAPABLE, "true")
            }
            Stack::Containers | Stack::Dra => Node::gpu(&format!("gpu-{index}")),
        };
        node.os("ubuntu", machine.release).label("rack", ["a", "b"][index / 2 % 2])
    }

    /// Gives the nodes' manifests in the order of their names, and the settled cluster.
    pub fn build(&self) -> (Vec<Value>, World) {
        let nodes: Vec<_> = self.nodes.iter().enumerate().map(|(index, machine)| self.node(index, *machine)).collect();
        let (off, policy) = (json!({"enabled": false}), self.policy("maxUnavailable"));
        let mut spec = json!({"gfd": off, "dcgm": off, "dcgmExporter": off});
        match self.stack {
            Stack::Containers => {
                merge(
                    &mut spec,
                    &json!({"toolkit": off, "migManager": off, "driver": {"version": OLD, "upgradePolicy": policy}}),
                );
                spec["driver"]["upgradePolicy"]["autoUpgrade"] = json!(true);
            }
            Stack::Sandbox => {
                merge(&mut spec, &sandbox::spec());
                merge(
                    &mut spec,
                    &json!({
                        "driver": {"useNvidiaDriverCRD": true}, "migManager": {"config": {"default": ""}},
                        "vgpuManager": off, "vgpuDeviceManager": off, "ccManager": off,
                    }),
                );
            }
            Stack::Dra => spec = json!({"draDriver": {}}),
        }
        let (mut world, (kind, name)) = (World::new(&nodes, Value::Null), self.resource());
        world.remove(Kind::ClusterPolicy, "policy");
        world.put(kind, name, json!({"spec": spec}));
        world.put(
            Kind::NvidiaDriver,
            "default",
            json!({"spec": {"default": true, "version": OLD, "upgradePolicy": policy}}),
        );
        let (mut policy, has_claims) = (self.policy("maxUnavailableNodes"), self.stack == Stack::Dra);
        policy["nodeDrainPolicy"] = json!({});
        world.configure(json!({
            "selector": {keys::amd::GPU: "true"}, "driver": {"version": OLD, "upgradePolicy": policy},
            "devicePlugin": {"enableDevicePlugin": !has_claims}, "draDriver": {"enable": has_claims},
        }));
        let mut manifests: Vec<_> = nodes.iter().map(Node::json).collect();
        manifests.sort_by_key(|node| node["metadata"]["name"].to_string());
        (manifests, world)
    }

    pub fn edit(&self, world: &mut World, edit: Edit) {
        let (kind, name) = self.resource();
        let edit_drivers = |world: &mut World, driver: Value| {
            world
                .names(Kind::NvidiaDriver)
                .iter()
                .for_each(|pool| world.patch(Kind::NvidiaDriver, pool, json!({"spec": driver})));
            if self.stack == Stack::Containers { json!({"driver": driver}) } else { json!({}) }
        };
        let spec = match (edit, self.stack) {
            (Edit::Version(version), _) => edit_drivers(world, json!({"version": version})),
            (Edit::Harmless(value), _) => json!({"daemonsets": {"labels": {"l": value.to_string()}}}),
            (Edit::Setting(value), Stack::Containers) => edit_drivers(world, json!({"usePrecompiled": value})),
            (Edit::Setting(value), Stack::Sandbox) => json!({
                "vfioManager": {"env": [{"name": "A", "value": value.to_string()}]},
                "devicePlugin": {"mps": {"root": format!("/run/mps-{value}")}},
            }),
            (Edit::Setting(value), Stack::Dra) => json!({"draDriver": {"version": format!("v{}", u8::from(value))}}),
            (Edit::Mode(pools), Stack::Containers) => json!({"driver": {"useNvidiaDriverCRD": pools}}),
            (Edit::Mode(_), Stack::Sandbox) => {
                json!({"migManager": {"config": {"pools": [{"profile": "all-1g.10gb"}]}}})
            }
            (Edit::Mode(_), Stack::Dra) => json!({}),
            (Edit::Membership(for_machines), Stack::Sandbox) => {
                let role = if for_machines { "vm-passthrough" } else { "container" };
                if let Some(node) = world.names(Kind::Node).into_iter().find(|node| !is_amds(node)) {
                    world.patch(Kind::Node, &node, json!({"metadata": {"labels": {keys::WORKLOAD: role}}}));
                }
                json!({})
            }
            (Edit::Membership(true), _) => {
                let mut spec = world.get(Kind::NvidiaDriver, "default")["spec"].clone();
                merge(&mut spec, &json!({"default": false, "nodeSelector": {"tier": "gold"}}));
                world.patch(Kind::NvidiaDriver, "gold", json!({"spec": spec}));
                json!({})
            }
            (Edit::Membership(false), _) => {
                world.remove(Kind::NvidiaDriver, "gold");
                json!({})
            }
        };
        world.patch(kind, name, json!({"spec": spec}));

        let spec = match edit {
            Edit::Version(version) => json!({"driver": {"version": version}}),
            Edit::Setting(value) if self.stack == Stack::Dra => {
                json!({"draDriver": {"image": format!("r.example/dra:{value}")}})
            }
            Edit::Setting(is_set) => {
                json!({"driver": {"kernelModuleConfig": {"parameters": is_set.then_some(["noretry=1"])}}})
            }
            Edit::Harmless(value) => json!({"driver": {"tolerations": [{"key": value.to_string()}]}}),
            Edit::Mode(reboots) => json!({"driver": {"upgradePolicy": {"rebootRequired": reboots}}}),
            Edit::Membership(_) if self.stack == Stack::Dra => json!({}),
            Edit::Membership(only_gold) => json!({"selector": {"tier": only_gold.then_some("gold")}}),
        };
        world.edit_config(CONFIG, spec);
    }

    pub fn can_run_job(&self, world: &World, node: &str) -> bool {
        let has_driver = world.has_ready_driver(node) || world.module(node).is_object();
        match self.stack {
            Stack::Dra => {
                has_driver
                    && world.has_ready(node, |name| name.contains("kubelet-plugin") || name.ends_with("dra-driver"))
            }
            Stack::Sandbox if !is_amds(node) => {
                // A joining node is not cordoned for its first layout. The MIG agent holds the manager back if a job lands
                // first, and the model has no agent.
                let has_layout = world.label(node, keys::MIG_CONFIG).is_some_and(|name| name != MIG_DISABLED);
                world.offered(node) > 0 && !(has_layout && world.label(node, keys::MIG_STATE) != Some("success"))
            }
            Stack::Containers | Stack::Sandbox => has_driver && world.offered(node) > 0,
        }
    }

    /// Whether the node is to have a device plugin.
    pub fn is_counted(&self, world: &World, node: &str) -> bool {
        self.stack != Stack::Dra && (!is_amds(node) || world.label(node, keys::amd::OWNER).is_some())
    }

    /// The resource that reports on the node.
    pub fn resource_of(&self, node: &str) -> (Kind, String) {
        if is_amds(node) {
            (Kind::DeviceConfig, format!("{NAMESPACE}/{CONFIG}"))
        } else {
            (self.resource().0, self.resource().1.into())
        }
    }

    pub fn assert_converged(&self, world: &World, node: &str) {
        let ((kind, name), is_gold) = (self.resource_of(node), world.label(node, "tier").is_some());
        let (spec, status) = (&world.get(kind, &name)["spec"], world.status_of(kind, &name));
        if is_amds(node) && spec["selector"]["tier"].is_string() && !is_gold {
            return assert!(world.module(node).is_null(), "{status:#?}");
        }
        assert_eq!(status.state, State::Ready, "{status:#?}");
        if is_amds(node) {
            let loaded = &world.module(node)["config"];
            assert!(text(&loaded["containerImage"]).ends_with(NEW), "{status:#?}");
            return assert_eq!(loaded["modprobe"]["parameters"], spec["driver"]["kernelModuleConfig"]["parameters"]);
        }
        if world.label(node, keys::WORKLOAD) == Some("vm-passthrough") {
            return assert_eq!(world.driver_pod(node), None);
        }
        let (pod, pool) = (&world.driver_pod(node).unwrap()["spec"], &world.get(Kind::NvidiaDriver, "default")["spec"]);
        let [kernel, release] = [keys::NFD_KERNEL, keys::NFD_OS_VERSION].map(|key| world.label(node, key).unwrap());
        let kernel = if pool["usePrecompiled"] == true { format!("{kernel}-") } else { String::new() };
        let image = format!("nvcr.io/nvidia/driver:{NEW}-{kernel}ubuntu{release}");
        assert_eq!(text(&pod["containers"][0]["image"]), image, "{status:#?}");
        let has_pools = self.stack == Stack::Dra || spec["driver"]["useNvidiaDriverCRD"] == true;
        let pool = if is_gold && !world.get(Kind::NvidiaDriver, "gold").is_null() { "gold" } else { "default" };
        assert_eq!(pod["nodeSelector"][keys::DRIVER_OWNER].as_str(), has_pools.then_some(pool));
    }
}
