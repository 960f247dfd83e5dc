{{/* A workload's pod template. */}}
{{- define "embag.pod" -}}
{{- $pods := get .Values .workload.role -}}
metadata:
  labels: {{- merge (include "embag.labels" . | fromYaml) $pods.podLabels | toYaml | nindent 4 }}
  annotations: {{- toYaml $pods.podAnnotations | nindent 4 }}
spec: {{- mergeOverwrite (include "embag.podSpec" . | fromYaml) $pods.podSpec | toYaml | nindent 2 }}
{{- end }}

{{- define "embag.podSpec" -}}
{{- $values := .Values }}
{{- $isServer := eq .workload.role "server" }}
{{- $hasModels := and $isServer (or $values.models.paths $values.models.repository) }}
{{- $syncs := and $isServer $values.models.sync.remote }}
{{- $secrets := dict "tls" $values.tls.secret "reader" $values.tokens.readerSecret "admin" $values.tokens.adminSecret }}
{{- $resources := deepCopy (get $values .workload.role).resources }}
{{- if and $isServer $values.gpu.enabled }}
{{- $resources = merge $resources (dict "limits" (dict $values.gpu.resource 1)) }}
{{- end }}
automountServiceAccountToken: false
# Otherwise a Service named embag would add EMBAG_* variables, which the server reads as flags.
enableServiceLinks: false
terminationGracePeriodSeconds: {{ add $values.shutdown.delaySeconds $values.shutdown.drainSeconds 5 }}
imagePullSecrets:
  {{- range $values.imagePullSecrets }}
  - name: {{ quote . }}
  {{- end }}
securityContext:
  runAsNonRoot: true
  runAsUser: 65532
  runAsGroup: 65532
  fsGroup: 65532
  fsGroupChangePolicy: OnRootMismatch
  seccompProfile: {type: RuntimeDefault}
topologySpreadConstraints:
  {{- range list "kubernetes.io/hostname" "topology.kubernetes.io/zone" }}
  - topologyKey: {{ . }}
    maxSkew: 1
    whenUnsatisfiable: ScheduleAnyway
    labelSelector:
      matchLabels: {{- include "embag.labels" $ | nindent 8 }}
  {{- end }}
{{- if $syncs }}
initContainers:
  - name: first-sync
    {{- include "embag.syncContainer" (list $values.models "once") | nindent 4 }}
{{- end }}
containers:
  - name: embag
    image: {{ quote $values.image }}
    args: {{- include "embag.args" . | nindent 6 }}
    {{- if not (and $isServer $values.gpu.enabled) }}
    env:
      # The CUDA image sets this to `all`, which would expose every GPU to a pod that asked for none.
      - {name: NVIDIA_VISIBLE_DEVICES, value: void}
    {{- end }}
    ports:
      - {name: grpc, containerPort: 50051}
      - {name: health, containerPort: 50052}
      - {name: metrics, containerPort: 9464}
    # `liveness` passes while the models load, so a slow load cannot fail these two probes.
    startupProbe:
      grpc: {port: 50052, service: liveness}
      periodSeconds: 2
      timeoutSeconds: 2
      failureThreshold: 60
    livenessProbe:
      grpc: {port: 50052, service: liveness}
      periodSeconds: 10
      timeoutSeconds: 5
      failureThreshold: 6
    readinessProbe:
      grpc: {port: 50052}
      periodSeconds: 5
      timeoutSeconds: 5
    resources: {{- toYaml $resources | nindent 6 }}
    {{- include "embag.containerSafety" . | nindent 4 }}
    volumeMounts:
      {{- if $hasModels }}
      - {name: models, mountPath: /models, readOnly: true}
      {{- end }}
      {{- if $values.state.enabled }}
      - {name: state, mountPath: /state}
      {{- end }}
      {{- range $name, $secret := $secrets }}
      {{- if $secret }}
      - {name: {{ $name }}, mountPath: /secrets/{{ $name }}, readOnly: true}
      {{- end }}
      {{- end }}
  {{- if $syncs }}
  - name: sync
    {{- include "embag.syncContainer" (list $values.models $values.models.sync.intervalSeconds) | nindent 4 }}
  {{- end }}
volumes:
  {{- if $hasModels }}
  - name: models
    {{- $values.models.volume | default (dict "emptyDir" dict) | toYaml | nindent 4 }}
  {{- end }}
  {{- if $syncs }}
  - name: scripts
    configMap: {name: {{ .Release.Name }}-sync}
  {{- end }}
  {{- range $name, $secret := $secrets }}
  {{- if $secret }}
  - name: {{ $name }}
    secret: {secretName: {{ quote $secret }}, defaultMode: 0440}
  {{- end }}
  {{- end }}
{{- end }}

{{/* Takes a list: the values under `models`, and "once" or the interval. */}}
{{- define "embag.syncContainer" -}}
{{- $models := first . -}}
image: {{ quote $models.sync.image }}
command: [sh, /scripts/sync-models]
args: {{ concat (list (last . | toString) $models.sync.remote "/models") (default (list $models.repository) $models.paths) | toJson }}
env:
  {{- range $name, $value := $models.sync.env }}
  - {name: {{ quote $name }}, value: {{ quote $value }}}
  {{- end }}
{{- with $models.sync.envSecret }}
envFrom:
  - secretRef: {name: {{ quote . }}}
{{- end }}
resources: {{- toYaml $models.sync.resources | nindent 2 }}
{{ include "embag.containerSafety" . }}
volumeMounts:
  - {name: models, mountPath: /models}
  - {name: scripts, mountPath: /scripts, readOnly: true}
{{- end }}

{{- define "embag.containerSafety" -}}
# So that `kubectl describe` shows the line with which a container refused to start.
terminationMessagePolicy: FallbackToLogsOnError
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
{{- end }}
