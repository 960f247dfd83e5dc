// The last steps of a lookup, wherever its rows come from.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "embag/kernels/pool.h"
#include "server/engine/query/plan/lookup_plan.h"

namespace embag {

// Points each feature's task at its place in the plan's outputs, which have memory, and then has
// `pool` run the tasks.
absl::Status PoolIntoOutputs(const LookupCall& call, const LookupPlan& plan,
                             std::span<PoolTask> tasks, absl::FunctionRef<absl::Status()> pool);

// Ends a lookup whose `tasks` have run. Do not call it for a shard's part of a lookup. OUT_OF_RANGE
// if a table's integers were rounded. Otherwise it pads the sequences, and adds the lookup and each
// feature's `missing` to the tables' counters.
absl::Status FinishLookup(const LookupPlan& plan, std::span<const PoolTask> tasks,
                          std::span<const uint32_t> missing);

// As in LookupResponse.
std::vector<std::optional<api::Tensor>> SequenceLengths(const LookupPlan& plan);

}  // namespace embag
