//! What taking over from NVIDIA's operator needs besides the adoption of pod templates.

pub mod digests;
pub mod drivers;
pub mod versions;

use crate::model::{Action, Change, Kind, keys};
use crate::operands::Manifest;
use crate::operands::nvidia::{self, Stack};
use crate::plan::Pass;
use crate::snapshot::Object;

/// Deletes what NVIDIA's operator made for a component that was disabled in the same step as the takeover. Its other
/// objects that we do not know stay, since pods of a kind that we do not deploy may need them.
pub fn prune_disabled(pass: &mut Pass, uid: &str, stack: &Stack) {
    let snapshot = pass.snapshot;
    let is_unclaimed = |live: &&Object| {
        live.annotation(keys::COMPONENT).is_none()
            && !live.terminating
            && live.owners.iter().any(|owner| owner.uid == uid)
    };
    if !snapshot.all(Kind::DaemonSet).any(|live| is_unclaimed(&live)) {
        return;
    }
    for operand in nvidia::disabled_operands(stack) {
        let manifests = operand.objects.into_iter().chain(operand.daemon_set.map(|daemon_set| daemon_set.manifest()));
        for Manifest { key, .. } in manifests.filter(|manifest| !pass.kept.objects.contains(&manifest.key)) {
            if let Some(live) = snapshot.object(key.kind, &key.name).filter(is_unclaimed) {
                let change = Change::Delete { uid: live.uid.clone() };
                pass.plan.actions.push(Action::new(key, change, "its component is disabled"));
            }
        }
    }
}
