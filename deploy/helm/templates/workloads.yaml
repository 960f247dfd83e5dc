{{- include "embag.checkValues" . }}
{{- range $workload := include "embag.workloads" . | fromYamlArray }}
{{- $context := dict "Values" $.Values "Release" $.Release "workload" $workload }}
{{- $pods := get $.Values .role }}
---
apiVersion: apps/v1
kind: {{ .kind }}
metadata: {{- include "embag.metadata" $context | nindent 2 }}
spec:
  {{- if not $pods.autoscaling.maxReplicas }}
  replicas: {{ $pods.replicas }}
  {{- else }}
  {{- /* Keep the autoscaler's count. Omitting `replicas` would scale a running workload to one pod. */}}
  {{- with lookup "apps/v1" .kind $.Release.Namespace .name }}
  replicas: {{ .spec.replicas }}
  {{- end }}
  {{- end }}
  {{- if eq .kind "StatefulSet" }}
  serviceName: {{ quote .service }}
  podManagementPolicy: Parallel
  {{- else }}
  strategy:
    rollingUpdate: {maxUnavailable: 0}
  {{- end }}
  selector:
    matchLabels: {{- include "embag.labels" $context | nindent 6 }}
  template: {{- include "embag.pod" $context | nindent 4 }}
  {{- if $.Values.state.enabled }}
  volumeClaimTemplates:
    - metadata: {name: state}
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: {{ quote $.Values.state.size }}}
        {{- with $.Values.state.storageClassName }}
        storageClassName: {{ quote . }}
        {{- end }}
  {{- end }}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ quote .service }}
  namespace: {{ quote $.Release.Namespace }}
  labels: {{- include "embag.labels" $context | nindent 4 }}
spec:
  clusterIP: None  # A cluster IP balances only connections, and gRPC sends all calls on one.
  selector: {{- include "embag.labels" $context | nindent 4 }}
  ports:
    - {name: grpc, port: 50051, targetPort: grpc}
    - {name: metrics, port: 9464, targetPort: metrics}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {{- include "embag.metadata" $context | nindent 2 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{- include "embag.labels" $context | nindent 6 }}
{{- if $pods.autoscaling.maxReplicas }}
---
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata: {{- include "embag.metadata" $context | nindent 2 }}
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: {{ .kind }}, name: {{ quote .name }}}
  minReplicas: {{ $pods.replicas }}
  maxReplicas: {{ $pods.autoscaling.maxReplicas }}
  metrics:
    - type: ContainerResource
      containerResource:
        container: embag
        name: cpu
        target: {type: Utilization, averageUtilization: {{ $pods.autoscaling.cpuPercent }}}
{{- end }}
{{- end }}
