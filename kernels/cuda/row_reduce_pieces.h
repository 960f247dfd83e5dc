// RowReduce on a GPU. Types, rules and errors are the same as on the CPU.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "embag/kernels/cuda/pieces.h"
#include "embag/kernels/cuda/staging.h"
#include "embag/kernels/row_reduce_call.h"

namespace embag::cuda {

// Runs in a slot of any size. If the slot's output has spare room, it uses up to a megabyte for
// each reduction to spread a few long rows or columns over the whole GPU. The order of a sum
// depends on the shape, the alignment and that spare room.
class RowReducePieces final : public Pieces {
 public:
  // `data` is in device memory. To reduce only some of its rows, give their device addresses in
  // `rows`. That list and the outputs' elements are in host memory, and must outlive this object.
  static absl::StatusOr<RowReducePieces> For(const TensorView& data,
                                             std::optional<std::span<const RowAddress>> rows,
                                             int64_t axis, std::span<const ReduceOutput> outputs);

  bool done() const override { return outputs_.empty() || next_result_ == whole_.results(); }
  absl::StatusOr<Piece> Pack(const Slot& slot) override;
  void Unpack(const Slot& slot) override;

 private:
  struct Output {
    Reduction reduction;
    void* results;
  };

  RowReducePieces(const reduce::Call& call, int64_t row_count, bool across_rows);

  reduce::Geometry NextPart(const Slot& slot) const;
  ReducedRows StageRows(Staging& staging) const;
  // What the part's totals of one reduction take up in the slot's output.
  int64_t TotalsBytes(int64_t splits = 1) const;

  ReducedRows rows_;
  std::span<const RowAddress> picked_;
  reduce::Geometry whole_;
  std::vector<Output> outputs_;
  std::vector<Reduction> reductions_;  // Those of the outputs, once each.

  // The last piece took `part_` from here. Unpack moves on.
  int64_t next_result_ = 0;
  int64_t next_position_ = 0;  // Along the axis.
  reduce::Geometry part_;
};

}  // namespace embag::cuda
