//! The count of GPUs under DRA, which comes from ResourceSlices.

use lab::Node;
use serde_json::{Value, json};

use super::either_vendor::{HOUR, Pool};
use super::world::{NEW, OLD, World, fleet};
use crate::api::GPU_CLUSTER_NAME;
use crate::model::Kind;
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
        self.put_slice(number, "a", json!({"generation": 1, "resourceSliceCount": 1}), devices);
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
