//! Faults around the operator. Each test that uses `FaultRun` checks that no driver goes under a job, the budget holds,
//! no node stays cordoned, and the cluster converges.

use std::collections::{BTreeMap, BTreeSet};
use std::thread::sleep;
use std::time::Duration;

use lab::{Call, Cluster, Ending, Fault, Node, Proxy, Result, wait_for, workload};
use serde_json::{Value, json};

use crate::fault_run::{FaultRun, Phase, well_into};
use crate::scene::{LEASE, Scene, gpu_operator, program};

fn is_bulk_write(call: &Call) -> bool {
    call.is_write && !call.is_lease
}

/// Gives every `period`th of the requests for which `matters` holds the fault, but never two in a row for one path. A
/// run of bad luck would otherwise grow one write's back-off beyond the test's patience.
fn now_and_then(proxy: &Proxy, period: usize, fault: Fault, matters: fn(&Call) -> bool) {
    let (mut seen, mut last_failed) = (0, BTreeSet::new());
    proxy.decide(move |call| {
        if !matters(call) || last_failed.remove(&call.path) {
            return None;
        }
        seen += 1;
        (seen % period == 0 && last_failed.insert(call.path.clone())).then_some(fault)
    });
}

/// Waits until one request has been refused five times, and checks that the pauses between them grew.
fn assert_backs_off(run: &FaultRun) -> Result<()> {
    let mut times = Vec::new();
    run.wait("five attempts", || {
        let mut by_path = BTreeMap::<_, Vec<_>>::new();
        run.proxy.struck().into_iter().for_each(|call| by_path.entry(call.path).or_default().push(call.at));
        // A status is written anew whenever what it says has changed.
        by_path.retain(|path, _| !path.ends_with("/status"));
        times = by_path.into_values().max_by_key(Vec::len).unwrap_or_default();
        Ok(times.len() >= 5)
    })?;
    // A busy machine can only lengthen the pauses.
    assert!(times[4] - times[3] > Duration::from_millis(1500), "{times:?}");
    Ok(())
}

/// Every write fails at first, and then every fourth request of any kind.
fn refused_with(code: u16) -> Result<()> {
    let fault = Fault::Refuse(code, "try again later");
    FaultRun::run(
        |proxy, _| proxy.decide(move |call| is_bulk_write(call).then_some(fault)),
        |run, _| {
            assert_backs_off(run)?;
            now_and_then(&run.proxy, 4, fault, |_| true);
            run.proxy.end_watches(Ending::Broken);
            Ok(())
        },
    )
}

#[test]
fn requests_that_are_refused_as_too_many_back_off_and_do_no_harm() -> Result<()> {
    refused_with(429)
}

#[test]
fn requests_that_meet_internal_errors_back_off_and_do_no_harm() -> Result<()> {
    refused_with(500)
}

#[test]
fn writes_time_out_and_the_lease_is_renewed_all_the_while() -> Result<()> {
    FaultRun::run(
        |proxy, phase| {
            let mut is_well_in = well_into(phase);
            proxy.decide(move |call| (is_well_in(call) && is_bulk_write(call)).then_some(Fault::Hang));
        },
        |run, _| {
            run.wait("a write to hang", || Ok(!run.proxy.struck().is_empty()))?;
            let holder = run.cluster.api.get(LEASE)?["spec"]["holderIdentity"].take();
            // Longer than a write's deadline, and than the leader may go without a renewal.
            sleep(Duration::from_secs(16));
            assert!(!run.operator.borrow_mut().has_exited()?);
            assert_eq!(run.cluster.api.get(LEASE)?["spec"]["holderIdentity"], holder);
            let own_queue =
                r#"dispatched_requests_total{flow_schema="gpu-operator-lease",priority_level="leader-election"}"#;
            assert!(run.cluster.kubectl("get --raw /metrics")?.contains(own_queue));
            run.proxy.release();
            Ok(())
        },
    )
}

#[test]
fn writes_whose_replies_are_lost_do_no_harm() -> Result<()> {
    FaultRun::run(|proxy, _| now_and_then(proxy, 2, Fault::LoseReply, |call| call.is_write), |_, _| Ok(()))
}

#[test]
fn watches_that_are_dropped_or_expire_are_opened_again() -> Result<()> {
    FaultRun::interrupted(|run, _| {
        let watches = |plural| run.proxy.count(|call| call.path.ends_with(plural) && call.query.contains("watch=true"));
        for ending in [Ending::Broken, Ending::Expired] {
            let before = ["/nodes", "/gpu-operator/pods"].map(|plural| (plural, watches(plural)));
            run.proxy.end_watches(ending);
            run.proxy.release();
            run.wait("new watches", || Ok(before.iter().all(|(plural, count)| watches(plural) > *count)))?;
        }
        Ok(())
    })
}

