#pragma once

#include <condition_variable>
#include <deque>
#include <memory>
#include <mutex>
#include <stop_token>
#include <thread>
#include <vector>

#include "absl/status/status.h"
#include "server/engine/storage/disk/waiting_calls.h"

namespace embag {

// Runs the calls that read more from the disk than they may hold at once. Such a call waits for the
// disk many times, so it must not block a thread that answers other calls. Thread-safe.
class StreamingThreads {
 public:
  // `waiting` must outlive it.
  StreamingThreads(int threads, WaitingCalls& waiting);

  // Calls `waiter.then` on one of these threads, where it may block. If the wait fails, `then` gets
  // the error on another thread. Returns the errors of WaitingCalls::Begin.
  absl::Status Run(Waiter waiter);

 private:
  void Work(const std::stop_token& stop);

  WaitingCalls& waiting_;
  std::mutex mutex_;                                     // Guards the queue.
  std::deque<std::weak_ptr<WaitingCalls::Wait>> queue_;  // An entry expires when its wait ends.
  std::condition_variable_any call_arrived_;
  std::vector<std::jthread> threads_;
};

}  // namespace embag
