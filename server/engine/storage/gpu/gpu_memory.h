#pragma once

#include <condition_variable>
#include <cstdint>
#include <memory>
#include <mutex>
#include <span>
#include <stop_token>
#include <string>
#include <thread>
#include <vector>

#include "absl/status/statusor.h"
#include "embag/kernels/cuda/device.h"
#include "server/engine/storage/gpu/placement.h"

namespace embag {

// The GPU memory that tables take, held to a limit. Thread-safe. It must outlive its blocks.
class GpuMemory {
 public:
  // The memory that a block of this size really takes, since the driver hands out whole pages.
  static int64_t Footprint(int64_t bytes);

  // What `device` has free, less a reserve for the driver, which loads kernels on their first use.
  static absl::StatusOr<int64_t> SpareBytes(cuda::Device& device);

  GpuMemory(cuda::Device& device, int64_t limit_bytes);

  int64_t limit_bytes() const { return limit_bytes_; }
  int64_t used_bytes() const;
  // The memory that is free both under the limit and on the device. Waits for pending frees.
  absl::StatusOr<int64_t> FreeBytes();

  // A device address. Freeing can stall the whole device, so the last owner, which may be a call,
  // leaves that to a thread of this class. RESOURCE_EXHAUSTED gives the bytes needed and free.
  absl::StatusOr<std::shared_ptr<void>> Allocate(int64_t bytes);

  // One version's tables.
  struct Request {
    std::string model;
    std::span<const int64_t> table_bytes;  // INT64_MAX for one that must stay on the CPU.
    PlacementPolicy policy = PlacementPolicy::kFill;
    // How many versions of the model may be loaded at once.
    int versions = 1;
    // Whether inserted keys may take more. Then an eighth of the limit is left for that.
    bool may_grow = false;
  };

  // Places the tables, and returns each one's device address, or null if it stays on the CPU. They
  // share one block, since each block that is freed stalls the device.
  //
  // Under kFill, room is reserved for the other `versions` of this model and of other models,
  // whether they are loaded or not. So the next version gets the same placement as this one. If
  // another process takes memory meanwhile, fewer tables are placed.
  absl::StatusOr<std::vector<std::shared_ptr<void>>> AllocateTables(const Request& request);

 private:
  struct Block {
    cuda::Buffer buffer;
    int64_t footprint = 0;
    std::string model;  // Empty unless it holds a version's tables.
    int versions = 1;
  };

  // These need `allocating_`.
  absl::StatusOr<std::shared_ptr<void>> AllocateBlock(int64_t bytes, Block block);
  int64_t ShareOf(const Request& request) const;

  void Retire(Block& block);
  void FreeRetiredBlocks(const std::stop_token& stop);

  cuda::Device& device_;
  const int64_t limit_bytes_;
  std::mutex allocating_;     // Held from finding room to taking it.
  mutable std::mutex mutex_;  // Guards the next four.
  int64_t used_bytes_ = 0;
  int64_t blocks_to_free_ = 0;          // Those of `retired_`, and the one that is being freed.
  std::vector<const Block*> versions_;  // The blocks in use that hold a version's tables.
  std::vector<Block> retired_;
  std::condition_variable_any changed_;
  std::jthread freeing_;
};

}  // namespace embag
