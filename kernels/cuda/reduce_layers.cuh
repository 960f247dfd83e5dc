// Reductions by a thread, a warp and a block, for use in any kernel; see kernel.cuh for `Thread`.
// A reduction is a small, trivially copyable type:
//
//   using Accumulator = ...;                // Any trivially copyable type.
//   Accumulator Identity() const;           // What Combine ignores.
//   Accumulator Transform(Value) const;     // Of one value of the input.
//   Accumulator Combine(Accumulator, Accumulator) const;
//
// Combine must be associative and commutative, at least to within rounding. Each layer takes any
// number of Reducers, and feeds them all from one pass:
//
//   Reducer sum(BuiltIn<float, Reduction::kSum>{});
//   Reducer largest(LargestMagnitude{}, /*init=*/0.001F);
//   BlockReduceRow(thread, ArrayInput<float>{table}, {row * width, width}, scratch, sum, largest);
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

#include "embag/kernels/cuda/reduce_input.cuh"
#include "embag/kernels/element/reduce_policy.h"

namespace embag::cuda {

// A reduction of reduction.h, over values that widen to T.
template <class T, Reduction kReduction>
struct BuiltIn {
  using Policy = reduce::PolicyOf<T, kReduction>;
  using Accumulator = typename Policy::Accumulator;

  EMBAG_HOST_DEVICE Accumulator Identity() const { return Policy::kIdentity; }
  template <class Value>
  EMBAG_HOST_DEVICE Accumulator Transform(Value value) const {
    return Policy::Transform(Convert<Accumulator>(value));
  }
  EMBAG_HOST_DEVICE Accumulator Combine(Accumulator a, Accumulator b) const {
    return Policy::Combine(a, b);
  }
  // From the total of `count` values to their mean or L2. Any other total is the result.
  EMBAG_HOST_DEVICE Accumulator Finish(Accumulator total, int64_t count) const {
    return Policy::Finish(total, count);
  }
};

// A reduction, and one thread's total of it so far.
template <class Rule>
struct Reducer {
  using Accumulator = typename Rule::Accumulator;

  EMBAG_DEVICE explicit Reducer(const Rule& rule) : Reducer(rule, rule.Identity()) {}
  EMBAG_DEVICE Reducer(const Rule& rule, Accumulator init) : rule(rule), total(init) {}

  // The values are combined with each other first, which keeps a long sum accurate.
  template <class Value, size_t kCount>
  EMBAG_DEVICE void Take(const std::array<Value, kCount>& values) {
    if (!enabled) return;
    Accumulator part = rule.Transform(values[0]);
    EMBAG_UNROLL
    for (size_t i = 1; i < kCount; ++i) part = rule.Combine(part, rule.Transform(values[i]));
    total = rule.Combine(total, part);
  }

  Rule rule;
  Accumulator total;
  bool enabled = true;  // If not, every layer skips it. The same in all threads of a block.
};

// Adds this thread's share of a line to the totals. A `share` of {} means the whole line. If the
// input has vectors, the aligned middle of the line is read in vectors, and its two ends one value
// at a time.
template <class Thread, class Input, class... Rules>
EMBAG_DEVICE void ThreadReduce(const Thread& thread, const Input& input, Line line, Share share,
                               Reducer<Rules>&... reducers) {
  using Value = typename Input::Value;
  const auto take = [&](const auto& batch) {
    const auto values = BitCast<std::array<Value, sizeof batch / sizeof(Value)>>(batch);
    (reducers.Take(values), ...);
  };
  int64_t head = 0;
  int64_t body = 0;
  if constexpr (constexpr int kSize = Input::kVectorSize; Input::kVectorSize > 1) {
    if (line.step == 1 && input.has_vectors()) {
      head = -line.first & (kSize - 1);
      body = line.count > head ? (line.count - head) & -kSize : 0;
    }
    ForEachBatch<kSize>(
        thread, input, body / kSize, share,
        [&](int64_t n) { return line.first + head + n * kSize; }, take);
  }
  ForEachBatch<1>(
      thread, input, line.count - body, share,
      [&](int64_t n) { return line.first + (n < head ? n : n + body) * line.step; }, take);
}

namespace layers {

template <class Thread, class Rule>
EMBAG_DEVICE void CombineLanes(const Thread& thread, Team team, Reducer<Rule>& reducer) {
  if (!reducer.enabled) return;
  const int lane = LaneOf(thread);
  EMBAG_NO_UNROLL
  for (int step = team.stride; step < team.span() && step < kWarpSize; step *= 2) {
    const auto own = reducer.total;
    const auto other = thread.Shuffle(own, lane ^ step);
    // Both lanes combine in one order, so that they agree even on the sign of a zero.
    const bool is_upper = (lane & step) != 0;
    reducer.total = reducer.rule.Combine(is_upper ? other : own, is_upper ? own : other);
  }
}

template <class Thread, class Rule>
EMBAG_DEVICE void CombineWarps(const Thread& thread, Team team, std::byte* scratch,
                               Reducer<Rule>& reducer) {
  if (!reducer.enabled) return;
  auto* const totals = reinterpret_cast<typename Rule::Accumulator*>(scratch);
  totals[thread.index()] = reducer.total;
  thread.Barrier();
  const auto* const own = totals + thread.index() / team.span() * team.span();
  const int step = team.stride < kWarpSize ? kWarpSize : team.stride;
  int at = thread.index() & (step - 1);
  reducer.total = own[at];
  EMBAG_NO_UNROLL
  while ((at += step) < team.span()) reducer.total = reducer.rule.Combine(reducer.total, own[at]);
  thread.Barrier();
}

}  // namespace layers

// Gives each lane the combined totals of its team, which must lie within the warp. The team
// {kWarpSize} is the whole warp. Every lane of the warp must call this.
template <class Thread, class... Rules>
EMBAG_DEVICE void WarpReduce(const Thread& thread, Team team, Reducer<Rules>&... reducers) {
  (layers::CombineLanes(thread, team, reducers), ...);
}

// The shared memory that a block of `threads` needs for these reductions.
template <class... Rules>
constexpr int BlockReduceBytes(int threads) {
  size_t largest = 0;
  ((largest = sizeof(typename Rules::Accumulator) > largest ? sizeof(typename Rules::Accumulator)
                                                            : largest),
   ...);
  return threads * static_cast<int>(largest);
}

// Gives each thread the combined totals of its team: {thread.block_size()} for the whole block.
// Every thread of the block must call this. `scratch` is BlockReduceBytes of shared memory, aligned
// to 16, that no thread is still using. It is free again on return.
template <class Thread, class... Rules>
EMBAG_DEVICE void BlockReduce(const Thread& thread, Team team, std::byte* scratch,
                              Reducer<Rules>&... reducers) {
  WarpReduce(thread, team, reducers...);
  if (team.size == 1 || team.span() <= kWarpSize) return;
  (layers::CombineWarps(thread, team, scratch, reducers), ...);
}

// The whole block reduces one row, and every thread gets the results. The requirements of
// BlockReduce apply. Thread 0's totals on entry are the initial values, which enter each result
// once.
template <class Thread, class Input, class... Rules>
EMBAG_DEVICE void BlockReduceRow(const Thread& thread, const Input& input, Line row,
                                 std::byte* scratch, Reducer<Rules>&... reducers) {
  if (thread.index() != 0) ((reducers.total = reducers.rule.Identity()), ...);
  ThreadReduce(thread, input, row, {thread.index(), thread.block_size()}, reducers...);
  BlockReduce(thread, {thread.block_size()}, scratch, reducers...);
}

}  // namespace embag::cuda
