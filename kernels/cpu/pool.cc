#include "embag/kernels/pool.h"

#include "embag/kernels/cpu/built_in_folds.h"
#include "embag/kernels/cpu/fold.h"
#include "embag/kernels/element/combine.h"

namespace embag {
namespace {

cpu::FoldPlan PlanFor(const PoolTask& task) {
  const bool weighted = task.bags.weights != nullptr;
  const DataType accumulator = PoolAccumulator(task.layout);
  cpu::FoldPlan plan{
      .fold = cpu::FloatFold(task.layout, task.pooling, weighted),
      .fold_default_row = cpu::FloatFold({.dtype = accumulator}, task.pooling, weighted)};
  if (task.pooling == Pooling::kSum && !weighted && !task.normalize &&
      task.out.dtype == task.layout.dtype) {
    plan.fold_to_output = cpu::RoundedSum(task.layout.dtype);
  }
  const float init = combine::InitOf(task.pooling);
  accumulator == DataType::kFloat64 ? plan.SetInit(double{init}) : plan.SetInit(init);
  return plan;
}

}  // namespace

void Pool(std::span<const PoolTask> tasks, const Context& context) {
  cpu::FoldBags(tasks, PlanFor, context);
}

}  // namespace embag
