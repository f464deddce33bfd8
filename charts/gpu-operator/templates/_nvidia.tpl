{{/* The names that wrappers and `extraObjects` call in NVIDIA's chart. This chart uses none of them, so a wrapper may redefine any. */}}

{{- define "gpu-operator.name" }}{{ get (include "gpu-operator.own.labels" . | fromYaml) "app.kubernetes.io/name" }}{{ end }}
{{- define "gpu-operator.chart" }}{{ get (include "gpu-operator.own.labels" . | fromYaml) "helm.sh/chart" }}{{ end }}
{{- define "gpu-operator.labels" }}{{ include "gpu-operator.own.labels" . }}{{ end }}
{{- define "gpu-operator.gpucluster-name" }}gpu-cluster{{ end }}
{{- define "gpu-operator.fullimage" }}{{ include "gpu-operator.own.operatorImage" . }}{{ end }}
{{- define "validator.fullimage" }}{{ include "gpu-operator.own.image" (list .Values.validator "validator") }}{{ end }}
{{- define "driver-manager.fullimage" }}{{ include "gpu-operator.own.image" (list .Values.driver.manager "driver.manager") }}{{ end }}

{{- define "gpu-operator.fullname" }}
  {{- $parts := list .Release.Name (.Values.nameOverride | default .Chart.Name) }}
  {{- $joined := contains (last $parts) (first $parts) | ternary (first $parts) (join "-" $parts) }}
  {{- coalesce .Values.fullnameOverride $joined | trunc 63 | trimSuffix "-" }}
{{- end }}

{{- define "gpu-operator.matchLabels" }}
  {{- $all := include "gpu-operator.own.labels" . | fromYaml }}
  {{- pick $all "app.kubernetes.io/name" "app.kubernetes.io/instance" "app.kubernetes.io/version" "app.kubernetes.io/managed-by" | toYaml }}
{{- end }}

{{- define "gpu-operator.operand-labels" }}
  {{- $own := include "gpu-operator.own.labels" . | fromYaml }}
  {{- $release := set (pick $own "helm.sh/chart") "app.kubernetes.io/managed-by" (get $own "app.kubernetes.io/name") }}
  {{- include "gpu-operator.own.strings" (mergeOverwrite $release ((.Values.daemonsets).labels | default dict)) }}
{{- end }}
