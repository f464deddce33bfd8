//! Turns a report into a resource's status.

mod reason;
pub mod report;
mod wait;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};
use k8s_openapi::jiff::Timestamp;

use crate::api::{Blocker, Pending, State, Status};
use crate::model::{Action, Change, Event, Kind, Subject, keys};
use crate::snapshot::Resource;
use crate::suggest::did_you_mean;

pub use reason::Reason;
pub use report::{Place, Report, shorten};
pub use wait::{Asked, Wait, rfc3339};

pub const NFD_LABELS_MISSING: &str = "NFDLabelsMissing";
/// The most Events about new blockers in one status update. A fault of a whole fleet is told by its first nodes.
const MOST_EVENTS: usize = 3;
const AMD_INVALID: &str = "ValidationError";

#[derive(Clone, Debug, PartialEq)]
pub struct StatusUpdate {
    pub action: Action,
    /// Whether only counts and lists differ, which can wait a moment.
    pub only_details: bool,
}

/// What the conditions say.
pub struct Verdict {
    pub state: State,
    reason: String,
    message: String,
    /// The reason of `Reconciling` or `Stalled`.
    cause: String,
    stalled: bool,
}

impl Verdict {
    /// A verdict that no report decides.
    pub fn new(state: State, reason: &str, message: impl Into<String>) -> Self {
        Self {
            state,
            reason: reason.into(),
            message: message.into(),
            cause: reason.into(),
            stalled: state == State::Ignored,
        }
    }

    /// The verdict on a report that has blockers.
    pub fn blocked(kind: Kind, report: &Report) -> Option<Self> {
        let worst = report.worst()?;
        let reason = match kind {
            Kind::DeviceConfig if worst.fails_the_resource() => AMD_INVALID,
            Kind::GpuCluster if worst == Reason::PrerequisiteNotMet => worst.name(),
            _ if worst == Reason::NoMatchingNodes => worst.name(),
            _ if report.has(Reason::ConflictingNodeSelector) => "ConflictingNodeSelector",
            _ if worst.fails_the_resource() => "ReconcileFailed",
            Kind::NvidiaDriver => "DriverNotReady",
            _ => "OperandNotReady",
        };
        let more = match report.blocker_count() {
            1 => String::new(),
            count => format!(" (and {} more in status.blockers)", count - 1),
        };
        let message = describe(report.blockers().first()?) + &more;
        Some(Self {
            state: State::NotReady,
            reason: reason.into(),
            message,
            cause: worst.name().into(),
            stalled: worst.stalls(),
        })
    }

    fn conditions(&self, kind: Kind) -> Vec<(&str, bool, &str, &str)> {
        let ready = self.state == State::Ready;
        // Helm 4, Flux and others wait while `Reconciling` is true. Until NFD has run, nobody knows if there are GPUs.
        let reconciling = (self.state == State::NotReady && !self.stalled) || self.reason == NFD_LABELS_MISSING;
        let when = |holds: bool| if holds { self.message.as_str() } else { "" };
        let is_amds = kind == Kind::DeviceConfig;
        let conditions = [
            ("Ready", ready, if ready || is_amds { self.reason.as_str() } else { "Error" }, self.message.as_str()),
            ("Error", !ready, if ready { "Ready" } else { &self.reason }, when(!ready)),
            ("Reconciling", reconciling, &self.cause, when(reconciling)),
            ("Stalled", self.stalled, &self.cause, when(self.stalled)),
        ];
        // AMD's `Error` is there only for a resource that cannot be carried out.
        let has_error = !is_amds || [AMD_INVALID, Reason::NoMatchingNodes.name()].contains(&self.reason.as_str());
        conditions.into_iter().filter(|(name, ..)| *name != "Error" || has_error).collect()
    }
}

fn describe(blocker: &Blocker) -> String {
    let Blocker { reason, component, node, pod, message } = blocker;
    let parts = [("", component), ("node ", node), ("pod ", pod)];
    let place: Vec<_> =
        parts.iter().filter(|(_, name)| !name.is_empty()).map(|(what, name)| format!("{what}{name}")).collect();
    if place.is_empty() {
        format!("{reason}: {message}")
    } else {
        format!("{reason} ({}): {message}", place.join(", "))
    }
}

fn old_condition<'a, S>(resource: &'a Resource<S>, name: &str) -> Option<&'a Condition> {
    resource.status.as_ref()?.conditions.iter().find(|condition| condition.type_ == name)
}

