{{- include "gpu-operator.own.unquoteSwitches" .Values }}
{{- if (.Values.clusterPolicy).deployCR }}
apiVersion: nvidia.com/v1
kind: ClusterPolicy
metadata:
  name: cluster-policy
  labels: {{- include "gpu-operator.own.labels" . | nindent 4 }}
  {{- include "gpu-operator.own.keepDrivers" . | nindent 2 }}
spec: {{- include "gpu-operator.own.policySpec" (dict "root" . "ignored" dict) | nindent 2 }}
{{- end }}
{{- if (.Values.gpuCluster).deployCR }}
---
apiVersion: nvidia.com/v1alpha1
kind: GPUCluster
metadata:
  name: gpu-cluster
  labels: {{- include "gpu-operator.own.labels" . | nindent 4 }}
  {{- /* Its finalizer takes the operator, so a hook deletes it before Helm deletes that. */}}
  annotations: {helm.sh/resource-policy: keep}
spec: {{- include "gpu-operator.own.gpuClusterSpec" (dict "root" . "ignored" dict) | nindent 2 }}
{{- end }}
{{- if include "gpu-operator.own.hasDefaultDriver" . }}
---
apiVersion: nvidia.com/v1alpha1
kind: NVIDIADriver
metadata:
  name: default
  labels: {{- include "gpu-operator.own.labels" . | nindent 4 }}
  {{- include "gpu-operator.own.keepDrivers" . | nindent 2 }}
spec: {{- include "gpu-operator.own.driverSpec" (dict "root" . "ignored" dict) | nindent 2 }}
{{- end }}
{{- if include "gpu-operator.own.hasDeviceConfig" . }}
{{- $spec := include "gpu-operator.own.deviceConfigSpec" (dict "root" . "ignored" dict) }}
---
apiVersion: amd.com/v1alpha1
kind: DeviceConfig
metadata:
  name: default
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "gpu-operator.own.labels" . | nindent 4 }}
  {{- /* Removing a driver takes the operator, which `helm uninstall` would delete in the same step. */}}
  {{- if ((fromYaml $spec).driver).enable }}
  annotations: {helm.sh/resource-policy: keep}
  {{- end }}
spec: {{- $spec | nindent 2 }}
{{- end }}
