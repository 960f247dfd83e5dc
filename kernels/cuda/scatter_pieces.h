// Writes from any host memory to many places on a device, with one upload for each piece.
#pragma once

#include <cstddef>
#include <span>

#include "embag/kernels/cuda/pieces.h"

namespace embag::cuda {

struct DeviceWrite {
  std::byte* to = nullptr;
  std::span<const std::byte> from;
};

// Allocates nothing on the device.
class ScatterPieces final : public Pieces {
 public:
  // No two of `writes`, which must outlive this, may overlap on the device.
  explicit ScatterPieces(std::span<const DeviceWrite> writes) : writes_(writes) {}

  bool done() const override { return writes_.empty(); }
  absl::StatusOr<Piece> Pack(const Slot& slot) override;
  void Unpack(const Slot& /*slot*/) override {}

 private:
  std::span<const DeviceWrite> writes_;  // Those that are left.
  size_t packed_bytes_ = 0;              // Of the first of them.
};

}  // namespace embag::cuda
