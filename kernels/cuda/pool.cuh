// The pooling kernel. A thread accumulates one vector of columns over all rows of one bag, in their
// order, so the bits are those of the CPU.
#pragma once

#include <cstdint>
#include <type_traits>

#include "embag/kernels/cuda/rows.cuh"
#include "embag/kernels/cuda/stream_launcher.cuh"
#include "embag/kernels/element/combine.h"

namespace embag::cuda {

template <class Reader>
struct PoolKernel {
  static constexpr int kThreads = kPoolThreads;
  static constexpr int kColumns = Reader::kColumns;
  // ShiftedColumns has two vectors in flight for each row.
  static constexpr int kRows =
      kRowsInFlight / (sizeof(typename Reader::Loaded) > 2 * kWidestLoadBytes ? 2 : 1);
  using Accumulator = PoolAccumulatorOf<typename Reader::Value>;
  using Accumulators = Vector<Accumulator, kColumns>;

  template <class Thread>
  EMBAG_DEVICE void operator()(const Thread& thread) const {
    const PoolFeature feature = FeatureOfBlock(thread, features, feature_count);
    const uint32_t place = (thread.block() - feature.first_block) * kThreads + thread.index();
    const int bag = place / feature.threads_per_bag;
    const int column = place % feature.threads_per_bag * kColumns;
    if (bag >= feature.bags || column >= feature.width) return;

    auto* const out = VectorAt<kColumns>(static_cast<Accumulator*>(feature.accumulators) +
                                         (bag * feature.width + column));
    int next = thread.Load(feature.offsets + bag);
    const int end = thread.Load(feature.offsets + bag + 1);
    Accumulators totals;
    EMBAG_UNROLL
    for (int c = 0; c < kColumns; ++c) totals[c] = next == end ? 0 : feature.init;
    if (feature.resumes) totals = thread.Load(out);
    while (next < end) next += AccumulateSome(thread, feature, column, next, end, totals);
    thread.Store(out, totals);
  }

  // Accumulates the stored rows that come next, or else one default row. Returns their number.
  template <class Thread>
  EMBAG_DEVICE int AccumulateSome(const Thread& thread, const PoolFeature& feature, int column,
                                  int next, int end, Accumulators& totals) const {
    RowAddress rows[kRows];
    float weights[kRows];
    EMBAG_UNROLL
    for (int i = 0; i < kRows; ++i) {
      const bool in_bag = next + i < end;
      rows[i] = in_bag ? thread.Load(feature.rows + next + i) : nullptr;
      weights[i] =
          in_bag && feature.weights != nullptr ? thread.Load(feature.weights + next + i) : 1;
    }
    const int count = CountLeading<kRows>([&](int i) { return rows[i] != nullptr; });
    if (count == 0) {
      Accumulate(feature.pooling, DefaultRow(thread, feature, column), weights[0], totals);
      return 1;
    }
    LoadThenTake<kRows>(
        count, [&](int i) { return reader.Load(thread, rows[i], column, feature.width); },
        [&](int i, const auto& loaded) {
          Accumulate(feature.pooling, reader.Decode(loaded, column), weights[i], totals);
        });
    return count;
  }

  template <class Thread>
  static EMBAG_DEVICE Accumulators DefaultRow(const Thread& thread, const PoolFeature& feature,
                                              int column) {
    Accumulators values = {};
    if (const auto* const row = static_cast<const Accumulator*>(feature.default_row)) {
      EMBAG_UNROLL
      for (int c = 0; c < kColumns; ++c) values[c] = thread.Load(row + column + c);
    }
    return values;
  }

  // A weight of 1 gives exactly the plain sum.
  template <class Values>
  static EMBAG_DEVICE void Accumulate(Pooling pooling, const Values& values, float weight,
                                      Accumulators& totals) {
    const auto accumulate_by = [&](auto combine, auto... weights) {
      EMBAG_UNROLL
      for (int c = 0; c < kColumns; ++c) {
        totals[c] = combine(totals[c], Convert<Accumulator>(values[c]), weights...);
      }
    };
    if (pooling == Pooling::kSum) {
      accumulate_by(combine::WeightedSum(), weight);
    } else if (pooling == Pooling::kMax) {
      accumulate_by(combine::Max());
    } else if (pooling == Pooling::kMin) {
      accumulate_by(combine::Min());
    } else {
      accumulate_by(combine::Prod());
    }
  }

  Reader reader;
  const PoolFeature* features;
  int feature_count;
};

template <class Format, int kColumns = kMostColumnsPerLoad>
void RunPool(StreamLauncher& launcher, const PoolLaunch& launch) {
  constexpr RowLayout kLayout = LayoutOf(std::type_identity<Format>());
  if constexpr (AlignmentToLoad(kLayout.dtype, kLayout.encoding, kColumns) != 0) {
    if (launch.columns == kColumns) {
      auto reader = StoredColumns<Format, kColumns>();
      return launcher.Run(
          {.blocks = launch.blocks},
          PoolKernel<decltype(reader)>{reader, launch.features, launch.feature_count});
    }
  }
  if constexpr (kColumns > 1) RunPool<Format, kColumns / 2>(launcher, launch);
}

inline void Dispatch(StreamLauncher& launcher, const PoolLaunch& launch) {
  VisitRowFormat({launch.dtype, launch.encoding}, [&]<class Format>(std::type_identity<Format>) {
    RunPool<Format>(launcher, launch);
  });
}

}  // namespace embag::cuda
