#include "embag/kernels/row_reduce.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "embag/kernels/cpu/row_reduce.h"
#include "embag/kernels/row_reduce_call.h"
#include "embag/kernels/status_macros.h"

namespace embag {
namespace {

// The next two functions take a shape and an axis that have passed CheckAxis.

reduce::Geometry GeometryAround(std::span<const int64_t> data, int64_t axis) {
  return {.outer = *ElementCount(data.first(axis)),
          .length = data[axis],
          .inner = *ElementCount(data.subspan(axis + 1))};
}

Shape WithoutAxis(Shape data, int64_t axis) {
  data.erase(data.begin() + axis);
  return data;
}

absl::Status CheckReduceOutput(const ReduceOutput& output, DataType input, const Shape& shape) {
  if (std::ranges::count(kAllReductions, output.reduction) == 0) {
    return absl::InvalidArgumentError(absl::StrCat("reduction ", static_cast<int>(output.reduction),
                                                   " is unknown; they are numbered 1 to ",
                                                   std::size(kAllReductions)));
  }
  absl::Status status = CheckOutput(output.out, ReductionType(input, output.reduction), shape);
  if (status.ok()) return status;
  return absl::InvalidArgumentError(absl::StrCat(Name(output.reduction), ": ", status.message()));
}

absl::Status Run(const absl::StatusOr<reduce::Call>& call, const Context& context) {
  if (call.ok()) reduce::RunOnCpu(*call, context);
  return call.status();
}

}  // namespace

namespace reduce {

absl::StatusOr<Geometry> GeometryOf(const Shape& data, int64_t axis) {
  EMBAG_ASSIGN_OR_RETURN(axis, CheckAxis(data, axis));
  return GeometryAround(data, axis);
}

absl::StatusOr<Call> CheckCall(const TensorView& data,
                               std::optional<std::span<const RowAddress>> picked, int64_t axis,
                               std::span<const ReduceOutput> outputs) {
  EMBAG_ASSIGN_OR_RETURN(axis, CheckAxis(data.shape, axis));
  Call call{.outputs = outputs};
  EMBAG_ASSIGN_OR_RETURN(call.rows.table, AsTable(data));
  Shape shape = data.shape;
  if (picked) {
    call.rows.picked = *picked;
    shape[0] = std::ssize(*picked);
    EMBAG_RETURN_IF_ERROR(ByteCount(data.dtype, shape).status());
  } else if (data.encoding == Encoding::kPlain) {
    call.rows.table.layout.width *= call.rows.table.rows;
    call.rows.table.rows = 1;
  }
  call.geometry = GeometryAround(shape, axis);
  const Shape out_shape = WithoutAxis(shape, axis);
  for (const ReduceOutput& output : outputs) {
    EMBAG_RETURN_IF_ERROR(CheckReduceOutput(output, data.dtype, out_shape));
  }
  return call;
}

}  // namespace reduce

absl::StatusOr<Shape> RowReduceShape(const Shape& data, int64_t axis) {
  EMBAG_ASSIGN_OR_RETURN(axis, CheckAxis(data, axis));
  return WithoutAxis(data, axis);
}

absl::Status RowReduce(const TensorView& data, int64_t axis, std::span<const ReduceOutput> outputs,
                       const Context& context) {
  return Run(reduce::CheckCall(data, std::nullopt, axis, outputs), context);
}

absl::Status RowReduce(const TensorView& data, std::span<const RowAddress> rows, int64_t axis,
                       std::span<const ReduceOutput> outputs, const Context& context) {
  return Run(reduce::CheckCall(data, rows, axis, outputs), context);
}

absl::Status RowReduceStreamed(const TensorView& data, GetRows get_rows, int64_t axis,
                               std::span<const ReduceOutput> outputs, const Context& context) {
  EMBAG_ASSIGN_OR_RETURN(reduce::Call call, reduce::CheckCall(data, std::nullopt, axis, outputs));
  call.rows = {.table = *AsTable(data), .streamed = &get_rows};
  return Run(call, {.is_abandoned = context.is_abandoned});
}

absl::Status RowReduce(const TensorView& data, int64_t axis, Reduction reduction,
                       const MutableTensorView& out, const Context& context) {
  const ReduceOutput outputs[] = {{reduction, out}};
  return RowReduce(data, axis, outputs, context);
}

}  // namespace embag
