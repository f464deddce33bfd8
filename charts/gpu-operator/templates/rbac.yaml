{{- /* Kubernetes lets the operator grant only what it holds itself, so it holds its operands' rights too. */}}
{{- $manage := "[get, list, watch, create, patch, delete]" }}
{{- $amd := (.Values.amd).enabled }}
{{- $nvidia := not (include "gpu-operator.own.isOnlyAmd" .) }}
{{- $name := include "gpu-operator.own.clusterName" . }}
{{- /* Unset, they go wherever a GPUCluster could be applied by hand, which is where the chart makes no ClusterPolicy, and to a pool under DRA. */}}
{{- $needsDra := not (and (.Values.clusterPolicy).deployCR (empty (include "gpu-operator.own.hasDraPool" .))) }}
{{- $hasDra := kindIs "bool" (.Values.rbac).dra | ternary (.Values.rbac).dra $needsDra | and $nvidia }}
{{- $hasNotice := or (.Values.disruption).notice (((.Values.amd).deviceConfig).disruption).notice }}
{{- $hasNotice = or $hasNotice (and (not $hasDra) (include "gpu-operator.own.hasStandingNotice" .)) }}
{{- $hasNotice = kindIs "bool" (.Values.rbac).notices | ternary (.Values.rbac).notices $hasNotice }}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: gpu-operator
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "gpu-operator.own.labels" . | nindent 4 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $name }}
  labels: {{- include "gpu-operator.own.labels" . | nindent 4 }}
