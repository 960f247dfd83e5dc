# Three shards, and a router in the server's place:
#   docker compose -f compose.yaml -f compose.shards.yaml up --build --wait
x-shard: &shard
  build:
    context: ..
    target: cpu
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  volumes: ["${EMBAG_MODEL:-demo}:${EMBAG_MODEL:-/demo}:ro"]
  stop_grace_period: 25s

services:
  embag:
    command:
      - --route=dns:///shard-0:50051
      - --route=dns:///shard-1:50051
      - --route=dns:///shard-2:50051
    depends_on:
      shard-0: {condition: service_healthy}
      shard-1: {condition: service_healthy}
      shard-2: {condition: service_healthy}

  shard-0:
    <<: *shard
    command: [--shard=0/3, "${EMBAG_MODEL:-/demo}"]

  # These two come after the first, so that only one container fills the volume `demo`.
  shard-1:
    <<: *shard
    command: [--shard=1/3, "${EMBAG_MODEL:-/demo}"]
    depends_on: [shard-0]

  shard-2:
    <<: *shard
    command: [--shard=2/3, "${EMBAG_MODEL:-/demo}"]
    depends_on: [shard-0]

  prometheus:
    volumes: ["./prometheus/targets.shards.yml:/etc/prometheus/targets.yml:ro"]
