//! A test of the idle node, under the real scheduler: it gives way to a job, fails, and passes.

use std::time::Instant;

use lab::{Cluster, POLICY, Result, wait_for, workload};
use serde_json::json;

use crate::images::REGISTRY;
use crate::journal;
use crate::machine::NAME;
use crate::steps::{say, wait_until_ready};

fn set_test(cluster: &Cluster, script: &str) -> Result<()> {
    let container = json!({"image": format!("{REGISTRY}/stand-in:1"), "command": ["sh", "-c", script]});
    let tests = json!([{"name": "burn", "every": "168h", "container": container}]);
    cluster.api.patch(POLICY, &json!({"spec": {"health": {"action": "Quarantine", "tests": tests}}})).map(drop)
}

pub fn test_while_idle(cluster: &Cluster) -> Result<()> {
    say("Testing the idle node, and taking the test's place");
    set_test(cluster, "sleep 3600")?;
    let tests = || cluster.kubectl("get pods -l gpu-operator/task=test --field-selector=status.phase=Running -o name");
    wait_for("the test to run", || Ok(!tests()?.is_empty()))?;
    let (mut job, started) = (workload("train", NAME, 1), Instant::now());
    job["spec"]["nodeName"].take();
    job["spec"]["containers"][0]["image"] = json!(format!("{REGISTRY}/stand-in:1"));
    job["spec"]["containers"][0]["command"] = json!(["train"]);
    cluster.api.create("/api/v1/namespaces/default/pods", &job)?;
    cluster.kubectl("wait pod/train -n default --for=condition=Ready --timeout=60s")?;
    say(&format!("The job ran {:.1?} after it was made", started.elapsed()));
    assert!(cluster.kubectl("get events --field-selector=reason=Preempted -o name")?.contains("gpu-test-"));
    assert_eq!(tests()?, "");

    set_test(cluster, "echo GPU 0 gives wrong sums; exit 1")?;
    cluster.kubectl("delete pod train -n default")?;
    wait_for("the failure", || Ok(cluster.api.get(POLICY)?["status"]["sickNodes"].to_string().contains("wrong sums")))?;
    set_test(cluster, r#"echo '{"tflops": 640}' >/dev/termination-log"#)?;
    wait_for("the figure", || Ok(cluster.kubectl("get configmap gpu-history -o yaml")?.contains("tflops")))?;
    wait_until_ready(cluster)?;
    cluster.api.patch(POLICY, &json!({"spec": {"health": {"tests": null}}}))?;
    journal::expect(&[&["train: started", "train: stopped"]])
}
