{{- if .Values.models.sync.remote }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ .Release.Name }}-sync
  namespace: {{ quote .Release.Namespace }}
  labels: {{- include "embag.releaseLabels" . | nindent 4 }}
data: {{- (.Files.Glob "sync-models").AsConfig | nindent 2 }}
{{- end }}
