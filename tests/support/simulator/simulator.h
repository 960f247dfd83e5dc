// A GPU for machines without one. Linking embag::simulator replaces the CUDA runtime with a
// stand-in, which interprets the PTX that nvcc put into the program. This header controls it.
//
// It takes every liberty that CUDA allows. Nothing runs until its stream is waited for. Memory
// starts as garbage, and the host crashes if it touches the device's. These are sticky errors:
//
//   - an access that is misaligned, or outside a live buffer
//   - a barrier or shuffle that not all its threads reach
//   - two threads that use a byte of shared memory between barriers, if one of them writes it
//   - a copy whose host side is not pinned
//   - an instruction that the interpreter does not know
//
// A program that cannot call these functions takes its Settings from the environment:
//
//   SIMULATED_GPU_BYTES         memory_bytes
//   SIMULATED_GPU_WRONG_KERNEL  wrong_kernel
//   SIMULATED_GPU_STATE_FILE    a path; while the file there holds "failed", "hung", "instant" or
//                               "crowded", that is the state
//
// All functions are thread-safe.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <string>

namespace embag::simulator {

struct Settings {
  int64_t memory_bytes = int64_t{1} << 30;
  // A kernel whose mangled name contains this, unless it is empty, stores zeros.
  std::string wrong_kernel;
};

enum class State : uint8_t {
  kWorking,
  kFailed,   // The next wait gives the sticky error "a set fault".
  kHung,     // No work ends, and freeing memory never returns.
  kInstant,  // Work is dropped, which leaves only the host's share of a call to be timed.
  kCrowded,  // Another process takes all free memory just before each allocation.
};

// As in a new process: no error, no hook and no counts. Buffers and streams stay.
void Reset(const Settings& settings = {});

void SetState(State state);

// `hook` is called, with no lock held, when the host starts to wait for a stream.
void BeforeEachWait(std::function<void()> hook);

struct Counts {
  std::map<std::string, int64_t> launches;  // That ran, for each kernel of the program.
  int64_t uploads = 0;
  int64_t downloads = 0;
  int64_t allocations = 0;  // Of device memory.
};

Counts CountsSinceReset();

}  // namespace embag::simulator
