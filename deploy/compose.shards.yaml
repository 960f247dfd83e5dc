# Three shards, with a router at the server's address:
#   docker compose -f compose.yaml -f compose.shards.yaml up --build --wait
# Each shard inherits the server's settings, including its tokens and TLS.
services:
  embag:
    command:
      - --route=dns:///shard-0:50051
      - --route=dns:///shard-1:50051
      - --route=dns:///shard-2:50051
      - --route-allow-plaintext-token  # Compose's network does not leave this machine.
    depends_on:
      shard-0: {condition: service_healthy}
      shard-1: {condition: service_healthy}
      shard-2: {condition: service_healthy}

  shard-0:
    extends: {file: compose.yaml, service: embag}
    ports: !reset []
    command:
      - --shard=0/3
      - &models ${EMBAG_MODELS:+--model-repository=}${EMBAG_MODELS:-${EMBAG_MODEL:-/demo}}

  # These two start after shard-0, so that only one container fills the volume `demo`.
  shard-1:
    extends: {file: compose.yaml, service: embag}
    ports: !reset []
    command: [--shard=1/3, *models]
    depends_on: [shard-0]

  shard-2:
    extends: {file: compose.yaml, service: embag}
    ports: !reset []
    command: [--shard=2/3, *models]
    depends_on: [shard-0]

  prometheus:
    volumes: ["./prometheus/targets.shards.yml:/etc/prometheus/targets.yml:ro"]
