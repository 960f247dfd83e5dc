{{/* embag-server's arguments for one workload. If a flag is repeated, the last one wins. */}}
{{- define "embag.args" -}}
{{- $values := .Values -}}
{{- $host := ternary "[::]" "0.0.0.0" (default false $values.ipv6) -}}
- --listen={{ $host }}:50051
- --health-listen={{ $host }}:50052
- --metrics-listen={{ $host }}:9464
- --max-connection-age-seconds={{ $values.maxConnectionAgeSeconds }}
- --shutdown-delay-seconds={{ $values.shutdown.delaySeconds }}
- --drain-seconds={{ $values.shutdown.drainSeconds }}
- --log-level={{ $values.logs.level }}
- --log-format={{ $values.logs.format }}
- --slow-call-seconds={{ $values.logs.slowCallSeconds }}
{{- if $values.tls.secret }}
- --tls-cert-file=/secrets/tls/tls.crt
- --tls-key-file=/secrets/tls/tls.key
{{- end }}
{{- if $values.tls.mutual }}
- --tls-client-ca-file=/secrets/tls/ca.crt
{{- end }}
{{- if $values.tokens.readerSecret }}
- --reader-token-file=/secrets/reader/token
{{- end }}
{{- include (printf "embag.%sArgs" .workload.role) . }}
{{- range (get $values .workload.role).extraArgs }}
- {{ quote . }}
{{- end }}
{{- end }}

{{- define "embag.serverArgs" }}
- --device={{ ternary "cuda" "cpu" .Values.gpu.enabled }}
{{- with .Values.disk.hostMemoryLimit }}
{{- /* Accept both Kubernetes' 16Gi and the server's 16GiB. */}}
- --host-memory-limit={{ trimSuffix "B" . }}B
{{- end }}
{{- if .Values.disk.trustChecksums }}
- --trust-checksums
{{- end }}
{{- with .workload.shard }}
- --shard={{ . }}
{{- end }}
{{- if .Values.state.enabled }}
{{- /* Use a subfolder, because the volume's root may contain lost+found. */}}
- --state-dir=/state/updates
- --admin-token-file=/secrets/admin/token
{{- end }}
{{- with int .Values.models.keepVersions }}
- --keep-versions={{ . }}
{{- end }}
{{- range .Values.models.paths }}
- {{ printf "/models/%s" . | quote }}
{{- else }}
- {{ empty .Values.models.repository | ternary "/demo" (printf "--model-repository=/models/%s" .Values.models.repository) | quote }}
{{- end }}
{{- end }}

{{- define "embag.routerArgs" }}
{{- range include "embag.workloads" . | fromYamlArray }}
{{- if .shard }}
- --route=dns:///{{ .service }}.{{ $.Release.Namespace }}.svc:50051
{{- end }}
{{- end }}
{{- if .Values.tls.secret }}
- --route-ca-file=/secrets/tls/ca.crt
{{- else if .Values.tokens.allowPlaintext }}
- --route-allow-plaintext-token
{{- end }}
{{- if .Values.tls.mutual }}
- --route-cert-file=/secrets/tls/tls.crt
- --route-key-file=/secrets/tls/tls.key
{{- end }}
{{- end }}
