# docs/how-to/run-on-kubernetes.md has examples.

# Required: the Dockerfile's image, in a registry that the cluster can reach.
image: ""

# With 1, each server holds every model in full. With more, each shard holds a part of the rows, and
# a router takes over the address that callers use.
shards: 1

models:
  # The path of each model, inside `volume` or `sync.remote`. If empty, the demo model is served.
  paths: []
  # Instead of `paths`: a folder in which each file or subfolder is a model. You can add and remove
  # models there without a restart.
  repository: ""
  # How many versions stay loaded. 0 means the server's default, which is 1, or 2 on a shard.
  keepVersions: 0
  # Any volume source, such as {persistentVolumeClaim: {claimName: models, readOnly: true}}.
  # With `sync.remote`, this is where each pod keeps its copy: emptyDir (the default) or ephemeral.
  volume: {}
  # Copies the models from an object store into each pod, with an rclone sidecar.
  sync:
    remote: ""  # In rclone's syntax: "store:bucket/folder".
    env: {}  # rclone's settings: {RCLONE_CONFIG_STORE_TYPE: s3}.
    envSecret: ""  # A Secret with further rclone variables, such as credentials.
    intervalSeconds: 10
    image: docker.io/rclone/rclone:1.73.3
    resources:
      requests: {cpu: 100m, memory: 128Mi}

# For models larger than memory: the tables that do not fit are read from models.volume, which
# should be on a local SSD.
disk:
  hostMemoryLimit: ""  # For each server, such as 16GiB. The pod needs about 2 GiB more than this.
  trustChecksums: false  # Start without first reading and verifying the tables on disk.

# The pods that hold the tables. With shards, this describes each shard.
server:
  replicas: 2
  autoscaling:
    maxReplicas: 0  # 0 turns autoscaling off. Otherwise `replicas` is the minimum.
    cpuPercent: 60  # The target CPU use, as a percentage of the CPU request.
  resources:
    requests: {cpu: 1}
  extraArgs: []  # More of embag-server's flags: [--poll-seconds=1].
  podLabels: {}
  podAnnotations: {}
  podSpec: {}  # Merged into the pod's spec: nodeSelector, tolerations, serviceAccountName...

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

imagePullSecrets: []  # The names of Secrets.

# One GPU for each server. `image` must be built with --target cuda.
gpu:
  enabled: false
  resource: nvidia.com/gpu

# A volume for UpdateRows, which needs a single server and tokens.adminSecret.
state:
  enabled: false
  size: 10Gi
  storageClassName: ""

tls:
  secret: ""  # A Secret with tls.crt and tls.key. Shards and mutual TLS need ca.crt too.
  mutual: false  # Require client certificates.

# Secrets with the key `token`.
tokens:
  readerSecret: ""
  adminSecret: ""
  # Lets routers send tokens to shards without TLS. Use it if a service mesh encrypts the traffic.
  allowPlaintext: false

# Only pods in the release's namespace, and the peers listed below, may connect. Each peer is an
# entry of a NetworkPolicy's `from`, such as
# {namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: web}}}.
networkPolicy:
  enabled: true
  callers: []  # These may reach the gRPC port. With shards, they reach only the routers.
  scrapers: []  # These may reach the metrics port. List your Prometheus here.

# For a cluster whose pods have IPv6 addresses only.
ipv6: false

# Servers end each connection after this long. A gRPC client resolves the Service's name again only
# when a connection ends, so without this it would never find new pods.
maxConnectionAgeSeconds: 30

shutdown:
  # How long a stopping pod keeps serving, so that its callers have time to move. They need up to
  # 30 s for the cluster's DNS cache, 30 s for Java's, and 1.1 times maxConnectionAgeSeconds.
  delaySeconds: 100
  drainSeconds: 20  # How long calls in flight may take to finish after that.

# The logs of the servers and the routers.
logs:
  level: info  # debug, info, warning or error.
  format: text  # Or json.
  slowCallSeconds: 1

# For the Prometheus Operator.
monitoring:
  serviceMonitor: false
  interval: 15s
  alerts: ""  # A PrometheusRule: --set-file monitoring.alerts=deploy/prometheus/alerts.yml
  labels: {}  # Added to the ServiceMonitor and the PrometheusRule, so your Prometheus selects them.
