#include "embag/kernels/pool.h"

#include "embag/kernels/cpu/accumulate.h"
#include "embag/kernels/cpu/built_in_loops.h"
#include "embag/kernels/element/combine.h"

namespace embag {
namespace {

cpu::AccumulatePlan PlanFor(const PoolTask& task) {
  const bool weighted = task.bags.weights != nullptr;
  const DataType accumulator = PoolAccumulator(task.layout);
  cpu::AccumulatePlan plan{
      .accumulate = cpu::FloatLoop(task.layout, task.pooling, weighted),
      .accumulate_default_row = cpu::FloatLoop({.dtype = accumulator}, task.pooling, weighted)};
  if (task.pooling == Pooling::kSum && !weighted && !task.normalize &&
      task.out.dtype == task.layout.dtype) {
    plan.accumulate_to_output = cpu::RoundedSum(task.layout.dtype);
  }
  const float init = combine::InitOf(task.pooling);
  accumulator == DataType::kFloat64 ? plan.SetInit(double{init}) : plan.SetInit(init);
  return plan;
}

}  // namespace

void Pool(std::span<const PoolTask> tasks, const Context& context) {
  cpu::AccumulateBags(tasks, PlanFor, context);
}

void PoolStreamed(const PoolTask& task, GetRows get_rows, const Context& context) {
  cpu::AccumulateStreamed(task, get_rows, PlanFor, context);
}

}  // namespace embag
