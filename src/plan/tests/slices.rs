//! The count of GPUs under DRA, which comes from ResourceSlices.

use lab::Node;
use serde_json::{Value, json};

use super::either_vendor::{HOUR, Pool};
use super::world::{NEW, OLD, Stream, World, fleet};
use crate::api::{GPU_CLUSTER_NAME, Remedy};
use crate::faults::Finding;
use crate::json::text;
use crate::model::keys::health::TAINT;
use crate::model::{Key, Kind};
use crate::operands::nvidia::dra::taint_rule;
use crate::snapshot::Vendor::{Amd, Nvidia};

/// Three nodes with eight GPUs each, which a DRA driver offers.
fn under_dra() -> [Pool; 2] {
    let mut nvidia = World::new(&fleet(3), json!({}));
    nvidia.remove(Kind::ClusterPolicy, "policy");
    nvidia.put(Kind::GpuCluster, GPU_CLUSTER_NAME, json!({"spec": {"draDriver": {}}}));
    nvidia.put(Kind::NvidiaDriver, "default", json!({"spec": {"default": true, "version": OLD}}));
    let nodes: Vec<_> = (0..3).map(|number| Node::amd(&format!("amd-{number}"))).collect();
    let spec = json!({
        "driver": {"version": OLD, "upgradePolicy": {"rebootRequired": false}},
        "devicePlugin": {"enableDevicePlugin": false}, "draDriver": {"enable": true},
    });
    [Pool { vendor: Nvidia, world: nvidia.settled() }, Pool { vendor: Amd, world: World::amd(&nodes, spec) }].map(
        |mut pool| {
            (0..3).for_each(|number| pool.publish(number, whole(8)));
            pool.pass_time(HOUR);
            pool
        },
    )
}

fn device(gpu: usize, part: usize) -> Value {
    let address = json!({"string": format!("0000:{gpu:02}:00.0")});
    json!({"name": format!("gpu-{gpu}-{part}"), "attributes": {"resource.kubernetes.io/pciBusID": address}})
}

pub fn whole(gpus: usize) -> Vec<Value> {
    (0..gpus).map(|gpu| device(gpu, 0)).collect()
}

impl Pool {
    fn put_slice(&mut self, number: usize, name: &str, pool: Value, devices: Vec<Value>) {
        let (node, driver) = (self.name(number), format!("gpu.{}.com", self.vendor.name()));
        let spec = json!({"nodeName": node, "driver": driver, "pool": pool, "devices": devices});
        self.put(Kind::ResourceSlice, &format!("{node}-{name}"), json!({"spec": spec}));
        self.settle();
    }

    pub fn publish(&mut self, number: usize, devices: Vec<Value>) {
        self.put_slice(
            number,
            "a",
            json!({"name": self.name(number), "generation": 1, "resourceSliceCount": 1}),
            devices,
        );
    }

    fn status_under_dra(&self) -> &Value {
        let (kind, name) =
            if self.vendor == Amd { self.resource() } else { (Kind::GpuCluster, GPU_CLUSTER_NAME.into()) };
        &self.get(kind, &name)["status"]
    }

    fn evidence(&self) -> String {
        self.status_under_dra()["sickNodes"][0]["evidence"].as_str().unwrap_or_default().into()
    }
}

#[test]
fn a_gpu_that_is_lost_or_tainted_is_missed_however_the_others_are_partitioned() {
    let parts = |gpus: usize| (0..gpus * 7).map(|part| device(part / 7, part)).collect::<Vec<_>>();
    let tainted = |effect: &str| {
        let mut devices = parts(8);
        devices[9]["taints"] = json!([{"key": "gpu.nvidia.com/xid", "effect": effect}]);
        devices
    };
    for mut pool in under_dra() {
        for (devices, evidence) in [
            (whole(7), "it offers 7 of 8 GPUs"),
            (parts(8), ""),
            (parts(6), "it offers 6 of 8 GPUs"),
            (tainted("None"), ""),
            (tainted("NoSchedule"), "it offers 7 of 8 GPUs"),
            (whole(8), ""),
        ] {
            pool.publish(1, devices);
            assert_eq!(pool.evidence(), evidence);
        }
    }
}

#[test]
fn a_harmless_xid_is_no_fault_once_the_driver_is_told_to_skip_it() {
    let [mut pool, _] = under_dra();
    let spec =
        json!({"health": {"action": "Quarantine"}, "draDriver": {"featureGates": {"NVMLDeviceHealthCheck": true}}});
    pool.patch(Kind::GpuCluster, GPU_CLUSTER_NAME, json!({"spec": spec}));
    pool.pass_time(HOUR);
    let template = pool.get(Kind::DaemonSet, "nvidia-dra-driver-kubelet-plugin")["spec"]["template"].to_string();
    assert!(template.contains("ADDITIONAL_XIDS_TO_IGNORE") && template.contains(",94,"));
    for (code, evidence) in [("94", ""), ("79", "it offers 7 of 8 GPUs")] {
        let mut devices = whole(8);
        devices[0]["taints"] = json!([{"key": "gpu.nvidia.com/xid", "value": code, "effect": "NoSchedule"}]);
        pool.publish(0, devices);
        assert_eq!(pool.evidence(), evidence);
    }
}

