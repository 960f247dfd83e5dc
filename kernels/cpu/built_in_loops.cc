#include "embag/kernels/cpu/built_in_loops.h"

#include <type_traits>

#include "embag/kernels/element/combine.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "embag/kernels/cpu/built_in_loops.cc"
#include "hwy/foreach_target.h"
// Only after foreach_target.h:
#include "embag/kernels/cpu/accumulate-inl.h"
#include "hwy/highway.h"

HWY_BEFORE_NAMESPACE();
namespace embag::HWY_NAMESPACE {
namespace {

// To keep the build short, only the common cases get every size of tile: sums of floats and of
// quantised rows, on AVX2 and later.
template <class Value, class Combine>
constexpr Tiles TilesFor() {
  constexpr bool kIsOldX86 = HWY_ARCH_X86 && HWY_TARGET > HWY_AVX2;
  constexpr bool kIsWeighted = std::is_same_v<Combine, combine::WeightedSum>;
  if (std::is_integral_v<Value>) {
    const bool is_rare = kIsOldX86 || kIsWeighted || std::is_same_v<Combine, combine::Prod>;
    return is_rare ? Tiles::kNone : Tiles::kOne;
  }
  if (kIsOldX86 || std::is_same_v<Combine, combine::Prod>) return Tiles::kOne;
  const bool is_sum = kIsWeighted || std::is_same_v<Combine, combine::Sum>;
  return is_sum && !std::is_same_v<Value, double> ? Tiles::kAll : Tiles::kFew;
}

template <class Format, class Accumulator, class Combine>
constexpr cpu::AccumulateFunction LoopOf() {
  return AccumulateRows<Format, Accumulator, Vectorised<Combine>,
                        TilesFor<typename Format::Value, Combine>()>;
}

template <class Format, class Accumulator>
cpu::AccumulateFunction UnweightedLoop(Pooling pooling) {
  return combine::Visit(
      pooling, []<class Combine>(Combine) { return LoopOf<Format, Accumulator, Combine>(); });
}

cpu::AccumulateFunction FloatLoopFor(const RowLayout& layout, Pooling pooling, bool weighted) {
  return VisitRowFormat(layout, [&]<class Format>(std::type_identity<Format>) {
    using Accumulator = PoolAccumulatorOf<typename Format::Value>;
    return weighted ? LoopOf<Format, Accumulator, combine::WeightedSum>()
                    : UnweightedLoop<Format, Accumulator>(pooling);
  });
}

template <class Value>
constexpr cpu::AccumulateFunction RoundedSumOf() {
  if constexpr (TilesFor<Value, combine::Sum>() == Tiles::kAll) {
    return AccumulateRows<PlainRow<Value>, float, Vectorised<combine::Sum>, Tiles::kAll, Value>;
  }
  return nullptr;
}

cpu::AccumulateFunction RoundedSumFor(DataType dtype) {
  if (dtype == DataType::kFloat16) return RoundedSumOf<Float16>();
  return dtype == DataType::kBFloat16 ? RoundedSumOf<BFloat16>() : nullptr;
}

cpu::AccumulateFunction WidenedLoopFor(const RowLayout& layout, Pooling pooling) {
  return VisitRowFormat(layout, [&]<class Format>(std::type_identity<Format>) {
    return UnweightedLoop<Format, Widened<typename Format::Value>>(pooling);
  });
}

}  // namespace
}  // namespace embag::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace embag {

HWY_EXPORT(FloatLoopFor);
HWY_EXPORT(RoundedSumFor);
HWY_EXPORT(WidenedLoopFor);

cpu::AccumulateFunction cpu::FloatLoop(const RowLayout& layout, Pooling pooling, bool weighted) {
  return HWY_DYNAMIC_DISPATCH(FloatLoopFor)(layout, pooling, weighted);
}

cpu::AccumulateFunction cpu::RoundedSum(DataType dtype) {
  return HWY_DYNAMIC_DISPATCH(RoundedSumFor)(dtype);
}

cpu::AccumulateFunction cpu::WidenedLoop(const RowLayout& layout, Pooling pooling) {
  return HWY_DYNAMIC_DISPATCH(WidenedLoopFor)(layout, pooling);
}

}  // namespace embag
#endif  // HWY_ONCE
