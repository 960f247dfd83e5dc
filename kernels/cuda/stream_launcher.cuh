// The Thread and the Launcher that kernel.cuh describes. Only nvcc compiles this.
#pragma once

#include <cuda_runtime.h>

#include <cstddef>
#include <cstdint>
#include <type_traits>

#include "absl/status/status.h"
#include "embag/kernels/cuda/cuda_status.h"
#include "embag/kernels/cuda/kernel.cuh"

namespace embag::cuda {

// Also for use in a __global__ function of your own, with a one-dimensional grid and block.
class CudaThread {
 public:
  EMBAG_DEVICE int index() const { return static_cast<int>(threadIdx.x); }
  EMBAG_DEVICE int block_size() const { return static_cast<int>(blockDim.x); }
  EMBAG_DEVICE int64_t block() const { return blockIdx.x; }
  EMBAG_DEVICE int64_t block_count() const { return gridDim.x; }

  EMBAG_DEVICE void Barrier() const { __syncthreads(); }

  template <class T>
  EMBAG_DEVICE T Shuffle(T value, int lane) const {
    uint32_t words[(sizeof(T) + 3) / 4] = {};
    memcpy(words, &value, sizeof value);
    EMBAG_UNROLL
    for (uint32_t& word : words) word = __shfl_sync(0xFFFFFFFF, word, lane);
    return LoadUnaligned<T>(words);
  }

  EMBAG_DEVICE std::byte* shared() const {
    extern __shared__ uint4 shared_memory[];
    return reinterpret_cast<std::byte*>(shared_memory);
  }

  template <class T>
  EMBAG_DEVICE T Load(const T* address) const {
    __builtin_assume(__isGlobal(address));
    const Moved<T> moved = *reinterpret_cast<const Moved<T>*>(address);
    return BitCast<T>(moved);
  }

  template <class T>
  EMBAG_DEVICE void Store(T* address, std::type_identity_t<T> value) const {
    __builtin_assume(__isGlobal(address));
    *reinterpret_cast<Moved<T>*>(address) = BitCast<Moved<T>>(value);
  }

  EMBAG_DEVICE void AtomicMin(int64_t* address, int64_t value) const {
    atomicMin(reinterpret_cast<long long*>(address), static_cast<long long>(value));
  }

  EMBAG_DEVICE uint32_t AtomicAdd(uint32_t* address, uint32_t value) const {
    return atomicAdd(address, value);
  }

 private:
  // Loads and stores go through whole words. Otherwise narrow elements would move a few at a time,
  // and take a register each.
  template <class T>
  struct alignas(T) Words {
    uint32_t words[sizeof(T) / 4];
  };
  template <class T>
  using Moved = std::conditional_t<std::is_class_v<T> && alignof(T) >= 4, Words<T>, T>;
};

// Without launch bounds, nvcc saves registers by waiting for each load before it starts the next.
// Without the second bound, it spills a few registers to make room for one more block.
template <class Kernel>
__global__ void __launch_bounds__(Kernel::kThreads, 1)
    Entry(const __grid_constant__ Kernel kernel) {
  kernel(CudaThread());
}

// Queues kernels on a stream of the current device.
class StreamLauncher {
 public:
  explicit StreamLauncher(cudaStream_t stream = nullptr) : stream_(stream) {}

  template <class Kernel>
  void Run(Grid grid, Kernel kernel) {
    if (grid.blocks == 0 || error_ != cudaSuccess) return;
    void* arguments[] = {&kernel};
    error_ = cudaLaunchKernel(Entry<Kernel>, dim3(grid.blocks), dim3(Kernel::kThreads), arguments,
                              grid.shared_bytes, stream_);
  }

  absl::Status status() const { return CudaStatus(error_, "launch a kernel"); }

 private:
  cudaStream_t stream_;
  cudaError_t error_ = cudaSuccess;
};

}  // namespace embag::cuda
