//! A pool's way from its proven driver to the one that its spec asks for: the canary, its soak, and the way back.

pub mod backup;
mod blame;
mod failures;
mod history;
mod stage;

pub use blame::note_alibis;
pub use failures::{Failures, Records, Revision};
pub use history::{Course, History};
pub use stage::{Progress, Stage, judge};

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

/// How a node's driver compares with the one that its pool is to run.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Standing {
    /// The node has no driver, is to have none, or what it should have is not known.
    #[default]
    Neither,
    Behind,
    Current,
}

/// What a vendor says of one node's driver.
#[derive(Default)]
pub struct Driver<'a> {
    /// The tag of the driver that the node has.
    pub installed: Option<&'a str>,
    /// The image that it is to get, while it has another.
    pub wanted: Option<String>,
    pub standing: Standing,
    pub check: Check,
    /// Whether the node has the pool's newest driver, is not in the queue for it, and that keeps crashing.
    pub has_crashed: bool,
    /// What the node is to have, for the record of failures.
    pub revision: Option<Revision>,
}

/// What a vendor says of a pool's driver.
#[derive(Default)]
pub struct Subject<'a> {
    pub component: String,
    /// None for the nodes that are in no pool.
    pub history: Option<History<'a>>,
    pub version: String,
    pub revisions: Vec<Revision>,
    /// The marks by which `Course::Rollback` knows the nodes that have the driver which the pool installs.
    pub marks: Vec<String>,
    /// Whether the proven driver could be built in place of the newest.
    pub can_go_back: bool,
    /// One for each of the pool's members, in their order.
    pub drivers: Vec<Driver<'a>>,
}
