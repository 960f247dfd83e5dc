#pragma once

#include <condition_variable>
#include <cstdint>
#include <mutex>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"

namespace embag {

// Shares threads and memory among the loads that run at once. Thread-safe.
class LoadBudget {
 public:
  explicit LoadBudget(int threads) : threads_(threads) {}

  void SetThreads(int threads);

  // Calls `load` with the number of threads that it may use, which is at least one. It first waits
  // if many loads are running, or if their files and its own `file_bytes` may not fit in memory.
  absl::Status Run(int64_t file_bytes, absl::FunctionRef<absl::Status(int threads)> load);

 private:
  std::mutex mutex_;  // Guards the rest.
  std::condition_variable load_ended_;
  int threads_;
  int loads_ = 0;
  int64_t file_bytes_ = 0;
};

}  // namespace embag
