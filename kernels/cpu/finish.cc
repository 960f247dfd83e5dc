#include "embag/kernels/cpu/finish.h"

#include <algorithm>
#include <type_traits>

#include "embag/kernels/element/pool_result.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "embag/kernels/cpu/finish.cc"
#include "hwy/foreach_target.h"
// Only after foreach_target.h:
#include "embag/kernels/cpu/decode-inl.h"
#include "embag/kernels/cpu/store-inl.h"
#include "hwy/highway.h"

HWY_BEFORE_NAMESPACE();
namespace embag::HWY_NAMESPACE {
namespace {

template <class Accumulator>
void Divide(Accumulator* row, int64_t width, Accumulator divisor) {
  const hn::ScalableTag<Accumulator> d;
  constexpr int64_t kLanes = hn::MaxLanes(d);
  int64_t c = 0;
  for (; divisor != 0 && c + kLanes <= width; c += kLanes) {
    hn::StoreU(hn::Div(hn::LoadU(d, row + c), hn::Set(d, divisor)), d, row + c);
  }
  for (; c < width; ++c) row[c] = DivideOrZero(row[c], divisor);
}

template <class Accumulator>
void Normalize(Accumulator* row, int64_t width) {
  constexpr int64_t kSums = RowLength::kPartialSums;
  const hn::CappedTag<double, kSums> d;
  constexpr int64_t kLanes = hn::MaxLanes(d);
  const int64_t whole = width - width % kSums;
  RowLength length{.scale = RowLength::ScaleFor(row, width)};
  const auto scale = hn::Set(d, length.scale);
  for (int64_t first = 0; first < kSums; first += kLanes) {
    auto squares = hn::Zero(d);
    for (int64_t c = first; c < whole; c += kSums) {
      const auto values = hn::Mul(LoadAs(d, row + c), scale);
      squares = hn::Add(squares, hn::Mul(values, values));
    }
    hn::StoreU(squares, d, length.squares + first);
  }
  for (int64_t c = whole; c < width; ++c) length.Add(c, row[c]);

  const double scaled_length = length.Scaled();
  if (scaled_length == 0) return;
  for (int64_t c = 0; c < whole; c += kLanes) {
    StoreAs(d, hn::Div(hn::Mul(LoadAs(d, row + c), scale), hn::Set(d, scaled_length)), row + c);
  }
  for (int64_t c = whole; c < width; ++c) row[c] = length.Normalize(row[c], scaled_length);
}

template <class From, class To>
void ConvertRow(const From* from, int64_t width, To* to) {
  const hn::ScalableTag<std::conditional_t<(sizeof(To) > sizeof(From)), To, From>> d;
  constexpr int64_t kLanes = hn::MaxLanes(d);
  int64_t c = 0;
  for (; c + kLanes <= width; c += kLanes) StoreAs(d, LoadAs(d, from + c), to + c);
  for (; c < width; ++c) to[c] = Convert<To>(from[c]);
}

template <class Accumulator, class Output>
void Finish(const PoolTask& task, int64_t begin, int64_t end, std::byte* accumulators,
            int64_t stride_bytes) {
  const Bags& bags = task.bags;
  const int64_t width = task.layout.width;
  const auto row_of = [&](int64_t bag) {
    return reinterpret_cast<Accumulator*>(accumulators + (bag - begin) * stride_bytes);
  };
  const bool is_scaled = task.pooling != Pooling::kSum || task.normalize;
  for (int64_t bag = begin; is_scaled && bag < end; ++bag) {
    Accumulator* const row = row_of(bag);
    if (task.pooling != Pooling::kSum) {
      const int64_t first = bags.offsets[bag];
      const auto divisor = Divisor<Accumulator>(task.pooling, bags.WeightsFrom(first),
                                                bags.offsets[bag + 1] - first);
      if (divisor != 1) Divide(row, width, divisor);
    }
    if (task.normalize) Normalize(row, width);
  }
  if constexpr (!std::is_same_v<Accumulator, Output>) {
    // Rows that lie end to end are converted as one.
    const bool is_dense = task.out.stride_bytes == width * int64_t{sizeof(Output)};
    const int64_t together = is_dense ? end - begin : 1;
    for (int64_t bag = begin; bag < end; bag += together) {
      ConvertRow(row_of(bag), together * width,
                 reinterpret_cast<Output*>(cpu::ResultOf(task, bag)));
    }
  }
}

template <class Accumulator>
cpu::FinishFunction FinishInto(DataType output) {
  if (output == DataType::kFloat16) return Finish<Accumulator, Float16>;
  if (output == DataType::kBFloat16) return Finish<Accumulator, BFloat16>;
  return output == DataType::kFloat32 ? Finish<Accumulator, float> : Finish<Accumulator, double>;
}

cpu::FinishFunction FloatFinishFor(DataType accumulator, DataType output) {
  return accumulator == DataType::kFloat32 ? FinishInto<float>(output) : FinishInto<double>(output);
}

}  // namespace
}  // namespace embag::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace embag {
namespace {

HWY_EXPORT(FloatFinishFor);

// Signed and unsigned integers lose their upper bits alike.
template <class Output>
void Narrow(const PoolTask& task, int64_t begin, int64_t end, std::byte* accumulators,
            int64_t stride_bytes) {
  for (int64_t bag = begin; bag < end; ++bag) {
    std::copy_n(reinterpret_cast<const uint64_t*>(accumulators + (bag - begin) * stride_bytes),
                task.layout.width, reinterpret_cast<Output*>(cpu::ResultOf(task, bag)));
  }
}

}  // namespace

cpu::FinishFunction cpu::FinishFor(const PoolTask& task, DataType accumulator) {
  const DataType output = task.out.dtype;
  if (output == accumulator && task.pooling == Pooling::kSum && !task.normalize) return nullptr;
  if (IsFloat(output)) return HWY_DYNAMIC_DISPATCH(FloatFinishFor)(accumulator, output);
  if (output == DataType::kBool) return Narrow<bool>;
  if (SizeOf(output) == 1) return Narrow<uint8_t>;
  return SizeOf(output) == 2 ? Narrow<uint16_t> : Narrow<uint32_t>;
}

}  // namespace embag
#endif  // HWY_ONCE
