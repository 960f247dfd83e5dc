{{- $policy := .Values.networkPolicy }}
{{- if $policy.enabled }}
{{- /* The kubelet's probes come from the pod's own node, which a NetworkPolicy never blocks. */}}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ quote .Release.Name }}
  namespace: {{ quote .Release.Namespace }}
  labels: {{- include "embag.releaseLabels" . | nindent 4 }}
spec:
  podSelector:
    matchLabels: {{- include "embag.releaseLabels" . | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    - from: [{podSelector: {}}]
    {{- /* A rule with an empty `from` would admit everyone. */}}
    {{- with $policy.scrapers }}
    - from: {{ toJson . }}
      ports: [{port: 9464}]
    {{- end }}

{{- with $policy.callers }}
{{- $front := dict "Release" $.Release "workload" (include "embag.workloads" $ | fromYamlArray | first) }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ $.Release.Name }}-callers
  namespace: {{ quote $.Release.Namespace }}
  labels: {{- include "embag.labels" $front | nindent 4 }}
spec:
  podSelector:
    matchLabels: {{- include "embag.labels" $front | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    - from: {{ toJson . }}
      ports: [{port: 50051}]
{{- end }}
{{- end }}
