//! A change of driver, and the proof that the new one has started.

use crate::hash::fingerprint;
use crate::operands::image;
use crate::plan::Pass;
use crate::plan::disruption::{Cause, Change, Next, Request};
use crate::plan::node::DRIVER;
use crate::plan::rollout::{Check, Course, Driver};

pub const CAUSE: Cause = Cause { rank: 1, name: DRIVER };

/// The ID of a change that leaves the node without a driver.
pub const REMOVAL: &str = "none";

/// How long a kubelet may go on retrying a pull or a start.
const TROUBLE_SECONDS: i64 = 600;

/// The change that gives a node the driver it wants. The vendor adds the step.
pub fn change<'a>(driver: &Driver, course: Course) -> Change<'a> {
    let purpose = match (driver.installed, driver.wanted.as_deref().map(image::tag)) {
        (Some(old), Some(new)) if old == new => format!("the restart of the driver {new}"),
        (Some(old), Some(new)) => {
            let way = if matches!(course, Course::Rollback(_)) { "rollback" } else { "upgrade" };
            format!("the driver's {way} from {old} to {new}")
        }
        (None, Some(new)) => format!("the driver {new}"),
        (Some(old), None) => format!("the removal of the driver {old}"),
        (None, None) => "a change of its driver".into(),
    };
    let id = match (&driver.wanted, &driver.revision) {
        (Some(image), Some(revision)) => fingerprint(&format!("{image}/{}", revision.digest)),
        _ => REMOVAL.into(),
    };
    Change { purpose, id, ..Change::default() }
}

/// What a node that is in the queue waits for before its driver counts as started.
pub fn check<'a>(pass: &mut Pass, check: &Check) -> Option<Next<'a>> {
    Some(match check {
        Check::Passed => return None,
        Check::Troubled(what, created) if pass.has_come(created.saturating_add(TROUBLE_SECONDS)) => {
            Next::Failed(format!("waited {TROUBLE_SECONDS} s for {what}"))
        }
        Check::Waiting(what) | Check::Troubled(what, _) => Next::Await(what.clone()),
        Check::Failed(why) => Next::Failed(why.clone()),
    })
}

pub fn requests<'a>(all: impl IntoIterator<Item = Option<Next<'a>>>) -> Vec<Request<'a>> {
    let mut requests: Vec<_> = all.into_iter().flatten().map(|next| Request { cause: CAUSE, next }).collect();
    // Every node that waits in a rollout has one, and a vector would grow to hold four.
    requests.shrink_to_fit();
    requests
}
