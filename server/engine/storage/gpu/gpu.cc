#include "server/engine/storage/gpu/gpu.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"
#include "embag/kernels/status_macros.h"
#include "server/engine/storage/gpu/self_test.h"

namespace embag {
namespace {

// By default 64 MiB, which is over a second of 100,000 updated rows a second.
int64_t OverlayBytes(const GpuOptions& options) { return 8 * options.slot_bytes; }

// By default 64 MiB, which is 78 replies of DLRM-DCNv2 at batch 64. Others use ordinary memory.
int64_t OutputBytes(const GpuOptions& options) { return 8 * options.slot_bytes; }

}  // namespace

absl::StatusOr<std::unique_ptr<Gpu>> Gpu::Open(const GpuOptions& options) {
  EMBAG_ASSIGN_OR_RETURN(auto device, cuda::OpenCudaDevice(options.index, options.timeout));
  EMBAG_RETURN_IF_ERROR(SelfTest(*device));
  return Create(std::move(device), options);
}

absl::StatusOr<std::unique_ptr<Gpu>> Gpu::Create(std::unique_ptr<cuda::Device> device,
                                                 const GpuOptions& options) {
  const int64_t input_bytes = options.slot_bytes / 4;
  const int64_t needed = options.slots * (input_bytes + options.slot_bytes) + OverlayBytes(options);
  EMBAG_ASSIGN_OR_RETURN(int64_t spare, GpuMemory::SpareBytes(*device));
  if (needed > spare) {
    return absl::ResourceExhaustedError(absl::StrCat(
        "the CUDA buffers for calls and updates need ", needed, " bytes of GPU memory, but ", spare,
        " are free; free some, or lower --gpu-slot-bytes"));
  }
  std::vector<cuda::Slot> slots(options.slots);
  for (cuda::Slot& slot : slots) {
    EMBAG_ASSIGN_OR_RETURN(slot, cuda::Slot::Create(*device, input_bytes, options.slot_bytes));
  }
  EMBAG_ASSIGN_OR_RETURN(cuda::Buffer overlays, device->Allocate(OverlayBytes(options)));
  EMBAG_ASSIGN_OR_RETURN(cuda::Buffer outputs, device->AllocatePinned(OutputBytes(options)));
  EMBAG_ASSIGN_OR_RETURN(spare, GpuMemory::SpareBytes(*device));
  return std::unique_ptr<Gpu>(new Gpu(std::move(device), std::move(slots), std::move(overlays),
                                      std::move(outputs),
                                      std::min(spare, options.memory_limit_bytes), options));
}

Gpu::Gpu(std::unique_ptr<cuda::Device> device, std::vector<cuda::Slot> slots, cuda::Buffer overlays,
         cuda::Buffer outputs, int64_t limit_bytes, const GpuOptions& options)
    : device_(std::move(device)),
      name_(absl::StrCat("cuda:", options.index)),
      placement_(options.placement),
      memory_(*device_, limit_bytes),
      overlay_memory_(std::move(overlays), OverlayBytes(options)),
      output_memory_(std::move(outputs), OutputBytes(options)),
      pipeline_(std::move(slots), output_memory_, options.on_failure) {}

}  // namespace embag
