// The fixture of the suites that run on the simulator, or on a GPU.
#pragma once

#include <cuda_runtime_api.h>

#include <algorithm>
#include <cstddef>
#include <cstring>
#include <memory>
#include <new>
#include <span>
#include <vector>

#include "embag/kernels/cuda/cuda_status.h"
#include "embag/kernels/cuda/pieces.h"
#include "embag/kernels/views.h"
#include "gtest/gtest.h"

namespace embag::cuda {

// The alignment that the elements of `tensor` need.
inline int64_t AlignmentOf(const TensorView& tensor) {
  return tensor.encoding == Encoding::kPlain ? SizeOf(tensor.dtype) : 1;
}

// Blocking copies between a device and any host memory.
class TestCopier {
 public:
  explicit TestCopier(Device& device)
      : device_(device),
        pinned_(device.AllocatePinned(kChunkBytes).value()),
        stream_(device.CreateStream().value()) {}

  // The copy starts `offset` bytes into a buffer, and ends where that does.
  Buffer ToDevice(std::span<const std::byte> bytes, int64_t offset = 0) {
    Buffer buffer = device_.Allocate(offset + std::ssize(bytes)).value();
    for (int64_t at = 0; at < std::ssize(bytes); at += kChunkBytes) {
      const int64_t count = std::min(kChunkBytes, std::ssize(bytes) - at);
      std::memcpy(pinned_.get(), &bytes[at], count);
      EXPECT_EQ(stream_->Upload(buffer.get() + offset + at, pinned_.get(), count),
                absl::OkStatus());
      EXPECT_EQ(stream_->Wait(), absl::OkStatus());
    }
    return buffer;
  }

  void ToHost(const Buffer& buffer, std::span<std::byte> bytes) {
    for (int64_t at = 0; at < std::ssize(bytes); at += kChunkBytes) {
      const int64_t count = std::min(kChunkBytes, std::ssize(bytes) - at);
      EXPECT_EQ(stream_->Download(pinned_.get(), buffer.get() + at, count), absl::OkStatus());
      EXPECT_EQ(stream_->Wait(), absl::OkStatus());
      std::memcpy(&bytes[at], pinned_.get(), count);
    }
  }

 private:
  static constexpr int64_t kChunkBytes = 1 << 20;

  Device& device_;
  Buffer pinned_;
  std::unique_ptr<Stream> stream_;
};

class DeviceTest : public testing::Test {
 protected:
  Slot MakeSlot(int64_t input_bytes, int64_t output_bytes) {
    return Slot::Create(*device_, input_bytes, output_bytes).value();
  }

  std::unique_ptr<Device> device_ = OpenCudaDevice(0).value();
  TestCopier copier_{*device_};
};

template <class T>
struct ManagedAllocator {
  using value_type = T;

  T* allocate(size_t count) {
    void* memory = nullptr;
    if (cudaMallocManaged(&memory, count * sizeof(T)) != cudaSuccess) throw std::bad_alloc();
    return static_cast<T*>(memory);
  }
  void deallocate(T* memory, size_t /*count*/) { cudaFree(memory); }
  bool operator==(const ManagedAllocator&) const = default;
};

// Values that both the host and kernels can reach.
template <class T>
using Managed = std::vector<T, ManagedAllocator<T>>;

template <class Values>
auto ToManaged(const Values& values) {
  return Managed<typename Values::value_type>(values.begin(), values.end());
}

// Waits for a launch on the default stream, which gave `queued`.
inline absl::Status Finish(const absl::Status& queued) {
  return queued.ok() ? CudaStatus(cudaDeviceSynchronize(), "run the kernel") : queued;
}

}  // namespace embag::cuda
