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
// disk many times, so it gets one of these threads, and none that answers other calls. Thread-safe.
class StreamingThreads {
 public:
  // `waiting` must outlive it.
  StreamingThreads(int threads, WaitingCalls& waiting);

  // Ends the wait on a thread that `waiter.then` may keep, or on another with a failure. Fails as
  // WaitingCalls::Begin does.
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
