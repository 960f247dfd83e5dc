// Checks the calls that work on one table as a tensor, wherever its rows are. `rows` is the number
// of rows that the call can see: a shard's share, or the keys at one revision.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "absl/status/statusor.h"
#include "embag/kernels/context.h"
#include "server/engine/model/schema.h"
#include "server/engine/query/plan/calls.h"
#include "server/engine/query/plan/limits.h"

namespace embag {

// Says which table `status`, if it is an error, is about.
absl::Status InTable(const TableSchema& table, const absl::Status& status);

// `axis` may count from the last.
bool IsFirstAxis(int64_t axis, const TableSchema& table);

struct GatherPlan {
  TensorView indices;        // Their values are yet to be checked.
  MutableTensorView output;  // No memory yet.
};

absl::StatusOr<GatherPlan> PlanGather(const GatherCall& call, const TableSchema& table,
                                      int64_t rows, const Limits& limits);
absl::StatusOr<GatherPlan> PlanGather(const GatherNDCall& call, const TableSchema& table,
                                      int64_t rows, const Limits& limits);

// Checks that each index lies inside the shape `data`. Returns how many indices a tuple has.
absl::StatusOr<int64_t> CheckIndexValues(const GatherCall& call, const Shape& data,
                                         const TensorView& indices);
absl::StatusOr<int64_t> CheckIndexValues(const GatherNDCall& call, const Shape& data,
                                         const TensorView& indices);

// The type and shape of each output. The rows that it picks are yet to be found.
absl::StatusOr<std::vector<MutableTensorView>> PlanReductions(const ReduceRowsCall& call,
                                                              const TableSchema& table,
                                                              int64_t rows, const Limits& limits);

// Combines the `parts` of a reduction along the first axis. Each part has the shape and type of
// `out`, and covers the number of rows in `counts`, which is not 0.
absl::Status CombineReductions(Reduction reduction, std::span<const RowAddress> parts,
                               std::span<const int64_t> counts, const MutableTensorView& out,
                               const Context& context);

absl::StatusOr<int64_t> MostKeysToSample(const SampleKeysCall& call, const TableSchema& table,
                                         const Limits& limits);

}  // namespace embag
