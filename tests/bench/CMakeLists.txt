# The benchmarks are Python, where the peers are. Each reaches embag through a small C wrapper.
add_custom_target(benchmarks)

# embag_bench_library(name LIBRARIES...) builds bench/lib<name>_bench.so from <name>_bench.cc.
function(embag_bench_library name)
  add_library(${name}_bench MODULE EXCLUDE_FROM_ALL ${name}_bench.cc)
  set_target_properties(${name}_bench PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bench)
  target_link_libraries(${name}_bench PRIVATE ${ARGN})
  embag_use_headers(${name}_bench standard)
  add_dependencies(benchmarks ${name}_bench)
endfunction()

embag_bench_library(row_reduce embag::kernels)
embag_bench_library(gather embag::kernels)
embag_bench_library(load embag::load)
embag_bench_library(pool embag::kernels)
embag_bench_library(score embag::kernels)
embag_bench_library(keys embag::engine)
embag_bench_library(cache embag::storage)
embag_bench_library(rocksdb RocksDB::rocksdb-shared)

find_library(HIREDIS_LIBRARY hiredis)
if(HIREDIS_LIBRARY)
  embag_bench_library(redis ${HIREDIS_LIBRARY})
endif()

add_executable(idle_server EXCLUDE_FROM_ALL idle_server.cc)
set_target_properties(idle_server PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bench)
target_link_libraries(idle_server PRIVATE embag::grpc_services absl::synchronization)
# It finds its service by name, as embag-server does.
set_target_properties(idle_server PROPERTIES LINK_LIBRARY_OVERRIDE_embag_proto WHOLE_ARCHIVE)
add_dependencies(benchmarks idle_server)

# A program, because the static gRPC library cannot go into a shared one.
add_executable(bytes_bench EXCLUDE_FROM_ALL bytes_bench.cc)
set_target_properties(bytes_bench PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bench)
target_link_libraries(bytes_bench PRIVATE embag::api embag::load embag::rpc fmt::fmt gRPC::grpc++)
add_dependencies(benchmarks bytes_bench)

add_executable(callers_bench EXCLUDE_FROM_ALL callers_bench.cc)
set_target_properties(callers_bench PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bench)
target_link_libraries(callers_bench PRIVATE embag::client)
add_dependencies(benchmarks callers_bench)

# A program, because a GPU machine may have no Python. The tests rehearse it on the simulator.
if(EMBAG_CUDA)
  add_library(gpu_bench_main OBJECT gpu_bench.cc)
  target_link_libraries(gpu_bench_main PUBLIC embag::gpu embag::load fmt::fmt)
  target_compile_options(gpu_bench_main PRIVATE -O1)
  embag_use_headers(gpu_bench_main standard)
  add_executable(gpu_bench EXCLUDE_FROM_ALL)
  target_link_libraries(gpu_bench PRIVATE gpu_bench_main)
  add_executable(simulated_gpu_bench)
  target_link_libraries(simulated_gpu_bench PRIVATE gpu_bench_main embag::simulator)
  add_dependencies(benchmarks embag-simulated-server)
endif()
