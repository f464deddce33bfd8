//! Keeps other people's commands from taking what running jobs need.
//!
//! While a job uses one of a resource's GPUs, the resource has a finalizer, and the namespace has a mark for it and for
//! each of its objects that jobs need. The admission policy in `operands::guard` refuses deletions by those marks. An
//! idle cluster has neither, so all can be deleted there even once the operator has gone.

pub mod absent;
pub mod deletion;
pub mod marks;
pub mod stranded;

use super::causes::operand::GUARDED;
use crate::model::{Kind, keys};
use crate::operands::nvidia::driver;
use crate::snapshot::{Object, Snapshot};

/// Whether jobs would notice if the object's pods, or the kernel module that it stands for, went.
pub fn is_needed_by_jobs(kind: Kind, object: &Object) -> bool {
    kind == Kind::Module
        || (kind == Kind::DaemonSet
            && (driver::is_driver(|key| object.daemon_set().pod_labels.get(key).map(String::as_str))
                || object.annotation(keys::COMPONENT).is_some_and(|component| GUARDED.contains(&component))))
}

fn namespace(snapshot: &Snapshot) -> Option<&Object> {
    snapshot.all(Kind::Namespace).next()
}

/// The job for which the object with this UID is marked, as `NAMESPACE/POD on NODE`.
pub fn mark_of<'a>(snapshot: &'a Snapshot, uid: &str) -> Option<&'a str> {
    namespace(snapshot)?.annotation(&format!("{}{uid}", keys::IN_USE))
}

fn are_all_off(snapshot: &Snapshot) -> bool {
    namespace(snapshot).is_some_and(|namespace| namespace.annotation(keys::IGNORE_JOBS) == Some("true"))
}
