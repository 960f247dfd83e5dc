#include "tests/support/simulator/grid.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "tests/support/simulator/warp.h"

namespace embag::simulator {
namespace {

void RunWithBarriers(Block& block, std::span<Warp> warps) {
  for (size_t i = 0; i < warps.size(); ++i) warps[i].Restart(i * kLanes);
  for (int position = 0; position != Warp::kReturned; block.shared.PassBarrier()) {
    position = warps.back().RunToBarrier();
    for (auto warp = warps.rbegin() + 1; warp != warps.rend(); ++warp) {
      const int own = warp->RunToBarrier();
      if (own == position) continue;
      throw Fault(
          absl::StrCat(warp->Describe(0, own), ", but ", warps.back().Describe(0, position)));
    }
  }
}

}  // namespace

void RunGrid(GridLaunch launch, const Memory& memory) {
  const Kernel& kernel = *launch.kernel;
  Block block{kernel, memory, launch.parameters, SharedMemory(launch.shared_bytes),
              launch.miscomputes};
  // Without barriers, the warps can take turns in one set of registers, which stays in the cache.
  const bool has_barriers = std::ranges::any_of(kernel.instructions, [](const Instruction& each) {
    return each.flow == Instruction::Flow::kBarrier;
  });
  const size_t sets = has_barriers ? launch.threads / kLanes : 1;
  static auto& registers = *new std::vector<Register>();
  registers.resize(std::max(registers.size(), sets * kernel.registers));
  std::vector<Warp> warps;
  for (size_t i = 0; i < sets; ++i) {
    Warp& warp = warps.emplace_back(block, &registers[i * kernel.registers]);
    warp[kBlockSize].fill(launch.threads);
    warp[kBlockCount].fill(launch.blocks);
    for (const auto& [number, value] : kernel.constants) warp[number].fill(value);
  }

  for (block.index = launch.blocks - 1; block.index >= 0; --block.index) {
    block.shared.Reset();
    if (has_barriers) {
      RunWithBarriers(block, warps);
      continue;
    }
    for (int first = launch.threads - kLanes; first >= 0; first -= kLanes) {
      warps[0].Restart(first);
      warps[0].RunToBarrier();
    }
  }
}

}  // namespace embag::simulator
