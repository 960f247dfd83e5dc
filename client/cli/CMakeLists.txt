embag_library(cli UNITY
  SOURCES
    bench.cc
    connection.cc
    id_sampler.cc
    latency_histogram.cc
    load.cc
    models.cc
    parse.cc
    print.cc
    queries.cc
    request_file.cc
    request_pool.cc
    staged_file.cc
    synth.cc
  PUBLIC embag::base embag::client absl::random_distributions
  PRIVATE nlohmann_json::nlohmann_json)

add_executable(embag main.cc)
target_link_libraries(embag PRIVATE embag::cli CLI11::CLI11)
target_compile_definitions(embag PRIVATE EMBAG_VERSION="${PROJECT_VERSION}")
# It only reads the command line, and optimising CLI11 would double its build.
target_compile_options(embag PRIVATE -O0)
