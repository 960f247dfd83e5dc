// Gather and GatherND on a GPU. Results and errors are the same as on the CPU.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "embag/kernels/cuda/pieces.h"
#include "embag/kernels/views.h"

namespace embag::cuda {

// `data` is in device memory. `indices` and `out` are in host memory, and their elements must
// outlive this object. ForGather and ForGatherND check the whole call, so a bad index never reaches
// the device.
class GatherPieces final : public Pieces {
 public:
  static absl::StatusOr<GatherPieces> ForGather(const TensorView& data, const TensorView& indices,
                                                int64_t axis, const MutableTensorView& out);
  static absl::StatusOr<GatherPieces> ForGatherND(const TensorView& data, const TensorView& indices,
                                                  int64_t batch_dims, const MutableTensorView& out);

  // If `out` lies in `pinned`, a buffer from AllocatePinned, results are downloaded straight to it.
  void UsePinned(std::span<const std::byte> pinned) { is_pinned_ = IsIn(pinned, out_); }

  bool done() const override { return launch_.end == element_count_; }
  absl::StatusOr<Piece> Pack(const Slot& slot) override;
  void Unpack(const Slot& slot) override;

 private:
  GatherPieces(const TensorView& data, const TensorView& indices, const GatherGeometry& geometry,
               const MutableTensorView& out);

  GatherLaunch launch_;               // Of the last piece.
  std::vector<int64_t> tuple_sizes_;  // Empty for Gather.
  const std::byte* indices_;
  std::byte* out_;
  bool is_pinned_ = false;
  int64_t element_count_;
};

}  // namespace embag::cuda
