embag_test(client
  SOURCES
    client_test.cc
    id_sampler_test.cc
    load_test.cc
    lookup_stream_test.cc
    merge_test.cc
    parse_test.cc
    print_test.cc
    reply_readers_test.cc
    request_pool_test.cc
    tensor_test.cc
  LIBRARIES embag::cli embag::client $<LINK_ONLY:embag::proto>)
# Only the generated headers. With gRPC's compile flags, GCC would ignore the precompiled header.
target_include_directories(client_test SYSTEM PRIVATE ${PROJECT_BINARY_DIR}/generated)
target_compile_definitions(client_test PRIVATE EMBAG_SERVER="$<TARGET_FILE:embag-server>")
add_dependencies(client_test embag-server)
