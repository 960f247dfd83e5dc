// Pool on a GPU. The results have the same bits as on the CPU.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "embag/kernels/cuda/pieces.h"
#include "embag/kernels/cuda/pool_part.h"
#include "embag/kernels/pool.h"

namespace embag::cuda {

// A slot whose output has this many bytes can run any task on rows of `layout`. Its input may be
// of any size: a bag that is too long for it is accumulated over several pieces.
int64_t LeastPoolOutputBytes(const RowLayout& layout);

class PoolPieces final : public Pieces {
 public:
  // The addresses in `bags.rows`, and `default_row`, are device addresses. Everything else,
  // including `out`, is in host memory. The tasks may come from many calls, and must outlive this
  // object.
  //
  // If an `out` lies in `pinned`, a buffer from AllocatePinned, the device writes to it directly.
  // The host then need not copy the results.
  explicit PoolPieces(std::span<const PoolTask> tasks, std::span<const std::byte> pinned = {});

  bool done() const override { return tasks_.empty(); }
  absl::StatusOr<Piece> Pack(const Slot& slot) override;
  void Unpack(const Slot& slot) override;

 private:
  void TakeParts(int64_t input_bytes, int64_t output_bytes);
  void Take(const PoolPart& part);
  void DropFinishedTasks();

  std::span<const std::byte> pinned_;
  std::span<const PoolTask> tasks_;  // Those that are left.
  int64_t next_bag_ = 0;             // Of the first of them.
  int64_t next_row_ = 0;
  std::vector<PoolPart> parts_;  // Of the last piece.
};

}  // namespace embag::cuda