/// Where the spec alone does not show what the Helm values say.
fn chart_notices<S>(resource: &Resource<S>) -> impl Iterator<Item = String> {
    let deferred = (!resource.deferred_blocks.is_empty()).then(|| {
        format!(
            "the annotation {} has settings that the earlier CRD could not store, and they win over the spec's; \
             the next `helm upgrade` moves them into the spec: {}",
            keys::DEFERRED_SPEC,
            resource.deferred_blocks.join(", ")
        )
    });
    let dormant = resource.dormant_values.iter().map(|path| {
        format!(
            "the Helm value {path} has no effect, as it had none in NVIDIA's chart; to turn it on, change it, or remove \
             the annotation {} and run `helm upgrade`",
            keys::DORMANT_VALUES
        )
    });
    let fields = resource.dormant_fields.keys().map(|path| {
        format!(
            "spec.{path} has no effect, as it had none under NVIDIA's operator; to turn it on, change it, or remove the \
             annotation {}",
            keys::DORMANT_FIELDS
        )
    });
    let ignored = resource.ignored_values.iter().map(|(path, known)| {
        let suggestion = did_you_mean(path.rsplit('.').next().unwrap_or(path), known.iter().map(String::as_str));
        format!("the Helm value {path} has no effect{suggestion}")
    });
    ignored.chain(resource.misspelt_key.clone()).chain(deferred).chain(dormant).chain(fields)
}

pub fn compose<S>(
    kind: Kind,
    resource: &Resource<S>,
    verdict: &Verdict,
    report: &Report,
    namespace: &str,
    now: i64,
) -> Status {
    let pending = report.pending();
    let still_to_come = pending.first().map(|Pending { reason, node, nodes, message, .. }| {
        let who = if *nodes == 1 { format!("{node} waits") } else { format!("{node} and {} more wait", nodes - 1) };
        format!("; {who} for {message} ({reason} in status.pending)")
    });
    let conditions = verdict.conditions(kind).into_iter().map(|(name, holds, reason, message)| {
        let addition = still_to_come.as_deref().filter(|_| name == "Ready" && holds).unwrap_or_default();
        let status = if holds { "True" } else { "False" };
        let since = old_condition(resource, name)
            .filter(|old| old.status == status)
            .map(|old| old.last_transition_time.clone());
        Condition {
            type_: name.into(),
            status: status.into(),
            reason: reason.into(),
            message: format!("{message}{addition}"),
            observed_generation: Some(resource.generation),
            last_transition_time: since.unwrap_or_else(|| Time(Timestamp::from_second(now).unwrap_or_default())),
        }
    });
    Status {
        state: verdict.state,
        namespace: namespace.into(),
        observed_generation: resource.generation,
        conditions: conditions.collect(),
        components: report.components.clone(),
        blockers: report.blockers(),
        blocker_count: report.blocker_count(),
        notices: chart_notices(resource)
            .chain(report.notices.iter().cloned())
            .take(report.limit)
            .map(shorten)
            .collect(),
        upgrade: report.upgrade.clone(),
        rollouts: report.rollouts.iter().take(report.limit).cloned().collect(),
        pending,
        unchecked_nodes: report.unchecked_nodes.clone(),
        degraded_nodes: report.degraded_nodes.iter().take(report.limit).cloned().collect(),
        sick_nodes: report.sick_nodes.iter().take(report.limit).cloned().collect(),
        amd: report.amd.clone(),
    }
}

/// The write that gives `resource` this status, if it needs one.
pub fn update<S>(kind: Kind, resource: &Resource<S>, verdict: &Verdict, status: &Status) -> Option<StatusUpdate> {
    let old = resource.status.as_ref();
    if old == Some(status) {
        return None;
    }

    let key = resource.key(kind);
    let was_stalled = old_condition(resource, "Stalled").is_some_and(|condition| condition.status == "True");
    let is_transition = old.map(|old| old.state) != Some(status.state) || (verdict.stalled && !was_stalled);
    let about = Subject::new(&key, &resource.uid);
    let event = is_transition.then(|| {
        let was_ready = old.is_some_and(|old| old.state == State::Ready);
        let warning = verdict.stalled || (status.state == State::NotReady && was_ready);
        let reason = if verdict.stalled { "Stalled".into() } else { format!("{:?}", status.state) };
        Event::new(about.clone(), warning, &reason, shorten(verdict.message.clone()))
    });
    // A resource that is not ready has no transition when something else breaks, so each new fault gets an Event.
    let is_known = |blocker: &Blocker| {
        old.iter()
            .flat_map(|old| &old.blockers)
            .any(|known| (&known.node, &known.reason) == (&blocker.node, &blocker.reason))
    };
    let is_fault = |blocker: &Blocker| Reason::parse(&blocker.reason).is_some_and(Reason::needs_own_event);
    let further =
        status.blockers.iter().skip(is_transition.into()).filter(|blocker| is_fault(blocker) && !is_known(blocker));
    let further = further
        .take(MOST_EVENTS)
        .map(|blocker| Event::new(about.clone(), true, &blocker.reason, shorten(describe(blocker))));
    let events = event.into_iter().chain(further).collect();
    let only_details = !is_transition && old.is_some_and(|old| old.observed_generation == status.observed_generation);
    let change = Change::Status { uid: resource.uid.clone(), status: serde_json::json!(status) };
    Some(StatusUpdate { action: Action { key, change, reason: verdict.message.clone(), events }, only_details })
}
