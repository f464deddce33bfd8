{{- if (.Values.platform).openshift }}
apiVersion: security.openshift.io/v1
kind: SecurityContextConstraints
metadata:
  name: restricted-readonly
  labels: {{- include "gpu-operator.own.labels" . | nindent 4 }}
  annotations:
    kubernetes.io/description: For pods that need nothing of the host, and do not write to their root file system.
users: [{{ printf "system:serviceaccount:%s:gpu-operator" .Release.Namespace | quote }}]
groups: ["system:authenticated"]
priority: 0
{{- range list "DirVolumePlugin" "IPC" "Network" "PID" "Ports" }}
allowHost{{ . }}: false
{{- end }}
allowPrivilegedContainer: false
allowPrivilegeEscalation: true
readOnlyRootFilesystem: true
allowedCapabilities: []
defaultAddCapabilities: []
requiredDropCapabilities: [KILL, MKNOD, SETUID, SETGID]
runAsUser: {type: MustRunAsRange}
seLinuxContext: {type: MustRunAs}
fsGroup: {type: MustRunAs}
supplementalGroups: {type: RunAsAny}
volumes: [configMap, downwardAPI, emptyDir, persistentVolumeClaim, projected, secret]
{{- end }}
