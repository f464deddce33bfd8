{{/* A parent chart's template wins over ours of the same name, so ours are all under `gpu-operator.own`. */}}

{{- define "gpu-operator.own.labels" -}}
{{- $own := dict
  "app.kubernetes.io/name" (.Values.nameOverride | default .Chart.Name | trunc 63 | trimSuffix "-")
  "app.kubernetes.io/instance" .Release.Name
  "app.kubernetes.io/component" "gpu-operator"
  "app.kubernetes.io/version" .Chart.AppVersion
  "app.kubernetes.io/managed-by" .Release.Service
  "helm.sh/chart" (printf "%s-%s" .Chart.Name .Chart.Version | replace "+" "_")
}}
{{- include "gpu-operator.own.strings" (merge $own (omit (.Values.operator.labels | default dict) "app")) }}
{{- end }}

{{/* The annotations of an object that stays when the chart no longer has it. Argo CD prunes by its own alone. */}}
{{- define "gpu-operator.own.kept" -}}
{helm.sh/resource-policy: keep, argocd.argoproj.io/sync-options: "Prune=false,Delete=false"}
{{- end }}

{{/* For a resource that goes with its CRD, before Helm gets to it. Helm would fail on a kind that no longer exists. */}}
{{- define "gpu-operator.own.keepForCleanup" -}}
{{- if .Values.operator.cleanupCRD }}annotations: {{ include "gpu-operator.own.kept" . }}{{ end }}
{{- end }}

{{/* A mapping with every value as a string. */}}
{{- define "gpu-operator.own.strings" -}}
{{- $strings := dict }}
{{- range $key, $value := . }}
  {{- $_ := set $strings $key (include "gpu-operator.own.text" (list $value $key)) }}
{{- end }}
{{- toYaml $strings }}
{{- end }}

{{/*
The text of a value that may have been written without quotes. Takes the value and its path.
YAML has already dropped the last zero of 580.10, so a fraction is refused instead of guessed at.
*/}}
{{- define "gpu-operator.own.text" -}}
{{- $value := first . }}
{{- if kindIs "string" $value }}
  {{- $value }}
{{- else if contains "." (toJson $value) }}
  {{- fail (printf "%s was read as the number %v, which may have lost digits: put it in quotes" (last .) $value) }}
{{- else if not (kindIs "invalid" $value) }}
  {{- toJson $value }}
{{- end }}
{{- end }}

{{/* Not empty unless a value is blank. To Helm, `false` and 0 are blank too. */}}
{{- define "gpu-operator.own.isSet" -}}
{{- if not (has (toJson .) (list "null" `""` "{}" "[]")) }}true{{ end }}
{{- end }}

{{/* An image reference. Takes a block with repository, image and version, and the block's path. */}}
{{- define "gpu-operator.own.image" -}}
{{- $block := first . }}
{{- $version := include "gpu-operator.own.text" (list $block.version (printf "%s.version" (last .))) }}
{{- list $block.repository $block.image | compact | join "/" }}
{{- with $version }}{{ hasPrefix "sha256:" . | ternary "@" ":" }}{{ . }}{{ end }}
{{- end }}

{{/* An image with the mirror in place of its registry, by the operator's own rule. Takes the chart and the image. */}}
{{- define "gpu-operator.own.mirrored" -}}
{{- $mirror := ((first .).Values.registry).mirror | default "" | trimSuffix "/" }}
{{- if or (not $mirror) (hasPrefix (print $mirror "/") (last .)) }}
  {{- last . }}
{{- else }}
  {{- print $mirror "/" (regexReplaceAll "^(localhost|[^/]*[.:][^/]*)/" (last .) "") }}
{{- end }}
{{- end }}

{{/* The operator's image. Values written for NVIDIA's chart name NVIDIA's operator, which is not this program. */}}
{{- define "gpu-operator.own.operatorSource" -}}
{{- $block := pick .Values.operator "repository" "image" "version" }}
{{- if eq (toString $block.repository) "nvcr.io/nvidia" }}
  {{- $block = dict "image" (index .Chart.Annotations "gpu-operator/image") }}
{{- end }}
{{- include "gpu-operator.own.image" (list (merge $block (dict "version" .Chart.AppVersion)) "operator") }}
{{- end }}

{{/* The same as it is pulled. */}}
{{- define "gpu-operator.own.operatorImage" -}}
{{- include "gpu-operator.own.mirrored" (list . (include "gpu-operator.own.operatorSource" .)) }}
{{- end }}

{{/* What to do about the default image of a chart that is not a release, if that is in use. */}}
{{- define "gpu-operator.own.imageAdvice" -}}
{{- $image := include "gpu-operator.own.operatorImage" . }}
{{- if hasPrefix "localhost/" $image -}}
The operator's pod cannot start unless its node has the image {{ $image }}.
This chart has no published image: build the project's Dockerfile, push it, and set operator.repository.
{{- end }}
{{- end }}

{{/* Makes each `enabled` that is in quotes a boolean, in place. NVIDIA's chart drops the quotes, and "false" is true to Helm. */}}
{{- define "gpu-operator.own.unquoteSwitches" -}}
{{- range $name, $block := . }}
  {{- if and (kindIs "map" $block) (not (has $name (list "labels" "annotations" "nodeSelector" "data" "global"))) }}
    {{- include "gpu-operator.own.unquoteSwitches" $block }}
  {{- else if and (eq $name "enabled") (has $block (list "true" "false")) }}
    {{- $_ := set $ $name (eq $block "true") }}
  {{- end }}
{{- end }}
{{- end }}

{{/* Not empty if the release leaves NVIDIA's GPUs alone. */}}
{{- define "gpu-operator.own.isOnlyAmd" -}}
{{- if and (.Values.amd).enabled (.Values.amd).only }}true{{ end }}
{{- end }}

{{/* What the names of cluster-wide objects start with. One release may stand beside another that is only for AMD. */}}
{{- define "gpu-operator.own.clusterName" -}}
gpu-operator{{ if include "gpu-operator.own.isOnlyAmd" . }}-amd{{ end }}
{{- end }}

{{/* Whether the operator may patch pods now, and a pod has a notice that it would have to withdraw. */}}
{{- define "gpu-operator.own.hasStandingNotice" -}}
{{- $role := and .Release.IsUpgrade (lookup "rbac.authorization.k8s.io/v1" "ClusterRole" "" (include "gpu-operator.own.clusterName" .)) | default dict }}
{{- if has (dict "apiGroups" (list "") "resources" (list "pods") "verbs" (list "patch")) ($role.rules | default list) }}
  {{- range (lookup "v1" "Pod" "" "").items }}
    {{- if pick (.metadata.annotations | default dict) "gpu-operator/eviction-time" "gpu-operator/planned-work" }}true{{ end }}
  {{- end }}
{{- end }}
{{- end }}
