embag_library(telemetry UNITY
  SOURCES call_log.cc load_progress.cc log.cc metrics.cc metrics_server.cc model_metrics.cc
  PUBLIC embag::base embag::model prometheus-cpp::core
  PRIVATE absl::time embag::gpu embag::storage nlohmann_json::nlohmann_json PkgConfig::microhttpd spdlog::spdlog)
