embag_library(base UNITY
  SOURCES
    acceptor.cc
    cgroups.cc
    counter.cc
    file_watcher.cc
    list_folder.cc
    quote.cc
    small_file.cc
    staged_file.cc
    tokens.cc
    usable_cpus.cc
  PUBLIC absl::cord absl::status absl::statusor absl::strings fmt::fmt
  PRIVATE absl::cleanup OpenSSL::Crypto spdlog::spdlog)
