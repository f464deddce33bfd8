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

{{/*
Refuses an upgrade that has lost its values file while a job runs. The sign of that is that some of the release's chosen
values are back at their defaults, and none is as it was. A version is what people repeat with --set, so it does not
excuse the loss of all pools.
*/}}
{{- define "gpu-operator.own.checkForgottenValues" -}}
{{- if and .Release.IsUpgrade (not (include "gpu-operator.own.acceptsDefaults" .)) }}
  {{- $live := lookup "apps/v1" "Deployment" .Release.Namespace "gpu-operator" }}
  {{- $chosen := include "gpu-operator.own.chosenValues" . | fromJson }}
  {{- $defaults := include "gpu-operator.own.costlyDefaults" . | fromJson }}
  {{- $lost := list }}
  {{- $kept := list }}
  {{- range $path, $mark := dig "metadata" "annotations" "gpu-operator/chosen-values" "{}" $live | fromJson }}
    {{- /* A chosen value may have become this chart's default. */}}
    {{- if eq (get $chosen $path | default (get $defaults $path | toJson | sha256sum | trunc 10)) $mark }}
      {{- $kept = append $kept $path }}
    {{- else if not (hasKey $chosen $path) }}
      {{- $lost = append $lost $path }}
    {{- end }}
  {{- end }}
  {{- if has "nodePools" $lost }}{{ $kept = without $kept "driver.version" }}{{ end }}
  {{- with and $lost (not $kept) (include "gpu-operator.own.someJob" .) }}
    {{- fail (printf "this upgrade would set %s back to the chart's defaults while the pod %s uses a GPU. Pass the release's values with -f or --reuse-values, or if the defaults are meant, add --set acceptDefaults=%s" (join ", " $lost) . $.Chart.Version) }}
  {{- end }}
{{- end }}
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
