# Each links only to those above it.
add_subdirectory(engine)
add_subdirectory(commands)
add_subdirectory(telemetry)
add_subdirectory(router)
add_subdirectory(rpc)

# A library of its own, because the tests link it once more with a simulated GPU.
add_library(embag_main OBJECT file_commands.cc flags.cc freed_memory.cc main.cc process.cc)
target_compile_definitions(embag_main PRIVATE EMBAG_VERSION="${PROJECT_VERSION}")
target_link_libraries(embag_main
  PUBLIC absl::synchronization CLI11::CLI11 embag::base embag::commands embag::gpu embag::router embag::rpc embag::versions
         protobuf::libprotobuf spdlog::spdlog)
set_target_properties(embag_main PROPERTIES UNITY_BUILD ON)
# It runs once, so it is built for a short build. But not below -O1: its copies of the standard
# library's inline functions would replace those of the whole process, shared libraries included.
target_compile_options(embag_main PRIVATE -O1)
embag_use_headers(embag_main standard)

function(embag_server_program name)
  add_executable(${name})
  target_link_libraries(${name} PRIVATE embag_main)
  # The services are found by name among the linked descriptors, so no symbol would pull them in.
  set_target_properties(${name} PROPERTIES LINK_LIBRARY_OVERRIDE_embag_proto WHOLE_ARCHIVE)
endfunction()

embag_server_program(embag-server)
