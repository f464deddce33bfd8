//! The maintenance that is asked for: by a Maintenance, by another operator's NodeMaintenance, or by a cloud's notice.

mod cloud;
mod conditions;
mod marks;
mod memory;
mod status;

use std::collections::{BTreeMap, HashMap};

use k8s_openapi::jiff::Timestamp;

pub use self::conditions::is_planned;
pub use self::marks::{Marks, Progress};
pub use self::status::conclude;
use super::Pass;
use super::disruption::Mandate;
use super::jobs::{Clear, OnJobs, seconds};
use super::node::{Disruption, Draft, MAINTENANCE};
use crate::api::{MaintainedNode, MaintainedState, MaintenanceAction, MaintenanceSpec, StringMap, TaskContainer};
use crate::hash::fingerprint;
use crate::model::selector::Selector;
use crate::model::{Kind, keys};
use crate::operands::{Invalid, maintenance, or};
use crate::snapshot::{Maintenance, Node, NodeMaintenance, Vendor};

/// How long a node that has registered may take to be found as a GPU node.
const NEW_SECONDS: i64 = 3600;

#[derive(PartialEq)]
pub enum Work<'a> {
    Hold,
    Reboot,
    Test,
    Run { container: &'a TaskContainer, reboots: bool, seconds: i64 },
}

/// How a node is emptied for an order.
#[derive(Clone, Copy)]
pub struct Terms {
    pub mandate: Mandate,
    pub clear: Clear,
    pub on_jobs: OnJobs,
}

impl Default for Terms {
    fn default() -> Self {
        Self { mandate: Mandate::Order, clear: Clear::AllPods, on_jobs: OnJobs::Evict }
    }
}

