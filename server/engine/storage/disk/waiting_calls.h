#pragma once

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <cstdint>
#include <functional>
#include <list>
#include <memory>
#include <mutex>
#include <stop_token>
#include <thread>

#include "absl/status/status.h"

namespace embag {

// Something that waits for the disk, without a thread.
struct Waiter {
  using Clock = std::chrono::steady_clock;

  // Called every few milliseconds, on another thread. An error ends the wait.
  std::function<absl::Status()> keep_waiting;
  // Called once, on any thread, with the outcome. It must be quick.
  std::function<void(absl::Status)> then;
  // The memory that the call holds while it waits. A waiter with 0 does not count as a call, and is
  // never refused.
  int64_t bytes = 0;
};

// Tracks the calls that wait for the disk. It ends the waits of abandoned calls, and bounds how
// many wait, so that memory is left for calls that need no disk. Thread-safe.
class WaitingCalls {
 public:
  struct Limits {
    int64_t calls = 1024;
    int64_t bytes = int64_t{256} << 20;
  };

  class Wait {
   private:
    friend class WaitingCalls;

    Waiter waiter_;
    bool has_ended_ = false;
    std::list<std::shared_ptr<Wait>>::iterator place_;
  };

  explicit WaitingCalls(const Limits& limits);

  // UNAVAILABLE, and no call of `then`, if too many wait. `wait` is new.
  absl::Status Begin(const std::shared_ptr<Wait>& wait, Waiter waiter);
  // Calls the waiter's `then`, unless the wait has already ended.
  void End(Wait& wait, absl::Status outcome);

  int64_t calls() const { return calls_; }

 private:
  // Needs the lock. Returns its `then`.
  std::function<void(absl::Status)> Remove(Wait& wait);
  void Watch(const std::stop_token& stop);

  const Limits limits_;
  std::mutex mutex_;  // Guards the rest, and each Wait.
  std::list<std::shared_ptr<Wait>> waits_;
  std::atomic<int64_t> calls_ = 0;
  int64_t bytes_ = 0;
  bool watcher_is_idle_ = false;
  std::condition_variable_any first_began_;
  std::jthread watcher_;
};

}  // namespace embag
