{{/*
The release's workloads, as a YAML list. Each workload has its own Service. The first is the one that
callers reach, and its Service is named after the release. `role` is the workload's key in values.yaml.

A shard's name includes the number of shards. So changing that number replaces all pods at once, and
no Service ever mixes pods that divide the rows differently.
*/}}
{{- define "embag.workloads" -}}
{{- $release := .Release.Name }}
{{- $shards := int .Values.shards }}
{{- if eq $shards 1 }}
- {name: "{{ $release }}", service: "{{ $release }}", component: server, role: server, kind: StatefulSet}
{{- else }}
- {name: "{{ $release }}-router", service: "{{ $release }}", component: router, role: router, kind: Deployment}
{{- range $index := until $shards }}
{{- $component := printf "shard-%d-of-%d" $index $shards }}
- name: {{ $release }}-{{ $component }}
  service: {{ $release }}-{{ $component }}
  component: {{ $component }}
  role: server
  kind: StatefulSet
  shard: {{ $index }}/{{ $shards }}
{{- end }}
{{- end }}
{{- end }}

{{- define "embag.releaseLabels" -}}
app.kubernetes.io/name: embag
app.kubernetes.io/instance: {{ quote .Release.Name }}
{{- end }}

{{/* The templates that describe one workload take the root context with `.workload` added. */}}
{{- define "embag.labels" -}}
{{ include "embag.releaseLabels" . }}
app.kubernetes.io/component: {{ .workload.component }}
{{- end }}

{{- define "embag.metadata" -}}
name: {{ quote .workload.name }}
namespace: {{ quote .Release.Namespace }}
labels: {{- include "embag.labels" . | nindent 2 }}
{{- end }}
