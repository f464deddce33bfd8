{{- if (.Values.nfd).nodefeaturerules }}
apiVersion: nfd.k8s-sigs.io/v1alpha1
kind: NodeFeatureRule
metadata:
  name: nvidia-kernel-modules
  {{- if .Values.nfd.enabled }}
  {{- include "gpu-operator.own.keepForCleanup" . | nindent 2 }}
  {{- end }}
spec:
  rules:
    {{- range $module, $feature := dict "gdrdrv" "gdrcopy" "nvidia_fs" "gds" "nvidia_peermem" "peermem" }}
    - name: kernel-module-{{ $module }}
      matchFeatures:
        - feature: kernel.loadedmodule
          matchExpressions:
            {{ $module }}: {op: Exists}
      labels:
        nvidia.com/{{ $feature }}.capable: "true"
    {{- end }}
{{- end }}
