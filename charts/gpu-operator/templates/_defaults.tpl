{{/*
Keeps this chart's defaults from taking the place of what runs. A template cannot tell a default from a user's value but
by comparing, so a value that equals its default counts as not chosen.
*/}}

{{/* Not empty if the user accepts this chart's defaults. Since the value names the chart, it does not accept the next one's. */}}
{{- define "gpu-operator.own.acceptsDefaults" -}}
{{- if eq (toString .Values.acceptDefaults) .Chart.Version }}true{{ end }}
{{- end }}

{{- define "gpu-operator.own.driverDefaults" }}{"driver": "595.91.07", "gds": "2.29.4", "gdrcopy": "v2.6"}{{ end }}

{{/* The driver's versions that nobody has chosen or accepted, by block, as JSON. */}}
{{- define "gpu-operator.own.unchosenVersions" -}}
{{- $unchosen := dict }}
{{- range $block, $default := include "gpu-operator.own.driverDefaults" . | fromJson }}
  {{- if eq (toString (index $.Values $block).version) $default }}{{ $_ := set $unchosen $block $default }}{{ end }}
{{- end }}
{{- include "gpu-operator.own.acceptsDefaults" . | empty | ternary $unchosen dict | toJson }}
{{- end }}

{{/*
The annotation by which the operator knows those versions, and keeps a running driver from moving to one. It needs no
`lookup`. Takes the chart and a kind, and is empty for a kind that has no driver of NVIDIA's.
*/}}
{{- define "gpu-operator.own.defaultVersions" -}}
{{- $driverBlock := get (dict "ClusterPolicy" "spec.driver" "NVIDIADriver" "spec") (last .) }}
{{- $versions := dict }}
{{- range $block, $version := include "gpu-operator.own.unchosenVersions" (first .) | fromJson }}
  {{- $_ := set $versions (print (eq $block "driver" | ternary $driverBlock (print "spec." $block)) ".version") $version }}
{{- end }}
{{- if and $driverBlock $versions }}{{ toJson (dict "chart" (first .).Chart.Version "versions" $versions) }}{{ end }}
{{- end }}

{{/* The values that jobs would pay for if they were lost, each with its default, as JSON. Null stands for any empty value. */}}
{{- define "gpu-operator.own.costlyDefaults" -}}
{{- $defaults := dict
  "driver.enabled" true "driver.repository" "nvcr.io/nvidia" "driver.image" "driver" "driver.kernelModuleType" "auto"
  "driver.nvidiaDriverCRD.deployDefaultCR" true "driver.nvidiaDriverCRD.driverType" "gpu" "driver.upgradePolicy.autoUpgrade" true
  "toolkit.enabled" true "cdi.enabled" true "mig.strategy" "single" "migManager.config.default" "all-disabled"
  "hostPaths.rootFS" "/" "hostPaths.driverInstallDir" "/run/nvidia/driver" "clusterPolicy.deployCR" true
}}
{{- range $block, $version := include "gpu-operator.own.driverDefaults" . | fromJson }}
  {{- $_ := set $defaults (print $block ".version") $version }}
{{- end }}
{{- range list
  "driver.nvidiaDriverCRD.enabled" "driver.usePrecompiled" "driver.env" "driver.args" "driver.secretEnv" "driver.rdma.enabled"
  "driver.repoConfig.configMapName" "driver.certConfig.name" "driver.kernelModuleConfig.name" "driver.licensingConfig.secretName"
  "driver.licensingConfig.configMapName" "driver.virtualTopology.config" "driver.extraVolumes" "driver.manager.env"
  "gds.enabled" "gdrcopy.enabled" "registry.mirror" "nodePools" "migManager.config.name" "migManager.config.pools"
  "devicePlugin.config.name" "sandboxWorkloads.enabled" "vgpuManager.enabled" "gpuCluster.deployCR"
  "amd.enabled" "amd.only" "amd.deviceConfig.driver.enable" "kmm.enabled"
}}
  {{- $_ := set $defaults . nil }}
{{- end }}
{{- toJson $defaults }}
{{- end }}

{{/* Those of them that differ from their defaults, each with a fingerprint, as JSON. The Deployment keeps this record. */}}
{{- define "gpu-operator.own.chosenValues" -}}
{{- $chosen := dict }}
{{- $values := toJson .Values | fromJson }}
{{- range $path, $default := include "gpu-operator.own.costlyDefaults" . | fromJson }}
  {{- $value := $values }}
  {{- range splitList "." $path }}{{ $value = get (kindIs "map" $value | ternary $value dict) . }}{{ end }}
  {{- if and (or $value (and $default (kindIs "bool" $value))) (ne (toJson $value) (toJson $default)) }}
    {{- $_ := set $chosen $path (toJson $value | sha256sum | trunc 10) }}
  {{- end }}
{{- end }}
{{- toJson $chosen }}
{{- end }}

