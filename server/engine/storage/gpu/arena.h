#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <span>
#include <utility>

#include "embag/kernels/cuda/device.h"

namespace embag {

// Hands out short-lived blocks of one buffer, on the device or pinned. Asking CUDA for each would
// stall the device. Thread-safe. It must outlive its blocks.
class Arena {
 public:
  Arena(cuda::Buffer buffer, int64_t bytes) : buffer_(std::move(buffer)), bytes_(bytes) {}

  std::span<const std::byte> whole() const { return {buffer_.get(), static_cast<size_t>(bytes_)}; }

  // Aligned as a table is. Null if there is no room.
  std::shared_ptr<void> Take(int64_t bytes);

 private:
  const cuda::Buffer buffer_;
  const int64_t bytes_;
  std::mutex mutex_;                  // Guards the rest.
  std::map<int64_t, int64_t> taken_;  // From each block's start to its end.
  int64_t last_end_ = 0;
};

}  // namespace embag
