// How a kernel reports a bad index that the host has not checked. The kernel must not trap, because
// the process would then lose everything that it keeps on the GPU.
#pragma once

#include <cstdint>

#include "embag/kernels/cuda/kernel.cuh"

namespace embag::cuda {

// Set `first_bad`, in device memory, to this before a launch. If there is a bad index, the launch
// lowers `first_bad` to the flat position of the first one.
inline constexpr int64_t kNoBadPosition = INT64_MAX;

// `first_bad` may be null, if the caller does not ask.
template <class Thread>
EMBAG_DEVICE void ReportBadPosition(const Thread& thread, int64_t* first_bad, int64_t position) {
  if (position != kNoBadPosition && first_bad != nullptr) thread.AtomicMin(first_bad, position);
}

}  // namespace embag::cuda
