find_path(GRPC_PROTO_DIR grpc/health/v1/health.proto PATHS /usr/share/grpc-proto REQUIRED)

set(generated_dir ${PROJECT_BINARY_DIR}/generated)
# No gRPC stubs: they are slow to compile, and both the server and the client name methods by text.
set(protos
  embag/v1/tensor embag/v1/lookup embag/v1/tensor_ops embag/v1/models
  embag/v1/admin_service embag/v1/embedding_service embag/v1/shard_service grpc/health/v1/health)

list(TRANSFORM protos PREPEND ${generated_dir}/ OUTPUT_VARIABLE stems)
list(TRANSFORM stems APPEND .pb.cc OUTPUT_VARIABLE sources)
list(TRANSFORM stems APPEND .pb.h OUTPUT_VARIABLE headers)
list(TRANSFORM protos APPEND .proto)
file(GLOB definitions CONFIGURE_DEPENDS embag/v1/*.proto)

set(protoc protobuf::protoc -I${CMAKE_CURRENT_SOURCE_DIR} -I${GRPC_PROTO_DIR})
file(MAKE_DIRECTORY ${generated_dir})
add_custom_command(
  OUTPUT ${sources} ${headers} ${generated_dir}/embag.protoset
  COMMAND ${protoc} --cpp_out=${generated_dir}
          --descriptor_set_out=${generated_dir}/embag.protoset ${protos}
  DEPENDS ${definitions}
  COMMENT "Generating the protobuf sources")

embag_library(proto GRPC SOURCES ${sources} PUBLIC gRPC::grpc++ protobuf::libprotobuf)
target_include_directories(embag_proto SYSTEM PUBLIC $<BUILD_INTERFACE:${generated_dir}>)
target_compile_options(embag_proto PRIVATE -w)
