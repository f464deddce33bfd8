{{- /* What the commands that only read need. No Secret is among it, and no ConfigMap or log outside the namespace. */}}
{{- $name := print (include "gpu-operator.own.clusterName" .) "-reader" }}
{{- range $kind, $rules := dict
  "ClusterRole" (dict
    "" "nodes pods namespaces"
    "apps" "deployments daemonsets"
    "policy" "poddisruptionbudgets"
    "node.k8s.io" "runtimeclasses"
    "rbac.authorization.k8s.io" "clusterroles clusterrolebindings"
    "apiextensions.k8s.io" "customresourcedefinitions"
    "admissionregistration.k8s.io" "validatingadmissionpolicies validatingadmissionpolicybindings"
    "resource.k8s.io" "deviceclasses devicetaintrules resourceclaims resourceslices"
    "nvidia.com" "clusterpolicies nvidiadrivers gpuclusters"
    "amd.com" "deviceconfigs"
    "gpu-operator.io" "maintenances"
    "maintenance.nvidia.com" "nodemaintenances maintenanceoperatorconfigs"
    "kmm.sigs.x-k8s.io" "nodemodulesconfigs"
    "config.openshift.io" "clusterversions proxies"
    "image.openshift.io" "imagestreams"
    "security.openshift.io" "securitycontextconstraints")
  "Role" (dict
    "" "configmaps services serviceaccounts events pods/log"
    "rbac.authorization.k8s.io" "roles rolebindings"
    "monitoring.coreos.com" "servicemonitors prometheusrules"
    "resource.k8s.io" "resourceclaimtemplates"
    "kmm.sigs.x-k8s.io" "modules")
}}
{{- $metadata := dict "name" $name "labels" (include "gpu-operator.own.labels" $ | fromYaml) }}
{{- if eq $kind "Role" }}{{ $_ := set $metadata "namespace" $.Release.Namespace }}{{ end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}
metadata: {{ toJson $metadata }}
rules:
  {{- range $group, $resources := $rules }}
  - {apiGroups: [{{ quote $group }}], resources: {{ splitList " " $resources | toJson }}, verbs: [get, list, watch]}
  {{- end }}
{{- with ($.Values.rbac).readers }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata: {{ toJson $metadata }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ $kind }}, name: {{ $name }}}
subjects: {{ toJson . }}
{{- end }}
{{- end }}
