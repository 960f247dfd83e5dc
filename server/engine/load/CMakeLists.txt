embag_library(load UNITY
  SOURCES
    disk_tables.cc
    fingerprint.cc
    model_files.cc
    model_loader.cc
    model_source.cc
    named_features.cc
    near_misses.cc
    parallel_jobs.cc
    table_plan.cc
    table_reader.cc
    table_storage.cc
    tensor_source.cc
    value_summary.cc
  PUBLIC embag::formats embag::storage
  PRIVATE embag::gpu PkgConfig::xxhash)
target_compile_definitions(embag_load PRIVATE
  $<$<BOOL:${EMBAG_XXHASH_DISPATCHES}>:EMBAG_XXHASH_DISPATCHES>)
