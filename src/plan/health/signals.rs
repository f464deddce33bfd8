//! What each detector says of a node now.

use super::policy::Rule;
use super::{Hooks, RECENT_SECONDS};
use crate::api::{Allocation, Remedy};
use crate::faults::{Finding, smi};
use crate::model::keys::health::FAULT;
use crate::plan::Pass;
use crate::plan::node::count::{self, RESTART_SECONDS, Supply};
use crate::plan::node::exam::{Exam, FAILED_TEST};
use crate::plan::node::health::{Fault, Health, MISSING_GPUS};
use crate::plan::node::{Draft, Phase};
use crate::plan::status::shorten;
use crate::snapshot::{Node, Vendor};

pub const EXPORTER: &str = "ExporterUnhealthy";
/// A resource has no usable device while others have.
pub const EMPTY_RESOURCE: &str = "EmptyResource";
/// A node that NVIDIA's resource looks after offers fewer of AMD's GPUs than it should.
pub const MISSING_AMD_GPUS: &str = "MissingAMDGPUs";
/// The detectors that no DeviceConfig adds to NVIDIA's.
pub const OF_EVERY_NODE: [&str; 4] = [FAULT, MISSING_GPUS, EMPTY_RESOURCE, FAILED_TEST];
/// How long a resource may be empty beside others. A kubelet keeps a resource that no plugin serves for five minutes,
/// as after a change of layout.
const LEFTOVER_SECONDS: i64 = 420;
/// How long a driver may leave `nvidia-smi` without an answer.
const HANG_SECONDS: i64 = 600;
/// How long a detector may take to report after its node has started.
const START_SECONDS: i64 = 900;
/// How long before its node is ready a detector may have reported in the same boot. A reboot takes longer.
const EARLY_SECONDS: i64 = 30;

/// A fault as a detector shows it.
pub struct Sign {
    pub kind: String,
    pub evidence: String,
    pub remedy: Remedy,
    /// How long it must last to be believed.
    pub seconds: i64,
    /// When it began, if the detector says.
    pub began: Option<i64>,
    /// Whether its clock goes on from that of the detector's sign of another kind.
    pub spans_kinds: bool,
}

pub enum Signal {
    /// There is no sign if the detector finds nothing.
    Known(Vec<Sign>),
    /// What has to happen before the detector knows. This makes no node sick, and no sick node well.
    Unknown(String),
    /// The same, where that has lasted or will not happen by itself, so that it is reported.
    Silent(String),
}

pub struct Reading<'w> {
    pub detector: &'w str,
    pub signal: Signal,
    /// How long a fault must have been gone to have cleared.
    pub clear_seconds: i64,
}

impl Reading<'_> {
    /// What has to happen before the detector knows, if it does not.
    pub fn doubt(&self) -> Option<String> {
        match &self.signal {
            Signal::Known(_) => None,
            Signal::Unknown(what) | Signal::Silent(what) => Some(what.clone()),
        }
    }

    /// Whether there is anything to remember or to report.
    pub fn is_remarkable(&self) -> bool {
        !matches!(&self.signal, Signal::Unknown(_)) && !matches!(&self.signal, Signal::Known(signs) if signs.is_empty())
    }
}

impl Sign {
    fn new(evidence: String, remedy: Remedy, seconds: i64) -> Self {
        Self { kind: shorten(evidence.clone()), evidence, remedy, seconds, began: None, spans_kinds: false }
    }
}

fn has_ready(draft: &Draft, is_it: impl Fn(&str) -> bool) -> bool {
    draft.pods.iter().any(|pod| pod.ready && !pod.terminating && is_it(&pod.daemon_set))
}

/// Whether `seconds` have passed since a time, if there is one.
fn has_passed(pass: &mut Pass, since: Option<i64>, seconds: i64) -> bool {
    since.is_some_and(|since| pass.has_come(since.saturating_add(seconds)))
}

pub fn from_earlier_boot(condition: &str) -> Signal {
    Signal::Silent(format!("the detector of {condition} to report since the node started"))
}

