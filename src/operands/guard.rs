//! The admission policy that refuses to delete what jobs need. It goes by the marks on the operator's namespace.

use serde_json::json;

use super::{Manifest, Settings};
use crate::model::Kind;
use crate::model::keys::{IGNORE_JOBS, IN_USE, TASK};

pub fn name(settings: &Settings) -> String {
    format!("{}-jobs", settings.cluster_name())
}

pub fn policy(settings: &Settings) -> [Manifest; 2] {
    let (name, namespace) = (name(settings), &settings.namespace);
    let rule = |group: &str, resources: &[&str]| json!({"apiGroups": [group], "apiVersions": ["*"], "resources": resources, "operations": ["DELETE"], "scope": "*"});
    let variable = |name: &str, expression: &str| json!({"name": name, "expression": expression});
    let is_overridden = |annotations: &str| format!("{annotations}[?'{IGNORE_JOBS}'].orValue('') == 'true'");
    let spec = json!({
        // A fault in the policy must not keep a namespace from ever being deleted.
        "failurePolicy": "Ignore",
        "matchConstraints": {
            "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": namespace}},
            "resourceRules": [
                rule("", &["namespaces", "pods", "configmaps", "services", "serviceaccounts"]),
                rule("apps", &["daemonsets", "deployments"]),
                rule("rbac.authorization.k8s.io", &["roles", "rolebindings"]),
                rule("kmm.sigs.x-k8s.io", &["modules"]),
            ],
        },
        // The operator has seen to the jobs first, and AMD's config manager restarts operands on a drained node.
        "matchConditions": [{
            "name": "is-someone-else",
            "expression": format!(
                "request.userInfo.username != 'system:serviceaccount:{namespace}:gpu-operator' && \
                 request.userInfo.username != 'system:serviceaccount:{namespace}:amd-gpu-operator-config-manager'"
            ),
        }],
        "variables": [
            variable("kind", "request.kind.kind"),
            variable("own", "oldObject.metadata.?annotations.orValue({})"),
            variable("marks", "variables.kind == 'Namespace' ? variables.own : namespaceObject.metadata.?annotations.orValue({})"),
            variable("isOverridden", &format!("{} || {}", is_overridden("variables.marks"), is_overridden("variables.own"))),
            variable("propagation", "request.options.?propagationPolicy.orValue('')"),
            variable("isController", IS_CONTROLLER),
            variable("owners", &format!("oldObject.metadata.?ownerReferences.orValue([]).map(owner, '{IN_USE}' + owner.uid)")),
            variable("keys", &relevant_marks()),
            variable("jobs", "variables.keys.filter(key, key in variables.marks).map(key, variables.marks[key])"),
        ],
        "validations": [{
            "expression": "variables.isOverridden || size(variables.jobs) == 0",
            "reason": "Forbidden",
            "messageExpression": format!(
                "'GPU jobs need this ' + variables.kind + ', such as the pod ' + variables.jobs[0] + \
                 '. End them first, or annotate it with {IGNORE_JOBS}=true to delete it under them'"
            ),
        }],
    });
    let binding = json!({"spec": {"policyName": name, "validationActions": ["Deny"]}});
    [
        Manifest::new(Kind::ValidatingAdmissionPolicy, &name, json!({"spec": spec})),
        Manifest::new(Kind::ValidatingAdmissionPolicyBinding, &name, binding),
    ]
}

/// Some distributions run the controller manager with an admin's credentials.
const IS_CONTROLLER: &str = "request.userInfo.username.startsWith('system:serviceaccount:kube-system:') || \
    request.userInfo.username == 'system:kube-controller-manager' || 'system:masters' in request.userInfo.groups";

/// A CEL expression for the keys of the marks that forbid the request, if the namespace has them.
fn relevant_marks() -> String {
    // The DaemonSet controller and the one that evicts for taints send no options. kubectl sends a propagation policy,
    // and a kubelet a precondition. The API server has filled in the pod's own grace period by now, so only 0 tells of
    // a forced deletion.
    let is_stranded = "variables.isController && variables.propagation == '' && \
        request.options.?gracePeriodSeconds.orValue(1) > 0 && !has(request.options.preconditions) && \
        !has(oldObject.metadata.deletionTimestamp) && oldObject.status.?phase.orValue('') == 'Running'";
    // A DaemonSet that shares its selector's `app` with another would lose its orphans to that one, which deletes them.
    let keeps_its_pods = "variables.kind == 'DaemonSet' && variables.propagation == 'Orphan' && \
        oldObject.spec.selector.matchLabels[?'app'].orValue(oldObject.metadata.name) == oldObject.metadata.name";
    // The garbage collector names the UID that it means. It comes for an object whose owner still exists only when that
    // is deleted in the foreground.
    let is_collected = "variables.isController && has(request.options.preconditions)";
    format!(
        "variables.kind == 'Namespace' ? variables.marks.filter(key, key.startsWith('{IN_USE}')) : \
         variables.kind == 'Pod' ? ({is_stranded} && !('{TASK}' in oldObject.metadata.?labels.orValue({{}})) ? variables.owners : []) : \
         {keeps_its_pods} ? [] : \
         ['{IN_USE}' + oldObject.metadata.uid] + ({is_collected} ? variables.owners : [])"
    )
}
