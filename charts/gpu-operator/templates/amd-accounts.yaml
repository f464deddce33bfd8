{{- /* The accounts of AMD's components, under AMD's names. Each rule is a group, resources and verbs. */}}
{{- if (.Values.amd).enabled }}
{{- $read := "get list watch" }}
{{- $labelNodes := list "" "nodes" (print $read " update") }}
{{- $events := list "" "events" "create get list update" }}
{{- $exporter := list $labelNodes (list "" "pods" $read) (list "" "events" "create") }}
{{- $accounts := dict
  "kmm-device-plugin" list
  "kmm-module-loader" list
  "utils-container" list
  "node-labeller" (list $labelNodes)
  "metrics-exporter" $exporter
  "metrics-exporter-rbac-proxy" (concat $exporter (list
    (list "authentication.k8s.io" "tokenreviews" "create")
    (list "authorization.k8s.io" "subjectaccessreviews" "create")))
  "config-manager" (list
    $events
    (list "" "nodes" (print $read " update patch"))
    (list "" "pods" (print $read " create update delete"))
    (list "apps" "daemonsets" (print $read " create update delete"))
    (list "kmm.sigs.x-k8s.io" "nodemodulesconfigs nodemodulesconfigs/status" "get delete"))
  "test-runner" (list $events (list "" "nodes" "patch"))
  "dra-driver" (list
    (list "" "nodes" "get")
    (list "resource.k8s.io" "resourceclaims" "get")
    (list "resource.k8s.io" "resourceslices" (print $read " create update patch delete")))
}}
{{- if ((.Values.health).agent).enabled }}{{ $_ := set $accounts "health-agent" list }}{{ end }}
{{- $onOpenShift := or (.Values.platform).openshift (.Capabilities.APIVersions.Has "security.openshift.io/v1") }}
{{- range $suffix, $rules := $accounts }}
{{- $metadata := dict "name" (print "amd-gpu-operator-" $suffix) "labels" (include "gpu-operator.own.labels" $ | fromYaml) }}
---
apiVersion: v1
kind: ServiceAccount
metadata: {{ merge (dict "namespace" $.Release.Namespace) $metadata | toJson }}
{{- if or $rules $onOpenShift }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {{ toJson $metadata }}
rules:
  {{- range $rules }}
  - {{ dict "apiGroups" (list (first .)) "resources" (splitList " " (index . 1)) "verbs" (splitList " " (last .)) | toJson }}
  {{- end }}
  {{- if $onOpenShift }}
  - {apiGroups: [security.openshift.io], resources: [securitycontextconstraints], resourceNames: [privileged], verbs: [use]}
  {{- end }}
{{- /* The operator binds the config manager's wide role, for as long as a DeviceConfig turns that on. */}}
{{- if ne $suffix "config-manager" }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {{ toJson $metadata }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ $metadata.name }}}
subjects:
  - {kind: ServiceAccount, name: {{ $metadata.name }}, namespace: {{ $.Release.Namespace | quote }}}
{{- end }}
{{- end }}
{{- end }}
{{- end }}
