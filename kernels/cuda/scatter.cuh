// Many copies in one launch: updated rows to their places, and results to a caller's pinned memory.
#pragma once

#include <algorithm>
#include <cstdint>

#include "embag/kernels/cuda/rows.cuh"
#include "embag/kernels/cuda/stream_launcher.cuh"

namespace embag::cuda {

struct ScatterKernel {
  static constexpr int kThreads = 128;

  template <class Thread>
  EMBAG_DEVICE void operator()(const Thread& thread) const {
    const auto place = static_cast<uint32_t>(GridIndex(thread));
    if (place / threads_per_copy >= count) return;
    const RowCopy copy = thread.Load(copies + place / threads_per_copy);
    const uint32_t rank = place % threads_per_copy;
    const uintptr_t bits = reinterpret_cast<uintptr_t>(copy.to) |
                           reinterpret_cast<uintptr_t>(copy.from) | copy.to_stride_bytes |
                           copy.row_bytes;
    if (bits % 16 == 0) return Move<16>(thread, copy, rank);
    if (bits % 4 == 0) return Move<4>(thread, copy, rank);
    if (bits % 2 == 0) return Move<2>(thread, copy, rank);
    Move<1>(thread, copy, rank);
  }

  template <int kBytes, class Thread>
  EMBAG_DEVICE void Move(const Thread& thread, const RowCopy& copy, uint32_t rank) const {
    EMBAG_NO_UNROLL
    for (uint32_t at = rank * kBytes; at < copy.rows * copy.row_bytes;
         at += threads_per_copy * kBytes) {
      std::byte* const to =
          copy.to + at / copy.row_bytes * copy.to_stride_bytes + at % copy.row_bytes;
      thread.Store(reinterpret_cast<Bits<kBytes>*>(to),
                   thread.Load(reinterpret_cast<const Bits<kBytes>*>(copy.from + at)));
    }
  }

  const RowCopy* copies;
  uint32_t count;
  uint32_t threads_per_copy;
};

inline void Dispatch(StreamLauncher& launcher, const ScatterLaunch& launch) {
  // Enough to fill a card. More would mostly be those of short copies, with nothing to do.
  constexpr int64_t kMostThreads = 1 << 18;
  if (launch.count == 0) return;
  const int64_t threads_per_copy =
      ThreadsPerBag(std::min(DivideUp(launch.largest_bytes + 1, 4 * kWidestLoadBytes),
                             DivideUp(kMostThreads, launch.count)));
  launcher.Run(GridOver(launch.count * threads_per_copy, ScatterKernel::kThreads),
               ScatterKernel{launch.copies, static_cast<uint32_t>(launch.count),
                             static_cast<uint32_t>(threads_per_copy)});
}

}  // namespace embag::cuda
