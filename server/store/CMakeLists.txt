embag_library(store UNITY
  SOURCES
    apply_changes.cc
    available_memory.cc
    catalog.cc
    delta_file.cc
    fingerprint.cc
    key_index.cc
    keys.cc
    model.cc
    model_files.cc
    model_loader.cc
    model_source.cc
    row_encoding.cc
    save_model.cc
    shard.cc
    state_folder.cc
    table.cc
    table_change.cc
    table_memory.cc
    table_plan.cc
    table_storage.cc
    tensor_source.cc
  PUBLIC embag::formats embag::kernels absl::flat_hash_map absl::int128
  PRIVATE embag::base embag::gpu PkgConfig::xxhash RocksDB::rocksdb-shared)
# Apart, so that a program that keeps no updates on disk does not load RocksDB.
set_source_files_properties(state_folder.cc PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)

# Some builds of xxHash can pick AVX2 or AVX-512 at run time. The hashes are the same.
include(CheckSymbolExists)
set(CMAKE_REQUIRED_LIBRARIES PkgConfig::xxhash)
check_symbol_exists(XXH3_64bits_update_dispatch xxh_x86dispatch.h EMBAG_XXHASH_DISPATCHES)
if(EMBAG_XXHASH_DISPATCHES)
  target_compile_definitions(embag_store PRIVATE EMBAG_XXHASH_DISPATCHES)
endif()
