{{/*
What an upgrade must allow for in the cluster: an older CRD, and a release of a vendor's chart. All of it is empty where
`lookup` is, as under `helm template`.
*/}}

{{/* A resource of this release as it is in the cluster, as JSON. Takes the chart and a kind of NVIDIA's. */}}
{{- define "gpu-operator.own.live" -}}
{{- $root := first . }}
{{- $where := get (dict
  "ClusterPolicy" (list "nvidia.com/v1" "cluster-policy")
  "GPUCluster" (list "nvidia.com/v1alpha1" "gpu-cluster")
  "NVIDIADriver" (list "nvidia.com/v1alpha1" "default")) (last .)
}}
{{- $found := dict }}
{{- if and $root.Release.IsUpgrade ($root.Capabilities.APIVersions.Has (print (first $where) "/" (last .))) }}
  {{- $found = lookup (first $where) (last .) "" (last $where) }}
{{- end }}
{{- eq (dig "metadata" "annotations" "meta.helm.sh/release-name" "" $found) $root.Release.Name | ternary $found dict | toJson }}
{{- end }}

{{/* Not empty if NVIDIA's chart wrote this resource. Its versions start with a letter, and ours do not. */}}
{{- define "gpu-operator.own.isNvidias" -}}
{{- if and . (not (regexMatch "^[0-9]" (dig "metadata" "labels" "app.kubernetes.io/version" "" .))) }}true{{ end }}
{{- end }}

{{/* The kind of the resource that has the record of dormant values. */}}
{{- define "gpu-operator.own.mainKind" -}}
{{- if (.Values.clusterPolicy).deployCR }}ClusterPolicy{{ else if (.Values.gpuCluster).deployCR }}GPUCluster{{ else }}NVIDIADriver{{ end }}
{{- end }}

{{/*
Takes the dormant values out of `values`, in place, and puts their paths and fingerprints into `dormant`. Takes `root` too.
They are the pod settings that NVIDIA's chart ignores. They stay off after a switch, until they are changed.
*/}}
{{- define "gpu-operator.own.setDormantAside" -}}
{{- $live := include "gpu-operator.own.live" (list .root (include "gpu-operator.own.mainKind" .root)) | fromJson }}
{{- $known := dict
  "isSwitch" (include "gpu-operator.own.isNvidias" $live)
  "recorded" (dig "metadata" "annotations" "gpu-operator/dormant-values" "{}" $live | fromJson)
  "dormant" .dormant
}}
{{- range $name, $block := omit .values "operator" "node-feature-discovery" "global" }}
  {{- if and (kindIs "map" $block) (hasKey $block "image") }}
    {{- include "gpu-operator.own.setBlockAside" (list $known $block $name) }}
  {{- end }}
{{- end }}
{{- end }}

{{- define "gpu-operator.own.setBlockAside" -}}
{{- $known := index . 0 }}
{{- $block := index . 1 }}
{{- $prefix := index . 2 }}
{{- range $key, $value := $block }}
  {{- $path := print $prefix "." $key }}
  {{- $awake := $value }}
  {{- if has $key (list "tolerations" "affinity" "extraVolumes" "extraVolumeMounts") }}
    {{- /* NVIDIA's chart does pass on those of the DRA driver's parts. */}}
    {{- if not (contains "." $prefix) }}{{ $awake = list }}{{ end }}
  {{- else if and (eq $key "env") (kindIs "slice" $value) }}
    {{- $awake = list }}
    {{- range $value }}{{ $awake = append $awake (omit . "valueFrom") }}{{ end }}
    {{- $path = print $path "[].valueFrom" }}
  {{- else if and (kindIs "map" $value) (ne $key "config") }}
    {{- include "gpu-operator.own.setBlockAside" (list $known $value $path) }}
  {{- end }}
  {{- $mark := toJson $value | sha256sum | trunc 10 }}
  {{- if and $value (ne (toJson $awake) (toJson $value)) (or $known.isSwitch (eq (get $known.recorded $path) $mark)) }}
    {{- $_ := set $known.dormant $path $mark }}
    {{- $_ := set $block $key $awake }}
    {{- if not $awake }}{{ $_ := unset $block $key }}{{ end }}
  {{- end }}
{{- end }}
{{- end }}

