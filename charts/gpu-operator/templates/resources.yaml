{{- include "gpu-operator.own.unquoteSwitches" .Values }}
{{- /* Helm renders this file before checks.yaml, and a misplaced key would fail here with a less helpful error. */}}
{{- include "gpu-operator.own.checkSpelling" . }}
{{- include "gpu-operator.own.checkSelectors" . }}
{{- $values := toJson .Values | fromJson }}
{{- $dormant := dict }}
{{- include "gpu-operator.own.setDormantAside" (dict "root" . "values" $values "dormant" $dormant) }}
{{- $awake := dict "root" (set (omit . "Values") "Values" $values) "ignored" dict }}

{{- /*
Helm must leave a resource that goes with its CRD, since it would fail on a kind that no longer exists. It must also leave
one whose deletion takes the operator, which it deletes in the same step.
*/}}
{{- $resources := list }}
{{- if and (.Values.clusterPolicy).deployCR (not (include "gpu-operator.own.isOnlyAmd" .)) }}
  {{- $resources = append $resources (dict
    "kind" "ClusterPolicy" "apiVersion" "nvidia.com/v1" "crd" "clusterpolicies.nvidia.com" "name" "cluster-policy"
    "spec" (include "gpu-operator.own.policySpec" $awake | fromYaml) "isKept" .Values.operator.cleanupCRD)
  }}
{{- end }}
{{- if (.Values.gpuCluster).deployCR }}
  {{- $resources = append $resources (dict
    "kind" "GPUCluster" "apiVersion" "nvidia.com/v1alpha1" "crd" "gpuclusters.nvidia.com" "name" "gpu-cluster"
    "spec" (include "gpu-operator.own.gpuClusterSpec" $awake | fromYaml) "isKept" true)
  }}
{{- end }}
{{- if include "gpu-operator.own.hasDefaultDriver" . }}
  {{- $resources = append $resources (dict
    "kind" "NVIDIADriver" "apiVersion" "nvidia.com/v1alpha1" "crd" "nvidiadrivers.nvidia.com" "name" "default"
    "spec" (include "gpu-operator.own.driverSpec" $awake | fromYaml) "isKept" .Values.operator.cleanupCRD)
  }}
{{- end }}
{{- if include "gpu-operator.own.hasDeviceConfig" . }}
  {{- $spec := include "gpu-operator.own.deviceConfigSpec" $awake | fromYaml }}
  {{- $resources = append $resources (dict
    "kind" "DeviceConfig" "apiVersion" "amd.com/v1alpha1" "crd" "deviceconfigs.amd.com" "name" "default"
    "namespace" .Release.Namespace "spec" $spec "isKept" ($spec.driver).enable)
  }}
{{- end }}

{{- /* The policy's fields tell which of the top values are misspelt, also where there is no policy. */}}
{{- if not (.Values.clusterPolicy).deployCR }}{{ $_ := include "gpu-operator.own.policySpec" $awake }}{{ end }}
{{- include "gpu-operator.own.checkOwnValues" $awake }}

{{- range $index, $resource := $resources }}
{{- $annotations := include "gpu-operator.own.valuesRecord" $ | fromYaml }}
{{- if and $awake.ignored (eq $index 0) }}{{ $_ := set $annotations "gpu-operator/ignored-values" (toJson $awake.ignored) }}{{ end }}
{{- if or .isKept $.Values.pruneProtection }}{{ $_ := merge $annotations (include "gpu-operator.own.kept" . | fromYaml) }}{{ end }}
{{- with include "gpu-operator.own.defaultVersions" (list $ .kind) }}{{ $_ := set $annotations "gpu-operator/default-versions" . }}{{ end }}
{{- if and $dormant (eq .kind (include "gpu-operator.own.mainKind" $)) }}
  {{- $_ := set $annotations "gpu-operator/dormant-values" (toJson $dormant) }}
{{- end }}
{{- /* Helm upgrades no CRD. What the cluster's cannot store yet reaches the operator in an annotation. */}}
{{- range ((lookup "apiextensions.k8s.io/v1" "CustomResourceDefinition" "" .crd).spec).versions }}
  {{- if hasSuffix (print "/" .name) $resource.apiVersion }}
    {{- $deferred := dict }}
    {{- include "gpu-operator.own.defer" (dict "value" $resource.spec "schema" .schema.openAPIV3Schema.properties.spec "deferred" $deferred) }}
    {{- if $deferred }}{{ $_ := set $annotations "gpu-operator/deferred-spec" (toJson $deferred) }}{{ end }}
  {{- end }}
{{- end }}
---
apiVersion: {{ .apiVersion }}
kind: {{ .kind }}
metadata:
  name: {{ .name }}
  {{- with .namespace }}
  namespace: {{ quote . }}
  {{- end }}
  labels: {{- include "gpu-operator.own.labels" $ | nindent 4 }}
  annotations: {{- toYaml $annotations | nindent 4 }}
spec: {{- toYaml .spec | nindent 2 }}
{{- end }}
