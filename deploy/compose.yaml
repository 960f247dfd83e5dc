# embag with Prometheus and Grafana; see docs/how-to/run-in-containers.md. By default it serves a
# demo model with no password, so its ports are on loopback only. To change that, see .env.example.
name: embag

x-embag-image: &embag-image
  build:
    context: ..
    target: cpu
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  group_add: ["${EMBAG_GROUP:-65532}"]
  env_file: [{path: .env, required: false}]

x-lasting: &lasting
  restart: unless-stopped
  logging: {driver: local}  # Unlike Docker's default driver, this one rotates the log.

services:
  embag:
    <<: [*embag-image, *lasting]
    # EMBAG_MODEL or EMBAG_MODELS is mounted at the same path as on the host. So the model keeps its
    # name, and error messages show paths that the user recognises. If neither is set, Docker fills
    # the volume `demo` from the image.
    command: ["${EMBAG_MODELS:+--model-repository=}${EMBAG_MODELS:-${EMBAG_MODEL:-/demo}}"]
    volumes:
      - ${EMBAG_MODELS:-${EMBAG_MODEL:-demo}}:${EMBAG_MODELS:-${EMBAG_MODEL:-/demo}}:ro
      # Mount a folder, not single files. A container keeps seeing the old contents of a mounted
      # file that is replaced, so a revoked token would stay valid.
      - ${EMBAG_SECRETS:-no-secrets}:/secrets:ro
      - state:/var/lib/embag
    environment:
      EMBAG_HEALTH_LISTEN: 127.0.0.1:50052
      # Listing these lets the shell set them too. One that has no value stays unset, not empty.
      EMBAG_HOST_MEMORY_LIMIT:
      EMBAG_KEEP_VERSIONS:
      EMBAG_LOG_LEVEL:
      EMBAG_LOG_FORMAT:
      EMBAG_SLOW_CALL_SECONDS:
      EMBAG_STATE_DIR:
      EMBAG_READER_TOKEN_FILE:
      EMBAG_ADMIN_TOKEN_FILE:
      EMBAG_TLS_CERT_FILE:
      EMBAG_TLS_KEY_FILE:
      EMBAG_TLS_CLIENT_CA_FILE:
    healthcheck:
      # The health port is always plaintext, so `env -i` hides .env's TLS settings from the check.
      test: [CMD, env, -i, /usr/local/bin/embag, health, --address=127.0.0.1:50052, --timeout=3]
      interval: 5s
      timeout: 5s
      start_period: 30m
    ports: ["${EMBAG_PUBLISH:-127.0.0.1:50051}:50051"]
    stop_grace_period: 25s  # The server drains for up to 20.

  prometheus:
    <<: *lasting
    image: docker.io/prom/prometheus:v3.14.0
    volumes:
      - ./prometheus:/etc/prometheus:ro
      - prometheus:/prometheus
    ports: ["127.0.0.1:9090:9090"]

  grafana:
    <<: *lasting
    image: docker.io/grafana/grafana:13.2.0
    environment:
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_SECURITY_ADMIN_PASSWORD:
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/embag.json
    volumes:
      - ./grafana/dashboards:/etc/grafana/dashboards:ro
      - ./grafana/provisioning/dashboards:/etc/grafana/provisioning/dashboards:ro
      - ./grafana/provisioning/datasources:/etc/grafana/provisioning/datasources:ro
    ports: ["127.0.0.1:3000:3000"]
    depends_on: [prometheus]

  # Writes requests that fit whichever model is served.
  requests:
    <<: *embag-image
    profiles: [load]
    entrypoint: [embag]
    command: bench --write-requests requests.json ${EMBAG_TRAFFIC:---batch 16}
    environment:
      EMBAG_ADDRESS: embag:50051
      EMBAG_ALLOW_PLAINTEXT_TOKEN: "1"  # Compose's network does not leave this machine.
    volumes:
      - requests:/var/lib/embag
      - ${EMBAG_SECRETS:-no-secrets}:/secrets:ro
      - ./ghz:/config:ro
    healthcheck:
      disable: true
    depends_on:
      embag:
        condition: service_healthy

  ghz:
    image: ghcr.io/bojand/ghz:0.121.0
    platform: linux/amd64  # The image is amd64 only; other machines must emulate it.
    profiles: [load]
    command: ["--config=/config/${EMBAG_LOAD:-fixed-rate}.json", "embag:50051"]
    working_dir: /requests
    volumes:
      - ./ghz:/config:ro
      - requests:/requests:ro
    depends_on:
      requests:
        condition: service_completed_successfully

volumes:
  demo:
  no-secrets:
  prometheus:
  requests:
  state:
