//! Applies one component, and reports on its pods.

use super::{Ownership, readiness};
use crate::model::Kind;
use crate::model::keys;
use crate::operands::{Invalid, Operand};
use crate::plan::Pass;
use crate::plan::node::Draft;
use crate::plan::status::{Place, Reason, Report};

/// Applies a component, and reports on its pods. A DaemonSet that does not exist is left out unless `may_create`.
pub fn plan(
    pass: &mut Pass,
    ownership: &Ownership,
    operand: Result<Operand, Invalid>,
    may_create: bool,
    drafts: &[Draft],
    report: &mut Report,
) {
    let (component, place) = (&ownership.component, Place::component(&ownership.component));
    let operand = match operand {
        Ok(operand) => operand,
        Err(invalid) => {
            pass.kept.components.insert(component.clone());
            return report.block(Reason::InvalidSetting, place, || invalid.to_string());
        }
    };
    super::ensure_support(pass, ownership, &operand, report);

    for deployment in operand.objects.iter().filter(|manifest| manifest.key.kind == Kind::Deployment) {
        readiness::check_deployment(pass, component, &deployment.key.name, report);
    }
    let Some(daemon_set) = &operand.daemon_set else { return };
    let key = &daemon_set.key;
    let live = pass.snapshot.object(key.kind, &key.name);
    if !may_create && live.is_none() {
        return;
    }
    super::ensure_daemon_set(pass, ownership, daemon_set, report);
    let all_ready = readiness::check(pass, component, daemon_set, drafts, report);
    let is_rolled_by_us =
        [keys::FIRST_TEMPLATE, keys::ON_TRIAL].iter().any(|key| daemon_set.annotations.contains_key(*key));
    // Kubernetes cannot replace the pod of a held node that is off.
    let is_any_off = || drafts.iter().any(|draft| draft.is_held() && !draft.node.ready);
    if all_ready && !is_rolled_by_us && !is_any_off() && live.is_some_and(|live| !(live.observed && live.rolled_out)) {
        let manual = daemon_set.is_on_delete();
        let hint = if manual { "; with the strategy OnDelete, delete them to apply the change" } else { "" };
        report.block(Reason::RollingOut, place, || format!("{key} has pods that are not up to date{hint}"));
    }
}
