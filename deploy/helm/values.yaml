# docs/how-to/run-on-kubernetes.md has examples.

# Required: the Dockerfile's image, in a registry that the cluster can reach.
image: ""

# With 1, each server holds the whole of every model. With more, each holds its share, and callers
# reach a router at the same address.
shards: 1

models:
  # One for each model, inside the volume or the remote. With none, the image's demo is served.
  paths: []
  # Or a folder there, in which each file or folder is a model. They may come and go.
  repository: ""
  # Versions that stay loaded. 0 is the server's default: one, and two on a shard.
  keepVersions: 0
  # Any volume source, such as {persistentVolumeClaim: {claimName: models, readOnly: true}}.
  # With a remote, this is where each pod keeps its copy: emptyDir (the default) or ephemeral.
  volume: {}
  sync:
    remote: ""  # As rclone names it: "store:bucket/folder".
    env: {}  # rclone's settings: {RCLONE_CONFIG_STORE_TYPE: s3}.
    envSecret: ""  # A Secret with more of them, for credentials.
    intervalSeconds: 10
    image: docker.io/rclone/rclone:1.73.3
    resources:
      requests: {cpu: 100m, memory: 128Mi}

# For models larger than memory: the tables that do not fit are read from models.volume, which
# should be on a local SSD.
disk:
  hostMemoryLimit: ""  # Of each server, such as 16GiB. Its pod needs about 2 GiB more.
  trustChecksums: false  # Start without reading those tables.

# The pods that hold the tables. With shards, this describes each shard.
server:
  replicas: 2
  autoscaling:
    maxReplicas: 0  # Unless 0, the count moves between `replicas` and this.
    cpuPercent: 60  # Of the CPU request.
  resources:
    requests: {cpu: 1}
  extraArgs: []  # More of embag-server's flags: [--poll-seconds=1].
  podLabels: {}
  podAnnotations: {}
  podSpec: {}  # Laid over the pod's spec: nodeSelector, tolerations, serviceAccountName...

# The same for the router, which exists only with shards.
router:
  replicas: 2
  autoscaling:
    maxReplicas: 0
    cpuPercent: 60
  resources:
    requests: {cpu: 1, memory: 512Mi}
  extraArgs: []
  podLabels: {}
  podAnnotations: {}
  podSpec: {}

imagePullSecrets: []  # Names.

# One GPU for each server. `image` must be of the Dockerfile's cuda target.
gpu:
  enabled: false
  resource: nvidia.com/gpu

# A volume for UpdateRows, which needs a single server and tokens.adminSecret.
state:
  enabled: false
  size: 10Gi
  storageClassName: ""

tls:
  secret: ""  # With tls.crt and tls.key. Shards and mutual TLS need ca.crt too.
  mutual: false

# Secrets with the key `token`.
tokens:
  readerSecret: ""
  adminSecret: ""
  # With shards and no TLS, lets routers send tokens in plaintext, as when a mesh encrypts for them.
  allowPlaintext: false

# Pods of the release's namespace may connect, and the peers below. Each is an entry of a
# NetworkPolicy's `from`: {namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: web}}}.
networkPolicy:
  enabled: true
  callers: []  # To gRPC. With shards, they reach only the routers.
  scrapers: []  # To the metrics, for Prometheus.

# For a cluster whose pods have IPv6 addresses only.
ipv6: false

# A caller looks the pods up again only when a connection ends, so this is how it finds new ones.
maxConnectionAgeSeconds: 30

shutdown:
  # A pod that has left DNS keeps serving until its callers have noticed: that takes up to a
  # connection's age and a tenth, after 30 s in the cluster's DNS cache and 30 s more in Java's.
  delaySeconds: 100
  drainSeconds: 20

# Of the servers and the routers.
logs:
  level: info  # debug, info, warning or error.
  format: text  # Or json.
  slowCallSeconds: 1

# For the Prometheus Operator.
monitoring:
  serviceMonitor: false
  interval: 15s
  alerts: ""  # A PrometheusRule: --set-file monitoring.alerts=deploy/prometheus/alerts.yml
  labels: {}  # On both, for your Prometheus to select them by.
