embag_library(storage UNITY
  SOURCES
    available_memory.cc
    disk/cache_segments.cc
    disk/disk_reader.cc
    disk/disk_store.cc
    disk/placement.cc
    disk/read_queue.cc
    disk/row_cache.cc
    disk/row_fetch.cc
    disk/row_stream.cc
    disk/streaming_threads.cc
    disk/table_file.cc
    disk/waiting_calls.cc
    gpu_store.cc
    host_memory.cc
    key_index.cc
    key_texts.cc
    model.cc
    overlay.cc
    row_store.cc
    table.cc
    table_memory.cc
    table_scan.cc
  PUBLIC embag::base embag::formats embag::model absl::int128
  PRIVATE embag::gpu aio::aio PkgConfig::xxhash)
target_compile_definitions(embag_storage PRIVATE
  $<$<BOOL:${EMBAG_XXHASH_DISPATCHES}>:EMBAG_XXHASH_DISPATCHES>)
