{{- /*
Makes `helm uninstall` fail while the operator has marked the namespace as in use. The first hook is a ConfigMap whose
creation this policy refuses, so the check needs no pod and Helm prints the job's name. Helm records the release as
`uninstalling` before it runs a hook, and would refuse to upgrade it afterwards, so that record is refused too.
With pruneProtection an uninstall takes nothing from the nodes.
*/}}
{{- if and (semverCompare ">=1.30.0-0" .Capabilities.KubeVersion.Version) (not .Values.pruneProtection) }}
{{- $name := print (include "gpu-operator.own.clusterName" .) "-uninstall" }}
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ $name }}
  labels: {{- include "gpu-operator.own.labels" . | nindent 4 }}
spec:
  failurePolicy: Ignore
  matchConstraints:
    namespaceSelector:
      matchLabels: {kubernetes.io/metadata.name: {{ quote .Release.Namespace }}}
    objectSelector:
      matchLabels: {name: {{ quote .Release.Name }}, status: uninstalling}
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], resources: [configmaps, secrets], operations: [CREATE, UPDATE]}
  matchConditions:
    # `helm template | kubectl apply` creates hooks as ordinary objects.
    - name: is-not-kubectl
      expression: "!request.options.?fieldManager.orValue('').startsWith('kubectl')"
  variables:
    - name: marks
      expression: namespaceObject.metadata.?annotations.orValue({})
    - name: jobs
      expression: variables.marks.filter(key, key.startsWith('in-use.gpu-operator/')).map(key, variables.marks[key])
  validations:
    - expression: size(variables.jobs) == 0 || variables.marks[?'gpu-operator/ignore-jobs'].orValue('') == 'true'
      reason: Forbidden
      messageExpression: >-
        'GPU jobs need this release, such as the pod ' + variables.jobs[0] + '. End them first, or to uninstall under them
        run: kubectl annotate namespace ' + request.namespace + ' gpu-operator/ignore-jobs=true'
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: {{ $name }}
  labels: {{- include "gpu-operator.own.labels" . | nindent 4 }}
spec: {policyName: {{ $name }}, validationActions: [Deny]}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: gpu-operator-uninstall
  namespace: {{ .Release.Namespace | quote }}
  # The labels by which the policy knows Helm's record too.
  labels: {name: {{ quote .Release.Name }}, status: uninstalling}
  annotations:
    helm.sh/hook: pre-delete
    helm.sh/hook-weight: "-1"
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
{{- end }}
