# Serves from one NVIDIA GPU: docker compose -f compose.yaml -f compose.gpu.yaml up --build
services:
  embag:
    build:
      target: cuda
    environment:
      EMBAG_DEVICE: cuda  # Fail without a GPU, where `auto` would fall back to the CPU.
    deploy:
      resources:
        reservations:
          devices:
            - driver: nvidia
              count: 1
              capabilities: [gpu]

  requests:
    build:
      target: cuda  # Reuse the server's image, to avoid building a second one.
