#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <mutex>
#include <vector>

#include "server/engine/storage/table_memory.h"

namespace embag {

// The row cache's memory: equal segments of one range of addresses. A segment that is not in use
// is given back to the system. Thread-safe. It must outlive its segments.
class CacheSegments {
 public:
  // Throws std::bad_alloc if the system has no such range.
  explicit CacheSegments(int64_t most_bytes);

  std::byte* start() const { return static_cast<std::byte*>(range_.get()); }
  bool Contains(const std::byte* address) const {
    return address >= start() && address < start() + count_ * segment_bytes_;
  }
  int64_t segment_bytes() const { return segment_bytes_; }
  int64_t used_bytes() const { return used_bytes_; }

  // At least one segment must be free.
  std::shared_ptr<std::byte> Take();

 private:
  const int64_t segment_bytes_;
  const int64_t count_;
  TableMemory range_;
  std::atomic<int64_t> used_bytes_ = 0;
  std::mutex mutex_;  // Guards `free_`.
  std::vector<std::byte*> free_;
};

}  // namespace embag
