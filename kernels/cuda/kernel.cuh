// What a kernel is:
//
//   struct Negate {
//     static constexpr int kThreads = 256;  // In a block: a multiple of kWarpSize, up to 1024.
//
//     template <class Thread>
//     EMBAG_DEVICE void operator()(const Thread& thread) const {
//       const int64_t i = GridIndex(thread);
//       if (i < count) thread.Store(values + i, -thread.Load(values + i));
//     }
//
//     float* values;
//     int64_t count;
//   };
//
//   launcher.Run({.blocks = DivideUp(count, Negate::kThreads)}, Negate{values, count});
//
// A Thread has these members:
//
//   int index(), block_size()           Its place in its block, and the kernel's kThreads.
//   int64_t block(), block_count()      Its block's place in the grid.
//   void Barrier()                      Every thread of the block must reach the same call.
//   T Shuffle(T value, int lane)        The `value` of that lane of this warp. Every lane must
//                                       reach the same call.
//   std::byte* shared()                 The block's Grid::shared_bytes, aligned to 16 and unset.
//   T Load(const T*), Store(T*, T)      Device memory, aligned for T. A Vector moves in one
//                                       instruction for each 16 bytes.
//   void AtomicMin(int64_t*, int64_t)   In device memory.
//   uint32_t AtomicAdd(uint32_t*, uint32_t)  Likewise. Returns the value before.
//
// A Launcher has `void Run(Grid, const Kernel&)`, which does nothing for a grid of no blocks, and
// `absl::Status status()`, which returns its first failure. stream_launcher.cuh has the real Thread
// and Launcher.
#pragma once

#include <cstddef>
#include <cstdint>

#include "embag/kernels/element/host_device.h"
#include "embag/kernels/shape.h"

#ifdef __CUDACC__
#define EMBAG_DEVICE __device__ __forceinline__
#else
#define EMBAG_DEVICE inline
#endif

// Before a loop that indexes an array: unless it is unrolled, the array cannot live in registers.
#ifdef __CUDA_ARCH__
#define EMBAG_UNROLL _Pragma("unroll")
#define EMBAG_NO_UNROLL _Pragma("unroll 1")
#else
#define EMBAG_UNROLL
#define EMBAG_NO_UNROLL
#endif

namespace embag::cuda {

inline constexpr int kWarpSize = 32;
inline constexpr int kWidestLoadBytes = 16;
inline constexpr int64_t kMaxBlocks = INT32_MAX;
inline constexpr int kMaxSharedBytes = 48 << 10;

struct Grid {
  int64_t blocks = 0;    // Up to kMaxBlocks.
  int shared_bytes = 0;  // Up to kMaxSharedBytes.
};

// Neighbouring elements that are loaded and stored together. Their size is a power of two.
template <class T, int kCount>
struct alignas(sizeof(T) * kCount < kWidestLoadBytes ? sizeof(T) * kCount
                                                     : kWidestLoadBytes) Vector {
  EMBAG_HOST_DEVICE T& operator[](int i) { return values[i]; }
  EMBAG_HOST_DEVICE const T& operator[](int i) const { return values[i]; }

  T values[kCount];
};

template <int kCount, class T>
EMBAG_HOST_DEVICE const Vector<T, kCount>* VectorAt(const T* first) {
  return reinterpret_cast<const Vector<T, kCount>*>(first);
}

template <int kCount, class T>
EMBAG_HOST_DEVICE Vector<T, kCount>* VectorAt(T* first) {
  return reinterpret_cast<Vector<T, kCount>*>(first);
}

inline bool IsAligned(const void* address, size_t bytes) {
  return reinterpret_cast<uintptr_t>(address) % bytes == 0;
}

// For a kernel that steps through `items` by GridSize.
inline Grid GridOver(int64_t items, int threads) {
  const int64_t blocks = DivideUp(items, threads);
  return {.blocks = blocks < kMaxBlocks ? blocks : kMaxBlocks};
}

template <class Thread>
EMBAG_DEVICE int64_t GridIndex(const Thread& thread) {
  return thread.block() * thread.block_size() + thread.index();
}

template <class Thread>
EMBAG_DEVICE int64_t GridSize(const Thread& thread) {
  return thread.block_count() * thread.block_size();
}

template <class Thread>
EMBAG_DEVICE int LaneOf(const Thread& thread) {
  return thread.index() % kWarpSize;
}

}  // namespace embag::cuda
