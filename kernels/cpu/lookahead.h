// Which rows to prefetch while others are accumulated.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <span>

#include "embag/kernels/cpu/prefetch.h"
#include "embag/kernels/pool.h"

namespace embag::cpu {

// Stays a fixed number of rows ahead of the loop, across bags and across tasks. A task may be a
// slice of the caller's: its offsets need not span all of its rows.
class Lookahead {
 public:
  static constexpr int64_t kMaxRows = 256;

  explicit Lookahead(std::span<const PoolTask> tasks) : tasks_(tasks) {
    int64_t widest = kCacheLineBytes;
    for (const PoolTask& task : tasks) {
      const int64_t bytes = task.layout.row_bytes();
      const bool straddles_lines = bytes > kCacheLineBytes && bytes % kCacheLineBytes != 0;
      widest = std::max(widest, straddles_lines ? bytes + kCacheLineBytes : bytes);
    }
    PrefetchNow(std::max(kLeadBytes / widest, kMinLeadRows));
  }

  // Call this before accumulating `count` rows of `row_bytes` each; `count` is at most kMaxRows. It
  // returns `count` addresses, valid until the next call, which the loop prefetches between its
  // loads. The loop can prefetch only rows of its own size, so this function prefetches any others
  // itself.
  const RowAddress* Advance(int64_t count, int64_t row_bytes) {
    if (row_bytes == row_bytes_ && count <= std::ssize(rows_)) return Take(count).data();
    RowAddress* next = joined_.data();
    while (count > 0 && HasRows() && row_bytes == row_bytes_) {
      const std::span<const RowAddress> rows = Take(std::min(count, std::ssize(rows_)));
      next = std::copy(rows.begin(), rows.end(), next);
      count -= std::ssize(rows);
    }
    std::fill_n(next, count, reinterpret_cast<RowAddress>(this));  // Anything that is in cache.
    PrefetchNow(count);
    return joined_.data();
  }

 private:
  // In tests/bench/pool_bench.py's workload, rows of one line do best about 64 ahead, and rows of
  // eight lines 8 to 16 ahead. Prefetching into the outer caches only is no faster.
  static constexpr int64_t kLeadBytes = 4096;
  static constexpr int64_t kMinLeadRows = 16;
  // A burst of prefetches stalls the loop, so a longer row gets only this much.
  static constexpr int64_t kMaxBytesOfRow = 1024;

  bool HasRows() {
    for (; rows_.empty() && !tasks_.empty(); tasks_ = tasks_.subspan(1)) {
      const PoolTask& task = tasks_.front();
      const std::span<const int64_t> offsets = task.bags.offsets;
      if (offsets.empty() || task.layout.width == 0) continue;
      rows_ = task.bags.rows.subspan(offsets.front(), offsets.back() - offsets.front());
      row_bytes_ = task.layout.row_bytes();
    }
    return !rows_.empty();
  }

  std::span<const RowAddress> Take(int64_t count) {
    const std::span<const RowAddress> taken = rows_.first(count);
    rows_ = rows_.subspan(count);
    return taken;
  }

  void PrefetchNow(int64_t count) {
    for (; count > 0 && HasRows(); --count) {
      PrefetchRow(Take(1).front(), std::min(row_bytes_, kMaxBytesOfRow));
    }
  }

  std::span<const PoolTask> tasks_;   // Not yet reached.
  std::span<const RowAddress> rows_;  // What is left of the task that was reached last.
  int64_t row_bytes_ = 0;             // Of `rows_`.
  std::array<RowAddress, kMaxRows> joined_;
};

}  // namespace embag::cpu