{{/* Moves what `schema` has no field for from the mapping `value`, in place, into the merge patch `deferred`. */}}
{{- define "gpu-operator.own.defer" -}}
{{- range $key, $value := .value }}
  {{- $field := get ($.schema.properties | default dict) $key }}
  {{- $inner := dict }}
  {{- if not $field }}
    {{- $_ := set $.deferred $key $value }}
    {{- $_ := unset $.value $key }}
  {{- else if and $field.properties (kindIs "map" $value) }}
    {{- include "gpu-operator.own.defer" (dict "value" $value "schema" $field "deferred" $inner) }}
    {{- if $inner }}{{ $_ := set $.deferred $key $inner }}{{ end }}
  {{- else if and ($field.items).properties (kindIs "slice" $value) }}
    {{- $whole := deepCopy $value }}
    {{- range $value }}{{ include "gpu-operator.own.defer" (dict "value" . "schema" $field.items "deferred" $inner) }}{{ end }}
    {{- if $inner }}{{ $_ := set $.deferred $key $whole }}{{ end }}
  {{- end }}
{{- end }}
{{- end }}

{{/*
Refuses a switch that would give a driver a version that nobody chose, or take another operand back to an older one. Our
operator would hold both back, but NVIDIA's may see the new resources before its pod has stopped.
*/}}
{{- define "gpu-operator.own.checkVersions" -}}
{{- $values := toJson .Values | fromJson }}
{{- $running := dict }}
{{- range $kind := list "ClusterPolicy" "GPUCluster" "NVIDIADriver" }}
  {{- $live := include "gpu-operator.own.live" (list $ $kind) | fromJson }}
  {{- if not (include "gpu-operator.own.isNvidias" $live) }}
  {{- else if eq $kind "NVIDIADriver" }}
    {{- $_ := mergeOverwrite $running (pick $live.spec "gds" "gdrcopy") (dict "driver" (pick $live.spec "version")) }}
  {{- else if ($live.spec.driver).useNvidiaDriverCRD }}
    {{- $_ := mergeOverwrite $running (omit $live.spec "driver" "gds" "gdrcopy") }}
  {{- else }}
    {{- $_ := mergeOverwrite $running $live.spec }}
  {{- end }}
{{- end }}
{{- $unchosen := include "gpu-operator.own.unchosenVersions" . | fromJson }}
{{- $drivers := include "gpu-operator.own.driverDefaults" . | fromJson }}
{{- $release := "^v?[0-9]+\\.[0-9]+\\.[0-9]+" }}
{{- $lines := list }}
{{- range $name, $block := omit $running "operator" }}
  {{- if and (kindIs "map" $block) (kindIs "map" (get $values $name)) }}
    {{- $wanted := get $values $name }}
    {{- $from := $block.version | default "" }}
    {{- $to := $wanted.version | default "" | toString }}
    {{- $isUnasked := hasKey $unchosen $name }}
    {{- /* Only one image's versions have an order. The VFIO manager of v25.10 is a CUDA image. */}}
    {{- $isSameImage := eq (toString $block.image) (toString $wanted.image) }}
    {{- if and (not (hasKey $drivers $name)) $isSameImage (regexMatch $release $from) (regexMatch $release $to) }}
      {{- $digits := "0*([0-9]+)" }}
      {{- $isUnasked = semverCompare
        (print "<" (regexReplaceAll $digits (regexFind $release $from) "${1}"))
        (regexReplaceAll $digits (regexFind $release $to) "${1}")
      }}
    {{- end }}
    {{- if and $isUnasked $from (ne $from $to) (not (has false (list $block.enabled $wanted.enabled))) }}
      {{- $lines = append $lines (printf "%s: {version: %q}" $name $from) }}
    {{- end }}
  {{- end }}
{{- end }}
{{- with $lines }}
  {{- fail (printf "these values would replace a driver with this chart's default, or downgrade an operand. Set acceptDefaults=%s to move the driver, or add the versions that run to your values, and change them after the switch:\n%s" $.Chart.Version (join "\n" .)) }}
{{- end }}
{{- end }}

{{/* Refuses values with which an upgrade from AMD's chart would take KMM or the accounts away, or rewrite its DeviceConfig. */}}
{{- define "gpu-operator.own.checkSwitchFromAmd" -}}
{{- $parts := dict }}
{{- range and .Release.IsUpgrade (lookup "apps/v1" "Deployment" .Release.Namespace "").items | default list }}
  {{- if eq (dig "metadata" "annotations" "meta.helm.sh/release-name" "" .) $.Release.Name }}
    {{- $_ := set $parts (dig "metadata" "labels" "app.kubernetes.io/part-of" "" .) true }}
  {{- end }}
{{- end }}
{{- $keepsAll := and (.Values.amd).enabled (not (.Values.amd).deployDefaultCR) (or (.Values.kmm).enabled (not $parts.kmm)) }}
{{- if and (get $parts "amd-gpu") (not $keepsAll) }}
  {{- fail "this release is of AMD's chart: convert its values with `helm get values RELEASE -o yaml | kubectl gpu values --from-amd -`, and upgrade with the result" }}
{{- end }}
{{- end }}
