// A table imported into RocksDB and read with MultiGet, for disk_bench.py.
#include <endian.h>

#include <atomic>
#include <cstdint>
#include <memory>
#include <string>
#include <thread>
#include <vector>

#include "rocksdb/cache.h"
#include "rocksdb/db.h"
#include "rocksdb/sst_file_writer.h"
#include "rocksdb/table.h"

namespace {

// Big-endian, so that keys sort as their numbers do.
rocksdb::Slice KeyOf(int64_t row, uint64_t& room) {
  room = htobe64(row);
  return {reinterpret_cast<const char*>(&room), sizeof room};
}

}  // namespace

// One sorted, uncompressed file, whose index stays in memory beside the cache. So a row costs one
// read of one block. Null on a failure.
extern "C" rocksdb::DB* Import(const char* folder, const char* rows, int64_t count,
                               int64_t row_bytes, int64_t cache_bytes) {
  rocksdb::BlockBasedTableOptions table;
  table.block_cache = rocksdb::NewLRUCache(cache_bytes);
  table.block_align = true;
  rocksdb::Options options;
  options.create_if_missing = true;
  options.compression = rocksdb::kNoCompression;
  options.use_direct_reads = true;
  options.table_factory.reset(rocksdb::NewBlockBasedTableFactory(table));
  rocksdb::DB* db = nullptr;
  if (!rocksdb::DB::Open(options, folder, &db).ok()) return nullptr;

  const std::string path = std::string(folder) + "/import";
  rocksdb::SstFileWriter writer({}, options);
  bool ok = writer.Open(path).ok();
  uint64_t key = 0;
  for (int64_t row = 0; ok && row < count; ++row) {
    ok = writer.Put(KeyOf(row, key), rocksdb::Slice(rows + row * row_bytes, row_bytes)).ok();
  }
  rocksdb::IngestExternalFileOptions ingest;
  ingest.move_files = true;
  return ok && writer.Finish().ok() && db->IngestExternalFile({path}, ingest).ok() ? db : nullptr;
}

// Returns the bytes of the rows that it found.
extern "C" int64_t MultiGet(rocksdb::DB* db, const int64_t* ids, int64_t count, int threads) {
  constexpr int64_t kBatch = 128;
  std::atomic<int64_t> next = 0;
  std::atomic<int64_t> bytes = 0;
  const auto work = [&] {
    rocksdb::ReadOptions options;
    options.async_io = true;
    uint64_t room[kBatch];
    rocksdb::Slice keys[kBatch];
    rocksdb::Status statuses[kBatch];
    for (int64_t first = 0; (first = next.fetch_add(kBatch)) < count;) {
      const int64_t size = std::min(kBatch, count - first);
      rocksdb::PinnableSlice values[kBatch];
      for (int64_t i = 0; i < size; ++i) keys[i] = KeyOf(ids[first + i], room[i]);
      db->MultiGet(options, db->DefaultColumnFamily(), size, keys, values, statuses);
      for (int64_t i = 0; i < size; ++i) bytes += static_cast<int64_t>(values[i].size());
    }
  };
  std::vector<std::jthread> workers;
  while (std::ssize(workers) < threads) workers.emplace_back(work);
  workers.clear();
  return bytes;
}
