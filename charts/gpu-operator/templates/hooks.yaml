{{- /* Helm deletes no CRD, and would delete the operator before a GPUCluster's finalizer is done. */}}
{{- $hooks := list }}
{{- if and (.Values.gpuCluster).deployCR (not .Values.pruneProtection) }}
  {{- $hooks = append $hooks (list "gpucluster" "delete-gpu-cluster") }}
{{- end }}
{{- if .Values.operator.cleanupCRD }}
  {{- $hooks = append $hooks (compact (list "crd" "delete-crds" ((.Values.nfd).enabled | empty | ternary "" "--with-nfd-crds"))) }}
{{- end }}
{{- range $order, $hook := $hooks }}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: gpu-operator-cleanup-{{ first $hook }}
  namespace: {{ $.Release.Namespace | quote }}
  labels: {{- include "gpu-operator.own.labels" $ | nindent 4 }}
  annotations:
    helm.sh/hook: pre-delete
    helm.sh/hook-weight: {{ quote $order }}
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
spec:
  template:
    spec:
      restartPolicy: OnFailure
      {{- include "gpu-operator.own.podSettings" $ | nindent 6 }}
      containers:
        - name: {{ index $hook 1 }}
          {{- include "gpu-operator.own.containerSettings" $ | nindent 10 }}
          args: {{ rest $hook | toJson }}
{{- end }}
