#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "absl/status/status.h"
#include "server/engine/storage/disk/disk_store.h"

namespace embag {

enum class FetchMode : uint8_t {
  kLookup,       // Uses the cache, and offers it the rows that it lacked.
  kLargeLookup,  // Uses the cache, and leaves it as it is.
  kScan,         // Bypasses the cache.
  kFileOnly,     // Bypasses the cache and the patches.
};

// Brings the rows that one call needs from disk tables into memory. They come from patches, from
// the cache, or from one batch of disk reads that reads each row once. The rows stay valid while
// the RowFetch lives. For one thread at a time.
class RowFetch {
 public:
  // A call that would read more than either of these must use a RowStream.
  static constexpr int64_t kMostRows = 1 << 16;
  static constexpr int64_t kMostBytes = 32 << 20;

  RowFetch() = default;
  explicit RowFetch(FetchMode mode) : mode_(mode) {}

  // Replaces those of `rows` that are in the file of `store` with addresses in memory, now or in
  // Start. Other addresses are left alone. Both arguments must outlive the RowFetch.
  void Add(const RowStore& store, std::span<RowAddress> rows) {
    if (const DiskStore* const table = store.on_disk()) AddFrom(*table, rows);
  }
  // For a call that reads every row of `store`.
  void AddScan(const RowStore& store);

  // If true, all rows that were added have their addresses on disk again.
  bool must_stream() const { return must_stream_; }
  // Whether all rows are in memory already.
  bool is_complete() const { return !must_stream_ && misses_.empty(); }
  // Only if the fetch is not complete.
  Disk& disk() const { return *disk_; }
  // The memory that Start takes, at most.
  int64_t bytes() const;

  // Reads the missing rows, as DiskReader::Read does. The RowFetch must not be moved after this.
  absl::Status Start(Waiter waiter, Waiter::Clock::time_point deadline);
  // Call it once the rows have been used: it counts them, and offers the new ones to the cache.
  void Finish() {
    if (!parts_.empty()) CountAndOffer();
  }

  // The rows that came from the disk.
  std::span<const RowCache::Row> rows_read() const { return rows_read_; }

 private:
  struct Part {
    const DiskStore* table = nullptr;
    std::span<RowAddress> rows;
    int64_t hits = 0;
    int64_t misses = 0;
  };
  struct Miss {
    int64_t key = 0;
    RowAddress* address = nullptr;
    const DiskStore* table = nullptr;
  };

  void AddFrom(const DiskStore& table, std::span<RowAddress> rows);
  void GiveUp();
  void CountAndOffer();

  FetchMode mode_ = FetchMode::kLookup;
  bool must_stream_ = false;
  Disk* disk_ = nullptr;
  RowCache::Pin pin_;
  std::vector<Part> parts_;
  std::vector<Miss> misses_;
  int64_t missed_bytes_ = 0;
  std::shared_ptr<std::byte[]> memory_;
  std::vector<RowCache::Row> rows_read_;
};

}  // namespace embag
