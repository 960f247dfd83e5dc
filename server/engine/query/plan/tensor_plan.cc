#include "server/engine/query/plan/tensor_plan.h"

#include <algorithm>
#include <numeric>
#include <vector>

#include "common/base/annotate.h"
#include "common/base/quote.h"
#include "embag/kernels/gather.h"
#include "embag/kernels/gather_nd.h"
#include "embag/kernels/row_reduce.h"
#include "embag/kernels/status_macros.h"
#include "fmt/format.h"
#include "server/engine/query/plan/row_ids.h"

namespace embag {
namespace {

absl::StatusOr<TensorView> CheckIndices(const auto& gather, const TableSchema& table,
                                        const Limits& limits) {
  if (table.keyed) {
    return absl::FailedPreconditionError(
        "it is keyed, so its rows have no numbers; use Lookup with POOLING_NONE");
  }
  const int64_t sent = std::ssize(gather.indices);
  if (!gather.indices_shape) return ViewOf(gather.indices.data(), {sent});
  EMBAG_RETURN_IF_ERROR(limits.CheckIndicesRank(std::ssize(*gather.indices_shape)));
  EMBAG_ASSIGN_OR_RETURN(const int64_t count,
                         Annotate("indices_shape", ElementCount(*gather.indices_shape)));
  if (count != sent) {
    return absl::InvalidArgumentError(
        fmt::format("indices_shape {} holds {} indices, but {} were sent",
                    ShapeToString(*gather.indices_shape), count, sent));
  }
  return ViewOf(gather.indices.data(), *gather.indices_shape);
}

// `output_shape` is GatherShape or GatherNDShape, and `parameter` the axis or batch_dims that it
// takes.
absl::StatusOr<GatherPlan> PlanAnyGather(const auto& call, const TableSchema& table, int64_t rows,
                                         const Limits& limits, auto output_shape,
                                         int64_t parameter) {
  GatherPlan plan{.output = {.dtype = table.tensor.dtype}};
  EMBAG_ASSIGN_OR_RETURN(plan.indices, CheckIndices(call, table, limits));
  EMBAG_ASSIGN_OR_RETURN(plan.output.shape,
                         output_shape(table.WithRows(rows).shape, plan.indices.shape, parameter));
  EMBAG_RETURN_IF_ERROR(limits.CheckReplyBytes({&plan.output, 1}));
  // A gather reads no more than it writes.
  EMBAG_RETURN_IF_ERROR(limits.CheckReadBytes(*ByteCount(plan.output.dtype, plan.output.shape)));
  return plan;
}

// What a ReduceRows call reads: the whole table, or the rows that it picks.
absl::StatusOr<TensorView> ReducedInput(const ReduceRowsCall& call, const TableSchema& table,
                                        int64_t rows) {
  if (!call.rows) return table.WithRows(rows);
  EMBAG_RETURN_IF_ERROR(CheckKindOfIds(RowsOf(*call.rows), table));
  if (table.is_scalar()) return absl::InvalidArgumentError("a scalar has no rows to pick");
  return table.WithRows(static_cast<int64_t>(RowsOf(*call.rows).size()));
}

template <class T>
void WeighMeans(std::span<const RowAddress> means, std::span<const int64_t> counts,
                const MutableTensorView& out) {
  const double all_rows = std::reduce(counts.begin(), counts.end(), 0.0);
  for (int64_t c = 0, columns = *ElementCount(out.shape); c < columns; ++c) {
    double mean = 0;
    for (size_t i = 0; i < means.size(); ++i) {
      mean += static_cast<double>(counts[i]) / all_rows * reinterpret_cast<const T*>(means[i])[c];
    }
    static_cast<T*>(out.data)[c] = static_cast<T>(mean);
  }
}

}  // namespace

absl::Status InTable(const TableSchema& table, const absl::Status& status) {
  return status.ok() ? status : Annotate("table " + Quote(table.name), status);
}

bool IsFirstAxis(int64_t axis, const TableSchema& table) {
  return WrapIndex(axis, std::ssize(table.tensor.shape)) == 0;
}

absl::StatusOr<GatherPlan> PlanGather(const GatherCall& call, const TableSchema& table,
                                      int64_t rows, const Limits& limits) {
  return PlanAnyGather(call, table, rows, limits, GatherShape, call.axis);
}

absl::StatusOr<GatherPlan> PlanGather(const GatherNDCall& call, const TableSchema& table,
                                      int64_t rows, const Limits& limits) {
  return PlanAnyGather(call, table, rows, limits, GatherNDShape, call.batch_dims);
}

absl::StatusOr<int64_t> CheckIndexValues(const GatherCall& call, const Shape& data,
                                         const TensorView& indices) {
  EMBAG_ASSIGN_OR_RETURN(const auto geometry, MakeGatherGeometry(data, indices.shape, call.axis));
  EMBAG_RETURN_IF_ERROR(CheckGatherIndices(geometry, indices));
  return 1;
}

absl::StatusOr<int64_t> CheckIndexValues(const GatherNDCall& call, const Shape& data,
                                         const TensorView& indices) {
  EMBAG_ASSIGN_OR_RETURN(const auto geometry,
                         MakeGatherNDGeometry(data, indices.shape, call.batch_dims));
  EMBAG_RETURN_IF_ERROR(CheckGatherNDIndices(geometry, data, indices));
  return geometry.depth;
}

absl::StatusOr<std::vector<MutableTensorView>> PlanReductions(const ReduceRowsCall& call,
                                                              const TableSchema& table,
                                                              int64_t rows, const Limits& limits) {
  if (call.reductions.empty()) {
    return absl::InvalidArgumentError("reductions is empty; ask for at least one");
  }
  EMBAG_RETURN_IF_ERROR(limits.CheckFeatures(std::ssize(call.reductions), "reductions"));
  EMBAG_ASSIGN_OR_RETURN(const TensorView input, ReducedInput(call, table, rows));
  EMBAG_RETURN_IF_ERROR(limits.CheckReadBytes(StoredBytes(input).value_or(INT64_MAX)));
  EMBAG_ASSIGN_OR_RETURN(const Shape shape, RowReduceShape(input.shape, AxisOf(call)));
  std::vector<MutableTensorView> outputs;
  outputs.reserve(call.reductions.size());
  for (const Reduction reduction : call.reductions) {
    outputs.push_back({nullptr, ReductionType(input.dtype, reduction), shape});
  }
  EMBAG_RETURN_IF_ERROR(limits.CheckReplyBytes(outputs));
  return outputs;
}

absl::Status CombineReductions(Reduction reduction, std::span<const RowAddress> parts,
                               std::span<const int64_t> counts, const MutableTensorView& out,
                               const Context& context) {
  if (reduction == Reduction::kMean) {
    (out.dtype == DataType::kFloat64 ? WeighMeans<double> : WeighMeans<float>)(parts, counts, out);
    return absl::OkStatus();
  }
  TensorView stacked{nullptr, out.dtype, out.shape};
  stacked.shape.insert(stacked.shape.begin(), std::ssize(parts));
  const bool adds = reduction == Reduction::kL1 || reduction == Reduction::kSumSquare;
  const ReduceOutput output{adds ? Reduction::kSum : reduction, out};
  return RowReduce(stacked, parts, 0, {&output, 1}, context);
}

absl::StatusOr<int64_t> MostKeysToSample(const SampleKeysCall& call, const TableSchema& table,
                                         const Limits& limits) {
  if (!table.keyed) return absl::FailedPreconditionError("it has no keys");
  return std::min<int64_t>(call.count, limits.max_reply_bytes / SizeOf(DataType::kInt64));
}

}  // namespace embag
