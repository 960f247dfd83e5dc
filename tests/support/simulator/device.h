#pragma once

#include <cuda_runtime_api.h>

#include <cstdint>
#include <functional>
#include <map>
#include <mutex>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "tests/support/simulator/kernel.h"
#include "tests/support/simulator/memory.h"
#include "tests/support/simulator/simulator.h"

namespace embag::simulator {

// The state behind the stand-in's CUDA calls, one to a process. Thread-safe.
class Device {
 public:
  static Device& Get();

  // As in simulator.h.
  void Reset(const Settings& settings);
  void SetState(State state);
  void BeforeEachWait(std::function<void()> hook);
  Counts counts();

  // `function` is what the host launches the kernel by. `ptx` must never go away.
  void Register(const void* function, std::string name, std::string_view ptx);

  // These do as their namesakes in the CUDA runtime.
  cudaError_t MemGetInfo(size_t* free_bytes, size_t* total_bytes);
  cudaError_t Malloc(Memory::Kind kind, void** address, size_t bytes);
  cudaError_t Free(void* address);
  cudaError_t StreamCreate(cudaStream_t* stream);
  cudaError_t StreamDestroy(cudaStream_t stream);
  cudaError_t MemcpyAsync(void* to, const void* from, size_t bytes, cudaMemcpyKind kind,
                          cudaStream_t stream);
  cudaError_t LaunchKernel(const void* function, dim3 grid, dim3 block, void** arguments,
                           size_t shared_bytes, cudaStream_t stream);
  cudaError_t StreamQuery(cudaStream_t stream);
  cudaError_t DeviceSynchronize();
  const char* GetErrorString(cudaError_t error);

  // cudaSuccess if the PTX of `function` is there, and the interpreter knows all of it.
  cudaError_t Load(const void* function);

 private:
  struct Function {
    std::string name;
    std::string_view ptx;
    std::optional<Kernel> kernel;  // Read at its first use.
    int64_t launches = 0;
  };

  struct Stream {
    std::vector<std::function<void()>> queue;
    bool is_awaited = false;
  };

  Device();

  // These need the lock.
  cudaError_t error() const { return fault_.empty() ? cudaSuccess : cudaErrorLaunchFailure; }
  cudaError_t Enqueue(cudaStream_t stream, std::function<void()> work);
  cudaError_t RunQueue(Stream& stream);
  Function* Find(const void* function);
  void ReadStateFile();

  const char* const state_file_;
  std::mutex mutex_;  // Guards the rest, and is held while work runs.
  Settings settings_;
  State state_ = State::kWorking;
  std::string fault_;  // The sticky error.
  std::function<void()> hook_;
  Counts counts_;
  Memory memory_;
  std::map<const void*, Function> functions_;
  std::map<cudaStream_t, Stream> streams_ = {{nullptr, {}}};
  uintptr_t last_stream_ = 0x100;  // Past the handles that CUDA reserves.
};

}  // namespace embag::simulator
