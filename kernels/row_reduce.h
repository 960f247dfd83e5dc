// Reductions along one axis of a tensor. For reductions of your own, or values that you compute,
// see cpu/row_reduce-inl.h.
#pragma once

#include <cstdint>
#include <span>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "embag/kernels/context.h"
#include "embag/kernels/reduction.h"
#include "embag/kernels/views.h"

namespace embag {

struct ReduceOutput {
  Reduction reduction;
  // Of ReductionType(data.dtype, reduction) and RowReduceShape(data.shape, axis). It overlaps
  // neither the data nor another output.
  MutableTensorView out;
};

// `data` without `axis`, which counts from the last if negative. INVALID_ARGUMENT if there is no
// such axis, or if the shape has a negative dimension or overflows.
absl::StatusOr<Shape> RowReduceShape(const Shape& data, int64_t axis);

// Reduces `data`, of any type or encoding, along `axis` into each of `outputs`, reading it once.
// Integers wrap, and NaN propagates. Floats are added in blocks, so long sums stay accurate. The
// order depends on the shape and the instruction set, but not on threads or on the other outputs.
//
// INVALID_ARGUMENT, with nothing written, for a bad shape, axis, reduction or output. Thread-safe.
absl::Status RowReduce(const TensorView& data, int64_t axis, std::span<const ReduceOutput> outputs,
                       const Context& context = {});

// As above for the tensor [rows.size(), data.shape[1]...] that these rows of `data` would make,
// without making it.
absl::Status RowReduce(const TensorView& data, std::span<const RowAddress> rows, int64_t axis,
                       std::span<const ReduceOutput> outputs, const Context& context = {});

// As RowReduce, with the same bits, on the calling thread alone. The rows of `data` come from
// `get_rows`, one at a time and in order. Along the first axis there is a pass for each 4 KiB of a
// row's results.
absl::Status RowReduceStreamed(const TensorView& data, GetRows get_rows, int64_t axis,
                               std::span<const ReduceOutput> outputs, const Context& context = {});

// One reduction of the whole of `data`.
absl::Status RowReduce(const TensorView& data, int64_t axis, Reduction reduction,
                       const MutableTensorView& out, const Context& context = {});

}  // namespace embag
