#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <memory>
#include <mutex>
#include <span>
#include <vector>

#include "common/base/published.h"
#include "embag/kernels/row_layout.h"
#include "server/engine/storage/disk/cache_segments.h"
#include "server/engine/storage/disk/miss_counts.h"
#include "server/engine/storage/host_memory.h"
#include "server/engine/storage/key_index.h"

namespace embag {

// The rows of all disk tables that are worth keeping in memory. Thread-safe.
//
// Rows of any size are appended to a log of segments. To make room, the oldest segment is dropped,
// and those of its rows that have been used are appended again, with one use fewer (CLOCK). A full
// cache admits a row only on its third recent miss, so rows that are read once push nothing out.
//
// Kernels read the rows where they lie. Finding one takes no lock and counts no reference: a call
// pins the cache once, and a dropped segment stays until the pins from before that are gone.
class RowCache {
 public:
  static constexpr size_t kMostKeys = 512;  // For one Find.

  struct Epoch;
  using Pin = std::shared_ptr<const Epoch>;

  // A table's rows have the keys first_key + i * row_bytes. No other table ever has those.
  struct Table {
    bool Has(int64_t key) const { return key >= first_key && key < first_key + rows * row_bytes; }

    int64_t first_key = 0;
    int64_t rows = 0;
    int64_t row_bytes = 0;
  };
  struct Row {
    int64_t key = 0;
    std::span<const std::byte> bytes;
  };

  // The cache uses what `memory` has free, but at most `most_bytes`. `memory` must outlive it.
  RowCache(const HostMemory& memory, int64_t most_bytes);

  Pin NewPin() const { return epoch_.Get(); }
  // Sets each of `rows` to the row of that key, or to null. They last as long as `pin`.
  void Find(const Pin& pin, std::span<const int64_t> keys, std::span<RowAddress> rows) const;
  // Marks rows from Find as used, so that they stay longer. Fastest just after they were read.
  void CountUses(std::span<const RowAddress> rows) const;
  // The key of a row that Find gave, or -1 for any other address.
  int64_t KeyOf(RowAddress row) const;
  // Offers rows that missed the cache. It never waits: if another thread is writing, they are
  // dropped.
  void Offer(std::span<const Row> rows);

  // The functions below may take a while, and are not for a thread that holds a pin.
  Table AddTable(int64_t rows, int64_t row_bytes);
  void RemoveTable(const Table& table);
  // Admits rows that are known to be hot.
  void Insert(std::span<const Row> rows);
  // The numbers of the table's most used rows, most used first. It returns about as many as can
  // stay in the cache once they are copied for a new version.
  std::vector<int64_t> HotRows(const Table& table);
  // Resize adapts the cache to the memory that is free. Shrink does so only if the cache no longer
  // fits.
  void Resize();
  void Shrink();

  int64_t tables() const { return tables_; }
  int64_t rows() const { return rows_; }
  int64_t used_bytes() const { return segments_.used_bytes() + index_bytes_; }
  int64_t limit_bytes() const { return std::min(most_bytes_, memory_.free_bytes()); }

 private:
  struct Entry;
  struct Segment {
    std::shared_ptr<std::byte> memory;
    int64_t used_bytes = 0;
  };
  enum class Keep : uint8_t { kNone, kUsed, kAll };

  int64_t EntryBytes(int64_t row_bytes) const;
  int64_t PlaceOf(const Entry& entry) const;

  // These need `writing_`.
  void ForEachEntry(const Segment& segment, const auto& visit) const;
  int64_t LogBytes() const { return std::ssize(log_) * segments_.segment_bytes(); }
  int64_t MostSegments() const;
  bool IsFull() const;
  bool Append(const Row& row, uint8_t uses);
  bool Admit(const Row& row, uint8_t uses);
  void DropOldestSegment(Keep keep);
  void ShrinkTo(int64_t bytes, int64_t rows);
  void BeginEpoch();

  const HostMemory& memory_;
  const int64_t most_bytes_;
  CacheSegments segments_;
  const int unit_shift_;  // The index counts in units of 1 << this many bytes.
  Published<Epoch> epoch_;
  std::atomic<uint64_t> erasures_ = 0;  // Odd while keys leave the index.
  std::atomic<int64_t> tables_ = 0;
  std::atomic<int64_t> rows_ = 0;
  std::atomic<int64_t> index_bytes_ = 0;

  std::mutex writing_;  // Guards the rest.
  std::shared_ptr<Epoch> current_;
  std::shared_ptr<KeyIndex> index_;
  int64_t most_rows_ = 0;
  MissCounts misses_{0};
  std::deque<Segment> log_;
  int64_t dead_bytes_ = 0;  // Bytes in the log that belong to removed tables.
  int64_t next_key_;
  int64_t table_rows_ = 0;
  int64_t table_entry_bytes_ = 0;
};

}  // namespace embag
