{{/* The `driver` values under the names that the resources use, as JSON. */}}
{{- define "gpu-operator.own.driverValues" -}}
{{- $driver := omit (deepCopy .Values.driver) "nvidiaDriverCRD" }}
{{- with $driver.upgradePolicy }}
  {{- $_ := set . "podDeletion" (mergeOverwrite (.gpuPodDeletion | default dict) (.podDeletion | default dict)) }}
  {{- $_ := unset . "gpuPodDeletion" }}
  {{- /* NVIDIA's chart takes 0 for the default, and existing values files may rely on that. */}}
  {{- if not .maxUnavailable }}{{ $_ := unset . "maxUnavailable" }}{{ end }}
{{- end }}
{{- toJson $driver }}
{{- end }}

{{/* The names of the chart's own values, which reach no resource, by the path of their block. As JSON. */}}
{{- define "gpu-operator.own.ownValues" -}}
{{- toJson (dict
  "" (list
    "clusterPolicy" "gpuCluster" "draDriver" "platform" "nfd" "node-feature-discovery" "extraObjects" "global"
    "nameOverride" "amd" "kmm" "rbac" "pruneProtection" "monitoring" "maintenance" "enabled" "acceptDefaults" "ignoredValues")
  "operator" (list
    "repository" "image" "version" "imagePullPolicy" "imagePullSecrets" "env" "labels" "annotations" "priorityClassName"
    "nodeSelector" "tolerations" "affinity" "resources" "logging" "replicas" "upgradeCRD" "cleanupCRD")
  "operator.logging" (list "level" "timeEncoding" "develMode")
  "clusterPolicy" (list "deployCR")
  "gpuCluster" (list "deployCR")
  "platform" (list "openshift")
  "nfd" (list "enabled" "nodefeaturerules")
  "maintenance" (list "serveNodeMaintenance" "cloudNoticeLead")
  "rbac" (list "dra" "notices" "readers")
  "amd" (list "enabled" "only" "deployNodeFeatureRule" "deployDeviceClass" "deployDefaultCR" "deviceConfig" "global")
  "monitoring" (list "prometheusRule" "dashboard")
  "monitoring.prometheusRule" (list "enabled" "labels" "runbookUrl")
  "monitoring.dashboard" (list "enabled" "labels")
  "driver.nvidiaDriverCRD" (list "enabled" "deployDefaultCR" "driverType" "nodeSelector"))
}}
{{- end }}

{{/* Completes `ignored` with what is misspelt among the chart's own values. Takes `root` too. */}}
{{- define "gpu-operator.own.checkOwnValues" -}}
{{- range $block, $names := include "gpu-operator.own.ownValues" . | fromJson }}
  {{- $found := toJson $.root.Values | fromJson }}
  {{- range splitList "." $block | compact }}{{ $found = and (kindIs "map" $found) (get $found .) }}{{ end }}
  {{- range $key, $value := kindIs "map" $found | ternary $found dict }}
    {{- $path := list $block $key | compact | join "." }}
    {{- if hasKey $.ignored $path }}
      {{- $_ := set $.ignored $path (concat (get $.ignored $path) $names) }}
    {{- else if and (include "gpu-operator.own.isSet" $value) (not (has $key $names)) (not (has $block (list "" "operator"))) }}
      {{- $_ := set $.ignored $path $names }}
    {{- end }}
  {{- end }}
{{- end }}
{{- end }}

{{/* Takes `root`, and a mapping `ignored` that collects the values which reach nothing. */}}
{{- define "gpu-operator.own.policySpec" -}}
{{- $values := toJson .root.Values | fromJson }}
{{- $own := include "gpu-operator.own.ownValues" . | fromJson }}
{{- $spec := deepCopy $values }}
{{- range get $own "" }}{{ $_ := unset $spec . }}{{ end }}
{{- range $own.operator }}{{ $_ := unset $spec.operator . }}{{ end }}
{{- if include "gpu-operator.own.hasDraPool" .root }}{{ $_ := set $spec "draDriver" $values.draDriver }}{{ end }}
{{- /* NVIDIA's chart passes only `true` on, and the Driver Toolkit is used unless the policy says `false`. */}}
{{- if not $spec.operator.use_ocp_driver_toolkit }}{{ $_ := unset $spec.operator "use_ocp_driver_toolkit" }}{{ end }}
{{- range prepend ($spec.nodePools | default list) $spec }}
  {{- range $block := list .devicePlugin .dcgmExporter .migManager }}
    {{- with ($block).config }}{{ $_ := set $block "config" (omit . "create" "data") }}{{ end }}
  {{- end }}
{{- end }}
{{- $driver := include "gpu-operator.own.driverValues" .root | fromJson }}
{{- $usesPools := not (empty ($values.driver.nvidiaDriverCRD).enabled) }}
{{- if $usesPools }}
  {{- /* The upgrade policy stays for nodes that are left without an NVIDIADriver. */}}
  {{- $driver = pick $driver "enabled" "upgradePolicy" }}
{{- end }}
{{- $_ := set $spec "driver" (set $driver "useNvidiaDriverCRD" $usesPools) }}
{{- include "gpu-operator.own.spec" (dict "crd" (.root.Files.Get "crds/clusterpolicies.nvidia.com.yaml") "value" $spec "ignored" .ignored) }}
{{- end }}

