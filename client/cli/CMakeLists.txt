embag_library(cli UNITY
  SOURCES
    bench.cc
    connection.cc
    id_sampler.cc
    interruptible_file.cc
    latency_histogram.cc
    load.cc
    models.cc
    parse.cc
    print.cc
    queries.cc
    request_file.cc
    request_pool.cc
    synth.cc
    update.cc
  PUBLIC embag::base embag::client absl::random_distributions
  PRIVATE embag::formats nlohmann_json::nlohmann_json)
# Its time goes to gRPC and the disk, and -O2 would only lengthen its build.
target_compile_options(embag_cli PRIVATE -O1)

add_executable(embag main.cc)
target_link_libraries(embag PRIVATE embag::cli CLI11::CLI11)
target_compile_definitions(embag PRIVATE EMBAG_VERSION="${PROJECT_VERSION}")
target_compile_options(embag PRIVATE -O1)
