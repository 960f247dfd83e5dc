// The checks that every back end of GatherReduce makes, so that all give the same errors.
#pragma once

#include <cstdint>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "embag/kernels/gather_reduce.h"
#include "embag/kernels/pooling.h"

namespace embag {

// Checks everything except the values of the ids.
absl::Status CheckGatherReduce(const TableView& table, const IdBags& bags,
                               const MutableTensorView& out);

// OUT_OF_RANGE for the first id outside [0, rows). `ids` has passed CheckGatherReduce.
absl::Status CheckIds(const TensorView& ids, int64_t rows);

struct CheckedReduction {
  template <class Accumulator>
  Accumulator InitAs() const {
    return std::visit([](auto value) { return static_cast<Accumulator>(value); }, init);
  }

  Pooling pooling;  // The pooling that combines rows as the reduction does.
  Scalar init;
};

absl::StatusOr<CheckedReduction> CheckReduction(const BagReduction& how, DataType output);

// Where `bag` starts among the ids; the number of ids if `bag` is one past the last.
inline int64_t BagStart(const IdBags& bags, int64_t bag) {
  return bags.offsets.empty() ? bag * bags.ids.shape[1] : bags.offsets[bag];
}

}  // namespace embag
