{{- /* The health agent's rights, and the policy that limits them. The operator makes its DaemonSets, and its account for NVIDIA's nodes. */}}
{{- if ((.Values.health).agent).enabled }}
{{- $accounts := compact (list
  (ternary "" "gpu-health-agent" (not (empty (include "gpu-operator.own.isOnlyAmd" .))))
  (ternary "" "amd-gpu-operator-health-agent" (not (.Values.amd).enabled))) }}
{{- $name := ternary "gpu-health-agent" "gpu-health-agent-amd" (empty (include "gpu-operator.own.isOnlyAmd" .)) }}
{{- $metadata := dict "name" $name "labels" (include "gpu-operator.own.labels" . | fromYaml) | toJson }}
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {{ $metadata }}
rules:
  - {apiGroups: [""], resources: [nodes], verbs: [get]}
  - {apiGroups: [""], resources: [nodes/status], verbs: [patch]}
  - {apiGroups: [events.k8s.io], resources: [events], verbs: [create]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {{ $metadata }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ $name }}}
subjects:
  {{- $users := list }}
  {{- range $accounts }}
  {{- $users = append $users (printf "system:serviceaccount:%s:%s" $.Release.Namespace .) }}
  - {kind: ServiceAccount, name: {{ . }}, namespace: {{ $.Release.Namespace | quote }}}
  {{- end }}
{{- /* Since 1.30 these policies are served, and a pod's token names its node. */}}
{{- if semverCompare ">=1.30-0" .Capabilities.KubeVersion.Version }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {{ $metadata }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], resources: [nodes/status], operations: [UPDATE]}
  matchConditions:
    - name: is-the-agent
      expression: request.userInfo.username in {{ toJson $users }}
  validations:
    - expression: object.metadata.name in request.userInfo.extra[?'authentication.kubernetes.io/node-name'].orValue([])
      message: the health agent may write only its own node, with the token of its pod
    # A write to a node's status can change these too.
    - expression: object.metadata.?labels == oldObject.metadata.?labels && object.metadata.?annotations == oldObject.metadata.?annotations
      message: the health agent may change no label and no annotation
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {{ $metadata }}
spec: {policyName: {{ $name }}, validationActions: [Deny]}
{{- end }}
{{- end }}
