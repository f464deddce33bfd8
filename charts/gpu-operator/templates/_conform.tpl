{{/*
Makes a mapping, in place, into what the API server would store for it: with the CRD's defaults, with strings where
the CRD wants strings, and without blanks. GitOps tools then see no difference between the chart and the cluster.

Takes `value`, its `schema`, its `path` for messages, and a mapping `ignored` that collects the paths of settings that
the CRD does not have, each with the names that it has there. Inside a list's items an empty string can mean something, which `keepBlank` says.
*/}}
{{- define "gpu-operator.own.conform" -}}
{{- $object := .value }}
{{- range $key, $value := $object }}
  {{- $path := list $.path $key | compact | join "." }}
  {{- $field := get ($.schema.properties | default dict) $key | default $.schema.additionalProperties }}
  {{- if not $field }}
    {{- if include "gpu-operator.own.isSet" $value }}{{ $_ := set $.ignored $path (keys ($.schema.properties | default dict) | sortAlpha) }}{{ end }}
    {{- $_ := unset $object $key }}
  {{- else }}
    {{- $slot := dict "value" $value "schema" $field "path" $path "ignored" $.ignored "keepBlank" $.keepBlank }}
    {{- include "gpu-operator.own.conformSlot" $slot }}
    {{- $blankCounts := or $.keepBlank $.schema.additionalProperties (has "" ($field.enum | default list)) }}
    {{- $isBlank := has (toJson $slot.value) (list "null" "{}" "[]" (ternary "null" `""` (not (empty $blankCounts)))) }}
    {{- /* A pool's empty list takes the place of the policy's. */}}
    {{- $isBlank = and $isBlank (not (and (hasPrefix "nodePools[" $path) (kindIs "slice" $slot.value))) }}
    {{- $_ := set $object $key $slot.value }}
    {{- if $isBlank }}{{ $_ := unset $object $key }}{{ end }}
  {{- end }}
{{- end }}
{{- range $key, $field := .schema.properties }}
  {{- if hasKey $object $key }}
  {{- else if hasKey $field "default" }}
    {{- $_ := set $object $key $field.default }}
  {{- else if and (has $key ($.schema.required | default list)) (eq (toString $field.type) "object") }}
    {{- $block := dict }}
    {{- include "gpu-operator.own.conform" (dict "value" $block "schema" $field "ignored" $.ignored) }}
    {{- $_ := set $object $key $block }}
  {{- end }}
{{- end }}
{{- end }}

{{/* The same for a value of any type, which is replaced in the argument. */}}
{{- define "gpu-operator.own.conformSlot" -}}
{{- if get .schema "x-kubernetes-preserve-unknown-fields" }}
{{- else if kindIs "map" .value }}
  {{- if .value }}{{ include "gpu-operator.own.conform" . }}{{ end }}
{{- else if and (kindIs "slice" .value) .schema.items }}
  {{- $items := list }}
  {{- range $index, $item := .value }}
    {{- $path := printf "%s[%d]" $.path $index }}
    {{- $slot := dict "value" $item "schema" $.schema.items "path" $path "ignored" $.ignored "keepBlank" true }}
    {{- include "gpu-operator.own.conformSlot" $slot }}
    {{- $items = append $items $slot.value }}
  {{- end }}
  {{- $_ := set . "value" $items }}
{{- else if kindIs "invalid" .value }}
{{- else if eq (toString .schema.type) "string" }}
  {{- $_ := set . "value" (include "gpu-operator.own.text" (list .value .path)) }}
{{- else if and (get .schema "x-kubernetes-int-or-string") (kindIs "float64" .value) (contains "." (toJson .value)) }}
  {{- /* A quantity such as 0.5, which a CRD takes only as a string. */}}
  {{- $_ := set . "value" (toJson .value) }}
{{- end }}
{{- end }}

{{/* A resource's spec as YAML. Takes the text of its `crd`, and `value`, `path` and `ignored` as above. */}}
{{- define "gpu-operator.own.spec" -}}
{{- $crd := fromYaml .crd }}
{{- $schema := (first $crd.spec.versions).schema.openAPIV3Schema.properties.spec }}
{{- include "gpu-operator.own.conform" (dict "value" .value "schema" $schema "path" .path "ignored" .ignored) }}
{{- toYaml .value }}
{{- end }}