rules:
  {{- if $nvidia }}
  - {apiGroups: [nvidia.com], resources: [clusterpolicies, nvidiadrivers], verbs: [get, list, watch, patch]}
  - {apiGroups: [nvidia.com], resources: [clusterpolicies/status, nvidiadrivers/status, gpuclusters/status], verbs: [patch]}
  - {apiGroups: [nvidia.com], resources: [gpuclusters], verbs: [get, list, watch, patch{{ if (.Values.gpuCluster).deployCR }}, delete{{ end }}]}
  - {apiGroups: [nvidia.com], resources: [gpuclusters/finalizers], verbs: [update]}
  - {apiGroups: [node.k8s.io], resources: [runtimeclasses], verbs: {{ $manage }}}
  {{- $roles := list "nvidia-mig-manager-events" "nvidia-dcgm-exporter-read-pods" }}
  {{- range splitList " " "gpu-feature-discovery device-plugin mig-manager node-status-exporter operator-validator sandbox-validator cc-manager" }}
    {{- $roles = append $roles (print "nvidia-" .) }}
  {{- end }}
  {{- range splitList " " "driver vgpu-manager vfio-manager vgpu-device-manager sandbox-device-plugin kata-sandbox-device-plugin" }}
    {{- $roles = concat $roles (list (print "nvidia-" .) (print "nvidia-" . "-openshift")) }}
  {{- end }}
  {{- $roles = concat $roles (list "nvidia-driver-pools" "nvidia-dcgm-exporter-dra-read-pods" "nvidia-dra-driver-controller" "nvidia-dra-driver-kubeletplugin" "compute-domain-daemon") }}
  # A server-side apply names what it creates, so `create` can be limited too.
  - apiGroups: [rbac.authorization.k8s.io]
    resources: [clusterroles, clusterrolebindings]
    resourceNames: {{ sortAlpha $roles | toJson }}
    verbs: [get, create, patch, delete]
  {{- end }}
  - {apiGroups: [""], resources: [nodes], verbs: [get, list, watch, patch]}
  - {apiGroups: [""], resources: [nodes/status], verbs: [patch]}
  - {apiGroups: [gpu-operator.io], resources: [maintenances], verbs: [list, watch]}
  - {apiGroups: [gpu-operator.io], resources: [maintenances/status], verbs: [patch]}
  {{- $servesRequests := (.Values.maintenance).serveNodeMaintenance }}
  {{- if $servesRequests }}
  - {apiGroups: [maintenance.nvidia.com], resources: [nodemaintenances], verbs: [list, watch, patch]}
  - {apiGroups: [maintenance.nvidia.com], resources: [nodemaintenances/status], verbs: [patch]}
  - {apiGroups: [maintenance.nvidia.com], resources: [maintenanceoperatorconfigs], verbs: [list, watch]}
  {{- end }}
  - {apiGroups: [node.k8s.io], resources: [runtimeclasses], verbs: [list, watch]}
  - {apiGroups: [rbac.authorization.k8s.io], resources: [clusterroles, clusterrolebindings], verbs: [list, watch]}
  - {apiGroups: [events.k8s.io], resources: [events], verbs: [create]}
  - apiGroups: [""]
    resources: [namespaces]
    resourceNames: [{{ .Release.Namespace | quote }}]
    verbs: [list, watch, patch]
  - apiGroups: [apiextensions.k8s.io]
    resources: [customresourcedefinitions]
    resourceNames:
      - gpuclusters.nvidia.com
      - servicemonitors.monitoring.coreos.com
      - clusterversions.config.openshift.io
      - maintenances.gpu-operator.io
      {{- if $servesRequests }}
      - nodemaintenances.maintenance.nvidia.com
      - maintenanceoperatorconfigs.maintenance.nvidia.com
      {{- end }}
      {{- if $amd }}
      - deviceconfigs.amd.com
      - modules.kmm.sigs.x-k8s.io
      - nodemodulesconfigs.kmm.sigs.x-k8s.io
      {{- end }}
    verbs: [list, watch]
  {{- $crds := $nvidia | ternary (list "clusterpolicies.nvidia.com" "nvidiadrivers.nvidia.com" "gpuclusters.nvidia.com") list }}
  {{- $crds = append $crds "maintenances.gpu-operator.io" }}
  {{- if (.Values.nfd).enabled }}
    {{- range list "nodefeatures" "nodefeaturerules" "nodefeaturegroups" }}
      {{- $crds = append $crds (print . ".nfd.k8s-sigs.io") }}
    {{- end }}
  {{- end }}
  {{- range $value, $verbs := dict "upgradeCRD" "[get, create, patch]" "cleanupCRD" "[get, delete]" }}
  {{- if index $.Values.operator $value }}
  - apiGroups: [apiextensions.k8s.io]
    resources: [customresourcedefinitions]
    resourceNames: {{ toJson $crds }}
    verbs: {{ $verbs }}
  {{- end }}
  {{- end }}
  {{- if and $nvidia .Values.operator.upgradeCRD }}
  - apiGroups: [apiextensions.k8s.io]
    resources: [customresourcedefinitions]
    resourceNames: [computedomains.resource.nvidia.com, computedomaincliques.resource.nvidia.com]
    verbs: [get, create, patch]
  {{- end }}
  {{- if $amd }}
  {{- if .Values.operator.upgradeCRD }}
  - apiGroups: [apiextensions.k8s.io]
    resources: [customresourcedefinitions]
    resourceNames: [deviceconfigs.amd.com]
    verbs: [get, create, patch]
  {{- end }}
  - {apiGroups: [amd.com], resources: [deviceconfigs], verbs: [get, list, watch, patch]}
  - {apiGroups: [amd.com], resources: [deviceconfigs/status], verbs: [patch]}
  - {apiGroups: [amd.com], resources: [deviceconfigs/finalizers], verbs: [update]}
  - {apiGroups: [kmm.sigs.x-k8s.io], resources: [nodemodulesconfigs], verbs: [list, watch]}
  - {apiGroups: [rbac.authorization.k8s.io], resources: [clusterroles], resourceNames: [amd-gpu-operator-config-manager], verbs: [bind]}
  - apiGroups: [rbac.authorization.k8s.io]
    resources: [clusterrolebindings]
    resourceNames: [amd-gpu-operator-config-manager-in-use]
    verbs: [get, create, patch, delete]
  {{- end }}
  # For the policy that refuses deletions under jobs. Changing an object's owner takes the right to delete it.
  - {apiGroups: [admissionregistration.k8s.io], resources: [validatingadmissionpolicies, validatingadmissionpolicybindings], verbs: [list, watch]}
  - apiGroups: [admissionregistration.k8s.io]
    resources: [validatingadmissionpolicies, validatingadmissionpolicybindings]
    resourceNames: [{{ $name }}-jobs]
    verbs: [get, create, patch, delete]
  # For a GPUCluster.
  {{- $dra := $hasDra | ternary $manage "[list, watch]" }}
  - {apiGroups: [resource.k8s.io], resources: [deviceclasses, devicetaintrules, resourceclaimtemplates], verbs: {{ $dra }}}
  {{- if $hasDra }}
  - apiGroups: [admissionregistration.k8s.io]
    resources: [validatingadmissionpolicies, validatingadmissionpolicybindings]
    resourceNames: [resourceslices-policy-nvidia-dra-driver]
    verbs: [get, create, patch, delete]
  - {apiGroups: [resource.k8s.io], resources: [resourceclaimtemplates, resourceslices], verbs: [get, list, watch, create, update, delete]}
  - {apiGroups: [resource.nvidia.com], resources: [computedomains, computedomains/status, computedomaincliques], verbs: [get, list, watch, create, update, patch]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [get, create, update]}
  - {apiGroups: [""], resources: [pods], verbs: [patch]}
  {{- end }}
  # For OpenShift.
  - {apiGroups: [config.openshift.io], resources: [clusterversions, proxies], verbs: [get, list, watch]}
  - {apiGroups: [image.openshift.io], resources: [imagestreams], resourceNames: [driver-toolkit], verbs: [list, watch]}
  - {apiGroups: [security.openshift.io], resources: [securitycontextconstraints], verbs: {{ $nvidia | ternary $manage "[list, watch]" }}}
  - {apiGroups: [security.openshift.io], resources: [securitycontextconstraints], resourceNames: [privileged], verbs: [use]}
  # For driver upgrades.
  - {apiGroups: [resource.k8s.io], resources: [resourceclaims, resourceslices], verbs: [get, list, watch]}
  - {apiGroups: [""], resources: [pods], verbs: [get, list, watch]}
  - {apiGroups: [""], resources: [pods/eviction], verbs: [create]}
  {{- if $hasNotice }}
  - {apiGroups: [""], resources: [pods], verbs: [patch]}
  {{- end }}
  - {apiGroups: [policy], resources: [poddisruptionbudgets], verbs: [list, watch]}
  {{- if $nvidia }}
  # For operands.
  - {apiGroups: [""], resources: [nodes], verbs: [update]}
  - {apiGroups: [apps], resources: [daemonsets], verbs: [get]}
  - apiGroups: [nvidia.com]
    resources: [clusterpolicies/finalizers, nvidiadrivers/finalizers]
    verbs: [get, list, watch, create, update, patch, delete]
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: gpu-operator
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "gpu-operator.own.labels" . | nindent 4 }}
rules:
  - {apiGroups: [""], resources: [configmaps, services, serviceaccounts, pods], verbs: {{ $manage }}}
  # Never `update`: in a takeover NVIDIA's operator runs under this role for a moment, and would restart its operands.
  - {apiGroups: [apps], resources: [daemonsets, deployments], verbs: {{ $manage }}}
  - {apiGroups: [rbac.authorization.k8s.io], resources: [roles, rolebindings], verbs: {{ $manage }}}
  - {apiGroups: [monitoring.coreos.com], resources: [servicemonitors, prometheusrules], verbs: {{ $manage }}}
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [53822513.nvidia.com], verbs: [get, update]}
  # To say which Secret is missing, and why a pod was refused. Only the Secrets' metadata is requested.
  - {apiGroups: [""], resources: [secrets, events], verbs: [list, watch]}
  {{- if $amd }}
  - {apiGroups: [kmm.sigs.x-k8s.io], resources: [modules], verbs: {{ $manage }}}
  # For the static authorisation of the exporter's proxy.
  - {apiGroups: [""], resources: [secrets], verbs: {{ $manage }}}
  {{- end }}
  # For operands.
  - {apiGroups: [""], resources: [configmaps, pods], verbs: [update]}
  - {apiGroups: [""], resources: [endpoints], verbs: [get, list, watch]}
  {{- if $hasDra }}
  # These two grant that `update`.
  - apiGroups: [rbac.authorization.k8s.io]
    resources: [roles]
    resourceNames: [nvidia-dra-driver-controller, nvidia-dra-driver-kubeletplugin-mps]
    verbs: [bind, escalate]
  {{- end }}
  - {apiGroups: [nfd.k8s-sigs.io], resources: [nodefeatures], verbs: [get, list, watch, create, update, delete]}
{{- range $kind, $role := dict "ClusterRole" $name "Role" "gpu-operator" }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata:
  name: {{ $role }}
  {{- if eq $kind "Role" }}
  namespace: {{ $.Release.Namespace | quote }}
  {{- end }}
  labels: {{- include "gpu-operator.own.labels" $ | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ $kind }}, name: {{ $role }}}
subjects:
  - {kind: ServiceAccount, name: gpu-operator, namespace: {{ $.Release.Namespace | quote }}}
{{- end }}