{{/* Takes the same as policySpec. */}}
{{- define "gpu-operator.own.gpuClusterSpec" -}}
{{- $spec := pick (toJson .root.Values | fromJson) "draDriver" "dcgm" "dcgmExporter" "hostPaths" "daemonsets" "registry" "readinessGate" "disruption" "health" "nodePools" }}
{{- with ($spec.dcgmExporter).config }}{{ $_ := set $spec.dcgmExporter "config" (omit . "create" "data") }}{{ end }}
{{- if eq (toString ($spec.hostPaths).rootFS) "/" }}{{ $_ := unset $spec.hostPaths "rootFS" }}{{ end }}
{{- include "gpu-operator.own.spec" (dict "crd" (.root.Files.Get "crds/gpuclusters.nvidia.com.yaml") "value" $spec "ignored" .ignored) }}
{{- end }}

{{/* Not empty if a pool is under DRA, or nodes may have yet to leave one. */}}
{{- define "gpu-operator.own.hasDraPool" -}}
{{- range .Values.nodePools }}{{ if and (kindIs "map" .) (eq (toString .allocation) "DRA") }}true{{ end }}{{ end }}
{{- range (lookup "apps/v1" "DaemonSet" .Release.Namespace "nvidia-dra-driver-kubelet-plugin" | dig "metadata" "ownerReferences" list) }}
  {{- if eq .kind "ClusterPolicy" }}true{{ end }}
{{- end }}
{{- end }}

{{/* Not empty if the chart makes the default NVIDIADriver. */}}
{{- define "gpu-operator.own.hasDefaultDriver" -}}
{{- with .Values.driver }}
  {{- if and (not (include "gpu-operator.own.isOnlyAmd" $)) .enabled (.nvidiaDriverCRD).enabled (.nvidiaDriverCRD).deployDefaultCR }}true{{ end }}
{{- end }}
{{- end }}

{{/* Takes the same as policySpec. */}}
{{- define "gpu-operator.own.driverSpec" -}}
{{- $values := toJson .root.Values | fromJson }}
{{- $driver := include "gpu-operator.own.driverValues" .root | fromJson }}
{{- $spec := omit $driver "enabled" "virtualTopology" }}
{{- $licence := $driver.licensingConfig | default dict }}
{{- $changes := dict
  "default" true
  "driverType" $values.driver.nvidiaDriverCRD.driverType
  "repoConfig" (dict "name" ($driver.repoConfig).configMapName)
  "virtualTopologyConfig" (dict "name" ($driver.virtualTopology).config)
  "licensingConfig" (set (omit $licence "configMapName") "name" $licence.configMapName)
  "gds" $values.gds
  "gdrcopy" $values.gdrcopy
}}
{{- $shared := pick ($values.daemonsets | default dict) "labels" "annotations" "tolerations" "priorityClassName" "podSecurityContext" }}
{{- $_ := set $shared "tolerations" (concat ($shared.tolerations | default list) ($driver.tolerations | default list)) }}
{{- range $key, $value := merge $changes $shared }}
  {{- $_ := set $spec $key $value }}
{{- end }}
{{- include "gpu-operator.own.spec" (dict "crd" (.root.Files.Get "crds/nvidiadrivers.nvidia.com.yaml") "value" $spec "path" "driver" "ignored" .ignored) }}
{{- end }}

{{/* Not empty if the chart makes the default DeviceConfig. */}}
{{- define "gpu-operator.own.hasDeviceConfig" -}}
{{- if and (.Values.amd).enabled .Values.amd.deployDefaultCR }}true{{ end }}
{{- end }}

{{/* Takes the same as policySpec. */}}
{{- define "gpu-operator.own.deviceConfigSpec" -}}
{{- $values := toJson .root.Values | fromJson }}
{{- $_ := set $values "health" (omit ($values.health | default dict) "xids" "allowReset" "diagnosticLevel") }}
{{- $spec := merge ($values.amd.deviceConfig | default dict) (pick $values "registry" "disruption" "health" "readinessGate") }}
{{- $common := $spec.commonConfig | default dict }}
{{- range ($values.daemonsets).tolerations }}
  {{- if ne (toString .key) "nvidia.com/gpu" }}
    {{- $_ := set $spec "commonConfig" (set $common "tolerations" (append ($common.tolerations | default list) .)) }}
  {{- end }}
{{- end }}
{{- /* Not in the values, where Helm would add the user's selector to it. */}}
{{- $_ := set $spec "selector" ($spec.selector | default (dict "feature.node.kubernetes.io/amd-gpu" "true")) }}
{{- $crd := .root.Subcharts.amd.Files.Get "crds/deviceconfigs.amd.com.yaml" }}
{{- include "gpu-operator.own.spec" (dict "crd" $crd "value" $spec "path" "amd.deviceConfig" "ignored" .ignored) }}
{{- end }}