#[derive(Clone, Copy, Default)]
enum Source<'a> {
    Maintenance(&'a Maintenance),
    Operator(&'a NodeMaintenance),
    #[default]
    Cloud,
}

#[derive(Default)]
pub struct Order<'a> {
    pub id: String,
    /// The words that follow "drained for".
    pub purpose: String,
    pub generation: i64,
    /// None if the order starts no node as it stands. Its marks stay.
    pub work: Option<Work<'a>>,
    pub terms: Terms,
    /// The pods that may finish first.
    pub awaited: Option<Selector>,
    source: Source<'a>,
    /// Why it has no work, if that is a fault.
    pub fault: Option<String>,
    /// In Unix seconds.
    pub not_before: i64,
    /// When it was made, in Unix seconds. A cloud's notice has no such time.
    created: Option<i64>,
    nodes: Vec<&'a str>,
    /// With the time after which a node has joined too late.
    selector: Option<(&'a StringMap, i64)>,
    /// Whether the selector matches a node that has joined too late.
    has_latecomers: bool,
    /// A node on which it has failed.
    halted_by: Option<&'a str>,
}

/// Whose resource works on the node. A node has one record, so one with both vendors' GPUs is left to NVIDIA's.
pub fn vendor_of(draft: &Draft) -> Option<Vendor> {
    match draft.is_true(keys::GPU_PRESENT) {
        true => Some(Vendor::Nvidia),
        false => draft.label(keys::amd::OWNER).map(|_| Vendor::Amd),
    }
}

/// Gives a spec's work, and the Unix time before which none starts.
fn parse(spec: &MaintenanceSpec) -> Result<(Work<'_>, i64), Invalid> {
    if let Some(problem) = keys::selector_fault(&spec.node_selector) {
        return Err(Invalid::new("spec.nodeSelector", problem));
    }
    if spec.nodes.is_empty() == spec.node_selector.is_empty() {
        let problem = "give either this or spec.nodeSelector; for every node, select on kubernetes.io/os: linux";
        return Err(Invalid::new("spec.nodes", problem));
    }
    let not_before = or(&spec.not_before, "1970-01-01T00:00:00Z").parse::<Timestamp>().map_err(|_| {
        let problem = format!("{:?} is no time with a zone; write one such as 2027-01-05T09:00:00Z", spec.not_before);
        Invalid::new("spec.notBefore", problem)
    })?;
    let work = match (spec.action, &spec.container) {
        (MaintenanceAction::Run, Some(container)) => {
            maintenance::check(container, "spec.container")?;
            let seconds = seconds(or(&spec.timeout, "1h"), "spec.timeout")?;
            if seconds == 0 {
                return Err(Invalid::new("spec.timeout", "it must be a second or more, such as \"30m\""));
            }
            Work::Run { container, reboots: spec.reboot, seconds }
        }
        (MaintenanceAction::Run, None) => return Err(Invalid::new("spec.container", "the action Run needs one")),
        _ if spec.container.is_some() || spec.reboot || !spec.timeout.is_empty() => {
            return Err(Invalid::new(
                "spec.action",
                "only Run takes a container, a reboot and a timeout; remove those",
            ));
        }
        (MaintenanceAction::Hold, _) => Work::Hold,
        (MaintenanceAction::Reboot, _) => Work::Reboot,
        (MaintenanceAction::Test, _) => Work::Test,
    };
    Ok((work, not_before.as_second()))
}

pub fn check(spec: &MaintenanceSpec) -> Result<(), Invalid> {
    parse(spec).map(drop)
}

impl<'a> Order<'a> {
    fn of_resource(resource: &'a Maintenance) -> Self {
        let Maintenance { name, uid, generation, status, .. } = resource;
        let (id, purpose) = (uid.clone(), format!("the maintenance {name}"));
        let order =
            Self { id, purpose, generation: *generation, source: Source::Maintenance(resource), ..Self::default() };
        let parsed = resource.spec.as_ref().map_err(String::clone);
        let parsed = parsed.and_then(|spec| Ok((spec, parse(spec).map_err(|invalid| invalid.to_string())?)));
        let (spec, (work, not_before)) = match parsed {
            Ok(parsed) => parsed,
            Err(fault) => return Self { fault: Some(fault), ..order },
        };
        let is_current = status.observed_generation == *generation;
        if is_current && status.conditions.iter().any(|found| found.type_ == "Complete" && found.status == "True") {
            return order;
        }
        let (mandate, joined_by) = match work {
            Work::Hold => (Mandate::Appointment, i64::MAX),
            // An autoscaler's new nodes would be rebooted for ever.
            Work::Reboot | Work::Test | Work::Run { .. } => (Mandate::Order, resource.created.max(not_before)),
        };
        Self {
            purpose: if spec.reason.is_empty() {
                order.purpose
            } else {
                format!("{} ({})", order.purpose, spec.reason)
            },
            work: Some(work),
            terms: Terms { mandate, ..Terms::default() },
            not_before,
            created: Some(resource.created),
            nodes: spec.nodes.iter().map(String::as_str).collect(),
            selector: (!spec.node_selector.is_empty()).then_some((&spec.node_selector, joined_by)),
            ..order
        }
    }

    fn of_request(pass: &mut Pass, request: &'a NodeMaintenance) -> Self {
        let (selector, seconds) = &request.awaited;
        let has_waited = *seconds > 0 && pass.has_come(request.created.saturating_add(*seconds));
        let awaited =
            Selector::parse(selector).map_err(|problem| format!("spec.waitForPodCompletion.podSelector: {problem}"));
        // Without a `drainSpec` it has asked for no eviction.
        let (clear, on_jobs) =
            if request.drains { (Clear::AllPods, OnJobs::Evict) } else { (Clear::Jobs, OnJobs::Await) };
        Self {
            id: request.uid.clone(),
            purpose: format!("the NodeMaintenance {} of {}", request.path, request.requestor),
            work: awaited.is_ok().then_some(Work::Hold),
            terms: Terms { mandate: Mandate::Appointment, clear, on_jobs },
            fault: awaited.as_ref().err().cloned(),
            awaited: awaited.ok().flatten().filter(|_| !has_waited),
            source: Source::Operator(request),
            created: Some(request.created),
            nodes: vec![&request.node],
            ..Self::default()
        }
    }

    /// A node that was admitted for one image is not emptied for another, which it has not pulled.
    pub fn change_id(&self) -> String {
        match &self.work {
            Some(Work::Run { container, .. }) => format!("{}/{}", self.id, fingerprint(&container.image)),
            _ => self.id.clone(),
        }
    }

    /// Whether a node has been admitted for this order.
    fn is_served_by(&self, state: &Disruption) -> bool {
        state
            .admitted
            .get(MAINTENANCE)
            .is_some_and(|id| *id == self.id || id.rsplit_once('/').is_some_and(|(id, _)| id == self.id))
    }

    /// Whether the node has just registered while the order was due, as one does that a technician has installed anew.
    pub fn finds_new(&self, node: &Node, now: i64) -> bool {
        self.created.is_some_and(|created| node.created > created.max(self.not_before))
            && now.saturating_sub(node.created) < NEW_SECONDS
    }

    /// Whether the status has the node as done. That outlasts the node's own mark.
    pub fn has_passed(&self, node: &String) -> bool {
        matches!(self.source, Source::Maintenance(resource) if resource.status.done_nodes.contains(node))
    }

    fn selects(&self, draft: &Draft) -> bool {
        self.selector.is_some_and(|(selector, joined_by)| draft.node.created <= joined_by && draft.matches(selector))
    }

    /// Whether the order keeps a node that it has begun on. A label that a technician's work or a mistake in the spec
    /// takes away must not open the node, so only a list of names lets one go.
    pub fn concerns(&self, draft: &Draft) -> bool {
        self.nodes.is_empty() || self.nodes.contains(&draft.node.name.as_str())
    }

    /// Why the order has failed on the node, if it has.
    fn failure_on<'d>(&self, draft: &'d Draft, marks: &'d Marks) -> Option<&'d str> {
        let state = draft.record.disruption.as_ref().and_then(|state| state.planned());
        let is_its = state.is_some_and(|state| self.is_served_by(state));
        match marks.0.get(&self.id) {
            Some(Progress::Failed { why, generation, .. }) => (*generation == self.generation).then_some(why),
            Some(Progress::Done | Progress::Held) => None,
            // A hold in between has taken its place in the record.
            mark => state
                .filter(|state| (is_its || mark == Some(&Progress::Verifying)) && state.phase.has_failed())?
                .failure
                .as_deref(),
        }
    }

    /// The nodes that have been deleted since they failed, or before they had passed, even if they have registered again.
    /// Only the status remembers them, until the spec changes.
    fn lost<'p>(&self, pass: &'p Pass) -> impl Iterator<Item = &'a MaintainedNode> + use<'a, 'p> {
        let status = if let Source::Maintenance(resource) = self.source { Some(&resource.status) } else { None };
        let status =
            status.filter(|status| status.observed_generation == self.generation && self.work != Some(Work::Hold));
        let snapshot = pass.snapshot;
        status.into_iter().flat_map(|status| &status.nodes).filter(move |node| {
            matches!(node.state, MaintainedState::Failed | MaintainedState::InProgress)
                && snapshot.nodes.get(&node.name).is_none_or(|live| !node.uid.is_empty() && live.uid != node.uid)
        })
    }
}

