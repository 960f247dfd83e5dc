// Device, on the CUDA runtime.
#include <cuda_runtime_api.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <thread>
#include <utility>

#include "absl/strings/str_cat.h"
#include "embag/kernels/cuda/cuda_status.h"
#include "embag/kernels/cuda/device.h"
#include "embag/kernels/cuda/kernels.h"
#include "embag/kernels/status_macros.h"

namespace embag::cuda {
namespace {

using Seconds = std::chrono::duration<double>;

// Wait polls without sleeping for this long. Most work ends sooner, and a sleep would add 50 us or
// more to it.
constexpr Seconds kLongestSpin = std::chrono::milliseconds(1);

// What a device shares with its streams and buffers.
class Card {
 public:
  Card(int index, Seconds wait_limit) : index_(index), wait_limit_(wait_limit) {}

  // The runtime keeps a current device for each thread, so every call starts with this. It fails
  // once the GPU has hung, which prevents calls such as cudaFree that would then wait forever.
  absl::Status Select() const {
    if (!hangs_) return CudaStatus(cudaSetDevice(index_), "select the GPU");
    return absl::DeadlineExceededError(
        absl::StrCat("CUDA did not finish its work within ", wait_limit_.count(), " seconds"));
  }

  absl::Status Wait(cudaStream_t stream) {
    EMBAG_RETURN_IF_ERROR(Select());
    const auto start = std::chrono::steady_clock::now();
    while (!hangs_) {
      // Read the clock before the query, so that a pause of this process is not taken for a hang.
      const Seconds waited = std::chrono::steady_clock::now() - start;
      const cudaError_t state = cudaStreamQuery(stream);
      if (state != cudaErrorNotReady) return CudaStatus(state, "finish a stream's work");
      if (waited > wait_limit_) hangs_ = true;
      if (waited > kLongestSpin) std::this_thread::sleep_for(waited / 32);
    }
    return Select();
  }

 private:
  const int index_;
  const Seconds wait_limit_;
  std::atomic<bool> hangs_ = false;
};

class CudaStream final : public Stream {
 public:
  CudaStream(Card& card, cudaStream_t stream) : card_(card), stream_(stream) {}
  ~CudaStream() override {
    if (card_.Select().ok()) cudaStreamDestroy(stream_);
  }

  absl::Status Upload(std::byte* to, const std::byte* from, int64_t bytes) override {
    EMBAG_RETURN_IF_ERROR(card_.Select());
    return CudaStatus(cudaMemcpyAsync(to, from, bytes, cudaMemcpyHostToDevice, stream_), "upload");
  }

  absl::Status Download(std::byte* to, const std::byte* from, int64_t bytes) override {
    EMBAG_RETURN_IF_ERROR(card_.Select());
    return CudaStatus(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDeviceToHost, stream_),
                      "download");
  }

  absl::Status Run(const Launch& launch) override {
    EMBAG_RETURN_IF_ERROR(card_.Select());
    return RunOnStream(launch, stream_);
  }

  absl::Status Wait() override { return card_.Wait(stream_); }

 private:
  Card& card_;
  cudaStream_t stream_;
};

class CudaDevice final : public Device {
 public:
  CudaDevice(int index, std::string name, Seconds wait_limit)
      : card_(index, wait_limit), name_(std::move(name)) {}

  std::string name() const override { return name_; }

  absl::StatusOr<MemoryUse> memory() override {
    size_t free_bytes = 0;
    size_t total_bytes = 0;
    EMBAG_RETURN_IF_ERROR(card_.Select());
    EMBAG_RETURN_IF_ERROR(CudaStatus(cudaMemGetInfo(&free_bytes, &total_bytes), "measure memory"));
    return MemoryUse{static_cast<int64_t>(free_bytes), static_cast<int64_t>(total_bytes)};
  }

  absl::StatusOr<Buffer> Allocate(int64_t bytes) override {
    return AllocateWith(cudaMalloc, cudaFree, bytes, "allocate GPU memory");
  }

  absl::StatusOr<Buffer> AllocatePinned(int64_t bytes) override {
    return AllocateWith(cudaMallocHost, cudaFreeHost, bytes, "allocate pinned memory");
  }

  absl::StatusOr<std::unique_ptr<Stream>> CreateStream() override {
    cudaStream_t stream = nullptr;
    EMBAG_RETURN_IF_ERROR(card_.Select());
    EMBAG_RETURN_IF_ERROR(
        CudaStatus(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking), "create a stream"));
    return std::make_unique<CudaStream>(card_, stream);
  }

 private:
  absl::StatusOr<Buffer> AllocateWith(cudaError_t (*allocate)(void**, size_t),
                                      cudaError_t (*release)(void*), int64_t bytes,
                                      const char* action) const {
    void* data = nullptr;
    EMBAG_RETURN_IF_ERROR(card_.Select());
    const size_t vectors = (std::max<size_t>(bytes, 1) - 1) / kWidestLoadBytes + 1;
    EMBAG_RETURN_IF_ERROR(CudaStatus(allocate(&data, vectors * kWidestLoadBytes), action));
    return Buffer(static_cast<std::byte*>(data), [this, release](std::byte* freed) {
      if (card_.Select().ok()) release(freed);
    });
  }

  Card card_;
  std::string name_;
};

absl::StatusOr<std::unique_ptr<Device>> Open(int index, Seconds wait_limit) {
  int count = 0;
  EMBAG_RETURN_IF_ERROR(CudaStatus(cudaGetDeviceCount(&count), "find a GPU"));
  if (index < 0 || index >= count) {
    return absl::NotFoundError(
        absl::StrCat("CUDA has no GPU ", index, "; it sees ", count, ", numbered from 0"));
  }
  cudaDeviceProp properties = {};
  EMBAG_RETURN_IF_ERROR(CudaStatus(cudaSetDevice(index), "select the GPU"));
  EMBAG_RETURN_IF_ERROR(CudaStatus(cudaGetDeviceProperties(&properties, index), "name the GPU"));
  EMBAG_RETURN_IF_ERROR(CheckKernelsLoad());
  return std::make_unique<CudaDevice>(index, properties.name, wait_limit);
}

}  // namespace

absl::Status CudaStatus(cudaError_t error, const char* action) {
  if (error == cudaSuccess) return absl::OkStatus();
  const std::string reason = error == cudaErrorInsufficientDriver
                                 ? absl::StrCat("the NVIDIA driver is missing, or older than R",
                                                CUDART_VERSION >= 13000 ? 580 : 525,
                                                ", which CUDA ", CUDART_VERSION / 1000, " needs")
                                 : cudaGetErrorString(error);
  return {error == cudaErrorMemoryAllocation ? absl::StatusCode::kResourceExhausted
                                             : absl::StatusCode::kInternal,
          absl::StrCat("CUDA could not ", action, ": ", reason)};
}

absl::StatusOr<std::unique_ptr<Device>> OpenCudaDevice(int index, Seconds wait_limit) {
  auto device = Open(index, wait_limit);
  if (!device.ok()) return absl::FailedPreconditionError(device.status().message());
  return device;
}

}  // namespace embag::cuda
