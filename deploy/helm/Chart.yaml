apiVersion: v2
name: embag
description: Embedding tables served over gRPC, as replicas or as shards behind a router
version: 0.2.0
# The chart needs gRPC probes, and autoscaling on a single container's CPU.
kubeVersion: ">=1.27.0-0"
