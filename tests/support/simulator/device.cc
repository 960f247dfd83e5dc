#include "tests/support/simulator/device.h"

#include <unistd.h>

#include <cstdlib>
#include <cstring>
#include <fstream>
#include <utility>

#include "absl/strings/str_cat.h"
#include "tests/support/simulator/grid.h"

namespace embag::simulator {

Device& Device::Get() {
  static Device* const kDevice = new Device();  // Threads may still call it while the process ends.
  return *kDevice;
}

Device::Device() : state_file_(std::getenv("SIMULATED_GPU_STATE_FILE")) {
  if (const char* bytes = std::getenv("SIMULATED_GPU_BYTES")) {
    settings_.memory_bytes = std::stoll(bytes);
  }
  if (const char* name = std::getenv("SIMULATED_GPU_WRONG_KERNEL")) settings_.wrong_kernel = name;
}

void Device::Reset(const Settings& settings) {
  const std::lock_guard lock(mutex_);
  settings_ = settings;
  state_ = State::kWorking;
  fault_.clear();
  hook_ = nullptr;
  counts_ = {};
  for (auto& [handle, function] : functions_) function.launches = 0;
}

void Device::SetState(State state) {
  const std::lock_guard lock(mutex_);
  state_ = state;
}

void Device::BeforeEachWait(std::function<void()> hook) {
  const std::lock_guard lock(mutex_);
  hook_ = std::move(hook);
}

Counts Device::counts() {
  const std::lock_guard lock(mutex_);
  Counts counts = counts_;
  for (const auto& [handle, function] : functions_) {
    counts.launches[function.name] += function.launches;
  }
  return counts;
}

void Device::Register(const void* function, std::string name, std::string_view ptx) {
  const std::lock_guard lock(mutex_);
  functions_[function] = {std::move(name), ptx};
}

cudaError_t Device::MemGetInfo(size_t* free_bytes, size_t* total_bytes) {
  const std::lock_guard lock(mutex_);
  *total_bytes = settings_.memory_bytes;
  *free_bytes = settings_.memory_bytes - memory_.device_bytes();
  return error();
}

cudaError_t Device::Malloc(Memory::Kind kind, void** address, size_t bytes) {
  const std::lock_guard lock(mutex_);
  if (error() != cudaSuccess) return error();
  if (kind == Memory::Kind::kDevice) {
    ReadStateFile();
    const int64_t free_bytes = settings_.memory_bytes - memory_.device_bytes();
    if (state_ == State::kCrowded || std::cmp_greater(bytes, free_bytes)) {
      return cudaErrorMemoryAllocation;
    }
    ++counts_.allocations;
  }
  *address = reinterpret_cast<void*>(memory_.Allocate(kind, bytes));
  return *address == nullptr ? cudaErrorMemoryAllocation : cudaSuccess;
}

cudaError_t Device::Free(void* address) {
  std::unique_lock lock(mutex_);
  if (state_ == State::kHung) {
    lock.unlock();
    for (;;) pause();
  }
  return memory_.Free(reinterpret_cast<uint64_t>(address)) ? error() : cudaErrorInvalidValue;
}

cudaError_t Device::StreamCreate(cudaStream_t* stream) {
  const std::lock_guard lock(mutex_);
  *stream = reinterpret_cast<cudaStream_t>(++last_stream_);
  streams_[*stream] = {};
  return error();
}

cudaError_t Device::StreamDestroy(cudaStream_t stream) {
  const std::lock_guard lock(mutex_);
  auto entry = streams_.extract(stream);
  return entry.empty() ? cudaErrorInvalidResourceHandle : RunQueue(entry.mapped());
}

cudaError_t Device::MemcpyAsync(void* to, const void* from, size_t bytes, cudaMemcpyKind kind,
                                cudaStream_t stream) {
  const auto reach = [this, bytes](const void* pointer, bool on_host) {
    const auto address = reinterpret_cast<uint64_t>(pointer);
    const Memory::Buffer* const buffer = memory_.Find(address, bytes);
    if (buffer != nullptr && (buffer->kind == Memory::Kind::kPinned) == on_host) {
      return buffer->At(address);
    }
    throw Fault(absl::StrCat("a copy of ", bytes, " bytes lies outside every ",
                             on_host ? "pinned" : "device", " buffer"));
  };
  const std::lock_guard lock(mutex_);
  if (bytes == 0) return error();
  const bool uploads = kind == cudaMemcpyHostToDevice;
  const bool downloads = kind == cudaMemcpyDeviceToHost;
  counts_.uploads += uploads ? 1 : 0;
  counts_.downloads += downloads ? 1 : 0;
  return Enqueue(stream, [=] { std::memcpy(reach(to, downloads), reach(from, uploads), bytes); });
}

cudaError_t Device::Load(const void* function) {
  const std::lock_guard lock(mutex_);
  return Find(function) == nullptr && fault_.empty() ? cudaErrorInvalidDeviceFunction : error();
}

cudaError_t Device::LaunchKernel(const void* function, dim3 grid, dim3 block, void** arguments,
                                 size_t shared_bytes, cudaStream_t stream) {
  const std::lock_guard lock(mutex_);
  Function* const found = Find(function);
  if (found == nullptr) return fault_.empty() ? cudaErrorInvalidDeviceFunction : error();
  const Kernel& kernel = *found->kernel;
  const bool is_flat = grid.y * grid.z * block.y * block.z == 1 && block.x % kLanes == 0;
  if (!is_flat || grid.x == 0 || grid.x > INT32_MAX || block.x == 0 ||
      std::cmp_greater(block.x, kernel.most_threads) || shared_bytes > 48 << 10) {
    return cudaErrorInvalidConfiguration;
  }
  const std::string& wrong = settings_.wrong_kernel;
  GridLaunch launch{.kernel = &kernel,
                    .blocks = grid.x,
                    .threads = static_cast<int>(block.x),
                    .shared_bytes = static_cast<int>(shared_bytes),
                    .miscomputes = !wrong.empty() && found->name.find(wrong) != std::string::npos};
  for (const auto& [offset, bytes] : kernel.parameters) {
    launch.parameters.resize(offset + bytes);
    std::memcpy(&launch.parameters[offset], *arguments++, bytes);
  }
  return Enqueue(stream, [this, found, launch = std::move(launch)] {
    try {
      RunGrid(launch, memory_);
    } catch (const Fault& fault) {
      throw Fault(absl::StrCat(fault.what(), ", in ", found->name));
    }
    ++found->launches;
  });
}

// The first question of a wait is always answered with "not yet".
cudaError_t Device::StreamQuery(cudaStream_t stream) {
  std::unique_lock lock(mutex_);
  const auto found = streams_.find(stream);
  if (found == streams_.end()) return cudaErrorInvalidResourceHandle;
  if (!std::exchange(found->second.is_awaited, true)) {
    ReadStateFile();
    const std::function<void()> hook = hook_;
    lock.unlock();
    if (hook) hook();
    return cudaErrorNotReady;
  }
  if (state_ == State::kHung) return cudaErrorNotReady;
  found->second.is_awaited = false;
  return RunQueue(found->second);
}

cudaError_t Device::DeviceSynchronize() {
  const std::lock_guard lock(mutex_);
  for (auto& [handle, stream] : streams_) RunQueue(stream);
  return error();
}

const char* Device::GetErrorString(cudaError_t error) {
  const std::lock_guard lock(mutex_);
  if (error == cudaErrorLaunchFailure) return fault_.c_str();
  if (error == cudaErrorMemoryAllocation) return "out of memory";
  if (error == cudaErrorInvalidConfiguration) return "invalid configuration argument";
  return "invalid argument";
}

cudaError_t Device::Enqueue(cudaStream_t stream, std::function<void()> work) {
  const auto found = streams_.find(stream);
  if (found == streams_.end()) return cudaErrorInvalidResourceHandle;
  found->second.queue.push_back(std::move(work));
  return error();
}

cudaError_t Device::RunQueue(Stream& stream) {
  if (state_ == State::kFailed && fault_.empty()) fault_ = "a set fault";
  try {
    for (const auto& work : std::exchange(stream.queue, {})) {
      if (fault_.empty() && state_ != State::kInstant) work();
    }
  } catch (const Fault& fault) {
    fault_ = fault.what();
  }
  return error();
}

Device::Function* Device::Find(const void* function) {
  const auto entry = functions_.find(function);
  if (entry == functions_.end()) return nullptr;
  Function& found = entry->second;
  try {
    if (!found.kernel) found.kernel = ParseKernel(found.ptx, found.name);
    return &found;
  } catch (const Fault& fault) {
    if (fault_.empty()) fault_ = absl::StrCat(fault.what(), ", in ", found.name);
    return nullptr;
  }
}

void Device::ReadStateFile() {
  if (state_file_ == nullptr || state_ == State::kInstant) return;  // It would be timed.
  std::string word;
  std::ifstream(state_file_) >> word;
  state_ = State::kWorking;
  if (word == "failed") state_ = State::kFailed;
  if (word == "hung") state_ = State::kHung;
  if (word == "instant") state_ = State::kInstant;
  if (word == "crowded") state_ = State::kCrowded;
}

void Reset(const Settings& settings) { Device::Get().Reset(settings); }
void SetState(State state) { Device::Get().SetState(state); }
void BeforeEachWait(std::function<void()> hook) { Device::Get().BeforeEachWait(std::move(hook)); }
Counts CountsSinceReset() { return Device::Get().counts(); }

}  // namespace embag::simulator