/// Whether a detector's fault was on record before the node last became ready, and the node has not rebooted since.
fn is_known_from_this_boot(node: &Node, detector: &str) -> bool {
    let health = Health::of(node);
    let is_its = |fault: &Fault| {
        fault.detector == detector && fault.since < node.ready_since && health.rebooted < Some(fault.since)
    };
    !node.boot_id.is_empty() && health.boot == node.boot_id && health.believed().any(is_its)
}

fn condition(pass: &mut Pass, rule: &Rule, node: &Node) -> Signal {
    let name = &rule.condition;
    let Some(status) = node.conditions.get(name) else { return Signal::Known(Vec::new()) };
    let (reason, heartbeat) = (node.reasons.get(name).unwrap_or_default(), node.heartbeat(name));
    let is_named = |reasons: &[String]| reasons.iter().any(|named| named == reason);
    if status == "Unknown" || (status == rule.status && is_named(&rule.except_reasons)) {
        let reason = if reason.is_empty() { String::new() } else { format!(" with the reason {reason}") };
        return Signal::Silent(format!("an answer from the detector of {name}, which says {status}{reason}"));
    }
    if rule.silent_seconds > 0 && has_passed(pass, heartbeat, rule.silent_seconds) {
        return Signal::Silent(format!("the detector of {name} to report again"));
    }
    if status != rule.status || !(rule.reasons.is_empty() || is_named(&rule.reasons)) {
        return Signal::Known(Vec::new());
    }
    let complaint = node.complaints.get(name).filter(|message| !message.is_empty());
    let evidence = format!("{name} is {status}{}", complaint.map(|message| format!(": {message}")).unwrap_or_default());
    let (remedy, began) = (rule.treatment.remedy, node.fault_began(name));
    let spans_kinds = rule.reasons.len() != 1;
    let sign = Sign { kind: reason.into(), evidence, remedy, seconds: rule.seconds, began, spans_kinds };
    // A condition stays on its node through a reboot, and the node's last start is all that shows one.
    let is_from_earlier_boot = heartbeat.is_some_and(|time| time.saturating_add(EARLY_SECONDS) < node.ready_since)
        && !is_known_from_this_boot(node, name);
    if is_from_earlier_boot { from_earlier_boot(name) } else { Signal::Known(vec![sign]) }
}

fn agent(pass: &mut Pass, draft: &Draft, daemon_set: &str) -> Signal {
    let node = draft.node;
    let is_running = has_ready(draft, |name| name == daemon_set);
    match node.finding.as_deref() {
        Some(Finding::Fault(faults, details)) => {
            let mut signs: Vec<_> = faults.iter().map(|(remedy, what)| Sign::new(what.clone(), *remedy, 0)).collect();
            if let Some(first) = signs.first_mut().filter(|_| !details.is_empty()) {
                first.evidence += &format!(" ({details})");
            }
            Signal::Known(signs)
        }
        // A pod that does not run is reported with its DaemonSet.
        _ if !is_running => Signal::Unknown("the health agent to run".into()),
        Some(Finding::Well) => Signal::Known(Vec::new()),
        Some(Finding::Unknown(why)) if why == smi::HANGS => {
            Signal::Known(vec![Sign::new(why.clone(), Remedy::Reboot, HANG_SECONDS)])
        }
        finding => {
            let why = if let Some(Finding::Unknown(why)) = finding { why } else { "it has not reported yet" };
            let started = draft.pod_of(daemon_set).map(|pod| pod.since);
            // Pods of one kind start at different times, so no node can stand for this one.
            pass.plan.singled_out.insert(node.name.clone());
            let what = format!("the health agent to know: {why}");
            if has_passed(pass, node.heartbeat(FAULT).max(started), START_SECONDS) {
                Signal::Silent(what)
            } else {
                Signal::Unknown(what)
            }
        }
    }
}

/// The GPUs that AMD's exporter has labelled as unhealthy.
pub fn accused(node: &Node) -> Vec<&str> {
    let unhealthy = node.labels.iter().filter(|(_, value)| *value == "unhealthy");
    unhealthy.filter_map(|(key, _)| key.strip_prefix("metricsexporter.amd.com.gpu.")?.strip_suffix(".state")).collect()
}

