{{- /* For tests on nodes that are in service. Cluster Autoscaler neither adds nor keeps a node for a pod below -10. */}}
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata:
  name: {{ include "gpu-operator.own.clusterName" . }}-test
  labels: {{- include "gpu-operator.own.labels" . | nindent 4 }}
value: -2000000000
preemptionPolicy: Never
description: Tests of idle GPU nodes, whose place any job takes.
