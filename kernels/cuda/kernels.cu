#include "embag/kernels/cuda/kernels.h"

#include <variant>

#include "embag/kernels/cuda/gather_launch.cuh"
#include "embag/kernels/cuda/pool.cuh"
#include "embag/kernels/cuda/pool_finish.cuh"
#include "embag/kernels/cuda/row_reduce_launch.cuh"
#include "embag/kernels/cuda/scatter.cuh"
#include "embag/kernels/cuda/score.cuh"
#include "embag/kernels/cuda/stream_launcher.cuh"

namespace embag::cuda {

absl::Status RunOnStream(const Launch& launch, cudaStream_t stream) {
  StreamLauncher launcher(stream);
  std::visit([&](const auto& chosen) { Dispatch(launcher, chosen); }, launch);
  return launcher.status();
}

absl::Status CheckKernelsLoad() {
  cudaFuncAttributes attributes;
  return CudaStatus(cudaFuncGetAttributes(&attributes, Entry<FinishKernel<float>>),
                    "load the kernels");
}

}  // namespace embag::cuda
