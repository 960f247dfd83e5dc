// The part of Pool and GatherReduce that is the same for every format, reduction and instruction
// set: the walk over tasks and bags. The arithmetic comes in as functions, from accumulate-inl.h
// and finish.h.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <span>

#include "absl/functional/function_ref.h"
#include "embag/kernels/context.h"
#include "embag/kernels/pool.h"

namespace embag::cpu {

// Some consecutive bags, or a run of one bag's rows. Each is accumulated into `width` accumulators.
struct AccumulateStep {
  const RowAddress* rows = nullptr;   // Bag after bag. None is null.
  const RowAddress* ahead = nullptr;  // For each of `rows`, a row to prefetch, or null.
  const float* weights = nullptr;     // For each of `rows`, under a weighted reduction.
  std::span<const int64_t> offsets;   // Of one bag or more, with `rows` starting at the first.
  int64_t width = 0;
  const void* reduce = nullptr;  // The functor, if it has state.
  const void* init = nullptr;    // One accumulator to start from; null continues from `to`.
  std::byte* to = nullptr;       // The first bag's accumulators.
  int64_t to_stride_bytes = 0;
};

using AccumulateFunction = void (*)(const AccumulateStep& step);

// How one task's bags are accumulated.
struct AccumulatePlan {
  template <class Accumulator>
  void SetInit(Accumulator value) {
    accumulator = DataTypeOf<Accumulator>();
    std::memcpy(init, &value, sizeof value);
  }

  AccumulateFunction accumulate = nullptr;
  AccumulateFunction accumulate_default_row = nullptr;  // Needed if the task has a null address.
  // Optional. Like `accumulate`, but it stores finished results of the output's type. It is given
  // only whole bags.
  AccumulateFunction accumulate_to_output = nullptr;
  const void* reduce = nullptr;
  DataType accumulator = DataType::kFloat32;
  alignas(8) std::byte init[8] = {};  // A value of type `accumulator`.
};

// The plan may depend on a task's settings and on whether it has weights, but not on its data.
using PlanFunction = absl::FunctionRef<AccumulatePlan(const PoolTask&)>;

// Accumulates each bag, divides and normalises it as its task says, and stores it. Under kSum the
// accumulators are stored unchanged. So only then may the accumulators and the output be integers,
// and an empty bag gives `init`.
void AccumulateBags(std::span<const PoolTask> tasks, PlanFunction plan_for, const Context& context);
// The same for one task, whose rows come as for PoolStreamed.
void AccumulateStreamed(const PoolTask& task, GetRows get_rows, PlanFunction plan_for,
                        const Context& context);

}  // namespace embag::cpu
