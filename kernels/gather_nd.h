// ONNX GatherND (opset 13).
#pragma once

#include <cstdint>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "embag/kernels/context.h"
#include "embag/kernels/element/gather.h"
#include "embag/kernels/shape.h"
#include "embag/kernels/views.h"

namespace embag {

// Returns the output's shape: that of `indices` without its last axis, followed by the axes of
// `data` that are neither batch dimensions nor indexed. INVALID_ARGUMENT unless all of these hold:
//   - `batch_dims` is at least 0, and less than the ranks of both tensors.
//   - The first `batch_dims` dimensions of both tensors are equal.
//   - The last dimension of `indices` is from 1 to the rank of `data` minus `batch_dims`.
//   - None of the three shapes overflows.
absl::StatusOr<Shape> GatherNDShape(const Shape& data, const Shape& indices, int64_t batch_dims);

// out[b..., t..., i...] = data[b..., indices[b..., t..., 0], indices[b..., t..., 1], ..., i...]
//
// `out` must have the shape that GatherNDShape returns. The rules for types, negative indices,
// errors and threads are those of Gather.
absl::Status GatherND(const TensorView& data, const TensorView& indices, int64_t batch_dims,
                      const MutableTensorView& out, const Context& context = {});

// The rest of this file is for those who write a back end.

// Fails as GatherNDShape does.
absl::StatusOr<GatherNDGeometry> MakeGatherNDGeometry(const Shape& data, const Shape& indices,
                                                      int64_t batch_dims);

// Checks the types and shapes of a GatherND call. It reads no element.
absl::StatusOr<GatherNDGeometry> CheckGatherND(const TensorView& data, const TensorView& indices,
                                               int64_t batch_dims, const MutableTensorView& out);

// Checks the values of `indices`. Call CheckGatherND first.
absl::Status CheckGatherNDIndices(const GatherNDGeometry& geometry, const Shape& data,
                                  const TensorView& indices);

}  // namespace embag
