//! The labels of the operator's namespace. They are never taken back, which could lock operands out.

use super::PolicyPass;
use crate::model::{Action, Change, Edit, Key, Kind};
use crate::plan::objects::report_rejection;
use crate::plan::status::{Place, Report};

/// The only namespace that gets security and monitoring labels on OpenShift. Any other may be shared with other
/// operators.
const OWN_ON_OPENSHIFT: &str = "nvidia-gpu-operator";
const MONITORING: &str = "openshift.io/cluster-monitoring";

pub fn label(pass: &mut PolicyPass, report: &mut Report) {
    let (snapshot, key) = (pass.snapshot, Key::new(Kind::Namespace, &pass.settings.namespace));
    let Some((version, namespace)) = snapshot.objects.get(&key.kind).and_then(|table| table.with_versions().next())
    else {
        return;
    };
    let (labels, is_openshift) = (&namespace.body["metadata"]["labels"], snapshot.openshift.detect().is_some());
    let may_be_shared = is_openshift && key.name != OWN_ON_OPENSHIFT;
    if pass.policy.psa.enabled && may_be_shared {
        report
            .notices
            .push(format!("spec.psa.enabled has no effect: on OpenShift only {OWN_ON_OPENSHIFT} is labelled"));
    }
    let privileged = pass.policy.psa.enabled && !may_be_shared;
    let wanted = [
        (privileged, "pod-security.kubernetes.io/enforce", "privileged"),
        (privileged, "pod-security.kubernetes.io/audit", "privileged"),
        (privileged, "pod-security.kubernetes.io/warn", "privileged"),
        (is_openshift && !may_be_shared && labels[MONITORING].is_null(), MONITORING, "true"),
        (pass.policy.wants_dra(), "resource.kubernetes.io/admin-access", "true"),
    ];
    let missing = wanted.into_iter().filter(|(is_wanted, label, value)| *is_wanted && labels[label] != *value);
    let edit = Edit {
        labels: missing.map(|(_, label, value)| (label.into(), Some(value.into()))).collect(),
        ..Edit::default()
    };
    if !edit.labels.is_empty() {
        report_rejection(pass, &key, Place::default(), report);
        pass.plan.actions.push(Action::new(key, Change::Patch { version, edit }, "the operands need its labels"));
    }
}
