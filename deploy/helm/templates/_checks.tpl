{{/* Refuses values that contradict one another. values.schema.json checks each one alone. */}}
{{- define "embag.checkValues" -}}
{{- if not .Values.image }}
{{- fail "image is not set: build the Dockerfile, push it to your registry, and name it here" }}
{{- end }}
{{- if and .Values.tls.mutual (not .Values.tls.secret) }}
{{- fail "tls.mutual needs tls.secret, a Secret with tls.crt, tls.key and ca.crt" }}
{{- end }}
{{- if and (gt (int .Values.shards) 1) .Values.tokens.readerSecret (not .Values.tls.secret) (not .Values.tokens.allowPlaintext) }}
{{- fail "routers would send tokens to the shards in plaintext: set tls.secret, or tokens.allowPlaintext if the network is encrypted" }}
{{- end }}
{{- if and (not .Values.networkPolicy.enabled) (or .Values.networkPolicy.callers .Values.networkPolicy.scrapers) }}
{{- fail "networkPolicy lists peers but is not enabled, so every pod could connect: enable it, or remove them" }}
{{- end }}
{{- if and .Values.disk.trustChecksums (not .Values.disk.hostMemoryLimit) }}
{{- fail "disk.trustChecksums needs disk.hostMemoryLimit, without which no table is on disk" }}
{{- end }}
{{- if and .Values.disk.hostMemoryLimit (dig "emptyDir" "medium" "" .Values.models.volume) }}
{{- fail "disk.hostMemoryLimit needs models.volume on a disk, but its emptyDir is in memory" }}
{{- end }}
{{- if and .Values.monitoring.alerts (not (fromYaml .Values.monitoring.alerts).groups) }}
{{- fail "monitoring.alerts holds no rule groups: give the file with --set-file, not --set" }}
{{- end }}
{{- range include "embag.workloads" . | fromYamlArray }}
{{- /* Kubernetes accepts a longer name, and then fails to label a StatefulSet's pods with it. */}}
{{- if gt (len .name) 52 }}
{{- fail (printf "the name %s is over 52 characters: shorten the release's name" .name) }}
{{- end }}
{{- end }}
{{- range list "server" "router" }}
{{- include "embag.checkPods" (list . (get $.Values .)) }}
{{- end }}
{{- include "embag.checkModels" .Values.models }}
{{- include "embag.checkState" .Values }}
{{- end }}

{{- define "embag.checkPods" -}}
{{- $role := first . }}
{{- $pods := last . }}
{{- with int $pods.autoscaling.maxReplicas }}
{{- if lt . (int $pods.replicas) }}
{{- fail (printf "%s.autoscaling.maxReplicas is %d, below %s.replicas, %v" $role . $role $pods.replicas) }}
{{- end }}
{{- if not (or (dig "requests" "cpu" "" $pods.resources) (dig "limits" "cpu" "" $pods.resources)) }}
{{- fail (printf "%s.autoscaling needs %s.resources.requests.cpu" $role $role) }}
{{- end }}
{{- end }}
{{- range list "containers" "initContainers" "volumes" "terminationGracePeriodSeconds" }}
{{- if hasKey $pods.podSpec . }}
{{- fail (printf "%s.podSpec.%s would replace the chart's own: remove it" $role .) }}
{{- end }}
{{- end }}
{{- range $pods.extraArgs }}
{{- if regexMatch "^--(.*listen|shard|route|state-dir|shutdown-delay-seconds|drain-seconds)(=|$)" . }}
{{- fail (printf "%s.extraArgs has %s, which other parts of the chart depend on: remove it, and see values.yaml" $role .) }}
{{- end }}
{{- end }}
{{- end }}

{{- define "embag.checkModels" -}}
{{- if and .paths .repository }}
{{- fail "models.paths and models.repository are both set: keep one" }}
{{- end }}
{{- $paths := default (compact (list .repository)) .paths }}
{{- $name := empty .repository | ternary "models.paths" "models.repository" }}
{{- if and $paths (not (or .volume .sync.remote)) }}
{{- fail (printf "%s needs models.volume or models.sync.remote, to say where the models are" $name) }}
{{- end }}
{{- if and (or .volume .sync.remote) (not $paths) }}
{{- fail "models.paths is empty: list the models in the volume or the remote, or set models.repository" }}
{{- end }}
{{- if and .sync.remote (omit .volume "emptyDir" "ephemeral") }}
{{- fail "with models.sync.remote each pod writes its own copy, so models.volume must be emptyDir or ephemeral" }}
{{- end }}
{{- range $paths }}
{{- if regexMatch "(^|/)[./]" . }}
{{- fail (printf "%s has %q: a path is relative to the volume or the remote, and no name in it may start with a dot" $name .) }}
{{- end }}
{{- if and $.sync.remote (regexMatch "(?i)\\.(safetensors|npy)$" .) }}
{{- fail (printf "%s has the file %q, but only folders are synced: name its folder" $name .) }}
{{- end }}
{{- end }}
{{- end }}

{{- define "embag.checkState" -}}
{{- if .state.enabled }}
{{- if or (gt (int .shards) 1) (gt (int .server.replicas) 1) .server.autoscaling.maxReplicas }}
{{- fail "state.enabled needs shards=1, server.replicas=1 and no autoscaling, because UpdateRows reaches one server only: with several servers, use delta files" }}
{{- end }}
{{- if not .tokens.adminSecret }}
{{- fail "state.enabled needs tokens.adminSecret, without which UpdateRows is refused" }}
{{- end }}
{{- else if .tokens.adminSecret }}
{{- fail "tokens.adminSecret needs state.enabled, without which UpdateRows is refused" }}
{{- end }}
{{- end }}
