{{- /* Mellanox's own chart may have made the CRD, and its schema then stays. Ours checks only what the operator reads. */}}
{{- $name := "nodemaintenances.maintenance.nvidia.com" }}
{{- if (.Values.maintenance).serveNodeMaintenance }}
{{- $live := lookup "apiextensions.k8s.io/v1" "CustomResourceDefinition" "" $name }}
{{- if or (not $live) (eq (dig "metadata" "annotations" "meta.helm.sh/release-name" "" $live) .Release.Name) }}
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: {{ $name }}
  labels: {{- include "gpu-operator.own.labels" . | nindent 4 }}
  # Other operators' requests would go with it.
  annotations: {helm.sh/resource-policy: keep, argocd.argoproj.io/sync-options: "Prune=false,Delete=false"}
spec:
  group: maintenance.nvidia.com
  scope: Namespaced
  names: {kind: NodeMaintenance, plural: nodemaintenances, singular: nodemaintenance}
  versions:
    - name: v1alpha1
      served: true
      storage: true
      subresources: {status: {}}
      additionalPrinterColumns:
        - {name: Node, type: string, jsonPath: .spec.nodeName}
        - {name: Requestor, type: string, jsonPath: .spec.requestorID}
        - {name: Phase, type: string, jsonPath: '.status.conditions[?(@.type=="Ready")].reason'}
        - {name: Message, type: string, jsonPath: '.status.conditions[?(@.type=="Ready")].message'}
      schema:
        openAPIV3Schema:
          type: object
          required: [spec]
          properties:
            spec:
              type: object
              x-kubernetes-preserve-unknown-fields: true
              required: [nodeName, requestorID]
              properties:
                nodeName:
                  type: string
                  x-kubernetes-validations: [{rule: self == oldSelf, message: it cannot be changed}]
                requestorID: {type: string, minLength: 2, maxLength: 63}
                additionalRequestors: {type: array, items: {type: string}}
                drainSpec: {type: object, x-kubernetes-preserve-unknown-fields: true}
                waitForPodCompletion:
                  type: object
                  properties: {podSelector: {type: string}, timeoutSeconds: {type: integer, minimum: 0}}
            status: {type: object, x-kubernetes-preserve-unknown-fields: true}
{{- end }}
{{- end }}
{{- if and .Release.IsUpgrade (not (.Values.maintenance).serveNodeMaintenance) (.Capabilities.APIVersions.Has "maintenance.nvidia.com/v1alpha1") }}
{{- $role := lookup "rbac.authorization.k8s.io/v1" "ClusterRole" "" (include "gpu-operator.own.clusterName" .) | default dict }}
{{- $isServed := contains "nodemaintenances/status" (toJson $role.rules) }}
{{- if and $isServed (not (.Capabilities.APIVersions.Has "maintenance.nvidia.com/v1alpha1/MaintenanceOperatorConfig")) }}
{{- range (lookup "maintenance.nvidia.com/v1alpha1" "NodeMaintenance" "" "").items }}
{{- fail (printf "maintenance.serveNodeMaintenance is off, which would return the node %s to service while the NodeMaintenance %s/%s asks for it: set the value, or wait for that to be deleted" .spec.nodeName .metadata.namespace .metadata.name) }}
{{- end }}
{{- end }}
{{- end }}
