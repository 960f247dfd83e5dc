// From a bag's accumulators to its row of the output: the vector form of element/pool_result.h.
#pragma once

#include <cstddef>
#include <cstdint>

#include "embag/kernels/data_type.h"
#include "embag/kernels/pool.h"

namespace embag::cpu {

inline std::byte* ResultOf(const PoolTask& task, int64_t bag) {
  return task.out.data + bag * task.out.stride_bytes;
}

// `accumulators` has a row for each of the task's bags [begin, end). This divides and normalises
// those rows in place. If they are not already in the task's output, they must be contiguous, and
// it converts them into the output.
using FinishFunction = void (*)(const PoolTask& task, int64_t begin, int64_t end,
                                std::byte* accumulators, int64_t stride_bytes);

// Null if the accumulators are the result already. Integers are only narrowed, and wrap.
FinishFunction FinishFor(const PoolTask& task, DataType accumulator);

}  // namespace embag::cpu
