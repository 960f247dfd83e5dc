#pragma once

#include <cstdint>
#include <mutex>

#include "common/base/counter.h"
#include "server/engine/storage/disk/disk_reader.h"
#include "server/engine/storage/disk/row_cache.h"
#include "server/engine/storage/disk/streaming_threads.h"
#include "server/engine/storage/disk/waiting_calls.h"
#include "server/engine/storage/host_memory.h"

namespace embag {

struct DiskOptions {
  int64_t memory_limit_bytes = 0;
  int64_t cache_limit_bytes = INT64_MAX;
  bool takes_all_tables = false;  // Even tables that would fit in memory stay on disk.
  bool trusts_checksums = false;  // A table that declares a checksum is not read during the load.
  int streaming_threads = 2;
  WaitingCalls::Limits waiting;
  DiskReader::Options reader;
};

// What all tables on disk share. Thread-safe. It must outlive the models.
struct Disk {
  explicit Disk(const DiskOptions& given) : options(given) {}

  const DiskOptions options;
  HostMemory memory{options.memory_limit_bytes, [this] { cache.Shrink(); }};
  std::mutex placing;  // Held from checking what is free in `memory` until taking it.
  RowCache cache{memory, options.cache_limit_bytes};
  WaitingCalls waiting{options.waiting};
  DiskReader reader{options.reader, waiting};
  StreamingThreads streaming{options.streaming_threads, waiting};
  Counter shed_calls;
};

}  // namespace embag
