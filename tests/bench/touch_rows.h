// The limit that memory sets: loops that read a byte of each cache line of some rows, and compute
// and write nothing. Which is fastest depends on the processor and the size of a row.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <span>

#include "embag/kernels/cpu/prefetch.h"
#include "embag/kernels/pool.h"

namespace embag {

enum class TouchForm : uint8_t {
  kNoPrefetch,
  kPrefetchToL1,
  kPrefetchToL2,
  kInHalves,  // Wide rows in two passes, so that more rows are on their way at once.
};

// Reads kReads bytes, a line apart, from `first` on in each of rows [begin, end). The count is a
// constant, since a loop that depends on where a row starts is mispredicted and a third slower.
template <int kReads, int kLocality>
void TouchLines(std::span<const RowAddress> rows, size_t begin, size_t end, int64_t first,
                int64_t last) {
  constexpr size_t kRowsAhead = kReads > 2 ? 16 : 32;
  for (size_t i = begin; i < end; ++i) {
    const RowAddress ahead = rows[std::min(i + kRowsAhead, rows.size() - 1)];
    const volatile std::byte* const row = rows[i];
#pragma GCC unroll 9
    for (int read = 0; read < kReads; ++read) {
      const int64_t at = read + 1 == kReads ? last : first + read * cpu::kCacheLineBytes;
      if constexpr (kLocality != 0) __builtin_prefetch(ahead + at, 0, kLocality);
      [[maybe_unused]] const std::byte touched = row[at];
    }
  }
}

// The rows have at most 512 bytes, and lie in tables that start at a line.
template <int kReads = 1>
void Touch(std::span<const RowAddress> rows, int64_t row_bytes, TouchForm form) {
  constexpr int64_t kLine = cpu::kCacheLineBytes;
  const bool straddles = row_bytes % kLine != 0 && kLine % row_bytes != 0;
  if constexpr (kReads < 9) {
    if (kReads < (row_bytes + kLine - 1) / kLine + (straddles ? 1 : 0)) {
      return Touch<kReads + 1>(rows, row_bytes, form);
    }
  }
  const int64_t last = row_bytes - 1;
  if (form == TouchForm::kNoPrefetch) return TouchLines<kReads, 0>(rows, 0, rows.size(), 0, last);
  if (form == TouchForm::kPrefetchToL2) return TouchLines<kReads, 2>(rows, 0, rows.size(), 0, last);
  if (form == TouchForm::kPrefetchToL1 || kReads % 2 != 0) {
    return TouchLines<kReads, 3>(rows, 0, rows.size(), 0, last);
  }
  constexpr size_t kRowsInPass = 256;
  constexpr int kHalf = (kReads + 1) / 2;
  for (size_t begin = 0; begin < rows.size(); begin += kRowsInPass) {
    const size_t end = std::min(begin + kRowsInPass, rows.size());
    TouchLines<kHalf, 3>(rows, begin, end, 0, (kHalf - 1) * kLine);
    TouchLines<kHalf, 3>(rows, begin, end, std::min(kHalf * kLine, last), last);
  }
}

}  // namespace embag
