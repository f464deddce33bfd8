//! What a node shows of its GPUs' health.

use super::Hooks;
use crate::api::Remedy;
use crate::faults::Finding;
use crate::model::keys;
use crate::model::keys::health::FAULT;
use crate::plan::node::Draft;
use crate::plan::node::count::Supply;
use crate::plan::node::illness::{Health, MISSING_GPUS};
use crate::snapshot::Node;

const EXPORTER: &str = "ExporterUnhealthy";
/// How long a node may offer no GPU at all. A kubelet offers nothing between a plugin's start and its first answer.
const RESTART_SECONDS: i64 = 60;
/// How long a resource may be empty beside others. A kubelet keeps a resource that no plugin serves for five minutes,
/// as after a change of layout.
const LEFTOVER_SECONDS: i64 = 420;

pub struct Fault<'w> {
    pub name: &'w str,
    pub evidence: String,
    /// How long the fault must last to be believed.
    pub seconds: i64,
    pub remedy: Remedy,
}

impl Fault<'_> {
    /// The names under which a person's release dismisses the fault. The agent has one name for all that it finds, so
    /// its evidence is used instead.
    fn parts(&self) -> impl Iterator<Item = &str> {
        (if self.name == FAULT { &self.evidence } else { self.name }).split(", ")
    }

    /// Whether this fault may be only a symptom of another.
    pub fn is_symptom(&self) -> bool {
        [MISSING_GPUS, EXPORTER].contains(&self.name)
    }
}

pub enum Signal<'w> {
    Clear,
    /// What would have to be known for a verdict. This makes no node sick, and no sick node well.
    Unknown(String),
    Fault(Fault<'w>),
}

fn has_ready(draft: &Draft, is_it: impl Fn(&str) -> bool) -> bool {
    draft.pods.iter().any(|pod| pod.ready && !pod.terminating && is_it(&pod.daemon_set))
}

fn is_exporter(daemon_set: &str) -> bool {
    daemon_set.ends_with("-metrics-exporter")
}

/// The GPUs that AMD's exporter has labelled. It labels them all when it has lost its own agent.
fn accused_by_exporter(draft: &Draft) -> Vec<String> {
    if !has_ready(draft, is_exporter) {
        return Vec::new();
    }
    let unhealthy = draft.node.labels.iter().filter(|(_, value)| *value == "unhealthy");
    unhealthy
        .filter_map(|(key, _)| Some(key.strip_prefix("metricsexporter.amd.com.gpu.")?.strip_suffix(".state")?.into()))
        .collect()
}

fn count<'w>(hooks: &Hooks, draft: &Draft, record: &Health) -> Signal<'w> {
    let illness = record.illness.as_ref();
    let unknown = || Signal::Unknown("the device plugin to offer the GPUs".into());
    let (evidence, seconds) = match draft.supply(hooks.vendor) {
        Supply::Settling if illness.is_some_and(|illness| illness.fault == MISSING_GPUS && illness.is_confirmed) => {
            return Signal::Unknown("the count of its new layout or hardware to settle".into());
        }
        Supply::Uncounted | Supply::Settling | Supply::Complete => return Signal::Clear,
        Supply::Unknown => return unknown(),
        // The queue judges a node that is taking a change.
        _ if draft.is_being_disrupted() && illness.is_none_or(|illness| illness.attempt.is_none()) => return unknown(),
        Supply::Leftover(short) => (format!("{} beside its other devices", short.evidence()), LEFTOVER_SECONDS),
        Supply::Short(short) => (short.evidence(), if short.usable == 0 { RESTART_SECONDS } else { 0 }),
    };
    Signal::Fault(Fault { name: MISSING_GPUS, evidence, seconds, remedy: Remedy::Reboot })
}

