// The inner loop of Pool and GatherReduce: rows are decoded and combined in registers.
// Compiled once for each instruction set; include it after hwy/foreach_target.h.

#if defined(EMBAG_KERNELS_CPU_ACCUMULATE_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef EMBAG_KERNELS_CPU_ACCUMULATE_INL_H_
#undef EMBAG_KERNELS_CPU_ACCUMULATE_INL_H_
#else
#define EMBAG_KERNELS_CPU_ACCUMULATE_INL_H_
#endif

#include <algorithm>
#include <cstdint>
#include <type_traits>

#include "embag/kernels/cpu/accumulate.h"
#include "embag/kernels/cpu/combine-inl.h"
#include "embag/kernels/cpu/decode-inl.h"
#include "embag/kernels/cpu/store-inl.h"
#include "hwy/highway.h"

HWY_BEFORE_NAMESPACE();
namespace embag::HWY_NAMESPACE {

// Accumulates each bag of `step` over kVectors vectors of columns, which stay in registers for the
// whole bag. It prefetches only these columns, so that every pass over wide rows keeps the memory
// busy.
template <class Format, class Output, int kVectors, class D, class Reduce>
HWY_INLINE void AccumulateTile(D d, const Reduce& reduce, const cpu::AccumulateStep& step,
                               int64_t column) {
  using Accumulator = hn::TFromD<D>;
  using Reader = RowReader<Format, D>;
  constexpr int64_t kLanes = hn::MaxLanes(D());
  constexpr int64_t kColumns = kVectors * kLanes;
  const int64_t* const offsets = step.offsets.data();
  const int64_t bags = std::ssize(step.offsets) - 1;
  const int64_t first = offsets[0];
  // A processor drops prefetches while memory is busy, and the load that then misses stalls all
  // others. So each row is prefetched a second time, this many rows ahead; 4 to 16 measure alike.
  // That saves a fifth of the time on 8-bit rows. It saves nothing on float32 or 4-bit rows, which
  // are limited by memory alone or by arithmetic alone.
  constexpr int64_t kRowsNear = 6;
  const int64_t last = offsets[bags] - first - 1;
  int64_t i = 0;
  for (int64_t bag = 0; bag < bags; ++bag) {
    auto* const to = reinterpret_cast<Output*>(step.to + bag * step.to_stride_bytes) + column;
    hn::Vec<D> tile[kVectors];
    if (step.init != nullptr) {
      const auto init = hn::Set(d, LoadUnaligned<Accumulator>(step.init));
#pragma GCC unroll 16
      for (int v = 0; v < kVectors; ++v) tile[v] = init;
    } else {
#pragma GCC unroll 16
      for (int v = 0; v < kVectors; ++v) tile[v] = LoadAs(d, to + v * kLanes);
    }

    for (const int64_t end = offsets[bag + 1] - first; i < end; ++i) {
      Reader::template Prefetch<kColumns>(step.ahead[i], step.width, column);
      if constexpr (kVectors >= 4 && (Reader::kValueBits == 8 || Reader::kValueBits == 16)) {
        Reader::template Prefetch<kColumns>(step.rows[std::min(i + kRowsNear, last)], step.width,
                                            column);
      }
      const Reader row(d, step.rows[i], step.width);
#pragma GCC unroll 16
      for (int v = 0; v < kVectors; ++v) {
        const hn::Vec<D> values = row.Load(column, v * kLanes);
        if constexpr (std::is_same_v<Reduce, Vectorised<combine::WeightedSum>>) {
          tile[v] = reduce(d, tile[v], values, hn::Set(d, step.weights[i]));
        } else {
          tile[v] = reduce(d, tile[v], values);
        }
      }
    }

#pragma GCC unroll 16
    for (int v = 0; v < kVectors; ++v) StoreAs(d, tile[v], to + v * kLanes);
  }
}

// Accumulates as many whole tiles as fit from `column` on, and moves `column` past them.
template <class Format, class Output, int kVectors, class D, class Reduce>
HWY_INLINE void AccumulateTiles(D d, const Reduce& reduce, const cpu::AccumulateStep& step,
                                int64_t& column) {
  constexpr int64_t kColumns = kVectors * hn::MaxLanes(D());
  for (; column + kColumns <= step.width; column += kColumns) {
    AccumulateTile<Format, Output, kVectors>(d, reduce, step, column);
  }
}

// How many sizes of tile a loop has. Each size is one more copy of the loop to compile, so rare
// cases get few sizes, or go column by column.
enum class Tiles { kNone, kOne, kFew, kAll };

// A cpu::AccumulateFunction. It reads nothing outside a row.
template <class Format, class Accumulator, class Reduce, Tiles kTiles, class Output = Accumulator>
void AccumulateRows(const cpu::AccumulateStep& given) {
  // Without a copy, GCC would read the step again after each store of a result.
  const cpu::AccumulateStep step = given;
  const Reduce& reduce = [&]() -> const Reduce& {
    if constexpr (std::is_empty_v<Reduce> && std::is_trivially_default_constructible_v<Reduce>) {
      static constexpr Reduce kStateless{};
      return kStateless;
    } else {
      return *static_cast<const Reduce*>(step.reduce);
    }
  }();
  const hn::ScalableTag<Accumulator> d;
  constexpr size_t kLanes = hn::MaxLanes(d);
  constexpr bool kAllTiles = kTiles == Tiles::kAll && kLanes > 1;
  int64_t column = 0;
  // A row of 128 narrow values is so few cache lines that a second pass would leave the memory
  // idle. That costs up to a fifth, and more than the vectors that one pass spills on AVX2.
  if constexpr (kAllTiles && kLanes == 8 && !std::is_same_v<Format, PlainRow<float>>) {
    AccumulateTiles<Format, Output, 16>(d, reduce, step, column);
  }
  if constexpr (kAllTiles) AccumulateTiles<Format, Output, 8>(d, reduce, step, column);
  if (column == step.width) return;
  if constexpr (kTiles >= Tiles::kFew) AccumulateTiles<Format, Output, 4>(d, reduce, step, column);
  if constexpr (kAllTiles) AccumulateTiles<Format, Output, 2>(d, reduce, step, column);
  if constexpr (kTiles >= Tiles::kOne && kLanes > 1)
    AccumulateTiles<Format, Output, 1>(d, reduce, step, column);
  if constexpr (kAllTiles && kLanes > 4) {
    AccumulateTiles<Format, Output, 1>(hn::CappedTag<Accumulator, 4>(), reduce, step, column);
  }
  AccumulateTiles<Format, Output, 1>(hn::CappedTag<Accumulator, 1>(), reduce, step, column);
}

}  // namespace embag::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif  // EMBAG_KERNELS_CPU_ACCUMULATE_INL_H_
