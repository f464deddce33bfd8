//! What a vendor says of one node. It is data, made afresh in every plan.

use std::rc::Rc;

use super::{Keys, Phase, Revision};
use crate::api::UpgradeRules;
use crate::hash::fingerprint;
use crate::model::keys::ADMITTED_FOR;
use crate::model::{Edit, Key};
use crate::operands::pull::Pull;
use crate::operands::{Invalid, Manifest, image};
use crate::plan::draft::Draft;
use crate::plan::status::Wait;
use crate::snapshot::OperandPod;

/// Why a node's GPUs must be free, besides a change of its driver.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Cause {
    MigLayout,
    Workload,
    Operand,
    Repair,
}

impl Cause {
    pub fn describe(self) -> &'static str {
        match self {
            Self::MigLayout => "a MIG layout",
            Self::Workload => "another kind of workload",
            Self::Repair => "the repair of its GPUs",
            Self::Operand => "the restart of an operand that has clients",
        }
    }
}

/// What a sick node needs of the queue now. Its deadlines are the health planner's.
pub enum Repair {
    Empty {
        /// The pod that reboots the node once it is empty.
        reboot: Option<Box<Result<Manifest, Invalid>>>,
        /// Whether every pod must go, and not only those with GPUs.
        drains: bool,
        /// How many seconds protected pods get, or 0 for no limit.
        grace: i64,
    },
    /// The node keeps its slot until this has happened.
    Verify(String),
    /// The node is well, or has been given up. Either way it holds no slot.
    Release,
}

/// The value of `keys::ADMITTED_FOR` on a node that is being repaired.
pub const FOR_REPAIR: &str = "repair";

/// What becomes of a node's jobs.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum OnJobs {
    #[default]
    Evict,
    /// The node stays open, and is taken once it is idle.
    Await,
}

/// The next part of a change of driver. It is done only on a node that is fenced and empty.
#[derive(Default)]
pub struct Work<'a> {
    pub edit: Edit,
    pub delete: Vec<&'a OperandPod>,
    pub awaits: Option<String>,
    /// The new driver's image, if the node is to have one.
    pub image: Option<String>,
    /// What the node can fetch beforehand.
    pub pull: Option<Rc<Pull>>,
    /// The node's labels once all parts are done.
    pub result: Edit,
}

/// How a node's driver stands. Every variant but `Passed` says what is missing.
#[derive(Clone, Debug, Default, PartialEq)]
pub enum Check {
    #[default]
    Passed,
    Waiting(String),
    /// A fault that the kubelet may get over, such as a failed pull, and the time at which its pod was created.
    Troubled(String, i64),
    Failed(String),
}

impl Check {
    pub fn lacks(&self) -> Option<&String> {
        match self {
            Self::Passed => None,
            Self::Waiting(what) | Self::Troubled(what, _) | Self::Failed(what) => Some(what),
        }
    }
}

/// How a node's driver compares with the one that its pool is to run.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Standing {
    /// The node has no driver, is to have none, or what it should have is not known.
    #[default]
    Neither,
    Behind,
    Current,
}

#[derive(Default)]
pub struct Request<'a> {
    /// The index of the node's draft.
    pub node: usize,
    pub work: Option<Box<Work<'a>>>,
    /// The tag of the driver that the node has.
    pub installed: Option<&'a str>,
    pub standing: Standing,
    /// Whether the node's driver waits to be loaded, so that no job can be running.
    pub awaits_load: bool,
    /// What the work waits for, in whatever phase.
    pub hold: Option<String>,
    /// Why starting the node could not end well, whatever the budget.
    pub obstacle: Option<String>,
    pub driver: Check,
    /// Whether the driver has tried to start and failed, so that the node has little to lose.
    pub driver_is_failing: bool,
    /// Whether the node has the pool's newest driver, and that keeps crashing.
    pub has_crashed: bool,
    /// What must still be shown after the driver is ready.
    pub unverified: Option<String>,
    /// Operands that are older than the new driver, and so prove nothing.
    pub stale: Vec<&'a OperandPod>,
    /// Whether the work ends in a reboot, for which every pod must go.
    pub reboots: bool,
    /// The pod that reboots the node, while a reboot is owed.
    pub reboot: Option<Box<Result<Manifest, Invalid>>>,
    /// Whether a person has asked for another try.
    pub is_retried: bool,
    pub on_start: Edit,
    /// What the node is to get, for the record of failures.
    pub revision: Option<Revision>,
    /// Whether the node has or gets a driver of ours that is upgraded automatically. Other nodes count in a pool's own
    /// budget only while they are in the queue.
    pub is_managed: bool,
    /// Whether the node's state says that it is done while it is idle.
    pub shows_state: bool,
    pub is_skipped: bool,
    pub on_jobs: OnJobs,
    /// Whether no other driver follows, whose manager would pause the DaemonSets that select on a deploy label.
    pub is_removal: bool,
    /// The policy of the pool that the node is leaving, under which its jobs were started.
    pub former_rules: Option<&'a UpgradeRules>,
}

