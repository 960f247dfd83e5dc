// A GPU, in plain C++.
//
// RESOURCE_EXHAUSTED means that memory ran out, and the device stays usable. Any other error from
// an open device is sticky: its memory and all unfinished work are lost, and only a new process can
// use it again.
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

// A queue of work. The work runs in order, at any time before the next Wait returns. Until then, do
// not change its inputs or read its outputs. For one thread at a time.
class Stream {
 public:
  virtual ~Stream() = default;

  // The host address of a copy must be in a buffer from AllocatePinned.
  virtual absl::Status Upload(std::byte* to, const std::byte* from, int64_t bytes) = 0;
  virtual absl::Status Download(std::byte* to, const std::byte* from, int64_t bytes) = 0;
  virtual absl::Status Run(const Launch& launch) = 0;

  // Waits for the queued work. OK means that all of it has run, and an error means that the rest
  // will never run. The exception is DEADLINE_EXCEEDED, which comes after the device's
  // `wait_limit`. That work may still run later, so from then on the device frees no buffer.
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

  // Memory that only the device can access. Its address is not null, even for 0 bytes. Kernels may
  // read past its end, up to the next multiple of 16 bytes.
  virtual absl::StatusOr<Buffer> Allocate(int64_t bytes) = 0;
  // Host memory that a stream can copy to and from, and that kernels can reach.
  virtual absl::StatusOr<Buffer> AllocatePinned(int64_t bytes) = 0;

  virtual absl::StatusOr<std::unique_ptr<Stream>> CreateStream() = 0;
};

// One piece of a call takes milliseconds. The limit is far higher, since other processes may share
// the GPU.
inline constexpr std::chrono::seconds kDefaultWaitLimit{30};

// FAILED_PRECONDITION if this build has no CUDA, if the machine has no driver or no such GPU, or if
// the kernels were not compiled for that GPU. The message names CUDA and the cause.
absl::StatusOr<std::unique_ptr<Device>> OpenCudaDevice(
    int index, std::chrono::duration<double> wait_limit = kDefaultWaitLimit);

}  // namespace embag::cuda