{{/* The paths that `acceptDefaults` lists. It accepts no default version that way, since a later chart has another. */}}
{{- define "gpu-operator.own.acceptedPaths" -}}
{{- kindIs "slice" .Values.acceptDefaults | ternary .Values.acceptDefaults list | toJson }}
{{- end }}

{{/*
Refuses an upgrade that sets a chosen value back to its default while a job runs. Helm does not tell the chart whether
the value was removed or its file was forgotten.
*/}}
{{- define "gpu-operator.own.checkForgottenValues" -}}
{{- if and .Release.IsUpgrade (not (include "gpu-operator.own.acceptsDefaults" .)) }}
  {{- $live := lookup "apps/v1" "Deployment" .Release.Namespace "gpu-operator" }}
  {{- $chosen := include "gpu-operator.own.chosenValues" . | fromJson }}
  {{- $defaults := include "gpu-operator.own.costlyDefaults" . | fromJson }}
  {{- $accepted := include "gpu-operator.own.acceptedPaths" . | fromJsonArray }}
  {{- $lost := list }}
  {{- range $path, $mark := dig "metadata" "annotations" "gpu-operator/chosen-values" "{}" $live | fromJson }}
    {{- $isNewDefault := eq (get $defaults $path | toJson | sha256sum | trunc 10) $mark }}
    {{- if not (or (hasKey $chosen $path) $isNewDefault (has $path $accepted)) }}{{ $lost = append $lost $path }}{{ end }}
  {{- end }}
  {{- with and $lost (include "gpu-operator.own.someJob" .) }}
    {{- fail (printf "this upgrade would set %s back to the chart's defaults while the pod %s uses a GPU. Pass the release's values with -f or --reuse-values, or if the defaults are meant, add --set 'acceptDefaults={%s}'" (join ", " $lost) . (join "," $lost)) }}
  {{- end }}
{{- end }}
{{- end }}

{{/*
The annotations by which the admission policy in guards.yaml makes the same check under `helm template`, where the chart
cannot see the release. Versions are left out, since the operator keeps a running one.
*/}}
{{- define "gpu-operator.own.valuesRecord" -}}
{{- $paths := omit (include "gpu-operator.own.chosenValues" . | fromJson) "driver.version" "gds.version" "gdrcopy.version" }}
{{- $accepted := include "gpu-operator.own.acceptedPaths" . | fromJsonArray | join "," }}
{{- $isChecked := and .Release.IsUpgrade (lookup "apps/v1" "Deployment" .Release.Namespace "gpu-operator") }}
{{- if or $isChecked (include "gpu-operator.own.acceptsDefaults" .) }}{{ $accepted = "all" }}{{ end }}
gpu-operator/chosen-paths: {{ keys $paths | sortAlpha | join "," | quote }}
gpu-operator/accepted-paths: {{ quote $accepted }}
{{- end }}

{{/* The name of a pod that uses a GPU and is no operand, or nothing. It lists all pods, so ask it last. */}}
{{- define "gpu-operator.own.someJob" -}}
{{- $job := "" }}
{{- range (lookup "v1" "Pod" "" "").items }}
  {{- $isDaemon := hasKey (.metadata.labels | default dict) "pod-template-generation" }}
  {{- if and (not $job) .spec.nodeName (has .status.phase (list "Pending" "Running")) (not $isDaemon) }}
    {{- $asked := list (.spec.resourceClaims | empty | ternary "" "claim") }}
    {{- $runtimeClass := .spec.runtimeClassName | default "" }}
    {{- range concat .spec.containers (.spec.initContainers | default list) }}
      {{- if not (has (dict "name" "NVIDIA_VISIBLE_DEVICES" "value" "void") (.env | default list)) }}
        {{- $asked = append $asked $runtimeClass }}
      {{- end }}
      {{- $asked = concat $asked (keys ((.resources).limits | default dict)) }}
    {{- end }}
    {{- if regexMatch "(^| )(claim|nvidia|amd\\.com/|deviceclass\\.resource\\.kubernetes\\.io/)" (join " " $asked) }}
      {{- $job = print .metadata.namespace "/" .metadata.name }}
    {{- end }}
  {{- end }}
{{- end }}
{{- $job }}
{{- end }}
