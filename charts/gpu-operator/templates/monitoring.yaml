{{- /* The files are copies of those in config/monitoring. */}}
{{- $labels := include "gpu-operator.own.labels" . | fromYaml }}
{{- with (.Values.monitoring).prometheusRule }}
{{- if .enabled }}
{{- $groups := ($.Files.Get "files/alerts.yaml" | fromYaml).groups }}
{{- if ($.Values.amd).enabled }}{{ $groups = concat $groups ($.Files.Get "files/amd-alerts.yaml" | fromYaml).groups }}{{ end }}
{{- with .runbookUrl }}
{{- $page := toString . }}
{{- range $groups }}{{ range .rules }}
{{- $_ := set .annotations "runbook_url" (replace "docs/runbook.md" $page .annotations.runbook_url) }}
{{- end }}{{ end }}
{{- end }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: gpu-operator
  namespace: {{ $.Release.Namespace | quote }}
  labels:
    {{- range $key, $value := merge (dict) (.labels | default dict) $labels }}
    {{ quote $key }}: {{ quote $value }}
    {{- end }}
spec:
  groups: {{- toYaml $groups | nindent 4 }}
{{- end }}
{{- end }}
{{- with (.Values.monitoring).dashboard }}
{{- if .enabled }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: gpu-operator-dashboard
  namespace: {{ $.Release.Namespace | quote }}
  labels:
    {{- range $key, $value := merge (dict) (.labels | default (dict "grafana_dashboard" "1")) $labels }}
    {{ quote $key }}: {{ quote $value }}
    {{- end }}
data:
  gpu-operator.json: {{ $.Files.Get "files/dashboard.json" | toJson }}
{{- end }}
{{- end }}
