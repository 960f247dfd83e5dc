# The last target, `cpu`, is the default; `--target cuda` makes the image for NVIDIA GPUs.
ARG BASE_IMAGE=docker.io/library/debian:12-slim
ARG CUDA_IMAGE=nvcr.io/nvidia/cuda:13.0.1-devel-ubuntu24.04

FROM ${BASE_IMAGE} AS source
WORKDIR /src
# The packages have a layer of their own, which a change to the code leaves in the cache.
COPY scripts/common.sh scripts/
COPY scripts/packages/build.txt scripts/packages/
RUN ["bash", "-c", "source scripts/common.sh && install_packages build"]
COPY . .

FROM source AS build-cpu
RUN deploy/image/stage /stage -DEMBAG_CUDA=OFF

FROM ${CUDA_IMAGE} AS cuda-toolkit

FROM source AS build-cuda
COPY --from=cuda-toolkit /usr/local/cuda/ /usr/local/cuda/
RUN deploy/image/stage /stage -DEMBAG_CUDA=ON -DCMAKE_CUDA_COMPILER=/usr/local/cuda/bin/nvcc

FROM ${BASE_IMAGE} AS runtime
RUN install -d -o 65532 -g 65532 /var/lib/embag
WORKDIR /var/lib/embag
ENV EMBAG_LISTEN=0.0.0.0:50051 EMBAG_METRICS_LISTEN=0.0.0.0:9464
EXPOSE 50051 9464
# A large model takes minutes to load. The start period ends at the first success.
HEALTHCHECK --interval=5s --timeout=5s --start-period=30m CMD ["embag", "health", "--timeout", "3"]
ENTRYPOINT ["/usr/local/libexec/embag/entrypoint"]
CMD ["/model"]

# The CUDA runtime is linked in, and NVIDIA's container toolkit mounts the driver.
FROM runtime AS cuda
COPY --from=build-cuda /stage/ /
RUN /usr/local/libexec/embag/install-libraries
ENV NVIDIA_VISIBLE_DEVICES=all NVIDIA_DRIVER_CAPABILITIES=compute,utility
# GKE mounts the driver here, and does not tell the dynamic linker.
ENV LD_LIBRARY_PATH=/usr/local/nvidia/lib64
USER 65532:65532

FROM runtime AS cpu
COPY --from=build-cpu /stage/ /
RUN /usr/local/libexec/embag/install-libraries
USER 65532:65532
