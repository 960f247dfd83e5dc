// Gather and GatherND on the CPU: turns indices into slice numbers, and picks the loop that moves
// the slices. A cursor only detects that some index is bad. The shared check then finds the first
// bad one.

#include "embag/kernels/gather.h"

#include <vector>

#include "embag/kernels/cpu/copy_slices.h"
#include "embag/kernels/cpu/gather_dense.h"
#include "embag/kernels/cpu/gather_quantised.h"
#include "embag/kernels/cpu/prefetch.h"
#include "embag/kernels/gather_nd.h"
#include "embag/kernels/status_macros.h"

namespace embag {
namespace {

// Among scattered reads, the processor's own prefetcher falls behind on the indices.
constexpr int64_t kIndexBytesAhead = 1024;

// Walks Gather's output from the slice `first`. The indices repeat for each outer position.
template <class Index>
class IndexCursor {
 public:
  IndexCursor(const GatherGeometry& geometry, const Index* indices, int64_t first)
      : begin_(indices),
        end_(indices + geometry.index_count),
        axis_size_(geometry.axis_size),
        next_(indices + first % geometry.index_count),
        base_(first / geometry.index_count * geometry.axis_size) {}

  int64_t Next() {
    if (next_ == end_) [[unlikely]] {
      next_ = begin_;
      base_ += axis_size_;
    }
    cpu::PrefetchToRead(next_, kIndexBytesAhead);
    const int64_t index = WrapIndex(*next_++, axis_size_);
    return IsInside(index, axis_size_) ? base_ + index : kNoSlice;
  }

 private:
  const Index* begin_;
  const Index* end_;
  int64_t axis_size_;
  const Index* next_;
  int64_t base_;
};

// Tuples of any length.
struct Tuples {
  Tuples(const int64_t* sizes, int64_t depth) : sizes(sizes), depth(depth) {}

  int64_t Locate(const auto* tuple) const { return LocateSlice(tuple, sizes, depth); }

  const int64_t* sizes;
  int64_t depth;
};

// Without a loop over the tuple, the processor reaches further ahead and has more cache misses
// under way. That makes single elements of a matrix a tenth faster.
struct Pairs {
  Pairs(const int64_t* sizes, int64_t /*depth*/) : rows(sizes[0]), columns(sizes[1]) {}

  int64_t Locate(const auto* pair) const {
    const int64_t row = WrapIndex(pair[0], rows);
    const int64_t column = WrapIndex(pair[1], columns);
    return IsInside(row, rows) && IsInside(column, columns) ? row * columns + column : kNoSlice;
  }

  int64_t rows;
  int64_t columns;
  static constexpr int64_t depth = 2;
};

// Walks GatherND's output from the slice `first`. Each batch has its own tuples.
template <class Kind, class Index>
class TupleCursor {
 public:
  TupleCursor(const GatherNDGeometry& geometry, const Shape& data, const Index* indices,
              int64_t first)
      : geometry_(geometry),
        kind_(&data[geometry.batch_dims], geometry.depth),
        next_(indices + first * geometry.depth),
        left_in_batch_(geometry.tuples - first % geometry.tuples),
        base_(first / geometry.tuples * geometry.slices) {}

  int64_t Next() {
    if (left_in_batch_-- == 0) [[unlikely]] {
      left_in_batch_ = geometry_.tuples - 1;
      base_ += geometry_.slices;
    }
    cpu::PrefetchToRead(next_, kIndexBytesAhead);
    const int64_t slice = kind_.Locate(next_);
    next_ += kind_.depth;
    return slice == kNoSlice ? kNoSlice : base_ + slice;
  }

