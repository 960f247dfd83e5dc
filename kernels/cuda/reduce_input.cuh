// Where a reduction's values come from. An input numbers them, and may compute them:
//
//   using Value = ...;
//   Value Load(const Thread&, int64_t index) const;
//
//   static constexpr int kVectorSize = ...;  // A power of two. 1 needs neither of the next two.
//   bool has_vectors() const;                // For the host too. If false, only Load is called.
//   Vector<Value, kVectorSize> LoadVector(const Thread&, int64_t index) const;  // From a multiple.
//
// An input that has something to decide for each batch of loads can have this in place of the two
// loads, where kCount is 1 or kVectorSize:
//
//   template <int kCount, class Thread, size_t kLoads>
//   Batch<Value, kCount, kLoads> LoadBatch(const Thread&,
//                                          const std::array<int64_t, kLoads>& indices) const;
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

#include "embag/kernels/cuda/kernel.cuh"
#include "embag/kernels/cuda/reduce_plan.h"

namespace embag::cuda {

template <class Value, int kCount, size_t kLoads>
using Batch = std::array<std::array<Value, kCount>, kLoads>;

// The input that reads an array in device memory, by default 16 bytes at a time.
template <class T, int kSize = kWidestLoadBytes % sizeof(T) == 0 ? kWidestLoadBytes / sizeof(T) : 1>
struct ArrayInput {
  using Value = T;
  static constexpr int kVectorSize = kSize;

  EMBAG_HOST_DEVICE bool has_vectors() const {
    return reinterpret_cast<uintptr_t>(values) % (sizeof(T) * kSize) == 0;
  }

  template <class Thread>
  EMBAG_DEVICE T Load(const Thread& thread, int64_t index) const {
    return thread.Load(values + index);
  }

  template <class Thread>
  EMBAG_DEVICE auto LoadVector(const Thread& thread, int64_t index) const {
    return thread.Load(VectorAt<kSize>(values + index));
  }

  const T* values;
};

// `count` values of an input: those at `first`, `first + step` and so on.
struct Line {
  int64_t first = 0;
  int64_t count = 0;
  int64_t step = 1;
};

// One thread's share of some loads: it makes loads `rank`, `rank + among`, `rank + 2 * among`...
struct Share {
  int rank = 0;
  int among = 1;
};

template <int kCount, size_t kLoads, class Thread, class Input, class IndexOf>
EMBAG_DEVICE auto LoadBatch(const Thread& thread, const Input& input, int64_t first_load, int among,
                            const IndexOf& index_of) {
  std::array<int64_t, kLoads> indices;
  EMBAG_UNROLL
  for (size_t i = 0; i < kLoads; ++i) indices[i] = index_of(first_load + among * i);
  if constexpr (requires { input.template LoadBatch<kCount>(thread, indices); }) {
    return input.template LoadBatch<kCount>(thread, indices);
  } else {
    Batch<typename Input::Value, kCount, kLoads> batch;
    EMBAG_UNROLL
    for (size_t i = 0; i < kLoads; ++i) {
      if constexpr (kCount == 1) {
        batch[i][0] = input.Load(thread, indices[i]);
      } else {
        batch[i] =
            BitCast<typename decltype(batch)::value_type>(input.LoadVector(thread, indices[i]));
      }
    }
    return batch;
  }
}

// Makes this thread's share of `loads` loads of kCount values, the nth from `index_of(n)`, and
// hands them to `take` in batches. A full batch has no branch between its loads, so they overlap.
template <int kCount, class Thread, class Input, class IndexOf, class Take>
EMBAG_DEVICE void ForEachBatch(const Thread& thread, const Input& input, int64_t loads, Share share,
                               const IndexOf& index_of, const Take& take) {
  constexpr int kFull = kReduceLoadsInFlight;
  int64_t load = share.rank;
  EMBAG_NO_UNROLL
  for (; load + (kFull - 1) * share.among < loads; load += kFull * share.among) {
    take(LoadBatch<kCount, kFull>(thread, input, load, share.among, index_of));
  }
  EMBAG_NO_UNROLL
  for (; load < loads; load += share.among) {
    take(LoadBatch<kCount, 1>(thread, input, load, share.among, index_of));
  }
}

}  // namespace embag::cuda
