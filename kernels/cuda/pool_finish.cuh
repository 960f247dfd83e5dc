// Turns a bag's accumulators into its result. This is a separate kernel, because a plain sum does
// not need it, and because as part of the pooling kernel it would be compiled once for each format.
#pragma once

#include <cmath>
#include <type_traits>

#include "embag/kernels/cuda/rows.cuh"
#include "embag/kernels/cuda/stream_launcher.cuh"
#include "embag/kernels/element/pool_result.h"

namespace embag::cuda {

// Each of a bag's threads owns the columns of one of RowLength's partial sums.
template <class Accumulator>
struct FinishKernel {
  static constexpr int kThreads = kPoolThreads;
  static constexpr int kStep = kFinishThreadsPerBag;
  static_assert(kStep == RowLength::kPartialSums);

  template <class Thread>
  EMBAG_DEVICE void operator()(const Thread& thread) const {
    const FinishFeature feature = FeatureOfBlock(thread, features, feature_count);
    const int bag = ((thread.block() - feature.first_block) * kThreads + thread.index()) / kStep;
    // A thread past the last bag has no columns, but must stay for the shuffles.
    const bool has_bag = bag < feature.bags;
    const int begin = has_bag ? bag * feature.width + thread.index() % kStep : 0;
    const int end = has_bag ? (bag + 1) * feature.width : 0;
    const auto divisor = static_cast<Accumulator>(
        has_bag && feature.divisors != nullptr ? thread.Load(feature.divisors + bag) : 1);
    const auto value_at = [&](int at) {
      return DivideOrZero(thread.Load(static_cast<const Accumulator*>(feature.accumulators) + at),
                          divisor);
    };

    const RowLength length =
        feature.normalize ? Measure(thread, begin, end, value_at) : RowLength();
    const double scaled_length = length.Scaled();
    EMBAG_NO_UNROLL
    for (int at = begin; at < end; at += kStep) {
      const Accumulator value = value_at(at);
      Write(thread, feature, at,
            scaled_length == 0 ? value : length.Normalize(value, scaled_length));
    }
  }

  template <class Thread, class ValueAt>
  static EMBAG_DEVICE RowLength Measure(const Thread& thread, int begin, int end,
                                        const ValueAt& value_at) {
    const int first_lane = LaneOf(thread) / kStep * kStep;
    RowLength length;
    if constexpr (std::is_same_v<Accumulator, double>) {
      double largest = 0;
      EMBAG_NO_UNROLL
      for (int at = begin; at < end; at += kStep) largest = fmax(largest, fabs(value_at(at)));
      for (int step = 1; step < kStep; step *= 2) {
        largest = fmax(largest, thread.Shuffle(largest, LaneOf(thread) ^ step));
      }
      length.scale = RowLength::ScaleFor(&largest, 1);
    }
    EMBAG_NO_UNROLL
    for (int at = begin; at < end; at += kStep) length.Add(0, value_at(at));
    const double own_squares = length.squares[0];
    EMBAG_UNROLL
    for (int i = 0; i < kStep; ++i) length.squares[i] = thread.Shuffle(own_squares, first_lane + i);
    return length;
  }

  template <class Thread>
  static EMBAG_DEVICE void Write(const Thread& thread, const FinishFeature& feature, int at,
                                 Accumulator value) {
    const auto write_as = [&]<class T>(T /*type*/) {
      thread.Store(static_cast<T*>(feature.out) + at, Convert<T>(value));
    };
    // clang-format off
    switch (feature.out_dtype) {
      case DataType::kFloat16: return write_as(Float16());
      case DataType::kBFloat16: return write_as(BFloat16());
      case DataType::kFloat64: return write_as(double());
      default: return write_as(float());
    }
    // clang-format on
  }

  const FinishFeature* features;
  int feature_count;
};

inline void Dispatch(StreamLauncher& launcher, const FinishLaunch& launch) {
  const Grid grid = {.blocks = launch.blocks};
  if (launch.accumulator == DataType::kFloat64) {
    launcher.Run(grid, FinishKernel<double>{launch.features, launch.feature_count});
  } else {
    launcher.Run(grid, FinishKernel<float>{launch.features, launch.feature_count});
  }
}

}  // namespace embag::cuda
