//! What a cause asks of one node. It is data, made afresh in every plan, and a cause that is done asks nothing.

use std::rc::Rc;

use crate::model::Edit;
use crate::operands::pull::Pull;
use crate::operands::{Invalid, Manifest};
use crate::plan::jobs::{Clear, OnJobs};
use crate::plan::node::{Disruption, Phase, Timing};
use crate::plan::status::{Reason, Wait};
use crate::snapshot::OperandPod;

pub(super) const VERIFICATION_SECONDS: i64 = 600;
/// How long a node may take to work again after a maintenance. After a reboot it may have to build its driver.
pub const RECOVERY_SECONDS: i64 = 1800;

/// Why a node's GPUs must be free. Each cause declares itself in its own file.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Cause {
    /// A node takes its changes in this order.
    pub rank: u8,
    /// It is stored in the node's record.
    pub name: &'static str,
}

pub struct Request<'a> {
    pub cause: Cause,
    pub next: Next<'a>,
}

/// Only a `Change` gets a node admitted. The others keep a node that has been admitted from being released.
pub enum Next<'a> {
    Change(Box<Change<'a>>),
    /// The change is taking effect, and later causes wait for that.
    Await(String),
    /// The change has to show that it works, within so many seconds unless that is 0.
    Verify {
        what: String,
        seconds: i64,
        /// Pods that prove nothing until they have started again.
        restart: Vec<&'a OperandPod>,
    },
    Failed(String),
    /// The change has been shown not to work, which no waiting will alter.
    Refuted(String),
    /// A task or a person has the node, which stays in `Phase::Run` or `Phase::Held` whether or not it is up.
    Lent(Phase, Wait),
}

impl Next<'_> {
    pub fn verify(what: impl Into<String>) -> Self {
        Self::Verify { what: what.into(), seconds: VERIFICATION_SECONDS, restart: Vec::new() }
    }
}

impl<'a> From<Change<'a>> for Next<'a> {
    fn from(change: Change<'a>) -> Self {
        Self::Change(Box::new(change))
    }
}

/// The next part of a change. It is done only on a node that is fenced and empty.
pub enum Step<'a> {
    Write {
        edit: Edit,
        delete: Vec<&'a OperandPod>,
        /// What shows that the step has been taken.
        awaits: String,
    },
    /// Runs this pod until the node has rebooted.
    Reboot(Result<Manifest, Invalid>),
    /// Nothing can be done, and so no job is evicted, until this has happened.
    Hold(String),
}

impl<'a> Step<'a> {
    pub fn edit(edit: Edit) -> Self {
        Self::Write { edit, delete: Vec::new(), awaits: "its labels to be changed".into() }
    }

    pub fn delete(pod: &'a OperandPod) -> Self {
        Self::Write { edit: Edit::default(), delete: vec![pod], awaits: format!("the pod {} to go", pod.name) }
    }

    /// A step in which something else acts, and the node only stays empty.
    pub fn await_only(what: impl Into<String>) -> Self {
        Self::Write { edit: Edit::default(), delete: Vec::new(), awaits: what.into() }
    }
}

impl Default for Step<'_> {
    fn default() -> Self {
        Self::edit(Edit::default())
    }
}

/// Whether a rollout lets the node have the change.
#[derive(Clone, Default, PartialEq)]
pub enum Gate {
    #[default]
    Open,
    /// The node may take one of the pool's places for canaries.
    Canary,
    Closed(Wait),
}

/// When a change begins on a node that takes earlier ones in the same turn.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum Order {
    /// As soon as those have taken effect.
    #[default]
    AfterEffect,
    /// Only once the node is no worse than before, because this change would hide what those have done.
    AfterVerdict,
}

/// How firmly a change was asked for. Each variant also goes ahead where the earlier ones do.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Mandate {
    /// It follows from a spec.
    #[default]
    Spec,
    /// Someone has named the node, so its jobs are evicted even where upgrades are manual.
    Order,
    /// Someone waits for the node, so it goes without its other changes, and whatever halts those.
    Appointment,
    /// The node will go down anyway, so it waits for no window and not for its jobs to end.
    Deadline,
}

/// How a status names a change that is not the driver's.
pub struct Notice {
    pub reason: Reason,
    pub component: String,
    pub pod: String,
    /// The words that come before "waits for".
    pub lead: String,
    /// What the status adds to a wait that was asked for, since it leaves the lead out there.
    pub then: Option<String>,
}

impl Notice {
    pub fn new(reason: Reason, component: &str, lead: impl Into<String>) -> Self {
        Self { reason, component: component.into(), pod: String::new(), lead: lead.into(), then: None }
    }

    pub fn about(self, pod: &OperandPod) -> Self {
        Self { pod: pod.name.to_string(), ..self }
    }
}

#[derive(Default)]
pub struct Change<'a> {
    /// The words that follow "drained for".
    pub purpose: String,
    /// Tells this change from the cause's next one, which has to be admitted anew. It is empty if none has to be.
    pub id: String,
    pub step: Step<'a>,
    pub order: Order,
    pub timing: Timing,
    pub mandate: Mandate,
    pub clear: Clear,
    pub on_jobs: OnJobs,
    /// For a repair: how many seconds protected pods get, or 0 for no limit.
    pub grace: i64,
    /// For a repair: whether its fault may keep a job from ever ending, so that `waitForCompletion` does not hold.
    pub may_hang_jobs: bool,
    pub gate: Gate,
    /// Why starting the change could not end well, whatever the budget.
    pub obstacle: Option<String>,
    /// What the node can fetch beforehand.
    pub pull: Option<Rc<Pull>>,
    /// What the node's labels will be once all steps are done, if there are several. Only a preview has it.
    pub result: Option<Edit>,
    /// When it is due, in Unix seconds. Only a preview asks for a change before that.
    pub not_before: i64,
    pub notice: Option<Notice>,
}

impl Change<'_> {
    /// Whether someone has ordered a full drain. That keeps to its terms even on a node whose GPUs serve no job, since it takes
    /// other pods too.
    pub fn is_ordered_drain(&self) -> bool {
        self.mandate >= Mandate::Order && self.timing == Timing::Planned && self.clear == Clear::AllPods
    }

    /// Whether it is left out of a disruption that began with no regard to windows and notices.
    pub fn must_wait_beside(&self, state: &Disruption) -> bool {
        state.timing == Timing::Down && state.failure.is_none() && self.is_ordered_drain()
    }

    /// What keeps a node from being admitted for the change, apart from its gate.
    pub fn hindrance(&self) -> Option<&String> {
        if let Step::Hold(what) = &self.step { Some(what) } else { self.obstacle.as_ref() }
    }
}