pub struct Orders<'a> {
    /// In the order in which a node takes them.
    all: Vec<Order<'a>>,
    by_id: HashMap<String, usize>,
    by_node: BTreeMap<&'a str, Vec<usize>>,
    with_selectors: Vec<usize>,
    /// Whether every kind of order can be watched.
    pub are_known: bool,
}

impl<'a> Orders<'a> {
    pub fn of(pass: &mut Pass<'a>, drafts: &[Draft<'a>]) -> Self {
        let snapshot = pass.snapshot;
        let mut resources: Vec<_> = snapshot.maintenances.values().filter(|found| !found.terminating).collect();
        resources.sort_by_key(|found| found.created);
        let mut all: Vec<_> = drafts.iter().filter_map(|draft| cloud::order(pass, draft.node)).collect();
        all.extend(resources.into_iter().map(Order::of_resource));
        if status::serves_requests(snapshot) {
            let requests = snapshot.node_maintenances.values().filter(|request| !request.is_over());
            all.extend(requests.map(|request| Order::of_request(pass, request)));
        }
        // Someone waits for a hold, so no other order's trouble may keep it back.
        all.sort_by_key(|order| order.work != Some(Work::Hold));
        let mut by_node = BTreeMap::<_, Vec<_>>::new();
        for (index, order) in all.iter_mut().enumerate() {
            pass.has_come(order.not_before);
            order.halted_by = order.lost(pass).next().map(|node| node.name.as_str());
            order.nodes.iter().for_each(|node| by_node.entry(*node).or_default().push(index));
        }
        by_node.values_mut().for_each(Vec::dedup);
        let mut orders = Self {
            by_id: all.iter().enumerate().map(|(index, order)| (order.id.clone(), index)).collect(),
            by_node,
            with_selectors: (0..all.len()).filter(|index| all[*index].selector.is_some()).collect(),
            are_known: pass.can_see(&[Kind::Maintenance, Kind::NodeMaintenance, Kind::MaintenanceOperatorConfig]),
            all,
        };
        for draft in drafts.iter().filter(|_| !orders.by_id.is_empty()) {
            let marks = Marks::of(draft);
            for order in orders.all.iter_mut().filter(|order| !order.has_latecomers) {
                let is_late = |(selector, joined_by)| draft.node.created > joined_by && draft.matches(selector);
                order.has_latecomers = vendor_of(draft).is_some() && order.selector.is_some_and(is_late);
                pass.plan.singled_out.extend(order.has_latecomers.then(|| draft.node.name.clone()));
            }
            for index in orders.indices_on(draft, &marks) {
                let order = &mut orders.all[index];
                // Each node counts in the order's status, so none can stand for another.
                pass.plan.singled_out.insert(draft.node.name.clone());
                if order.work != Some(Work::Hold) && order.failure_on(draft, &marks).is_some() {
                    order.halted_by = Some(&draft.node.name);
                }
            }
        }
        orders
    }

    pub fn get(&self, id: &str) -> Option<&Order<'a>> {
        self.by_id.get(id).map(|index| &self.all[*index])
    }

    pub fn remind(&self, draft: &mut Draft, marks: &Marks) {
        self.all.iter().for_each(|order| order.remind(draft, marks));
    }

    /// The orders with work that name or select the node, or have begun on it.
    fn indices_on(&self, draft: &Draft, marks: &Marks) -> Vec<usize> {
        let named = self.by_node.get(draft.node.name.as_str()).into_iter().flatten();
        let selecting = self.with_selectors.iter().filter(|index| self.all[**index].selects(draft));
        // A container is seen through, even on a node that has been taken off the list.
        let begun = marks.0.iter().filter_map(|(id, mark)| {
            let is_running = matches!(mark, Progress::Running { .. });
            self.by_id.get(id).filter(|index| is_running || self.all[**index].concerns(draft))
        });
        let mut indices: Vec<_> = named.chain(selecting).chain(begun).copied().collect();
        indices.retain(|index| self.all[*index].work.is_some());
        indices.sort_unstable();
        indices.dedup();
        indices
    }

    /// The orders that may start on the node. A node that has halted one may try it again.
    pub fn due_on(&self, draft: &Draft, now: i64) -> Vec<(&Order<'a>, &Work<'a>)> {
        if self.all.is_empty() || !self.are_known {
            return Vec::new();
        }
        let orders = self.indices_on(draft, &Marks::of(draft)).into_iter().map(|index| &self.all[index]);
        let has_failed = |order: &Order| {
            let state = draft.record.disruption.as_ref().filter(|state| state.failure.is_some());
            state.is_some_and(|state| order.is_served_by(state))
        };
        let due = orders.filter(|order| {
            order.concerns(draft) && order.not_before <= now && (order.halted_by.is_none() || has_failed(order))
        });
        due.filter_map(|order| Some((order, order.work.as_ref()?))).collect()
    }
}