#[test]
fn after_an_outage_nodes_and_pods_are_not_listed_again_and_what_was_missed_is_seen() -> Result<()> {
    let cluster = Cluster::reused(&[Node::gpu("gpu-0"), Node::gpu("gpu-1")])?;
    cluster.install(&json!({}))?;
    let tunnel = cluster.tunnel()?;
    let scene = Scene { operator: cluster.run_operator_through(program(), Some(&tunnel.kubeconfig))?, cluster };
    scene.wait_until_ready()?;
    std::thread::scope(|scope| {
        scope.spawn(|| tunnel.cut_for(Duration::from_secs(2)));
        sleep(Duration::from_millis(200));
        scene.api.delete("/api/v1/nodes/gpu-1", &json!({}))?;
        ["gpu-2", "gpu-3"].iter().try_for_each(|name| scene.add_node(&Node::gpu(name)))
    })?;
    scene.wait_until_it_says(&[r#""state":"ready""#, r#""desired":3,"name":"validator","ready":3"#])?;
    let requests = scene.requests()?;
    for path in ["/v1/nodes?", "/gpu-operator/pods?"] {
        let uris = requests.iter().filter_map(|request| request["requestURI"].as_str());
        assert_eq!(uris.filter(|uri| uri.contains(path) && uri.contains("limit=100")).count(), 1, "{path}");
    }
    Ok(())
}

#[test]
fn a_list_goes_on_from_the_page_that_was_refused() -> Result<()> {
    let fleet = (0..200).map(|index| Node::cpu(&format!("cpu-{index}"))).chain([Node::gpu("gpu-0")]);
    let cluster = Cluster::reused(&fleet.collect::<Vec<_>>())?;
    cluster.install(&json!({"nfd": {"enabled": false}}))?;
    // The `values` command below goes through the same proxy, and so runs with the operator's account.
    cluster.kubectl(
        "create clusterrolebinding all --clusterrole=cluster-admin --serviceaccount=gpu-operator:gpu-operator",
    )?;
    let (proxy, mut last, mut codes) = (cluster.proxy()?, String::new(), [429, 500].into_iter().cycle());
    proxy.decide(move |call| {
        let is_new = call.path.ends_with("/nodes") && std::mem::replace(&mut last, call.query.clone()) != call.query;
        (is_new && call.query.contains("continue=")).then(|| Fault::Refuse(codes.next().unwrap(), "try again later"))
    });
    let scene = Scene { operator: cluster.run_operator_through(program(), Some(&proxy.kubeconfig))?, cluster };
    scene.wait_until_it_says(&[r#""state":"ready""#, r#""name":"driver","ready":1"#])?;
    let before = proxy.struck().len();
    assert!(before >= 2);
    let line = format!("values --from-cluster --kubeconfig {}", proxy.kubeconfig.display());
    let (code, said) = gpu_operator(&scene, &line, "")?;
    assert!(code == 0 && proxy.struck().len() >= before + 2, "{said}");
    Ok(())
}

#[test]
fn a_watch_that_never_answers_is_reported_and_stops_only_what_depends_on_it() -> Result<()> {
    let cluster = Cluster::reused(&[Node::gpu("gpu-0")])?;
    cluster.install(&json!({}))?;
    let proxy = cluster.proxy()?;
    proxy.decide(|call| call.path.ends_with("/poddisruptionbudgets").then_some(Fault::Hold));
    let scene = Scene { operator: cluster.run_operator_through(program(), Some(&proxy.kubeconfig))?, cluster };
    scene.wait_until_it_says(&["WatchFailing", "PodDisruptionBudget", r#""name":"validator","ready":1"#])?;
    proxy.release();
    scene.wait_until_ready()
}

/// Sixteen writes hang until the plan is stale. By then its other evictions are no longer wanted.
#[test]
fn a_plan_that_has_grown_stale_evicts_no_further_pod() -> Result<()> {
    let cluster = Cluster::reused(&[Node::gpu("gpu-0")])?;
    cluster.install(&json!({}))?;
    let proxy = cluster.proxy()?;
    let scene = Scene { operator: cluster.run_operator_through(program(), Some(&proxy.kubeconfig))?, cluster };
    scene.wait_until_ready()?;
    for job in 0..20 {
        scene.api.create("/api/v1/namespaces/default/pods", &workload(&format!("job-{job}"), "gpu-0", 1))?;
    }
    let is_eviction = |call: &Call| call.path.ends_with("/eviction") && !call.query.contains("dryRun");
    proxy.decide(move |call| is_eviction(call).then_some(Fault::Hold));
    scene.change(json!({"driver": {"version": "600.10.01"}}))?;
    wait_for("the first evictions", || Ok(proxy.count(is_eviction) == 16))?;
    scene.change(json!({"driver": {"version": "595.91.07"}}))?;
    sleep(Duration::from_secs(2));
    proxy.release();
    scene.wait_until_ready()?;
    assert_eq!(proxy.count(is_eviction), 16);
    Ok(())
}

#[test]
fn a_restart_of_the_api_server_does_no_harm() -> Result<()> {
    FaultRun::interrupted(|run, _| run.cluster.restart_api_server())
}

#[test]
fn killing_the_operator_during_a_write_does_no_harm() -> Result<()> {
    FaultRun::interrupted(|run, _| run.operator.borrow().signal("KILL"))
}

#[test]
fn a_leader_that_was_paused_past_its_lease_exits_without_another_write() -> Result<()> {
    FaultRun::interrupted(|run, _| {
        let holder = || Ok::<_, lab::Error>(run.cluster.api.get(LEASE)?["spec"]["holderIdentity"].take());
        let writes = || run.proxy.count(|call| is_bulk_write(call) && !call.path.ends_with("/events"));
        run.wait("the writes on their way to arrive", || {
            let before = writes();
            sleep(Duration::from_secs(1));
            Ok(writes() == before)
        })?;
        // The standby goes round the proxy, which therefore sees the old leader alone.
        let (first, mut paused) = (holder()?, run.operator.replace(run.cluster.run_operator(program())?));
        paused.signal("STOP")?;
        run.wait("the standby to lead", || Ok(holder()? != first))?;
        sleep(Duration::from_secs(1));
        let before = writes();
        run.proxy.release();
        paused.signal("CONT")?;
        assert_eq!(paused.wait_for_exit()?.code(), Some(1));
        assert!(paused.last_log_lines().contains("lost the lease"));
        assert_eq!(writes(), before);
        run.operator.borrow().signal("TERM")?;
        run.operator.borrow_mut().wait_for_exit().map(drop)
    })
}

#[test]
fn a_withdrawn_permission_is_reported_and_work_goes_on_once_it_is_restored() -> Result<()> {
    const ROLE: &str = "/apis/rbac.authorization.k8s.io/v1/clusterroles/gpu-operator";
    FaultRun::interrupted(|run, _| {
        let rules = run.cluster.api.get(ROLE)?["rules"].take();
        let without_nodes: Vec<_> =
            rules.as_array().unwrap().iter().filter(|rule| rule["resources"] != json!(["nodes"])).collect();
        run.cluster.api.patch(ROLE, &json!({"rules": without_nodes}))?;
        let asking = "auth can-i list nodes --as=system:serviceaccount:gpu-operator:gpu-operator";
        run.wait("the authorizer to see it", || Ok(run.cluster.kubectl(asking).is_err()))?;
        run.proxy.release();
        run.proxy.end_watches(Ending::Broken);
        run.wait("the status to say so", || Ok(run.status()?.contains("cannot watch the kind Node")))?;
        run.cluster.api.patch(ROLE, &json!({"rules": rules})).map(drop)
    })
}

#[test]
fn a_webhook_rejects_one_object_and_the_rest_goes_on() -> Result<()> {
    let reject = |proxy: &Proxy, phase| {
        let object = if phase == Phase::Install { "/daemonsets/gpu-feature-discovery" } else { "/nodes/gpu-0" };
        let denial = Fault::Refuse(400, "admission webhook \"policy.example\" denied the request");
        proxy.decide(move |call| (call.is_write && call.path.ends_with(object)).then_some(denial));
    };
    FaultRun::run(reject, |run, phase| {
        let rest = if phase == Phase::Install { r#""name":"validator","ready":3"# } else { r#""done":2"# };
        run.wait("the rest to go on", || {
            Ok(["ObjectRejected", "policy.example", rest]
                .iter()
                .all(|word| run.status().is_ok_and(|status| status.contains(word))))
        })?;
        assert_backs_off(run)?;
        run.proxy.release();
        Ok(())
    })
}

#[test]
fn deleting_a_node_during_an_installation_or_an_upgrade_does_no_harm() -> Result<()> {
    FaultRun::interrupted(|run, phase| {
        let node = if phase == Phase::Upgrade {
            run.wait("a cordon", || Ok(!run.cordoned().is_empty()))?;
            run.cordoned().remove(0)
        } else {
            run.cluster.add_node(&Node::gpu("spare"))?;
            "gpu-0".into()
        };
        // As a cloud's controller and the pod collector would.
        run.cluster.kubectl(&format!("delete pods -n default --field-selector=spec.nodeName={node}"))?;
        run.cluster.kubectl(&format!("delete node {node}")).map(drop)
    })
}

#[test]
fn losing_every_nfd_label_at_once_does_no_harm() -> Result<()> {
    FaultRun::interrupted(|run, _| {
        let labels = Node::gpu("any").json()["metadata"]["labels"].take();
        let relabel = |are_there: bool| {
            let of_nfd = labels.as_object().unwrap().iter().filter(|(key, _)| !key.starts_with("kubernetes.io/"));
            let labels: Value = of_nfd.map(|(key, value)| (key.clone(), json!(are_there.then_some(value)))).collect();
            let patch = json!({"metadata": {"labels": labels}});
            run.nodes()?
                .iter()
                .try_for_each(|node| run.cluster.api.patch(&format!("/api/v1/nodes/{node}"), &patch).map(drop))
        };
        relabel(false)?;
        run.proxy.release();
        sleep(Duration::from_secs(3));
        relabel(true)
    })
}
