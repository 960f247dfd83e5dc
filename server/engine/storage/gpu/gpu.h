#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "embag/kernels/cuda/device.h"
#include "server/engine/storage/gpu/arena.h"
#include "server/engine/storage/gpu/gpu_memory.h"
#include "server/engine/storage/gpu/pipeline.h"
#include "server/engine/storage/gpu/placement.h"

namespace embag {

struct GpuOptions {
  int index = 0;
  PlacementPolicy placement = PlacementPolicy::kFill;
  // The limit for tables. The device's free memory at startup bounds it too.
  int64_t memory_limit_bytes = INT64_MAX;
  // One each for packing, the upload and kernels, the download, and unpacking.
  int slots = 4;
  // A slot's room for results. Ids get a quarter as much. 630 samples of DLRM-DCNv2 fill it.
  int64_t slot_bytes = 8 << 20;
  // For one piece of work. A GPU that takes longer has failed.
  std::chrono::duration<double> timeout = cuda::kDefaultWaitLimit;
  // Called once, on a caller's thread, when the device fails.
  std::function<void()> on_failure = [] {};
};

// A GPU that serves tables. Thread-safe. It must outlive the tables that live on it.
class Gpu {
 public:
  static constexpr int64_t kMinSlotBytes = 4 * cuda::Slot::kMinBytes;

  // Opens the GPU that `options` names, and gives it the self-test before it takes any memory.
  static absl::StatusOr<std::unique_ptr<Gpu>> Open(const GpuOptions& options);

  // Allocates the slots, and two buffers of eight slots' size: one for overlays and one for
  // replies.
  static absl::StatusOr<std::unique_ptr<Gpu>> Create(std::unique_ptr<cuda::Device> device,
                                                     const GpuOptions& options);

  // Such as "cuda:0".
  const std::string& name() const { return name_; }
  // Such as "NVIDIA H100 80GB HBM3".
  std::string card() const { return device_->name(); }
  PlacementPolicy placement() const { return placement_; }

  GpuMemory& memory() { return memory_; }
  Arena& overlay_memory() { return overlay_memory_; }
  Pipeline& pipeline() { return pipeline_; }

 private:
  Gpu(std::unique_ptr<cuda::Device> device, std::vector<cuda::Slot> slots, cuda::Buffer overlays,
      cuda::Buffer outputs, int64_t limit_bytes, const GpuOptions& options);

  const std::unique_ptr<cuda::Device> device_;
  const std::string name_;
  const PlacementPolicy placement_;
  GpuMemory memory_;
  Arena overlay_memory_;
  Arena output_memory_;
  Pipeline pipeline_;
};

}  // namespace embag
