// A RowReduce call that has been checked: what every back end starts from.
#pragma once

#include <cstdint>
#include <optional>
#include <span>

#include "absl/status/statusor.h"
#include "embag/kernels/element/reduce_policy.h"
#include "embag/kernels/row_reduce.h"

namespace embag::reduce {

// The values to reduce, in row-major order, as rows. A plain tensor taken whole is one long row.
struct Rows {
  RowAddress operator[](int64_t row) const {
    return picked.empty() ? table.data + row * table.layout.row_bytes() : picked[row];
  }

  bool is_one_block() const { return picked.empty() && streamed == nullptr; }

  TableView table;
  std::span<const RowAddress> picked;  // If not empty, these replace the rows of `table`.
  const GetRows* streamed = nullptr;   // If set, the rows come from here. Only on the CPU.
};

struct Call {
  Rows rows;
  Geometry geometry;
  std::span<const ReduceOutput> outputs;
};

// Fails as RowReduceShape does.
absl::StatusOr<Geometry> GeometryOf(const Shape& data, int64_t axis);

// Fails as RowReduce does. Without `picked`, the call is on the whole of `data`.
absl::StatusOr<Call> CheckCall(const TensorView& data,
                               std::optional<std::span<const RowAddress>> picked, int64_t axis,
                               std::span<const ReduceOutput> outputs);

}  // namespace embag::reduce
