embag_library(rpc UNITY GRPC
  SOURCES
    access.cc
    admin_service.cc
    byte_budget.cc
    call.cc
    call_threads.cc
    embedding_service.cc
    endpoint.cc
    event_loop.cc
    health_port.cc
    health_service.cc
    job_queue.cc
    listener.cc
    parse_request.cc
    rpc_server.cc
    side_thread.cc
    small_lookup.cc
    tensor_reply.cc
    tls.cc
    wire_call.cc
  PUBLIC embag::engine embag::telemetry
  PRIVATE absl::flat_hash_map absl::flat_hash_set embag::base embag::gpu embag::proto
          gRPC::grpc++_reflection OpenSSL::SSL)