/// A request in the queue.
pub(super) struct Entry<'a> {
    pub request: Request<'a>,
    pub cause: Option<Cause>,
    pub repair: Option<Repair>,
    /// The phase that the node has in the cluster, and the one that this plan leaves it in.
    pub observed: Phase,
    pub phase: Phase,
    pub waiting_for: Wait,
    /// Whether the node has been given up as sick, and so is no part of the budget.
    pub is_parked: bool,
    /// A pod of ours whose creation or deletion was refused.
    pub refused: Option<Key>,
    /// Why the node's pull fails, and whether that has lasted.
    pub pull_fault: Option<(String, bool)>,
}

impl Entry<'_> {
    pub fn has_cause(&self) -> bool {
        self.request.work.is_some() || self.cause.is_some()
    }

    /// The value of `ADMITTED_FOR` that the node would get, if it is to have a repair or a new driver.
    pub fn purpose_mark(&self) -> Option<String> {
        self.repair.as_ref().map(|_| FOR_REPAIR.into()).or_else(|| self.new_driver())
    }

    /// Puts a repair in the place of whatever else is to be done, unless that has gone too far to be taken back.
    pub fn take_repair(&mut self, mut repair: Repair, draft: &Draft, keys: &Keys) {
        let (is_own, is_wanted) =
            (draft.annotation(ADMITTED_FOR) == Some(FOR_REPAIR), matches!(repair, Repair::Empty { .. }));
        let is_free = !self.observed.has_started() || (keys.can_withdraw(draft) && self.observed.precedes_work());
        if !(is_own || (is_wanted && is_free)) {
            return;
        }
        let (reboot, reboots) = match &mut repair {
            Repair::Empty { reboot, drains, .. } => (reboot.take(), *drains),
            Repair::Verify(_) | Repair::Release => (None, false),
        };
        let Request { node, installed, is_managed, shows_state, .. } = self.request;
        self.request = Request { node, installed, is_managed, shows_state, reboots, reboot, ..Request::default() };
        (self.cause, self.repair) = (is_wanted.then_some(Cause::Repair), Some(repair));
    }

    /// A fingerprint of the driver that is to replace the node's.
    pub fn new_driver(&self) -> Option<String> {
        let image = self.request.work.as_ref()?.image.as_ref().filter(|_| self.request.standing == Standing::Behind)?;
        Some(fingerprint(&format!("{image}/{}", self.request.revision.as_ref()?.digest)))
    }

    /// Why the node is emptied, for Events.
    pub fn purpose(&self, is_rollback: bool) -> String {
        let Some(work) = &self.request.work else { return self.cause.map_or("another try", Cause::describe).into() };
        let change = match (self.request.installed, work.image.as_deref().map(image::tag)) {
            (Some(old), Some(new)) if old == new => format!("the restart of the driver {new}"),
            (Some(old), Some(new)) => {
                format!("the driver's {} from {old} to {new}", if is_rollback { "rollback" } else { "upgrade" })
            }
            (None, Some(new)) => format!("the driver {new}"),
            (Some(old), None) => format!("the removal of the driver {old}"),
            (None, None) => "a change of its driver".into(),
        };
        self.cause.iter().fold(change, |change, cause| format!("{change} and {}", cause.describe()))
    }

    /// Whether the node counts in its pool's budget and status.
    pub fn counts(&self) -> bool {
        self.request.is_managed || self.observed != Phase::Idle || self.has_cause()
    }
}
