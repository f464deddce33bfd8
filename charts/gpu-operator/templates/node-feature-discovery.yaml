{{- /* NFD's programs are rendered from here, because a subchart cannot see the registry and the readiness gate. */}}
{{- with index .Subcharts "node-feature-discovery" }}
  {{- $values := toJson .Values | fromJson }}
  {{- $_ := set $values.image "repository" (include "gpu-operator.own.mirrored" (list $ $values.image.repository)) }}
  {{- $secrets := $values.imagePullSecrets | default ($values.global).imagePullSecrets | default list }}
  {{- range ($.Values.registry).imagePullSecrets }}{{ $secrets = append $secrets (dict "name" .) }}{{ end }}
  {{- $_ := set $values "imagePullSecrets" (uniq $secrets) }}
  {{- with ($.Values.readinessGate).taintKey }}
    {{- $toleration := dict "key" . "operator" "Exists" }}
    {{- range $role := list $values.worker $values.master $values.topologyUpdater }}
      {{- $_ := set $role "tolerations" (append ($role.tolerations | default list) $toleration) }}
    {{- end }}
  {{- end }}
  {{- if ($.Values.amd).enabled }}
    {{- range list "amd-dcm" "amd-gpu-unhealthy" "amd-gpu-driver-upgrade" }}
      {{- $_ := set $values.worker "tolerations" (append ($values.worker.tolerations | default list) (dict "key" . "operator" "Exists")) }}
    {{- end }}
  {{- end }}
  {{- $chart := dict "Values" $values "Chart" .Chart "Release" .Release }}
  {{- range $role := list "master" "worker" "gc" "topology-updater" }}
    {{- include (print "nfd." $role) $chart }}
  {{- end }}
{{- end }}
