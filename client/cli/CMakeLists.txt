embag_library(cli UNITY
  SOURCES
    bench.cc
    connection.cc
    file_commands.cc
    id_sampler.cc
    latency_histogram.cc
    load.cc
    models.cc
    output_file.cc
    parse.cc
    print.cc
    progress.cc
    queries.cc
    request_file.cc
    request_pool.cc
    score.cc
    synth.cc
    traffic_file.cc
    update.cc
    wait.cc
  PUBLIC embag::base embag::client absl::random_distributions
  PRIVATE embag::api embag::formats embag::target nlohmann_json::nlohmann_json)
# Its time goes to gRPC and the disk, and -O2 would only lengthen its build.
target_compile_options(embag_cli PRIVATE -O1)

add_executable(embag command_line.cc main.cc)
set_target_properties(embag PROPERTIES UNITY_BUILD ON)  # CLI11 is slow to compile.
target_link_libraries(embag PRIVATE embag::cli absl::synchronization CLI11::CLI11)
target_compile_definitions(embag PRIVATE EMBAG_VERSION="${PROJECT_VERSION}")
target_compile_options(embag PRIVATE -O1)
