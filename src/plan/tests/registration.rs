//! A Node that is deleted and registers again while its jobs run.

use serde_json::json;

use super::either_vendor::{HOUR, Pool};
use super::machines::modelled;
use super::world::NEW;
use crate::model::{Kind, keys};
use crate::snapshot::Vendor::Amd;

impl Pool {
    /// `meanwhile` runs while the Node is missing. Its pods stay, as they do until the garbage collector comes for them.
    fn register_again(&mut self, number: usize, meanwhile: impl FnOnce(&mut Self)) {
        let name = self.name(number);
        let old = self.get(Kind::Node, &name).clone();
        self.now += 60;
        self.remove(Kind::Node, &name);
        self.remove(Kind::NodeModulesConfig, &name);
        (0..5).for_each(|_| _ = self.reconcile());
        meanwhile(self);
        let mut labels = old["metadata"]["labels"].as_object().unwrap().clone();
        labels.retain(|key, _| !["nvidia.com/", "gpu-operator/", "kmm."].iter().any(|ours| key.starts_with(ours)));
        self.put(Kind::Node, &name, json!({"metadata": {"labels": labels}, "spec": {}, "status": old["status"]}));
        self.settle();
    }
}

#[test]
fn the_only_job_still_guards_its_resource_and_no_daemon_set_is_pruned() {
    for mut pool in modelled(json!({}), json!({})) {
        (1..5).for_each(|number| pool.end_job(number));
        pool.protect_job(0);
        if pool.vendor == Amd {
            (1..5).for_each(|number| pool.publish(number, super::slices::whole(8)));
            pool.edit(json!({"devicePlugin": {"enableDevicePlugin": false}, "draDriver": {"enable": true}}));
            (0..6).for_each(|_| pool.pass_time(60));
        } else {
            for name in (1..5).map(|number| format!("gpu-{number}")) {
                pool.remove(Kind::Node, &name);
            }
            pool.settle();
        }
        let (before, (kind, name)) = (pool.names(Kind::DaemonSet), pool.resource());
        pool.register_again(0, |pool| {
            assert_eq!(pool.names(Kind::DaemonSet), before);
            assert!(pool.get(kind, &name)["metadata"]["finalizers"].to_string().contains(keys::JOBS_FINALIZER));
        });
    }
}

#[test]
fn an_amd_node_gets_no_new_driver_under_a_job_that_is_older_than_the_rollout() {
    let [_, mut pool] = modelled(json!({}), json!({}));
    pool.protect_job(0);
    pool.pass_time(HOUR);
    pool.roll_out(NEW);
    pool.register_again(0, |_| {});
    assert_eq!(pool.versions(), "onnnn");
    pool.end_job(0);
    pool.assert_is("nnnnn", "", "ready");
}

#[test]
fn a_node_that_waits_to_move_to_dra_still_waits_for_its_job() {
    let [mut pool, _] = modelled(json!({}), json!({}));
    pool.protect_job(0);
    let selector = json!({"kubernetes.io/hostname": "gpu-0"});
    pool.edit(json!({"nodePools": [{"name": "claims", "nodeSelector": selector, "allocation": "DRA"}]}));
    pool.register_again(0, |pool| {
        let pods = pool.names(Kind::Pod).into_iter();
        let plain = pods.filter(|pod| pod.ends_with("gpu-0") && !pod.contains("driver"));
        plain.for_each(|pod| pool.remove(Kind::Pod, &format!("{}/{pod}", super::world::NAMESPACE)));
    });
    let operands = pool.operands_on("gpu-0");
    assert!(operands.iter().all(|name| !name.contains("dra-driver")), "{operands:?}");
}

#[test]
fn an_agent_that_has_outlived_its_node_is_restarted_once() {
    let mut pool = super::repairs::with_agent(json!({}));
    pool.register_again(0, |_| {});
    assert_eq!(pool.lost("gpu-health-agent"), "0");
}