pub fn accusation(accused: &[&str]) -> String {
    shorten(format!("the exporter finds the GPU {} unhealthy", accused.join(" and ")))
}

/// AMD's exporter labels each GPU that it finds unhealthy, and all of them when it has lost its own agent.
fn exporter(draft: &Draft) -> Signal {
    let (node, is_exporter) = (draft.node, |daemon_set: &str| daemon_set.ends_with("-metrics-exporter"));
    if !has_ready(draft, is_exporter) {
        let has_pod = draft.pods.iter().any(|pod| is_exporter(&pod.daemon_set));
        return if has_pod { Signal::Unknown("the exporter to run".into()) } else { Signal::Known(Vec::new()) };
    }
    let accused = accused(node);
    let all = count::remembered(node, Vendor::Amd).and_then(|count| usize::try_from(count).ok());
    match accused.len() {
        0 => Signal::Known(Vec::new()),
        count if Some(count) == all || (count > 1 && !draft.offers(Vendor::Amd)) => {
            Signal::Silent("the exporter, which accuses every GPU, to reach its agent".into())
        }
        count => {
            // Where the exporter accuses every GPU, the plugin takes up to a minute to withdraw them.
            Signal::Known(vec![Sign::new(
                accusation(&accused),
                Remedy::Reboot,
                if count > 1 { 2 * RESTART_SECONDS } else { 0 },
            )])
        }
    }
}

/// The signals of `MISSING_GPUS` and of `EMPTY_RESOURCE`.
fn supply(draft: &Draft, vendor: Vendor) -> [Signal; 2] {
    let (clear, unknown) = (|| Signal::Known(Vec::new()), |what: &str| [(); 2].map(|()| Signal::Unknown(what.into())));
    let shows = |evidence, seconds| Signal::Known(vec![Sign::new(evidence, Remedy::Reboot, seconds)]);
    let state = draft.record.disruption.as_deref();
    // A node that has passed may still lack a GPU, and must have its taint by the time its cordon goes.
    let is_judged = state.is_some_and(|state| state.is_handed_back() || state.phase == Phase::Release);
    let is_changing = state.is_some_and(|state| !state.timing.is_repair());
    let lacked_one = || Health::of(draft.node).believed().any(|fault| fault.detector == MISSING_GPUS);
    match draft.supply(vendor) {
        // Between two kinds of plugin nothing counts the GPUs.
        Supply::Uncounted if (is_changing || count::has_plugin(draft, vendor)) && lacked_one() => {
            unknown("its GPUs to be offered again")
        }
        Supply::Uncounted | Supply::Complete => [clear(), clear()],
        Supply::Settling => [Signal::Unknown("the count of its new layout to settle".into()), clear()],
        Supply::Hidden => [
            shows(
                "it lacked a GPU before its plugin or its partition last changed; `kubectl gpu history` has that fault"
                    .into(),
                0,
            ),
            clear(),
        ],
        Supply::Unknown => unknown("its plugin or DRA driver to offer the GPUs"),
        // The queue judges a node that is taking a planned change.
        _ if draft.is_being_disrupted() && !draft.is_being_repaired() && !draft.is_untouched() && !is_judged => {
            unknown(if state.is_some_and(|state| state.phase.has_failed()) {
                "its failed change to be resolved"
            } else {
                "its change to end"
            })
        }
        Supply::Leftover(short) => {
            [clear(), shows(format!("{} beside its other devices", short.evidence()), LEFTOVER_SECONDS)]
        }
        Supply::Short(short) => [
            Signal::Known(vec![Sign {
                kind: short.kind(),
                ..Sign::new(short.evidence(), Remedy::Reboot, short.grace_seconds)
            }]),
            Signal::Unknown("its other devices to be offered".into()),
        ],
    }
}

