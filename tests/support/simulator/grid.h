#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "tests/support/simulator/kernel.h"
#include "tests/support/simulator/memory.h"

namespace embag::simulator {

// One launch of a kernel.
struct GridLaunch {
  const Kernel* kernel = nullptr;
  int64_t blocks = 0;
  int threads = 0;  // In a block: whole warps.
  int shared_bytes = 0;
  std::vector<std::byte> parameters;
  bool miscomputes = false;  // Then it stores zeros.
};

// Runs the blocks and their warps from the last to the first, which is the order that a GPU is
// least likely to show. Throws a Fault. For one thread at a time.
void RunGrid(GridLaunch launch, const Memory& memory);

}  // namespace embag::simulator
