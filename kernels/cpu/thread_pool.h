#pragma once

#include <condition_variable>
#include <cstdint>
#include <mutex>
#include <thread>
#include <vector>

#include "absl/functional/function_ref.h"

namespace embag {

// Runs loops on the calling thread and on whichever workers are idle. Thread-safe: any number of
// loops may run at once, and none waits for a worker to become free. Idle workers sleep.
class ThreadPool {
 public:
  // `threads` counts the caller, so 1 starts no worker.
  explicit ThreadPool(int threads);
  ~ThreadPool();

  int threads() const { return static_cast<int>(workers_.size()) + 1; }

  // Calls `body(i)` once for each i in [0, count), and returns when all have finished.
  // `body` must not throw.
  void ParallelFor(int64_t count, absl::FunctionRef<void(int64_t)> body);

 private:
  struct Loop;

  void Work();

  std::mutex mutex_;  // Guards `open_loops_`, `stopping_` and each loop's `helpers`.
  std::condition_variable loop_opened_;
  std::condition_variable helper_left_;
  std::vector<Loop*> open_loops_;
  bool stopping_ = false;
  std::vector<std::thread> workers_;
};

// The number of parts for work that touches `bytes` of memory. It is 1 if `pool` is null or the
// work is too small to share.
int64_t PartsFor(const ThreadPool* pool, int64_t bytes);

// Cuts [0, count) into ranges, and calls `body(begin, end)` for each. `bytes` is the memory that
// the whole work touches, which decides whether other threads help.
void ForEachRange(ThreadPool* pool, int64_t count, int64_t bytes,
                  absl::FunctionRef<void(int64_t begin, int64_t end)> body);

}  // namespace embag