/// What the detector of this fault has still to say, if it does not know. An agent that is not running knows nothing.
fn silence(hooks: &Hooks, draft: &Draft, fault: &str) -> Option<String> {
    if let Some(agent) = hooks.agent.filter(|_| fault == FAULT) {
        return match draft.node.finding.as_deref() {
            _ if !has_ready(draft, |name| name == agent) => Some("the health agent to run".into()),
            Some(Finding::Unknown(why)) => Some(format!("the health agent to know: {why}")),
            _ => None,
        };
    }
    if fault == EXPORTER && draft.pods.iter().any(|pod| is_exporter(&pod.daemon_set) && !pod.ready) {
        return Some("the exporter to run".into());
    }
    (draft.node.conditions.get(fault) == Some("Unknown")).then(|| format!("the detector of {fault} to know"))
}

/// A fault that a person has dismissed hides no other.
pub fn read<'w>(hooks: &'w Hooks, draft: &Draft, record: &mut Health) -> Signal<'w> {
    let node = draft.node;
    if !node.ready {
        return Signal::Unknown("the node to be ready".into());
    }
    let (accused, counted) = (accused_by_exporter(draft), count(hooks, draft, record));
    let fault = |name, evidence, seconds, remedy| Fault { name, evidence, seconds, remedy };
    let (mut faults, mut unknown) = (Vec::new(), None);
    for rule in hooks.policy.rules.iter().filter(|rule| node.conditions.get(&rule.condition) == Some(&rule.status)) {
        let complaint = node.complaints.get(&rule.condition).filter(|message| !message.is_empty());
        let complaint = complaint.map(|message| format!(": {message}")).unwrap_or_default();
        let evidence = format!("{} is {}{complaint}", rule.condition, rule.status);
        faults.push(fault(&rule.condition, evidence, rule.seconds, rule.treatment.remedy));
    }
    if let Some(Finding::Fault(remedy, evidence)) = node.finding.as_deref().filter(|_| hooks.agent.is_some()) {
        faults.push(fault(FAULT, evidence.clone(), 0, *remedy));
    }
    if accused.len() > 1 && node.gpus.is_empty() {
        unknown = Some("the exporter, which accuses every GPU, to reach its agent".into());
    } else {
        let evidence = || format!("the exporter finds the GPU {} unhealthy", accused.join(" and "));
        // Where the exporter accuses every GPU, the plugin takes up to a minute to withdraw them.
        let seconds = if accused.len() > 1 { 2 * RESTART_SECONDS } else { 0 };
        faults.extend((!accused.is_empty()).then(|| fault(EXPORTER, evidence(), seconds, Remedy::Reboot)));
        match counted {
            Signal::Fault(fault) => faults.push(fault),
            Signal::Unknown(what) => unknown = Some(what),
            Signal::Clear => {}
        }
    }

    if draft.annotation(keys::health::WORD) == Some("release") {
        record.dismissed = faults.iter().flat_map(Fault::parts).map(String::from).collect();
    }
    let is_in_doubt =
        |name: &str| unknown.is_some() || [name, FAULT].iter().any(|name| silence(hooks, draft, name).is_some());
    record.dismissed.retain(|name| faults.iter().flat_map(Fault::parts).any(|part| part == name) || is_in_doubt(name));
    let unknown = unknown.or_else(|| silence(hooks, draft, &record.illness.as_ref()?.fault));
    match faults.into_iter().find(|fault| fault.parts().any(|part| !record.dismissed.iter().any(|name| name == part))) {
        Some(fault) => Signal::Fault(fault),
        None => unknown.map_or(Signal::Clear, Signal::Unknown),
    }
}

/// Whether NVSentinel looks after the node. Two repairers would undo each other's work.
pub fn has_other_repairer(node: &Node) -> bool {
    let has_opted_out = ["nvsentinel.dgxc.nvidia.com/managed", "k8saas.nvidia.com/ManagedByNVSentinel"]
        .iter()
        .any(|key| node.labels.get(key) == Some("false"));
    let is_watched =
        ["GpuMemWatch", "SysLogsXIDError"].iter().any(|condition| node.conditions.get(condition).is_some());
    node.labels.get("dgxc.nvidia.com/nvsentinel-state").is_some() || (is_watched && !has_opted_out)
}
