// Runs a call of any size through buffers of a fixed size, by cutting the call into pieces that
// fit.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "embag/kernels/cuda/device.h"

namespace embag::cuda {

// A device buffer, and the pinned buffer of the same size through which it is copied.
struct Mirrored {
  Buffer device;
  Buffer host;
  int64_t bytes = 0;
};

// The stream and the buffers that a call needs besides its tables, so that running a call allocates
// nothing on the device. For one thread at a time.
struct Slot {
  static constexpr int64_t kMinBytes = 1 << 10;
  static constexpr int64_t kMaxBytes = 1 << 30;  // So that a piece is indexed with 32 bits.

  // INVALID_ARGUMENT for a size outside those bounds.
  static absl::StatusOr<Slot> Create(Device& device, int64_t input_bytes, int64_t output_bytes);

  Mirrored input;
  Mirrored output;
  std::unique_ptr<Stream> stream;
};

// One round trip to the device: an upload to the start of a slot's input, some launches, and a
// download from the start of the slot's output.
struct Piece {
  int64_t upload_bytes = 0;
  std::vector<Launch> launches;
  int64_t download_bytes = 0;
  std::byte* download_to = nullptr;  // Pinned memory, or null for the slot's own buffer.
};

// Whether `address` lies in `pinned`, so that the device can write results straight there.
inline bool IsIn(std::span<const std::byte> pinned, const void* address) {
  return reinterpret_cast<uintptr_t>(address) - reinterpret_cast<uintptr_t>(pinned.data()) <
         pinned.size();
}

// A call, cut into pieces. These functions touch only host memory and never call the device.
// A piece may leave state in the slot for the next, so a call keeps its slot until it is done.
class Pieces {
 public:
  virtual ~Pieces() = default;

  virtual bool done() const = 0;

  // Puts as much of the remaining work as fits into `slot`. RESOURCE_EXHAUSTED if none of it fits.
  virtual absl::StatusOr<Piece> Pack(const Slot& slot) = 0;

  // Moves the downloaded results of the last Pack to the call's output.
  virtual void Unpack(const Slot& slot) = 0;
};

// Packs, runs, waits for and unpacks every piece. Even after a failure nothing is left in flight.
// `meanwhile` is called, and must not throw, while the device works on each piece.
absl::Status RunPieces(
    Pieces& pieces, Slot& slot, absl::FunctionRef<void()> meanwhile = [] {});

}  // namespace embag::cuda
