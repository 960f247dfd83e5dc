// A GPU, in plain C++.
//
// RESOURCE_EXHAUSTED means too little memory, and harms nothing. Any other error of an open device
// is sticky: its memory and all unfinished work are lost, and only a new process gets it back.
#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <string>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "embag/kernels/cuda/launch.h"

namespace embag::cuda {

inline bool IsSticky(const absl::Status& status) {
  return !status.ok() && !absl::IsResourceExhausted(status);
}

// Aligned to 256 bytes. It must outlive the work that uses it, and its device must outlive it.
// Freeing one may wait for the whole device, so keep that off the request path.
using Buffer = std::unique_ptr<std::byte, std::function<void(std::byte*)>>;

// A queue of work, which runs in order, at any time up to the next Wait. Until then, what it reads
// must not change and what it writes must not be read. For one thread at a time.
class Stream {
 public:
  virtual ~Stream() = default;

  // The host's side of a copy lies in a pinned buffer.
  virtual absl::Status Upload(std::byte* to, const std::byte* from, int64_t bytes) = 0;
  virtual absl::Status Download(std::byte* to, const std::byte* from, int64_t bytes) = 0;
  virtual absl::Status Run(const Launch& launch) = 0;

  // Returns once nothing that was queued will run any more: all of it has run, if this is OK.
  // The exception is DEADLINE_EXCEEDED, after the device's `wait_limit`. That work may yet run, so
  // from then on the device frees no buffer.
  virtual absl::Status Wait() = 0;
};

struct MemoryUse {
  int64_t free_bytes = 0;
  int64_t total_bytes = 0;
};

// Thread-safe. It must outlive its buffers and streams.
class Device {
 public:
  virtual ~Device() = default;

  // Such as "NVIDIA H100 80GB HBM3".
  virtual std::string name() const = 0;
  virtual absl::StatusOr<MemoryUse> memory() = 0;

  // Memory that only the device can touch. Even for 0 bytes, its address is not null. Kernels may
  // read on to the next multiple of 16 bytes.
  virtual absl::StatusOr<Buffer> Allocate(int64_t bytes) = 0;
  // Host memory that a stream can copy to and from, and that kernels can reach.
  virtual absl::StatusOr<Buffer> AllocatePinned(int64_t bytes) = 0;

  virtual absl::StatusOr<std::unique_ptr<Stream>> CreateStream() = 0;
};

// A piece of a call takes milliseconds. This leaves room for a card that others share.
inline constexpr std::chrono::seconds kDefaultWaitLimit{30};

// FAILED_PRECONDITION, naming CUDA and the cause, if this build has no CUDA, or the machine has no
// driver, no such GPU, or one that the kernels were not compiled for.
absl::StatusOr<std::unique_ptr<Device>> OpenCudaDevice(
    int index, std::chrono::duration<double> wait_limit = kDefaultWaitLimit);

}  // namespace embag::cuda
