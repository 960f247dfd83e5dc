#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "server/engine/storage/table_memory.h"

namespace embag {

// Enforces --host-memory-limit on the tables of all loaded versions. The row cache uses what they
// leave free. Thread-safe. It must outlive what it hands out.
class HostMemory {
 public:
  // Its bytes count as used until its last owner goes.
  using Lease = std::shared_ptr<void>;

  // The memory of a server without that flag.
  static HostMemory& Unlimited();

  // `shrink_cache` is called when free_bytes() has fallen, and returns once the cache fits in it.
  explicit HostMemory(
      int64_t limit_bytes, std::function<void()> shrink_cache = [] {})
      : limit_bytes_(limit_bytes), shrink_cache_(std::move(shrink_cache)) {}

  bool has_limit() const { return limit_bytes_ != INT64_MAX; }
  int64_t limit_bytes() const { return limit_bytes_; }
  int64_t used_bytes() const { return used_bytes_; }
  int64_t free_bytes() const { return limit_bytes_ - used_bytes_; }

  // These fail with RESOURCE_EXHAUSTED past the limit. They may wait for calls that are reading the
  // cache, so such a call must not use them.
  absl::StatusOr<Lease> Take(int64_t bytes);
  // Take, and then AllocateTableMemory or AllocateBlock. These are for what a load needs.
  absl::StatusOr<std::vector<TableMemory>> Allocate(std::span<const int64_t> sizes);
  absl::StatusOr<TableMemory> Allocate(int64_t bytes);
  // As Take and AllocateBlock, for what a table gains from updates.
  absl::StatusOr<Lease> TakeForUpdates(int64_t bytes);
  absl::StatusOr<TableMemory> AllocateForUpdates(int64_t bytes);

  // Fails if `more_bytes` would let updates take over two thirds of the memory that the loads and
  // `reserved_bytes` leave. A restart replays the updates in different batches, and may need the
  // rest.
  absl::Status CheckRoomForUpdates(int64_t more_bytes, int64_t reserved_bytes) const;

 private:
  const int64_t limit_bytes_;
  const std::function<void()> shrink_cache_;
  std::atomic<int64_t> used_bytes_ = 0;
  std::atomic<int64_t> update_bytes_ = 0;  // The part of `used_bytes_` that updates take.
};

}  // namespace embag
