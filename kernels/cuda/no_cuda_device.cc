// Stands in for cuda_device.cc in a build without the CUDA Toolkit.
#include "embag/kernels/cuda/device.h"

namespace embag::cuda {

absl::StatusOr<std::unique_ptr<Device>> OpenCudaDevice(
    int /*index*/, std::chrono::duration<double> /*wait_limit*/) {
  return absl::FailedPreconditionError(
      "this build has no CUDA; install the CUDA Toolkit and build with -DEMBAG_CUDA=ON");
}

}  // namespace embag::cuda
