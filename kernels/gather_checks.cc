// The shapes, geometry and checks of Gather and GatherND, which hold on every back end.

#include <algorithm>
#include <functional>
#include <numeric>
#include <span>
#include <utility>

#include "absl/strings/str_cat.h"
#include "embag/kernels/gather.h"
#include "embag/kernels/gather_nd.h"
#include "embag/kernels/status_macros.h"

namespace embag {
namespace {

using Dimensions = std::span<const int64_t>;

// `dimensions` is part of a shape that has passed ElementCount, so this cannot overflow.
int64_t Product(Dimensions dimensions) {
  return std::accumulate(dimensions.begin(), dimensions.end(), int64_t{1}, std::multiplies<>());
}

absl::StatusOr<Shape> Join(std::initializer_list<Dimensions> parts) {
  Shape shape;
  for (const Dimensions part : parts) shape.insert(shape.end(), part.begin(), part.end());
  EMBAG_RETURN_IF_ERROR(ElementCount(shape).status());
  return shape;
}

absl::Status CheckViews(const TensorView& data, const TensorView& indices,
                        const MutableTensorView& out, const Shape& out_shape) {
  EMBAG_RETURN_IF_ERROR(StoredBytes(data).status());
  EMBAG_RETURN_IF_ERROR(CountIndices(indices).status());
  return CheckOutput(out, data.dtype, out_shape);
}

// `indices` is a list of tuples over axes of these `sizes`, the first of which is `first_axis`.
absl::Status CheckTuples(const TensorView& indices, int64_t first_axis, Dimensions sizes) {
  const int64_t count = Product(indices.shape);
  return VisitIndices(indices, [&](const auto* values) {
    for (int64_t position = 0; position < count;) {
      for (int64_t i = 0; i < std::ssize(sizes); ++i, ++position) {
        if (!IsInside(WrapIndex(values[position], sizes[i]), sizes[i])) {
          return BadIndexStatus({position, values[position]}, first_axis + i, sizes[i]);
        }
      }
    }
    return absl::OkStatus();
  });
}

absl::Status CheckBatches(Dimensions data, Dimensions indices, int64_t batch_dims) {
  const int64_t lower_rank = std::min(std::ssize(data), std::ssize(indices));
  if (lower_rank == 0) {
    return absl::InvalidArgumentError(absl::StrCat("GatherND takes no scalars, but data has shape ",
                                                   ShapeToString(data), " and indices have shape ",
                                                   ShapeToString(indices)));
  }
  if (batch_dims < 0 || batch_dims >= lower_rank) {
    return absl::InvalidArgumentError(
        absl::StrCat("batch_dims is ", batch_dims, ", but must be from 0 to ", lower_rank - 1,
                     " for data of rank ", data.size(), " and indices of rank ", indices.size()));
  }
  for (int64_t i = 0; i < batch_dims; ++i) {
    if (data[i] != indices[i]) {
      return absl::InvalidArgumentError(absl::StrCat("batch dimension ", i, " is ", data[i],
                                                     " in data but ", indices[i],
                                                     " in indices; they must be equal"));
    }
  }
  return absl::OkStatus();
}

// The shapes must have passed GatherNDShape.
GatherNDGeometry TupleGeometry(Dimensions data, Dimensions indices, int64_t batch_dims) {
  const int64_t depth = indices.back();
  return {.batch_dims = batch_dims,
          .batches = Product(data.first(batch_dims)),
          .slices = Product(data.subspan(batch_dims, depth)),
          .tuples = Product(indices.first(indices.size() - 1).subspan(batch_dims)),
          .depth = depth,
          .inner = Product(data.subspan(batch_dims + depth))};
}

struct CheckedGather {
  Shape shape;  // Of the output.
  GatherGeometry geometry;
};

absl::StatusOr<CheckedGather> CheckGatherShapes(const Shape& data, const Shape& indices,
                                                int64_t axis) {
  EMBAG_ASSIGN_OR_RETURN(axis, CheckAxis(data, axis));
  EMBAG_ASSIGN_OR_RETURN(const int64_t index_count, ElementCount(indices));
  const Dimensions before = Dimensions(data).first(axis);
  const Dimensions after = Dimensions(data).subspan(axis + 1);
  EMBAG_ASSIGN_OR_RETURN(Shape shape, Join({before, indices, after}));
  return CheckedGather{std::move(shape),
                       {.axis = axis,
                        .outer = Product(before),
                        .axis_size = data[axis],
                        .index_count = index_count,
                        .inner = Product(after)}};
}

}  // namespace

absl::StatusOr<Shape> GatherShape(const Shape& data, const Shape& indices, int64_t axis) {
  EMBAG_ASSIGN_OR_RETURN(CheckedGather checked, CheckGatherShapes(data, indices, axis));
  return std::move(checked.shape);
}

absl::StatusOr<GatherGeometry> MakeGatherGeometry(const Shape& data, const Shape& indices,
                                                  int64_t axis) {
  EMBAG_ASSIGN_OR_RETURN(const CheckedGather checked, CheckGatherShapes(data, indices, axis));
  return checked.geometry;
}

absl::StatusOr<GatherGeometry> CheckGather(const TensorView& data, const TensorView& indices,
                                           int64_t axis, const MutableTensorView& out) {
  EMBAG_ASSIGN_OR_RETURN(const CheckedGather checked,
                         CheckGatherShapes(data.shape, indices.shape, axis));
  EMBAG_RETURN_IF_ERROR(CheckViews(data, indices, out, checked.shape));
  return checked.geometry;
}

absl::Status CheckGatherIndices(const GatherGeometry& geometry, const TensorView& indices) {
  return CheckTuples(indices, geometry.axis, {&geometry.axis_size, 1});
}

absl::Status BadIndexStatus(FirstBadIndex bad, int64_t axis, int64_t axis_size) {
  if (!bad.found()) return absl::OkStatus();
  return absl::OutOfRangeError(absl::StrCat("indices[", bad.position, "] is ", bad.value,
                                            ", but axis ", axis, " has size ", axis_size));
}

absl::StatusOr<Shape> GatherNDShape(const Shape& data, const Shape& indices, int64_t batch_dims) {
  EMBAG_RETURN_IF_ERROR(ElementCount(data).status());
  EMBAG_RETURN_IF_ERROR(ElementCount(indices).status());
  EMBAG_RETURN_IF_ERROR(CheckBatches(data, indices, batch_dims));
  const int64_t depth = indices.back();
  const int64_t most = std::ssize(data) - batch_dims;
  if (depth < 1 || depth > most) {
    return absl::InvalidArgumentError(
        absl::StrCat("the last dimension of indices is ", depth, ", but must be from 1 to ", most,
                     " for data of rank ", data.size(), " and batch_dims ", batch_dims));
  }
  return Join({Dimensions(indices).first(indices.size() - 1),
               Dimensions(data).subspan(batch_dims + depth)});
}

absl::StatusOr<GatherNDGeometry> MakeGatherNDGeometry(const Shape& data, const Shape& indices,
                                                      int64_t batch_dims) {
  EMBAG_RETURN_IF_ERROR(GatherNDShape(data, indices, batch_dims).status());
  return TupleGeometry(data, indices, batch_dims);
}

absl::StatusOr<GatherNDGeometry> CheckGatherND(const TensorView& data, const TensorView& indices,
                                               int64_t batch_dims, const MutableTensorView& out) {
  EMBAG_ASSIGN_OR_RETURN(const Shape shape, GatherNDShape(data.shape, indices.shape, batch_dims));
  EMBAG_RETURN_IF_ERROR(CheckViews(data, indices, out, shape));
  return TupleGeometry(data.shape, indices.shape, batch_dims);
}

absl::Status CheckGatherNDIndices(const GatherNDGeometry& geometry, const Shape& data,
                                  const TensorView& indices) {
  return CheckTuples(indices, geometry.batch_dims,
                     Dimensions(data).subspan(geometry.batch_dims, geometry.depth));
}

}  // namespace embag
