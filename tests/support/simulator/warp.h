// The 32 threads that run an instruction together, and the block that they are part of.
#pragma once

#include <bit>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "tests/support/simulator/kernel.h"
#include "tests/support/simulator/memory.h"

namespace embag::simulator {

enum class Access : uint8_t { kLoad, kStore };

template <class Function>
void ForEachLane(LaneMask lanes, const Function& function) {
  for (; lanes != 0; lanes &= lanes - 1) function(std::countr_zero(lanes));
}

// A block's shared memory, which knows who has used each byte since the last barrier.
class SharedMemory {
 public:
  explicit SharedMemory(int bytes) : contents_(bytes), uses_(bytes) {}

  // For the next block: garbage that nobody has used.
  void Reset();
  void PassBarrier() { ++phase_; }

  // Null for bytes outside it. Throws a Fault if this races with another thread.
  std::byte* Reach(int thread, Access access, uint64_t offset, uint64_t bytes);

 private:
  static constexpr int kSeveral = -1;

  struct Use {
    int64_t phase = 0;
    int thread = kSeveral;
    bool stored = false;
  };

  std::vector<std::byte> contents_;
  std::vector<Use> uses_;
  int64_t phase_ = 1;
};

// What the warps of a block have in common.
struct Block {
  const Kernel& kernel;
  const Memory& memory;
  std::span<std::byte> parameters;
  SharedMemory shared;
  bool miscomputes = false;
  int64_t index = 0;
};

class Warp {
 public:
  // The position of a warp whose threads have all returned.
  static constexpr int kReturned = -1;

  // `registers` has room for the kernel's, with the constants and the grid's sizes filled in.
  Warp(Block& block, Register* registers) : block_(block), registers_(registers) {}

  // Goes back to the kernel's start, as the threads from `first_thread` on.
  void Restart(int first_thread);

  // Runs until all threads wait at one barrier, whose position it returns, or have returned.
  // Throws a Fault that names the thread and the instruction.
  int RunToBarrier();

  // Such as "thread 32 of block 0 has returned".
  std::string Describe(int lane, int position) const;

  // The rest is for instructions.

  Register& operator[](int number) { return registers_[number]; }
  bool miscomputes() const { return block_.miscomputes; }

  // Where these bytes are on the host. `bytes` is a power of two.
  std::byte* Reach(int lane, Access access, uint64_t address, uint64_t bytes) {
    if ((address & (bytes - 1)) == 0 && last_buffer_.Holds(address, bytes)) {
      return last_buffer_.At(address);
    }
    return ReachElsewhere(lane, access, address, bytes);
  }

 private:
  // Threads that are at the same instruction.
  struct Path {
    int position;
    LaneMask lanes;
    bool waits = false;  // For the other paths, at a barrier or a shuffle.
  };

  // Runs `path` until it ends, waits, splits, or gets to `limit`, where another may join it.
  void Follow(Path path, int limit);
  void AddPath(Path path);
  std::byte* ReachElsewhere(int lane, Access access, uint64_t address, uint64_t bytes);

  Block& block_;
  Register* registers_;
  int first_thread_ = 0;
  std::vector<Path> paths_;
  Memory::Buffer last_buffer_;
};

}  // namespace embag::simulator