#[test]
fn slices_that_are_being_replaced_are_no_fault_unless_they_stay_away() {
    for mut pool in under_dra() {
        let (halves, first) = (json!({"generation": 2, "resourceSliceCount": 2}), format!("{}-a", pool.name(0)));
        pool.put_slice(0, "b", halves.clone(), whole(4));
        pool.pass_time(HOUR);
        assert_eq!(pool.evidence(), "");
        assert!(pool.status_under_dra()["uncheckedNodes"].to_string().contains("publish all the ResourceSlices"));
        pool.put_slice(0, "a", halves, whole(8).split_off(4));
        assert_eq!(pool.evidence(), "");
        // A kubelet deletes all its node's slices when it starts.
        [first.clone(), first.replace("-a", "-b")].iter().for_each(|name| pool.remove(Kind::ResourceSlice, name));
        pool.settle();
        pool.pass_time(45);
        assert_eq!(pool.evidence(), "");
        pool.pass_time(HOUR);
        assert_eq!(pool.evidence(), "it offers 0 of 8 GPUs");
    }
}

#[test]
fn a_driver_that_finds_half_the_gpus_goes_no_further() {
    for mut pool in under_dra() {
        match pool.vendor {
            Nvidia => pool.patch(Kind::NvidiaDriver, "default", json!({"spec": {"version": NEW}})),
            Amd => pool.write_spec(json!({"driver": {"version": NEW}})),
        }
        let has_new_driver = |world: &World, node: &str| {
            let of_pod = world.driver_pod(node).map(|pod| &pod["spec"]["containers"][0]["image"]);
            of_pod.unwrap_or(&world.module(node)["config"]["containerImage"]).to_string().contains(NEW)
        };
        let first = pool.name(0);
        pool.run_until(|world| has_new_driver(world, &first));
        pool.publish(0, whole(4));
        (0..3).for_each(|_| pool.pass_time(HOUR));
        let upgraded: Vec<_> = (0..3).filter(|number| has_new_driver(&pool, &pool.name(*number))).collect();
        assert_eq!((upgraded, pool.fenced()), (vec![0], "0".into()));
    }
}

/// A cluster with device taints, in which the first node's GPUs are split in two.
fn with_device_taints() -> Pool {
    let [mut pool, _] = under_dra();
    pool.relist(Stream::Kind(Kind::DeviceTaintRule));
    pool.settings.images.insert("OPERATOR_IMAGE".into(), "r.example/operator:1".into());
    let health = json!({"action": "Quarantine", "agent": {"enabled": true}});
    pool.patch(Kind::GpuCluster, GPU_CLUSTER_NAME, json!({"spec": {"health": health}}));
    pool.publish(0, (0..16).map(|part| device(part / 2, part % 2)).collect());
    (0..3).for_each(|number| pool.find(number, Finding::Well));
    pool.pass_time(HOUR);
    pool
}

impl Pool {
    fn blame(&mut self, faults: &[&str]) {
        self.find(
            0,
            Finding::Fault(faults.iter().map(|fault| (Remedy::Reset, (*fault).into())).collect(), String::new()),
        );
        self.settle();
    }

    /// The devices that rules taint, and whether the first node is tainted.
    fn quarantined(&self) -> (Vec<String>, bool) {
        let selectors = self.all(Kind::DeviceTaintRule).map(|rule| &rule["spec"]["deviceSelector"]);
        let mut devices: Vec<_> =
            selectors.map(|it| format!("{}/{}", text(&it["pool"]), text(&it["device"]))).collect();
        devices.sort();
        (devices, self.get(Kind::Node, "gpu-0")["spec"]["taints"].to_string().contains(TAINT))
    }
}

#[test]
fn one_sick_gpu_is_tainted_alone_and_any_wider_fault_closes_its_node() {
    let (mut pool, third) = (with_device_taints(), "Xid 48 on GPU 0000:03:00");
    let alone = (vec!["gpu-0/gpu-3-0".into(), "gpu-0/gpu-3-1".into()], false);
    for wider in ["Xid 48 on GPU 0000:04:00", "SXid 12028 on switch 0000:05:00", "Xid 48 on GPU 0000:99:00"] {
        pool.blame(&[third]);
        assert_eq!(pool.quarantined(), alone);
        assert_eq!(pool.status_under_dra()["sickNodes"][0]["state"], "Quarantined");
        pool.blame(&[third, wider]);
        assert_eq!(pool.quarantined(), (vec![], true), "{wider}");
    }
    pool.blame(&[third]);
    pool.patch(Kind::GpuCluster, GPU_CLUSTER_NAME, json!({"spec": {"health": {"rebootTimeout": "soon"}}}));
    pool.settle();
    assert_eq!(pool.quarantined(), alone);
    pool.patch(Kind::GpuCluster, GPU_CLUSTER_NAME, json!({"spec": {"health": {"rebootTimeout": "1h"}}}));
    pool.find(0, Finding::Well);
    pool.pass_time(HOUR);
    assert_eq!((pool.quarantined(), pool.evidence()), ((vec![], false), String::new()));
}

#[test]
fn a_node_keeps_its_taint_while_a_device_cannot_be_tainted_or_named() {
    let mut pool = with_device_taints();
    pool.refused.insert(Key::new(Kind::DeviceTaintRule, taint_rule::name("gpu-0", "gpu-3-1")));
    pool.blame(&["GPU 0000:03:00 asks for a reset"]);
    assert!(pool.quarantined().1);
    pool.put_slice(0, "a", json!({"generation": 2, "resourceSliceCount": 1}), whole(8));
    assert_eq!(pool.quarantined(), (vec![], true));
}

#[test]
fn a_gpu_that_its_driver_has_withdrawn_closes_no_other() {
    let (mut pool, mut devices) = (with_device_taints(), whole(8));
    devices[5]["taints"] = json!([{"key": "gpu.nvidia.com/xid", "value": "48", "effect": "NoSchedule"}]);
    pool.publish(0, devices);
    assert_eq!(pool.quarantined(), (vec!["gpu-0/gpu-5-0".into()], false));
    pool.publish(0, whole(7));
    assert_eq!(pool.quarantined(), (vec![], true));
}
