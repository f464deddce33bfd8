{{- /* Admission policies against edits that would reach jobs without passing through the operator's guards. */}}
{{- if semverCompare ">=1.30.0-0" .Capabilities.KubeVersion.Version }}
{{- $prefix := include "gpu-operator.own.clusterName" . }}
{{- $names := list (print $prefix "-values") }}
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ last $names }}
  labels: {{- include "gpu-operator.own.labels" . | nindent 4 }}
spec:
  failurePolicy: Ignore
  matchConstraints:
    resourceRules:
      - {apiGroups: [nvidia.com], apiVersions: ["*"], resources: [clusterpolicies, gpuclusters, nvidiadrivers], operations: [UPDATE]}
      - {apiGroups: [amd.com], apiVersions: ["*"], resources: [deviceconfigs], operations: [UPDATE]}
  matchConditions:
    - name: both-are-from-the-chart
      expression: "[oldObject, object].all(one, 'gpu-operator/chosen-paths' in one.metadata.?annotations.orValue({}))"
    # An NVIDIADriver has no finalizer that shows its jobs, so any running driver counts.
    - name: may-have-jobs
      expression: >-
        'gpu-operator/jobs' in oldObject.metadata.?finalizers.orValue([]) || (request.kind.kind == 'NVIDIADriver' &&
        oldObject.?status.?components.orValue([]).exists(pods, pods.?ready.orValue(0) > 0))
  variables:
    - name: own
      expression: object.metadata.annotations
    - name: allowed
      expression: (variables.own['gpu-operator/chosen-paths'] + ',' + variables.own[?'gpu-operator/accepted-paths'].orValue('')).split(',')
    - name: lost
      expression: oldObject.metadata.annotations['gpu-operator/chosen-paths'].split(',').filter(path, path != '' && !(path in variables.allowed))
  validations:
    - expression: size(variables.lost) == 0 || 'all' in variables.allowed
      reason: Forbidden
      messageExpression: >-
        'these values set ' + variables.lost.join(', ') + ' back to the defaults, which would disturb the jobs that `kubectl gpu
        pods` lists. Render the chart with your values, or if the defaults are meant, add the value acceptDefaults: [' +
        variables.lost.join(', ') + ']'
{{- if or (include "gpu-operator.own.hasDraPool" .) (.Values.rbac).dra }}
{{- $names = append $names (print $prefix "-allocation") }}
---
# Kubernetes would start the second plugin before the operator can take its label off.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ last $names }}
  labels: {{- include "gpu-operator.own.labels" . | nindent 4 }}
spec:
  failurePolicy: Ignore
  matchConstraints:
    objectSelector:
      matchLabels: {nvidia.com/gpu.deploy.dra-driver: "true"}
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], resources: [nodes], operations: [UPDATE]}
  matchConditions:
    - name: is-someone-else
      expression: "!request.userInfo.username.startsWith('system:serviceaccount:{{ .Release.Namespace }}:')"
  variables:
    - name: plugins
      expression: >-
        [oldObject, object].map(node, ['device-plugin', 'dra-driver'].filter(name,
        node.metadata.?labels[?('nvidia.com/gpu.deploy.' + name)].orValue('') == 'true'))
  validations:
    - expression: size(variables.plugins[0]) == 0 || variables.plugins[1].all(name, name in variables.plugins[0])
      reason: Forbidden
      message: >-
        the device plugin and the DRA driver would both hand out this node's GPUs. Set the allocation of its node pool instead
{{- end }}
{{- if (.Values.amd).enabled }}
{{- $names = append $names (print $prefix "-amd-nodes") }}
---
# A Module selects on this label, and KMM unloads the driver of a node that loses it.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ last $names }}
  labels: {{- include "gpu-operator.own.labels" . | nindent 4 }}
spec:
  failurePolicy: Ignore
  matchConstraints:
    objectSelector:
      matchExpressions: [{key: gpu-operator/device-config, operator: Exists}]
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], resources: [nodes], operations: [UPDATE]}
  matchConditions:
    - name: is-someone-else
      expression: request.userInfo.username != 'system:serviceaccount:{{ .Release.Namespace }}:gpu-operator'
  variables:
    - name: owner
      expression: oldObject.metadata.labels[?'gpu-operator/device-config'].orValue('')
  validations:
    - expression: >-
        object.metadata.?labels[?'gpu-operator/device-config'].orValue('') == variables.owner ||
        !(('kmm.node.kubernetes.io/{{ .Release.Namespace }}.' + variables.owner + '.ready') in oldObject.metadata.labels) ||
        object.metadata.?annotations[?'gpu-operator/ignore-jobs'].orValue('') == 'true'
      reason: Forbidden
      message: >-
        the driver would be unloaded under any job if the label gpu-operator/device-config changed. Change the DeviceConfig's
        selector instead, or annotate the node with gpu-operator/ignore-jobs=true
    # A node without this label fits both the device plugin and the DRA driver.
    - expression: >-
        !('gpu-operator/amd-allocation' in oldObject.metadata.labels) ||
        object.metadata.?labels[?'gpu-operator/amd-allocation'].orValue('') == oldObject.metadata.labels['gpu-operator/amd-allocation'] ||
        object.metadata.?annotations[?'gpu-operator/ignore-jobs'].orValue('') == 'true'
      reason: Forbidden
      message: >-
        the GPUs of any job would be handed out again if the label gpu-operator/amd-allocation changed. Set draDriver.enable in the
        DeviceConfig instead, or annotate the node with gpu-operator/ignore-jobs=true
{{- end }}
{{- range $names }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: {{ . }}
  labels: {{- include "gpu-operator.own.labels" $ | nindent 4 }}
spec: {policyName: {{ . }}, validationActions: [Deny]}
{{- end }}
{{- end }}
