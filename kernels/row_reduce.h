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
  // Must have the type ReductionType(data.dtype, reduction) and the shape
  // RowReduceShape(data.shape, axis). It must not overlap the data or another output.
  MutableTensorView out;
};

// Returns an output's shape: `data` without `axis`. A negative axis counts from the end.
// INVALID_ARGUMENT if there is no such axis, or if the shape has a negative dimension or overflows.
absl::StatusOr<Shape> RowReduceShape(const Shape& data, int64_t axis);

// Reduces `data`, of any type or encoding, along `axis` into each of `outputs`, reading it once.
// Integers wrap, and NaN propagates. Floats are added in blocks, so long sums stay accurate. The
// order depends on the shape and the instruction set, but not on threads or on the other outputs.
//
// INVALID_ARGUMENT, with nothing written, for a bad shape, axis, reduction or output. Thread-safe.
absl::Status RowReduce(const TensorView& data, int64_t axis, std::span<const ReduceOutput> outputs,
                       const Context& context = {});

// Reduces only some rows of `data`. The result is the same as if `rows` were first copied into a
// tensor of shape [rows.size(), data.shape[1], ...], but no copy is made.
absl::Status RowReduce(const TensorView& data, std::span<const RowAddress> rows, int64_t axis,
                       std::span<const ReduceOutput> outputs, const Context& context = {});

// Like RowReduce, for rows that are not all in memory. It gives the same bits, and runs only on the
// calling thread. It gets the rows of `data` from `get_rows`, one at a time and in order. A
// reduction along the first axis makes one pass over the rows for each 4 KiB of results.
absl::Status RowReduceStreamed(const TensorView& data, GetRows get_rows, int64_t axis,
                               std::span<const ReduceOutput> outputs, const Context& context = {});

// One reduction of the whole of `data`.
absl::Status RowReduce(const TensorView& data, int64_t axis, Reduction reduction,
                       const MutableTensorView& out, const Context& context = {});

}  // namespace embag
