{{- range $block := list "devicePlugin" "dcgmExporter" "migManager" }}
{{- $config := (index $.Values $block).config | default dict }}
{{- /* With no data, the ConfigMap comes from elsewhere. */}}
{{- if and $config.create $config.data }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ $config.name | quote }}
  namespace: {{ $.Release.Namespace | quote }}
  labels: {{- include "gpu-operator.own.labels" $ | nindent 4 }}
data: {{ eq $block "dcgmExporter" | ternary (dict "dcgm-metrics.csv" $config.data) $config.data | toJson }}
{{- end }}
{{- end }}
