#pragma once

#include "absl/status/status.h"
#include "embag/kernels/cuda/device.h"

namespace embag {

// Runs every kernel once on small tables, and compares its answers with the CPU's. DATA_LOSS names
// the first operation and format that differ. Any other error is the device's own.
absl::Status SelfTest(cuda::Device& device);

}  // namespace embag
