use std::fs;
use std::net::TcpListener;
use std::process::{Command, Stdio};

use k8s_openapi::jiff::Timestamp;
use lab::{PodState, Result, wait_for};
use serde_json::{Value, json};

use crate::scene::{LEASE, Scene, gpu_nodes, program};

fn log_lines(path: &std::path::Path) -> Result<Vec<Value>> {
    let text = fs::read_to_string(path)?;
    // The last line may be half written.
    Ok(text
        .split_inclusive('\n')
        .filter(|line| line.ends_with('\n'))
        .map(serde_json::from_str)
        .collect::<Result<_, _>>()?)
}

#[test]
fn the_operator_serves_probes_and_metrics_logs_json_and_hands_its_lease_over_when_stopped() -> Result<()> {
    let mut scene = Scene::ready(&gpu_nodes(2), json!({}))?;
    let first = &scene.operator;
    assert_eq!(first.get(first.health_port, "/healthz")?.0, 200);
    let (_, metrics) = first.get(first.metrics_port, "/metrics")?;
    for sample in [
        "gpu_nodes_total 2",
        "reconciliation_status 1",
        "reconciliation_has_nfd_labels 1",
        "nodes_upgrades_done 2",
        r#"component_pods_ready{component="driver",daemonset="nvidia-driver-daemonset"} 2"#,
        r#"pool_nodes{pool="cluster-policy",state="done"} 2"#,
        "plan_duration_seconds_count ",
        "out_of_sync_seconds_total ",
        r#"writes_total{outcome="done"} "#,
        "reconciliation_total ",
        "reconciliation_failed_total ",
    ] {
        assert!(metrics.contains(&format!("\ngpu_operator_{sample}")), "{sample} is not in {metrics}");
    }

    // Gives every metric a series.
    scene.decide_pod_states(|pod| {
        if pod["spec"].to_string().contains(":600.") { PodState::Unready } else { PodState::Ready }
    });
    scene.change(json!({"driver": {"version": "600.10.01"}}))?;
    scene.wait_until_it_says(&[r#""inProgress":1"#])?;
    scene.change(json!({"dcgmExporter": {"config": {"name": "absent"}}}))?;
    scene.api.patch("/api/v1/nodes/gpu-1/status", &json!({"status": {"capacity": {"nvidia.com/gpu": "9"}}}))?;
    scene.wait_until_it_says(&["MissingConfigMap", "GPUUnhealthy"])?;
    let (_, metrics) = first.get(first.metrics_port, "/metrics")?;
    for file in ["alerts.yaml", "dashboard.json"] {
        let text = fs::read_to_string(lab::repository().join("config/monitoring").join(file))?;
        let words = text.split(|c: char| !c.is_ascii_lowercase() && c != '_');
        let names: Vec<_> = words.filter(|word| word.starts_with("gpu_operator_")).collect();
        let is_served = |name: &&str| metrics.lines().any(|line| line.split([' ', '{']).next() == Some(name));
        assert!(names.len() > 5 && names.iter().all(is_served), "{file} has {names:?}");
    }

    let lease = scene.api.get(LEASE)?;
    assert_eq!(lease["spec"]["leaseDurationSeconds"], 15);
    let second = scene.run_operator(program())?;
    wait_for("the second to stand by", || {
        Ok(second.get(second.health_port, "/readyz").is_ok_and(|(code, _)| code == 200))
    })?;
    assert_eq!(scene.api.get(LEASE)?["spec"]["holderIdentity"], lease["spec"]["holderIdentity"]);

    // With its successor held still, the released lease can be seen.
    second.signal("STOP")?;
    scene.operator.signal("TERM")?;
    assert!(scene.operator.wait_for_exit()?.success());
    assert_eq!(scene.api.get(LEASE)?["spec"]["holderIdentity"], "");
    second.signal("CONT")?;
    let lines = log_lines(scene.operator.log_path())?;
    assert!(lines.iter().all(|line| line["level"].is_string() && line["ts"].is_number()));
    assert_eq!(lines.last().unwrap()["msg"], "stopped");
    scene.change(json!({"gfd": {"enabled": false}}))?;
    wait_for("the second to act", || Ok(scene.daemon_set("gpu-feature-discovery")?.is_null()))
}

#[test]
fn a_standby_takes_over_once_a_dead_leaders_lease_has_run_out() -> Result<()> {
    let scene = Scene::ready(&gpu_nodes(1), json!({"operator": {"replicas": 2}}))?;
    let standby = scene.run_operator(program())?;
    wait_for("it to stand by", || Ok(standby.get(standby.health_port, "/readyz").is_ok_and(|(code, _)| code == 200)))?;
    scene.operator.signal("KILL")?;
    scene.change(json!({"gfd": {"enabled": false}}))?;
    let last = scene.api.get(LEASE)?;
    wait_for("the standby to act", || Ok(scene.daemon_set("gpu-feature-discovery")?.is_null()))?;
    let time = |lease: &Value, field: &str| lease["spec"][field].as_str().unwrap_or_default().parse::<Timestamp>();
    let gap = time(&scene.api.get(LEASE)?, "acquireTime")?.duration_since(time(&last, "renewTime")?);
    assert!((14.9..30.0).contains(&gap.as_secs_f64()), "the lease was taken after {gap:?}");
    Ok(())
}

#[test]
fn the_operator_exits_when_another_has_taken_its_lease() -> Result<()> {
    let mut scene = Scene::ready(&[], json!({}))?;
    scene.api.patch(LEASE, &json!({"spec": {"holderIdentity": "a-rival"}}))?;
    assert_eq!(scene.operator.wait_for_exit()?.code(), Some(1));
    assert!(scene.operator.last_log_lines().contains("lost the lease"));
    assert_eq!(scene.api.get(LEASE)?["spec"]["holderIdentity"], "a-rival");
    Ok(())
}

#[test]
fn an_unreachable_api_server_is_retried_ever_more_slowly_and_the_cause_is_logged() -> Result<()> {
    let directory = tempfile::tempdir()?;
    let (kubeconfig, log) = (directory.path().join("kubeconfig"), directory.path().join("log"));
    let closed = TcpListener::bind("127.0.0.1:0")?.local_addr()?;
    let config = json!({
        "current-context": "c",
        "contexts": [{"name": "c", "context": {"cluster": "c"}}],
        "clusters": [{"name": "c", "cluster": {"server": format!("http://{closed}")}}],
    });
    fs::write(&kubeconfig, config.to_string())?;
    for (elect, about) in [("--leader-elect", Value::Null), ("--leader-elect=false", json!("Node"))] {
        let mut operator = Command::new(program())
            .env_clear()
            .env("OPERATOR_NAMESPACE", "gpu")
            .args([
                elect,
                "--upgrade-crds=false",
                "--metrics-bind-address=0",
                "--health-probe-bind-address=0",
                "--kubeconfig",
            ])
            .arg(&kubeconfig)
            .stdin(Stdio::null())
            .stderr(fs::File::create(&log)?)
            .spawn()?;
        let mut failures = Vec::new();
        let retried = wait_for("four attempts", || {
            failures =
                log_lines(&log)?.into_iter().filter(|line| line["level"] == "warn" && line["kind"] == about).collect();
            Ok(failures.len() >= 4)
        });
        operator.kill()?;
        operator.wait()?;
        retried?;
        assert!(failures[0]["cause"].as_str().unwrap().contains("Connection refused"), "{}", failures[0]);
        let pauses: Vec<_> = failures.iter().map(|line| line["retry_in"].as_str().unwrap()).collect();
        let last_in_seconds = pauses[3].trim_end_matches('s').parse::<f64>();
        assert!(pauses[0].ends_with("ms") && last_in_seconds.is_ok_and(|seconds| seconds >= 2.0), "{pauses:?}");
    }
    Ok(())
}

#[test]
fn without_a_namespace_the_operator_says_what_to_set() -> Result<()> {
    let output = Command::new(program()).env_clear().output()?;
    assert_eq!(output.status.code(), Some(2));
    assert!(String::from_utf8(output.stderr)?.contains("OPERATOR_NAMESPACE"));
    Ok(())
}
