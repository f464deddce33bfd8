//! Counts a DaemonSet's ready pods, and says what is wrong on each node that lacks one.
//!
//! The counts come from the nodes, not from the DaemonSet's status, which lags and leaves tainted nodes out.

use crate::api::ComponentStatus;
use crate::model::{Kind, keys, taints};
use crate::operands::DaemonSet;
use crate::plan::Pass;
use crate::plan::node::{Draft, selected_by};
use crate::plan::status::{Place, Reason, Report};
use crate::snapshot::{Object, OperandPod, TroubleKind};

/// Reports on a DaemonSet, and says whether all its pods are ready.
pub fn check(pass: &mut Pass, component: &str, daemon_set: &DaemonSet, drafts: &[Draft], report: &mut Report) -> bool {
    let name = &daemon_set.key.name;
    let live = pass.snapshot.object(Kind::DaemonSet, name);
    let failures = pass.snapshot.create_failures.with_versions();
    let refusal = failures
        .filter(|(_, failure)| live.is_some_and(|live| live.uid == failure.daemon_set_uid))
        .max_by_key(|(version, _)| *version);
    let runtime = daemon_set.annotations.get(keys::SETUP).cloned().unwrap_or_default();
    let mut counts =
        ComponentStatus { name: component.into(), daemon_set: name.clone(), runtime, ready: 0, desired: 0 };

    for draft in selected_by(daemon_set, drafts).filter(|draft| !draft.is_held()) {
        let (node, pod) = (draft.node, draft.pod_of(name));
        let weight = i32::try_from(node.weight()).unwrap_or(i32::MAX);
        counts.desired += weight;
        let place = Place::node(component, &node.name);
        let taint = taints::untolerated(&node.taints, &daemon_set.tolerations, daemon_set.host_network).next();
        match (pod, taint, refusal) {
            (Some(pod), ..) if pod.ready && !pod.terminating => counts.ready += weight,
            _ if !node.ready => {
                if pass.reported_nodes.insert(node.name.clone()) {
                    report.block(Reason::NodeNotReady, place, || "the node is not ready".into());
                }
            }
            (Some(pod), ..) => {
                report_pod(pass, &daemon_set.pull_secrets, pod, Place { pod: &pod.name, ..place }, report)
            }
            (None, Some(taint), _) => {
                if pass.reported_nodes.insert(node.name.clone()) {
                    let message = || {
                        format!(
                            "the taint {} keeps operands off the node; tolerate it or remove it",
                            taints::spell(taint)
                        )
                    };
                    report.block(Reason::UntoleratedTaint, place, message);
                }
            }
            // Why the DaemonSet is missing is reported where it is applied.
            (None, ..) if live.is_none() => report.single_out(&node.name),
            (None, None, Some((_, failure))) => {
                report.block(Reason::PodRejected, place, || {
                    format!("there is no pod; the last refusal to create one was: {}", failure.message)
                });
            }
            (None, None, None) => report.block(Reason::PodMissing, place, || {
                let mut selected = live.into_iter().flat_map(|live| live.daemon_set().node_selector.keys());
                match selected.find(|key| !daemon_set.node_selector.contains_key(*key)) {
                    Some(key) => {
                        format!("DaemonSet {name} has {key} in its nodeSelector; remove it if it was added by hand")
                    }
                    None => format!("DaemonSet {name} has not created a pod yet"),
                }
            }),
        }
    }
    let all_ready = counts.ready == counts.desired;
    report.components.push(counts);
    all_ready
}

/// Reports on a Deployment of one pod, and counts it as ready once it is available.
pub fn check_deployment(pass: &Pass, component: &str, name: &str, report: &mut Report) {
    let pods = pass.snapshot.pods.values().filter(|pod| pod.name.starts_with(name) && !pod.terminating);
    let is_available = pass.snapshot.object(Kind::Deployment, name).is_some_and(|live| live.available);
    let place = Place::component(component);
    match pods.max_by_key(|pod| pod.trouble.is_some()) {
        _ if is_available => {}
        Some(pod) => report_pod(pass, &[], pod, Place { pod: &pod.name, ..place }, report),
        None => report.block(Reason::PodMissing, place, || format!("Deployment {name} has not created a pod yet")),
    }
    let ready = is_available.into();
    report.components.push(ComponentStatus { name: component.into(), ready, desired: 1, ..Default::default() });
}

pub fn report_pod(pass: &Pass, pull_secrets: &[String], pod: &OperandPod, place: Place, report: &mut Report) {
    let Some(trouble) = pod.trouble.as_ref().filter(|_| !pod.terminating) else {
        let message =
            if pod.terminating { "the pod is being replaced" } else { "the pod has not passed its checks yet" };
        return report.block(Reason::PodNotReady, place, || message.into());
    };
    let reason = match trouble.kind {
        TroubleKind::ImagePull => Reason::ImagePullBackOff,
        TroubleKind::CrashLoop { .. } => Reason::CrashLoopBackOff,
        TroubleKind::CannotStart => Reason::ContainerCannotStart,
        TroubleKind::Unschedulable => Reason::Unschedulable,
        TroubleKind::Initialising { .. } => Reason::InitContainerWaiting,
    };
    report.block(reason, place, || {
        // A kubelet tries the pull without a missing Secret, so it is worth naming only when that fails.
        let missing = pull_secrets.iter().find(|secret| pass.snapshot.object(Kind::Secret, secret).is_none());
        match missing.filter(|_| reason == Reason::ImagePullBackOff) {
            Some(secret) => format!("{}; the pull Secret {secret} does not exist", trouble.message),
            None => trouble.message.clone(),
        }
    });
}

/// The nodes from which Kubernetes would take the DaemonSet's pod if it were updated, each with why. A pod that does not
/// fit its node as it is stays only through the guards, which evict nothing for it.
pub fn would_lose_their_pods<'d, 'a>(
    live: &Object,
    wanted: &DaemonSet,
    drafts: &'d [Draft<'a>],
) -> impl Iterator<Item = (&'d Draft<'a>, String)> {
    let current = live.daemon_set();
    let fits = move |draft: &Draft| {
        let mut taints = taints::untolerated(&draft.node.taints, &current.tolerations, current.host_network);
        draft.matches(&current.node_selector)
            && draft.has_affinity(&current.affinity)
            && taints.all(|taint| taint.effect != "NoExecute")
    };
    let served = drafts.iter().filter(move |draft| draft.pod_of(&live.name).is_some() && fits(draft));
    let affinity = wanted.affinity();
    served.filter_map(move |draft| {
        let node = draft.node;
        let label = wanted.node_selector.iter().find(|(key, value)| node.labels.get(key) != Some(value));
        let mut taints = taints::untolerated(&node.taints, &wanted.tolerations, wanted.host_network);
        let taint = taints.find(|taint| taint.effect == "NoExecute");
        let why = label
            .map(|(key, value)| format!("it lacks the label {key}={value}"))
            .or(taint.map(|taint| format!("the taint {} would not be tolerated", taints::spell(taint))))
            .or((!draft.has_affinity(&affinity)).then(|| "the affinity would leave it out".into()));
        Some((draft, why?))
    })
}
