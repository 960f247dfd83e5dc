// How a piece of a Pool call lies in a slot.
#pragma once

#include <cstdint>
#include <span>

#include "embag/kernels/cuda/pieces.h"
#include "embag/kernels/pool.h"

namespace embag::cuda {

// Either some whole bags of a task, or some of the rows of one bag. A part of the second kind is
// alone in its piece, so that the next piece finds the accumulators where this piece left them.
struct PoolPart {
  bool resumes() const { return first_row > task->bags.offsets[first_bag]; }
  bool ends_its_bags() const { return first_row + rows == task->bags.offsets[first_bag + bags]; }

  // The most that it takes up in a slot.
  int64_t input_bytes() const;
  int64_t output_bytes() const;

  const PoolTask* task = nullptr;
  int64_t first_bag = 0;
  int64_t bags = 0;
  int64_t first_row = 0;
  int64_t rows = 0;
};

// `parts` fit in `slot`, and none is without bags or columns. `pinned` is as for PoolPieces.
Piece PackPoolParts(std::span<const PoolPart> parts, const Slot& slot,
                    std::span<const std::byte> pinned);
void UnpackPoolParts(std::span<const PoolPart> parts, const Slot& slot,
                     std::span<const std::byte> pinned);

}  // namespace embag::cuda
