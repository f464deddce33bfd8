//! How soon a node's taint follows its GPUs, while other pods keep changing.

use std::thread::{self, sleep};
use std::time::{Duration, Instant};

use lab::{Cluster, NAMESPACE, Result, bail};
use serde_json::json;

use crate::fleet::Progress;

pub const STARTUP: &str = "example.com/starting";
const SAMPLES: usize = 100;
/// Between two changes to an exporter's pod.
const CHURN: Duration = Duration::from_millis(20);
/// A sample that takes longer than this is named, so that it can be looked up in the operator's log.
const SLOW: Duration = Duration::from_secs(1);
const PATIENCE: Duration = Duration::from_secs(60);

/// The second longest time from a fault to its taint, and from an offer of GPUs to the end of the startup taint, in ms.
pub fn measure(cluster: &Cluster, progress: &Progress, nodes: &[String]) -> Result<[f64; 2]> {
    if nodes.len() < 5 * SAMPLES {
        bail!("with fewer than {} nodes, too many would be sick for the operator to taint them", 5 * SAMPLES);
    }
    let offer = |node: &str, known: &str, usable: &str| {
        let status = json!({"capacity": {"nvidia.com/gpu": known}, "allocatable": {"nvidia.com/gpu": usable}});
        cluster.api.patch(&format!("/api/v1/nodes/{node}/status"), &json!({"status": status}))
    };
    let until = |node: &str, is_tainted: bool| {
        let started = Instant::now();
        while progress.seen().tainted.contains(node) != is_tainted {
            if started.elapsed() > PATIENCE {
                bail!("the taint of {node} did not change");
            }
            sleep(Duration::from_millis(1));
        }
        if started.elapsed() > SLOW {
            eprintln!("  The taint of {node} took {:.1?} to change", started.elapsed());
        }
        Ok(started.elapsed())
    };
    let fault = |node: &String| offer(node, "8", "7").and_then(|_| until(node, true));
    let start = |node: &String| {
        offer(node, "0", "0")?;
        // No MIG manager runs here. Without its label the taint would stay until that pod has been silent for minutes.
        let starting = json!({
            "metadata": {"labels": {"nvidia.com/mig.config.state": "success"}},
            "spec": {"taints": [{"key": STARTUP, "effect": "NoSchedule"}]},
        });
        cluster.api.patch(&format!("/api/v1/nodes/{node}"), &starting)?;
        until(node, true)?;
        offer(node, "8", "8").and_then(|_| until(node, false))
    };
    let pods = format!("/api/v1/namespaces/{NAMESPACE}/pods");
    let exporters = cluster.api.list(&format!("{pods}?labelSelector=app%3Dnvidia-dcgm-exporter&limit=100"))?;
    thread::scope(|scope| {
        let samples = scope.spawn(|| {
            let offers = nodes[..SAMPLES].iter().map(start).collect::<Result<_>>()?;
            let faults = nodes[SAMPLES..2 * SAMPLES].iter().map(fault).collect::<Result<_>>()?;
            Ok([faults, offers].map(|mut times: Vec<Duration>| {
                times.sort();
                times[SAMPLES - 2].as_secs_f64() * 1000.0
            }))
        });
        let changes = exporters.iter().cycle().flat_map(|pod| [(pod, "False"), (pod, "True")]);
        for (pod, ready) in changes.take_while(|_| !samples.is_finished()) {
            let path = format!("{pods}/{}/status", pod["metadata"]["name"].as_str().unwrap_or_default());
            cluster.api.patch(&path, &json!({"status": {"conditions": [{"type": "Ready", "status": ready}]}}))?;
            sleep(CHURN);
        }
        samples.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    })
}
