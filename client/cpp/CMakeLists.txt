embag_library(client UNITY GRPC
  SOURCES
    call_group.cc
    client.cc
    lookup_stream.cc
    internal/completion_loop.cc
    internal/connection.cc
    internal/fork_guard.cc
    internal/lookup_merger.cc
    internal/merged_lookup.cc
    internal/reply_readers.cc
    internal/transport.cc
  PUBLIC embag::api embag::kernels absl::status absl::statusor absl::time
  PRIVATE embag::proto absl::cleanup absl::strings)
