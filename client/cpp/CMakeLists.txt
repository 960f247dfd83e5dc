embag_library(client UNITY GRPC
  SOURCES
    client.cc
    tensor.cc
    internal/completion_loop.cc
    internal/decode.cc
    internal/encode.cc
  PUBLIC embag::kernels absl::status absl::statusor absl::time
  PRIVATE embag::proto absl::strings)
