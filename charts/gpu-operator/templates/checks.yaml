{{- /* Combinations that cannot work are refused before anything is installed. */}}
{{- include "gpu-operator.own.unquoteSwitches" .Values }}
{{- $v := .Values }}
{{- if contains "//" (($v.registry).mirror | default "") }}
  {{- fail "registry.mirror must be a host and a path, with no URL scheme" }}
{{- end }}
{{- include "gpu-operator.own.checkSwitchFromAmd" . }}
{{- if and (include "gpu-operator.own.isOnlyAmd" .) (or ($v.gpuCluster).deployCR $v.operator.cleanupCRD) }}
  {{- fail "amd.only leaves NVIDIA's resources and CRDs alone: turn gpuCluster.deployCR and operator.cleanupCRD off" }}
{{- end }}
{{- if and $v.pruneProtection $v.operator.cleanupCRD }}
  {{- fail "pruneProtection keeps the resources through an uninstall, and operator.cleanupCRD would delete them: turn one off" }}
{{- end }}
{{- if ($v.gpuCluster).deployCR }}
  {{- if eq (toJson ($v.rbac).dra) "false" }}
    {{- fail "gpuCluster.deployCR needs the rights that rbac.dra=false withholds: remove that value" }}
  {{- end }}
  {{- if ($v.clusterPolicy).deployCR }}
    {{- fail "gpuCluster.deployCR takes the place of the ClusterPolicy: set clusterPolicy.deployCR=false" }}
  {{- end }}
  {{- if and $v.driver.enabled (not ($v.driver.nvidiaDriverCRD).enabled) }}
    {{- fail "gpuCluster.deployCR takes its drivers from NVIDIADrivers: set driver.nvidiaDriverCRD.enabled=true, or driver.enabled=false" }}
  {{- end }}
{{- end }}
{{- if and .Release.IsUpgrade (include "gpu-operator.own.hasDeviceConfig" .) (not (.Capabilities.APIVersions.Has "amd.com/v1alpha1")) }}
  {{- fail "Helm installs no CRD in an upgrade: upgrade with amd.deployDefaultCR=false first, and the operator installs it" }}
{{- end }}
{{- if and ($v.cdi).nriPluginEnabled (eq (toJson $v.cdi.enabled) "false") }}
  {{- fail "cdi.nriPluginEnabled needs CDI: set cdi.enabled=true, or turn the NRI plugin off" }}
{{- end }}
{{- if and ($v.cdi).nriPluginEnabled (eq (toJson ($v.toolkit).enabled) "false") }}
  {{- fail "cdi.nriPluginEnabled needs the toolkit, which is the plugin: set toolkit.enabled=true, or turn the NRI plugin off" }}
{{- end }}
{{- if and $v.driver.enabled $v.driver.usePrecompiled }}
  {{- range $module := list "gds" "gdrcopy" }}
    {{- if dig $module "enabled" false (toJson $v | fromJson) }}
      {{- fail (printf "%s.enabled builds a module on the node, which driver.usePrecompiled rules out: turn one of them off" $module) }}
    {{- end }}
  {{- end }}
  {{- if hasPrefix "sha256:" (toString $v.driver.version) }}
    {{- fail "driver.version is a digest, but driver.usePrecompiled needs an image for each kernel: give a branch such as \"580\"" }}
  {{- end }}
{{- end }}
{{- if not (kindIs "slice" ($v.nodePools | default list)) }}
  {{- fail "nodePools must be a list, such as [{name: inference, nodeSelector: {pool: inference}}]" }}
{{- end }}
{{- $made := dict }}
{{- range $index, $settings := prepend ($v.nodePools | default list) $v }}
  {{- range $block := list "devicePlugin" "dcgmExporter" "migManager" }}
    {{- $config := (index $settings $block).config | default dict }}
    {{- $path := eq $index 0 | ternary $block (printf "nodePools[%d].%s" (sub $index 1) $block) }}
    {{- if not (and $config.create $config.data) }}
    {{- else if not $config.name }}
      {{- fail (printf "%s.config.create is set, so %s.config.name must be too" $path $path) }}
    {{- else if hasKey $made (toString $config.name) }}
      {{- fail (printf "%s.config and %s.config both create the ConfigMap %v: rename one" (get $made (toString $config.name)) $path $config.name) }}
    {{- else }}
      {{- $_ := set $made (toString $config.name) $path }}
    {{- end }}
  {{- end }}
{{- end }}
{{- with ($v.devicePlugin).config }}
  {{- if and .create .data .default (not (hasKey .data .default)) }}
    {{- fail (printf "devicePlugin.config.default is %q, which is not a key of devicePlugin.config.data: choose one of %v" .default (keys .data | sortAlpha)) }}
  {{- end }}
{{- end }}
{{- with ($v.migManager).config }}
  {{- if and .mergeWithGenerated (not .name) }}
    {{- fail "migManager.config.mergeWithGenerated has nothing to merge: set migManager.config.name" }}
  {{- end }}
  {{- if and .create .data (not (hasKey .data "config.yaml")) }}
    {{- fail "migManager.config.data needs the key config.yaml, which is the file that the MIG manager reads" }}
  {{- end }}
{{- end }}
{{- /* Until our operator has made the policy their second owner, an NVIDIADriver takes its DaemonSets with it. */}}
{{- if and .Release.IsUpgrade (not (include "gpu-operator.own.hasDefaultDriver" .)) }}
  {{- range (lookup "apps/v1" "DaemonSet" .Release.Namespace "").items }}
    {{- $owners := .metadata.ownerReferences | default list }}
    {{- if and (eq (len $owners) 1) (eq (first $owners).kind "NVIDIADriver") (eq (first $owners).name "default") }}
      {{- $pool := lookup "nvidia.com/v1alpha1" "NVIDIADriver" "" "default" }}
      {{- if eq (dig "metadata" "annotations" "meta.helm.sh/release-name" "" $pool) $.Release.Name }}
        {{- fail "these values delete the NVIDIADriver default, and every driver with it: switch over with driver.enabled and driver.nvidiaDriverCRD unchanged, and change them afterwards" }}
      {{- end }}
    {{- end }}
  {{- end }}
{{- end }}
{{- /* Without amd.enabled the operator sees nothing of AMD's, and would lift its guards. */}}
{{- if and .Release.IsUpgrade (not ($v.amd).enabled) (.Capabilities.APIVersions.Has "amd.com/v1alpha1/DeviceConfig") }}
  {{- $live := lookup "apps/v1" "Deployment" .Release.Namespace "gpu-operator" }}
  {{- if contains `"--amd"` (toJson $live.spec) }}
    {{- $marks := dig "metadata" "annotations" dict (lookup "v1" "Namespace" "" .Release.Namespace) }}
    {{- range (lookup "amd.com/v1alpha1" "DeviceConfig" .Release.Namespace "").items }}
      {{- with get $marks (print "in-use.gpu-operator/" .metadata.uid) }}
        {{- fail (printf "amd.enabled=false would leave GPU jobs unguarded, such as the pod %s. End them first, or annotate the DeviceConfig with gpu-operator/ignore-jobs=true" .) }}
      {{- end }}
    {{- end }}
  {{- end }}
{{- end }}
{{- include "gpu-operator.own.checkVersions" . }}
{{- include "gpu-operator.own.checkForgottenValues" . }}
