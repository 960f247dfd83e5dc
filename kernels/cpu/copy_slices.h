// The memory traffic of Gather and GatherND, which knows sizes but no element types.
//
// A cursor's Next() says which slice of the data each slice of the output comes from, or kNoSlice.
// It runs ahead of the copying, so that the work on indices hides behind the wait for memory.
// Streaming stores and hardware gathers both measured slower than these loops on a Xeon.
#pragma once

#include <algorithm>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <cstring>

#include "embag/kernels/context.h"
#include "embag/kernels/cpu/prefetch.h"
#include "embag/kernels/element/gather.h"
#include "embag/kernels/shape.h"

namespace embag::cpu {

struct SliceCopy {
  const std::byte* data = nullptr;
  std::byte* out = nullptr;
  int64_t slice_bytes = 0;  // Not zero.
  int64_t output_slices = 0;
  int64_t choices = 0;  // How many slices one index or tuple chooses from.
};

namespace copy_internal {

// 32 and 64 lines measure alike; see tests/bench/gather_bench.py.
inline constexpr int64_t kLinesAhead = 32;
inline constexpr int64_t kBytesAhead = kLinesAhead * kCacheLineBytes;
inline constexpr int64_t kLongSliceBytes = 2 * kBytesAhead;
// Single elements from this much memory are not worth caching: they would push out the page tables,
// which costs a tenth of the speed.
inline constexpr int64_t kUncachedBytes = int64_t{128} << 20;

// A mover copies `bytes` from `from` to `to`, and prefetches as many at `later`.

template <int64_t kBytes>
struct ExactMover {
  explicit ExactMover(const SliceCopy& copy) : uncached(copy.choices >= kUncachedBytes / kBytes) {}

  void Move(const std::byte* from, std::byte* to, int64_t /*bytes*/, const std::byte* later) const {
    if (uncached) {
      PrefetchToReadOnce(later);
    } else {
      PrefetchToRead(later);
    }
    std::memcpy(to, from, kBytes);
  }

  bool uncached;
};

// For `kChunk` bytes or more. The last chunk overlaps the one before it.
template <int64_t kChunk>
struct ChunkMover {
  explicit ChunkMover(const SliceCopy& /*copy*/) {}

  static void Move(const std::byte* from, std::byte* to, int64_t bytes, const std::byte* later) {
    const auto move_chunk = [&](int64_t at) {
      PrefetchToRead(later, at);
      if (kChunk == kCacheLineBytes) PrefetchToWrite(to, at + kBytesAhead / 2);
      std::memcpy(to + at, from + at, kChunk);
    };
    for (int64_t at = 0; at < bytes - kChunk; at += kChunk) move_chunk(at);
    move_chunk(bytes - kChunk);
    PrefetchToRead(later, bytes - 1);
  }
};

template <class Mover, class Cursor>
[[gnu::flatten]] bool CopyShortSlices(const SliceCopy copy, Cursor cursor, int64_t begin,
                                      int64_t end) {
  constexpr uint64_t kRingSize = 2 * kLinesAhead;
  const std::byte* ring[kRingSize];
  const Mover mover(copy);
  const int64_t lines = (copy.slice_bytes + kCacheLineBytes - 1) / kCacheLineBytes;
  const int64_t ahead = std::max<int64_t>(kLinesAhead / lines, 1);
  const auto locate = [&](int64_t i) {
    const int64_t source = cursor.Next();
    if (source == kNoSlice) return false;
    ring[i % kRingSize] = copy.data + source * copy.slice_bytes;
    return true;
  };
  const auto move = [&](int64_t i, int64_t later) {
    mover.Move(ring[i % kRingSize], copy.out + i * copy.slice_bytes, copy.slice_bytes,
               ring[later % kRingSize]);
  };

  for (int64_t i = begin; i < std::min(begin + ahead, end); ++i) {
    if (!locate(i)) return false;
    PrefetchToRead(ring[i % kRingSize]);
  }
  int64_t i = begin;
  for (; i + ahead < end; ++i) {
    if (!locate(i + ahead)) return false;
    move(i, i + ahead);
  }
  for (; i < end; ++i) move(i, i);
  return true;
}

// Here `begin` and `end` count bytes, so that threads can share even a single slice.
template <class Cursor>
bool CopyLongSlices(const SliceCopy copy, Cursor cursor, int64_t begin, int64_t end) {
  const ChunkMover<kCacheLineBytes> mover(copy);
  for (int64_t source = cursor.Next(); begin < end;) {
    const int64_t skipped = begin % copy.slice_bytes;
    const int64_t bytes = std::min(copy.slice_bytes - skipped, end - begin);
    const int64_t next = begin + bytes < end ? cursor.Next() : source;
    if (source == kNoSlice || next == kNoSlice) return false;
    const std::byte* from = copy.data + source * copy.slice_bytes + skipped;
    std::byte* to = copy.out + begin;
    if (bytes < kLongSliceBytes) {
      std::memcpy(to, from, bytes);
    } else {
      const int64_t body = bytes - kBytesAhead;
      mover.Move(from, to, body, from + kBytesAhead);
      mover.Move(from + body, to + body, kBytesAhead, copy.data + next * copy.slice_bytes);
    }
    begin += bytes;
    source = next;
  }
  return true;
}

template <class Cursor>
auto RangeCopierFor(int64_t bytes) {
  if (bytes >= kLongSliceBytes) return CopyLongSlices<Cursor>;
  if (bytes >= kCacheLineBytes) return CopyShortSlices<ChunkMover<kCacheLineBytes>, Cursor>;
  if (bytes >= 16) return CopyShortSlices<ChunkMover<16>, Cursor>;
  if (bytes == 8) return CopyShortSlices<ExactMover<8>, Cursor>;
  if (bytes == 4) return CopyShortSlices<ExactMover<4>, Cursor>;
  if (bytes == 2) return CopyShortSlices<ExactMover<2>, Cursor>;
  if (bytes == 1) return CopyShortSlices<ExactMover<1>, Cursor>;
  if (bytes > 4) return CopyShortSlices<ChunkMover<4>, Cursor>;
  return CopyShortSlices<ChunkMover<2>, Cursor>;
}

}  // namespace copy_internal

// Fills the output. `cursor_at(i)` makes a cursor that starts at the output's slice i.
// False, with the output partly written, if a cursor gave kNoSlice.
template <class CursorAt>
bool CopySlices(const SliceCopy& copy, const CursorAt& cursor_at, const Context& context) {
  const auto copy_range = copy_internal::RangeCopierFor<decltype(cursor_at(0))>(copy.slice_bytes);
  const int64_t units_per_slice =
      copy.slice_bytes >= copy_internal::kLongSliceBytes ? copy.slice_bytes : 1;
  // Reading a slice costs a cache line at the least.
  const int64_t touched_bytes = SaturatingMultiply(
      copy.output_slices,
      SaturatingAdd(copy.slice_bytes, std::max(copy.slice_bytes, kCacheLineBytes)));
  std::atomic<bool> located = true;
  ForEachRange(context, copy.output_slices * units_per_slice, touched_bytes,
               [&](int64_t begin, int64_t end) {
                 if (located && !copy_range(copy, cursor_at(begin / units_per_slice), begin, end)) {
                   located = false;
                 }
               });
  return located;
}

}  // namespace embag::cpu