/// A test of `health.tests` that has failed is a fault until it has passed.
fn tests(hooks: &Hooks, draft: &Draft) -> Signal {
    let exam = Exam::of(draft);
    let failures = exam.failures().filter(|(name, ..)| hooks.policy.tests.iter().any(|test| test.name == *name));
    let (repeated, mut standing): (Vec<_>, Vec<_>) = failures.partition(|(name, ..)| exam.owed.contains(*name));
    standing.sort_by_key(|(_, time, _)| *time);
    match (standing.last(), repeated.first()) {
        (Some((name, time, _)), _) => {
            let each =
                standing.iter().map(|(name, _, failure)| format!("its test {name} has not passed: {}", failure.why));
            let evidence = Vec::from_iter(each).join("; ");
            Signal::Known(vec![Sign { kind: format!("{name}/{time}"), ..Sign::new(evidence, Remedy::Reboot, 0) }])
        }
        (None, Some((name, ..))) => Signal::Unknown(format!("its test {name} to pass")),
        (None, None) => Signal::Known(Vec::new()),
    }
}

pub fn read<'w>(pass: &mut Pass, hooks: &'w Hooks, draft: &Draft) -> Vec<Reading<'w>> {
    let reading = |detector, signal, clear_seconds| Reading { detector, signal, clear_seconds };
    let of_rule = |rule: &'w Rule| reading(&rule.condition, condition(pass, rule, draft.node), rule.clear_seconds);
    let guest = hooks.guests.on(draft);
    let mut readings: Vec<_> = hooks.rules_on(draft).map(of_rule).collect();
    readings.extend(hooks.agent.map(|daemon_set| reading(FAULT, agent(pass, draft, daemon_set), 0)));
    let (has_amds, exporter) = (hooks.vendor == Vendor::Amd || guest.is_some(), exporter(draft));
    let counted = |vendor| {
        let [mut missing, empty] = supply(draft, vendor);
        // The plugin withdraws whatever the exporter accuses.
        if let (Signal::Silent(what), Vendor::Amd) = (&exporter, vendor) {
            missing = Signal::Unknown(what.clone());
        }
        let is_unpublished = *draft.supply(vendor) == Supply::Uncounted
            && count::has_pod_for(draft, vendor, Allocation::Dra)
            && count::remembered(draft.node, vendor).is_some();
        let is_partial = pass.snapshot.slices.published(&draft.node.name, vendor).is_partial;
        if (is_partial || is_unpublished) && !draft.is_being_disrupted() {
            missing = Signal::Silent("its DRA driver to publish all the ResourceSlices of its pool".into());
        }
        [missing, empty]
    };
    let ([missing, empty], of_guest) = (counted(hooks.vendor), guest.map(|_| counted(Vendor::Amd)));
    readings.extend(has_amds.then(|| reading(EXPORTER, exporter, RESTART_SECONDS)));
    readings.extend(of_guest.map(|[missing, _]| reading(MISSING_AMD_GPUS, missing, 0)));
    readings.extend([
        reading(MISSING_GPUS, missing, 0),
        reading(EMPTY_RESOURCE, empty, 0),
        reading(FAILED_TEST, tests(hooks, draft), 0),
    ]);
    if !draft.node.ready {
        readings.iter_mut().for_each(|reading| reading.signal = Signal::Unknown("the node to be ready".into()));
    }
    readings
}

/// Whether NVSentinel looks after the node. Two repairers would undo each other's work. It never removes its
/// conditions, so only recent ones count.
pub fn has_other_repairer(node: &Node, now: i64) -> bool {
    let has_opted_out = ["nvsentinel.dgxc.nvidia.com/managed", "k8saas.nvidia.com/ManagedByNVSentinel"]
        .iter()
        .any(|key| node.labels.get(key) == Some("false"));
    let is_recent = |name: &&str| {
        node.conditions.get(name).is_some() && node.heartbeat(name).is_none_or(|time| now - time < RECENT_SECONDS)
    };
    let is_watched = ["GpuMemWatch", "SysLogsXIDError"].iter().any(is_recent);
    node.labels.get("dgxc.nvidia.com/nvsentinel-state").is_some() || (is_watched && !has_opted_out)
}
