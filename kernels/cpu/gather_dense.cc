#include "embag/kernels/cpu/gather_dense.h"

#include <algorithm>
#include <bit>
#include <cstddef>
#include <cstring>
#include <span>
#include <vector>

#include "embag/kernels/cpu/prefetch.h"
#include "embag/kernels/gather.h"
#include "embag/kernels/status_macros.h"

namespace embag::cpu {
namespace {

// A row and the next one must fit in the second-level cache together.
constexpr int64_t kMaxRowBytes = 256 << 10;
// With fewer rows, the separate pass over the indices costs more than it saves.
constexpr int64_t kMinRows = 16;
constexpr int64_t kMaxSliceBytes = 16;
constexpr int64_t kMinBytesAhead = 2048;
// The picks between two rounds of prefetching.
constexpr int64_t kGroup = 8;

template <int64_t kBytes>
void PickFromRows(const std::byte* row, int64_t rows, int64_t row_bytes,
                  std::span<const uint32_t> offsets, std::byte* out) {
  const int64_t count = std::ssize(offsets);
  const int64_t groups = (count + kGroup - 1) / kGroup;
  const int64_t bytes_per_group = (row_bytes + groups - 1) / groups;
  const int64_t bytes_ahead = std::max(row_bytes, kMinBytesAhead);
  for (; rows > 0; --rows, row += row_bytes, out += count * kBytes) {
    int64_t prefetched = 0;
    for (int64_t i = 0, due = bytes_per_group; i < count; i += kGroup, due += bytes_per_group) {
      for (; prefetched < due; prefetched += kCacheLineBytes) {
        PrefetchToRead(row, bytes_ahead + prefetched);
      }
      PrefetchToWrite(out, i * kBytes + kMinBytesAhead);
      const auto pick = [&](int64_t j) { std::memcpy(out + j * kBytes, row + offsets[j], kBytes); };
      if (i + kGroup <= count) {
#pragma GCC unroll 8
        for (int64_t j = 0; j < kGroup; ++j) pick(i + j);
      } else {
        for (int64_t j = i; j < count; ++j) pick(j);
      }
    }
  }
}

}  // namespace

bool IsDenseGather(const GatherGeometry& geometry, DataType dtype) {
  const int64_t slice_bytes = geometry.inner * SizeOf(dtype);
  const int64_t row_bytes = geometry.axis_size * slice_bytes;
  return slice_bytes <= kMaxSliceBytes && std::has_single_bit<uint64_t>(slice_bytes) &&
         geometry.outer >= kMinRows && row_bytes <= kMaxRowBytes &&
         geometry.index_count >= row_bytes / kCacheLineBytes;
}

absl::Status GatherDense(const GatherGeometry& geometry, const TensorView& data,
                         const TensorView& indices, const MutableTensorView& out,
                         const Context& context) {
  EMBAG_RETURN_IF_ERROR(CheckGatherIndices(geometry, indices));
  const int64_t slice_bytes = geometry.inner * SizeOf(data.dtype);
  std::vector<uint32_t> offsets(geometry.index_count);
  VisitIndices(indices, [&](const auto* index) {
    for (uint32_t& offset : offsets) offset = WrapIndex(*index++, geometry.axis_size) * slice_bytes;
  });

  constexpr decltype(&PickFromRows<1>) kByLogOfSize[] = {
      PickFromRows<1>, PickFromRows<2>, PickFromRows<4>, PickFromRows<8>, PickFromRows<16>};
  const auto pick_from_rows = kByLogOfSize[std::countr_zero<uint64_t>(slice_bytes)];
  const int64_t row_bytes = geometry.axis_size * slice_bytes;
  const int64_t out_row_bytes = geometry.index_count * slice_bytes;
  ForEachRange(context, geometry.outer,
               SaturatingMultiply(geometry.outer, row_bytes + out_row_bytes),
               [&](int64_t begin, int64_t end) {
                 pick_from_rows(static_cast<const std::byte*>(data.data) + begin * row_bytes,
                                end - begin, row_bytes, offsets,
                                static_cast<std::byte*>(out.data) + begin * out_row_bytes);
               });
  return absl::OkStatus();
}

}  // namespace embag::cpu
