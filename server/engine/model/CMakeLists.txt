embag_library(model UNITY
  SOURCES
    farmhash.cc
    key_text.cc
    schema.cc
    shard.cc
  PUBLIC embag::base embag::kernels absl::flat_hash_map
  PRIVATE PkgConfig::xxhash)
