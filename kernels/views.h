// What the kernels read and write. A view does not own its elements. The elements are contiguous,
// in row-major order, and aligned for their type.
#pragma once

#include <cstdint>
#include <utility>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "embag/kernels/data_type.h"
#include "embag/kernels/row_layout.h"
#include "embag/kernels/shape.h"

namespace embag {

// An input. Under a row-wise encoding it is a matrix of packed rows, and `dtype` (kFloat32) and
// `shape` describe the decoded values.
struct TensorView {
  const void* data = nullptr;
  DataType dtype = DataType::kFloat32;
  Shape shape;
  Encoding encoding = Encoding::kPlain;
};

struct MutableTensorView {
  void* data = nullptr;
  DataType dtype = DataType::kFloat32;
  Shape shape;
};

template <class T>
TensorView ViewOf(const T* data, Shape shape) {
  return {data, DataTypeOf<T>(), std::move(shape)};
}

template <class T>
MutableTensorView MutableViewOf(T* data, Shape shape) {
  return {data, DataTypeOf<T>(), std::move(shape)};
}

// A tensor seen as rows along its first axis.
struct TableView {
  RowAddress data = nullptr;
  int64_t rows = 0;
  RowLayout layout;
};

// Supplies rows that are not all in memory at once. It returns the addresses of rows [first, first
// + count), which must stay readable until it is called again.
using GetRows = absl::FunctionRef<const RowAddress*(int64_t first, int64_t count)>;

// The size of `tensor` in memory, in bytes. INVALID_ARGUMENT if its shape has a negative dimension
// or overflows, or if it is quantised but not a float32 matrix.
absl::StatusOr<int64_t> StoredBytes(const TensorView& tensor);

// `tensor` as a table. The first axis gives the rows, and the other axes are flattened into the
// width, so a vector has width 1. INVALID_ARGUMENT for a scalar, or if StoredBytes fails.
absl::StatusOr<TableView> AsTable(const TensorView& tensor);

// INVALID_ARGUMENT unless `out` has this type and shape.
absl::Status CheckOutput(const MutableTensorView& out, DataType dtype, const Shape& shape);

// Returns the number of indices. INVALID_ARGUMENT unless they are int32 or int64 with a valid
// shape.
absl::StatusOr<int64_t> CountIndices(const TensorView& indices);

// Returns `visit(values)`, where `values` is an int32_t or int64_t pointer to the elements of
// `indices`. `indices` must have passed CountIndices.
template <class Visitor>
decltype(auto) VisitIndices(const TensorView& indices, Visitor&& visit) {
  if (indices.dtype == DataType::kInt32) return visit(static_cast<const int32_t*>(indices.data));
  return visit(static_cast<const int64_t*>(indices.data));
}

// One element of the flattened `indices`. A loop that must be fast uses VisitIndices.
inline int64_t IndexAt(const TensorView& indices, int64_t position) {
  return VisitIndices(indices, [&](const auto* values) -> int64_t { return values[position]; });
}

}  // namespace embag
