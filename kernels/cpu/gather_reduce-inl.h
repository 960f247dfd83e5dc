// GatherReduce with the caller's own reduction. Compiled once for each instruction set: include it
// after hwy/foreach_target.h, or alone for the compiler's own target.

#if defined(EMBAG_KERNELS_CPU_GATHER_REDUCE_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef EMBAG_KERNELS_CPU_GATHER_REDUCE_INL_H_
#undef EMBAG_KERNELS_CPU_GATHER_REDUCE_INL_H_
#else
#define EMBAG_KERNELS_CPU_GATHER_REDUCE_INL_H_
#endif

#include "embag/kernels/cpu/accumulate-inl.h"
#include "embag/kernels/cpu/gather_reduce.h"
#include "embag/kernels/gather_reduce_checks.h"
#include "embag/kernels/status_macros.h"
#include "hwy/highway.h"

HWY_BEFORE_NAMESPACE();
namespace embag::HWY_NAMESPACE {

// As GatherReduce, for a table of `Format`: PlainRow<T> or QuantisedRow<bits>. A table of another
// format is INVALID_ARGUMENT. `reduce` works lane by lane, on vectors of any length whose lanes
// have the type of `init`:
//
//   template <class D> hn::Vec<D> operator()(D d, hn::Vec<D> accumulator, hn::Vec<D> row) const;
//
// It sees each value of a bag once, in order, and no padding, so it need be neither associative nor
// commutative. Given threads, it is called from several at once.
template <class Format, class Reduce>
absl::Status GatherReduceWith(const TableView& table, const IdBags& bags, const Reduce& reduce,
                              Widened<typename Format::Value> init, const MutableTensorView& out,
                              const Context& context = {}) {
  EMBAG_RETURN_IF_ERROR(CheckRowFormat<Format>(table.layout));
  EMBAG_RETURN_IF_ERROR(CheckGatherReduce(table, bags, out));
  cpu::AccumulatePlan plan{
      .accumulate = AccumulateRows<Format, decltype(init), Reduce, Tiles::kAll>, .reduce = &reduce};
  plan.SetInit(init);
  return cpu::AccumulateIds(table, bags, plan, out, context);
}

}  // namespace embag::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif  // EMBAG_KERNELS_CPU_GATHER_REDUCE_INL_H_
