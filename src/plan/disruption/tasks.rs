//! Runs a pod that does one task on a node.

use crate::json::{items, text};
use crate::model::{Action, Change, Kind};
use crate::operands::{Invalid, Manifest};
use crate::plan::{Pass, Purpose};
use crate::snapshot::{Ending, OperandPod, TroubleKind};

/// The least time between two runs of a pod.
const RETRY_SECONDS: i64 = 20;
/// How long a kubelet may go on retrying a pull.
const PULL_SECONDS: i64 = 600;

pub fn create(pass: &mut Pass, Manifest { key, body }: Manifest) {
    if pass.purpose != Purpose::Preview {
        pass.plan.actions.push(Action::new(key, Change::Apply(body), "its node needs it"));
    }
}

/// Says whether the API server is known to admit the pod, or why it does not.
pub fn rehearse(pass: &mut Pass, Manifest { key, body }: Manifest) -> Result<bool, String> {
    let is_new = pass.plan.rehearsals.insert(key.clone());
    if pass.snapshot.rehearsed.contains(&key) {
        return Ok(true);
    }
    let refusal = pass.snapshot.rejections.get(&key).map(|refusal| refusal.message.clone());
    pass.plan
        .actions
        .extend(is_new.then(|| Action::new(key, Change::Rehearse(body), "its node is to be drained for it")));
    refusal.map_or(Ok(false), Err)
}

/// Says whether the pod has succeeded, or why it will not.
pub fn run(pass: &mut Pass, pod: Result<Manifest, Invalid>) -> Result<bool, String> {
    let pod = pod.map_err(|invalid| invalid.to_string())?;
    let key = &pod.key;
    pass.tasks.insert(key.name.clone());
    let Some(live) = pass.snapshot.pods.get(&key.name) else {
        let refusal = pass.snapshot.rejections.get(key).filter(|rejection| rejection.lasting);
        let result = refusal.map_or(Ok(false), |refusal| Err(format!("{key}: {}", refusal.message)));
        create(pass, pod);
        return result;
    };
    let mut is_older = |seconds: i64| pass.has_come(live.created.as_second().saturating_add(seconds));
    match (live.task.as_ref().and_then(|task| task.ending), &live.trouble) {
        (Some(Ending::Succeeded), _) => Ok(true),
        // A kubelet never restarts a pod that has ended. The pause keeps a kubelet that refuses the pod from getting a
        // stream of them.
        (Some(Ending::Failed | Ending::Unstartable | Ending::Lost), _) => {
            if !live.terminating && is_older(RETRY_SECONDS) {
                pass.delete_pod(live, "it has failed, and is to run again");
            }
            Ok(false)
        }
        (None, Some(trouble)) => {
            let is_hopeless = trouble.kind == TroubleKind::CrashLoop { hopeless: true }
                || (live.failing_pull().is_some() && is_older(PULL_SECONDS));
            if is_hopeless { Err(format!("pod {}: {}", live.name, trouble.message)) } else { Ok(false) }
        }
        (None, None) => Ok(false),
    }
}

/// The words that follow "waits for", if the pod cannot get its image.
pub fn awaited_image(pod: &OperandPod) -> Option<String> {
    pod.failing_pull().map(|message| format!("pod {} to get its image: {message}", pod.name))
}

/// Why the kubelet cannot start the pod's container, if it cannot.
pub fn unstartable(pod: &OperandPod) -> Option<&str> {
    let trouble = pod.trouble.as_ref()?;
    matches!(trouble.kind, TroubleKind::ImagePull | TroubleKind::CannotStart).then_some(&trouble.message)
}

/// The words that follow "waits for", if a variable of the pod comes from an object that does not exist. A dry run does not
/// look at that.
pub fn missing_source(pass: &Pass, pod: &Manifest) -> Option<String> {
    let variables = items(&pod.body["spec"]["containers"]).flat_map(|container| items(&container["env"]));
    let sources = variables.flat_map(|variable| {
        [(Kind::Secret, "secretKeyRef"), (Kind::ConfigMap, "configMapKeyRef")]
            .map(|(kind, field)| (kind, &variable["valueFrom"][field]))
    });
    let mut needed = sources.filter(|(kind, source)| {
        source.is_object() && source["optional"] != true && pass.snapshot.objects.contains_key(kind)
    });
    let (kind, source) = needed.find(|(kind, source)| pass.snapshot.object(*kind, text(&source["name"])).is_none())?;
    Some(format!(
        "{} {} to be created in the namespace {}",
        kind.name(),
        text(&source["name"]),
        pass.settings.namespace
    ))
}

/// The words that follow "waits for", if something other than its node keeps the pod from starting.
pub fn obstacle(pass: &Pass, pod: &Result<Manifest, Invalid>) -> Option<String> {
    let key = match pod {
        Ok(pod) => &pod.key,
        Err(invalid) => return Some(format!("a setting to be corrected: {invalid}")),
    };
    match pass.snapshot.pods.get(&key.name) {
        Some(live) => awaited_image(live),
        None => pass.snapshot.rejections.get(key).map(|refusal| format!("{key} to be admitted: {}", refusal.message)),
    }
}

/// Like `run`, but a pod that fails is not run again: its failure is the verdict.
pub fn run_once(pass: &mut Pass, pod: Result<Manifest, Invalid>) -> Result<bool, String> {
    let live = pod.as_ref().ok().and_then(|pod| pass.snapshot.pods.get(&pod.key.name));
    match live.filter(|live| {
        live.task.as_ref().is_some_and(|task| matches!(task.ending, Some(Ending::Failed | Ending::Unstartable)))
    }) {
        Some(live) => {
            pass.tasks.insert(live.name.to_string());
            Err(format!("pod {} has failed", live.name))
        }
        None => run(pass, pod),
    }
}

/// Deletes the pods of a resource that this plan has not run.
pub fn remove_the_rest(pass: &mut Pass, owner: &str) {
    for pod in pass.snapshot.pods.values() {
        let is_its = pod.task.as_ref().is_some_and(|task| !task.is_build && task.pull.is_none() && task.owner == owner);
        // A task waits for its node's pods to be listed again after a restart, and is not over meanwhile.
        let is_undecided =
            pass.plan.watch_workloads.contains(&*pod.node) && !pass.snapshot.workloads.contains_key(&*pod.node);
        if is_its
            && !is_undecided
            && !pod.terminating
            && !pass.tasks.contains(&*pod.name)
            && pass.purpose != Purpose::Preview
        {
            pass.delete_pod(pod, "its work is over");
        }
    }
}