 private:
  GatherNDGeometry geometry_;
  Kind kind_;
  const Index* next_;
  int64_t left_in_batch_;
  int64_t base_;
};

template <class Geometry>
cpu::SliceCopy SlicesOf(const Geometry& geometry, int64_t choices, const TensorView& data,
                        const MutableTensorView& out) {
  return {.data = static_cast<const std::byte*>(data.data),
          .out = static_cast<std::byte*>(out.data),
          .slice_bytes = geometry.inner * SizeOf(data.dtype),
          .output_slices = geometry.output_slices(),
          .choices = choices};
}

template <class Kind>
bool CopyByTuples(const GatherNDGeometry& geometry, const TensorView& data,
                  const TensorView& indices, const MutableTensorView& out, const Context& context) {
  return VisitIndices(indices, [&]<class Index>(const Index* values) {
    const auto cursor_at = [&](int64_t first) {
      return TupleCursor<Kind, Index>(geometry, data.shape, values, first);
    };
    return cpu::CopySlices(SlicesOf(geometry, geometry.slices, data, out), cursor_at, context);
  });
}

// A tuple picks a row of the matrix or one of its values, so flattened it is an index for Gather.
absl::Status GatherNDQuantised(const GatherNDGeometry& geometry, const TensorView& data,
                               const TensorView& indices, float* out, const Context& context) {
  EMBAG_RETURN_IF_ERROR(CheckGatherNDIndices(geometry, data.shape, indices));
  std::vector<int64_t> flattened(geometry.output_slices());
  VisitIndices(indices, [&]<class Index>(const Index* values) {
    TupleCursor<Tuples, Index> cursor(geometry, data.shape, values, 0);
    for (int64_t& index : flattened) index = cursor.Next();
  });
  const bool picks_rows = geometry.batch_dims + geometry.depth == 1;
  return cpu::GatherQuantised(data, ViewOf(flattened.data(), {std::ssize(flattened)}),
                              picks_rows ? cpu::Pick::kRow : cpu::Pick::kValue, out, context);
}

}  // namespace

absl::Status Gather(const TensorView& data, const TensorView& indices, int64_t axis,
                    const MutableTensorView& out, const Context& context) {
  EMBAG_ASSIGN_OR_RETURN(const GatherGeometry geometry, CheckGather(data, indices, axis, out));
  if (geometry.output_slices() * geometry.inner == 0) return CheckGatherIndices(geometry, indices);
  if (data.encoding != Encoding::kPlain) {
    const cpu::Pick pick = geometry.axis == 0 ? cpu::Pick::kRow : cpu::Pick::kColumn;
    return cpu::GatherQuantised(data, indices, pick, static_cast<float*>(out.data), context);
  }
  if (cpu::IsDenseGather(geometry, data.dtype)) {
    return cpu::GatherDense(geometry, data, indices, out, context);
  }
  const bool copied = VisitIndices(indices, [&](const auto* values) {
    const auto cursor_at = [&](int64_t first) { return IndexCursor(geometry, values, first); };
    return cpu::CopySlices(SlicesOf(geometry, geometry.axis_size, data, out), cursor_at, context);
  });
  return copied ? absl::OkStatus() : CheckGatherIndices(geometry, indices);
}

absl::Status GatherND(const TensorView& data, const TensorView& indices, int64_t batch_dims,
                      const MutableTensorView& out, const Context& context) {
  EMBAG_ASSIGN_OR_RETURN(const GatherNDGeometry geometry,
                         CheckGatherND(data, indices, batch_dims, out));
  if (geometry.output_slices() * geometry.inner == 0) {
    return CheckGatherNDIndices(geometry, data.shape, indices);
  }
  if (data.encoding != Encoding::kPlain) {
    return GatherNDQuantised(geometry, data, indices, static_cast<float*>(out.data), context);
  }
  const auto copy = geometry.depth == 2 ? CopyByTuples<Pairs> : CopyByTuples<Tuples>;
  const bool copied = copy(geometry, data, indices, out, context);
  return copied ? absl::OkStatus() : CheckGatherNDIndices(geometry, data.shape, indices);
}

}  // namespace embag
