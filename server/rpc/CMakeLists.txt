embag_library(rpc UNITY GRPC
  SOURCES
    embedding_service.cc
    event_loop.cc
    health_service.cc
    parse_request.cc
    rpc_server.cc
    tensor_reply.cc
    unary_call.cc
    wire_call.cc
  PUBLIC embag::engine embag::telemetry
  PRIVATE absl::flat_hash_set embag::base embag::gpu embag::proto gRPC::grpc++_reflection)
