// ONNX Gather (opset 13). The form that takes functors is in cpu/gather-inl.h.
#pragma once

#include <cstdint>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "embag/kernels/context.h"
#include "embag/kernels/element/gather.h"
#include "embag/kernels/shape.h"
#include "embag/kernels/views.h"

namespace embag {

// Returns the output's shape: that of `data`, with `axis` replaced by the shape of `indices`. A
// negative axis counts from the end. INVALID_ARGUMENT if `data` has no such axis, or if any of the
// three shapes overflows.
absl::StatusOr<Shape> GatherShape(const Shape& data, const Shape& indices, int64_t axis);

// out[o..., j..., i...] = data[o..., indices[j...], i...]
//
// `indices` are int32 or int64, and a negative index counts from the end. `out` must have the shape
// that GatherShape returns and the type `data.dtype`, and must not overlap an input. Quantised data
// is decoded. All other data is copied bit for bit.
//
// An index outside [-size, size - 1] is OUT_OF_RANGE, even if `out` is empty. The message gives the
// flat position of the first such index, and the elements of `out` are unspecified. Any other error
// is INVALID_ARGUMENT. Thread-safe; keeps no reference to its arguments.
absl::Status Gather(const TensorView& data, const TensorView& indices, int64_t axis,
                    const MutableTensorView& out, const Context& context = {});

// The rest of this file is for those who write a back end or a fused Gather.

// Fails as GatherShape does.
absl::StatusOr<GatherGeometry> MakeGatherGeometry(const Shape& data, const Shape& indices,
                                                  int64_t axis);

// Checks the types and shapes of a Gather call. It reads no element.
absl::StatusOr<GatherGeometry> CheckGather(const TensorView& data, const TensorView& indices,
                                           int64_t axis, const MutableTensorView& out);

// Checks the values of `indices`. Call CheckGather first.
absl::Status CheckGatherIndices(const GatherGeometry& geometry, const TensorView& indices);

// OUT_OF_RANGE if `bad` was found, and OK if not.
absl::Status BadIndexStatus(FirstBadIndex bad, int64_t axis, int64_t axis_size);

}  // namespace embag
