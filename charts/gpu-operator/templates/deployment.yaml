{{- include "gpu-operator.own.unquoteSwitches" .Values }}
{{- $operator := .Values.operator }}
{{- $logging := $operator.logging | default dict }}
{{- $replicas := kindIs "invalid" $operator.replicas | ternary 1 (int $operator.replicas) }}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: gpu-operator
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "gpu-operator.own.labels" . | nindent 4 }}
  annotations:
    gpu-operator/chosen-values: {{ include "gpu-operator.own.chosenValues" . | quote }}
  {{- if (.Values.registry).mirror }}
  {{- $sources := dict }}
  {{- $own := regexReplaceAll "(@.*|:[^:/]*)$" (include "gpu-operator.own.operatorSource" .) "" }}
  {{- range list $own ((index .Values "node-feature-discovery").image).repository | compact }}
    {{- $_ := set $sources (include "gpu-operator.own.mirrored" (list $ .)) . }}
  {{- end }}
    gpu-operator/image-sources: {{ toJson $sources | quote }}
  {{- end }}
spec:
  replicas: {{ $replicas }}
  # The old pod goes first. In a takeover it is NVIDIA's, and must not act on a policy that is no longer meant for it.
  strategy:
    type: RollingUpdate
    rollingUpdate: {maxSurge: 0, maxUnavailable: 1}
  selector:
    matchLabels:
      app: gpu-operator
      app.kubernetes.io/component: gpu-operator
  template:
    metadata:
      labels:
        app: gpu-operator
        # The operator must not drain itself off a node that it is upgrading.
        nvidia.com/gpu-driver-upgrade-drain.skip: "true"
        {{- include "gpu-operator.own.labels" . | nindent 8 }}
      {{- /* `helm --wait` shows no notes when it times out, so the advice is also where one looks next. */}}
      {{- $annotations := deepCopy ($operator.annotations | default dict) }}
      {{- with include "gpu-operator.own.imageAdvice" . }}{{ $_ := set $annotations "gpu-operator/advice" . }}{{ end }}
      {{- with $annotations }}
      annotations: {{- include "gpu-operator.own.strings" . | nindent 8 }}
      {{- end }}
    spec:
      {{- include "gpu-operator.own.podSettings" . | nindent 6 }}
      {{- if gt $replicas 1 }}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector: {matchLabels: {app: gpu-operator}}
      {{- end }}
      containers:
        - name: gpu-operator
          {{- include "gpu-operator.own.containerSettings" . | nindent 10 }}
          args:
            - --leader-elect
            {{- if (.Values.amd).enabled }}
            - --amd
            {{- end }}
            {{- if include "gpu-operator.own.isOnlyAmd" . }}
            - --only-amd
            {{- end }}
            {{- if (.Values.maintenance).serveNodeMaintenance }}
            - --serve-node-maintenance
            {{- end }}
            {{- with (.Values.maintenance).cloudNoticeLead }}{{ if ne . "1h" }}
            - --cloud-notice-lead={{ . }}
            {{- end }}{{ end }}
            {{- if not $operator.upgradeCRD }}
            - --upgrade-crds=false
            {{- else if (.Values.nfd).enabled }}
            - --with-nfd-crds
            {{- end }}
            {{- if $logging.develMode }}
            - --zap-devel
            {{- else }}
            - {{ print "--zap-log-level=" ($logging.level | default "info") | quote }}
            - --zap-time-encoding={{ $logging.timeEncoding | default "rfc3339" }}
            {{- end }}
          env:
            {{- /* Our image is for the MIG agent, and the others for resources that name none. A name may be listed only once, and the user's wins. */}}
            {{- $own := dict
              "OPERATOR_NAMESPACE" (dict "valueFrom" (dict "fieldRef" (dict "fieldPath" "metadata.namespace")))
              "OPERATOR_IMAGE" (dict "value" (include "gpu-operator.own.operatorImage" .))
              "OPERATOR_IMAGE_PULL_POLICY" (dict "value" ($operator.imagePullPolicy | default "IfNotPresent"))
              "OPERATOR_IMAGE_PULL_SECRETS" (dict "value" ($operator.imagePullSecrets | default list | join ","))
              "VALIDATOR_IMAGE" (dict "value" (include "gpu-operator.own.image" (list (.Values.validator | default dict) "validator")))
              "DRIVER_MANAGER_IMAGE" (dict "value" (include "gpu-operator.own.image" (list (.Values.driver.manager | default dict) "driver.manager")))
            }}
            {{- /* Left to itself, glibc raises this threshold, and then keeps the memory of every large buffer. */}}
            {{- $_ := set $own "MALLOC_MMAP_THRESHOLD_" (dict "value" "65536") }}
            {{- range $operator.env | default list }}{{ $_ := unset $own .name }}{{ end }}
            {{- range $name, $source := $own }}
            - {{ set $source "name" $name | toJson }}
            {{- end }}
            {{- range $operator.env | default list }}
            {{- $text := include "gpu-operator.own.text" (list .value (printf "operator.env[%s]" .name)) }}
            - {{ hasKey . "valueFrom" | ternary . (dict "name" .name "value" $text) | toJson }}
            {{- end }}
          ports:
            - {name: metrics, containerPort: 8080}
            - {name: health, containerPort: 8081}
          livenessProbe:
            httpGet: {path: /healthz, port: health}
            periodSeconds: 20
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /readyz, port: health}
            periodSeconds: 5
            timeoutSeconds: 5
