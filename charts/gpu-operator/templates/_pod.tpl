{{/* What the pods that run our own image have in common. */}}
{{- define "gpu-operator.own.podSettings" -}}
{{- $operator := .Values.operator -}}
serviceAccountName: gpu-operator
{{- range $field := list "priorityClassName" "tolerations" "affinity" }}
{{- with index $operator $field }}
{{ $field }}: {{ toJson . }}
{{- end }}
{{- end }}
{{- with $operator.nodeSelector }}
nodeSelector: {{- include "gpu-operator.own.strings" . | nindent 2 }}
{{- end }}
{{- with concat ($operator.imagePullSecrets | default list) ((.Values.registry).imagePullSecrets | default list) | uniq }}
imagePullSecrets:
  {{- range . }}
  - name: {{ quote . }}
  {{- end }}
{{- end }}
securityContext:
  runAsNonRoot: true
  seccompProfile: {type: RuntimeDefault}
{{- end }}

{{- define "gpu-operator.own.containerSettings" -}}
image: {{ include "gpu-operator.own.operatorImage" . | quote }}
imagePullPolicy: {{ .Values.operator.imagePullPolicy | default "IfNotPresent" }}
command: [gpu-operator]
resources: {{ .Values.operator.resources | default dict | toJson }}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
{{- end }}
