#pragma once

#include <cstdint>
#include <deque>
#include <functional>
#include <mutex>

#include "absl/status/statusor.h"
#include "server/engine/query/plan/calls.h"
#include "server/telemetry/metrics.h"

namespace embag {

// Bounds the calls that wait for shards. The others queue, and keep no thread. Thread-safe.
class CallLimit {
 public:
  CallLimit(int64_t most_waiting, int64_t most_queued, LoadMetrics& metrics)
      : most_waiting_(most_waiting), most_queued_(most_queued), metrics_(metrics) {}

  // True if the call may go on at once. Otherwise a later Leave calls `admit`. An overload error if
  // the queue is full, or too slow for `deadline`.
  absl::StatusOr<bool> Enter(Caller::Clock::time_point deadline, std::function<void()> admit);
  // Call it when an admitted call ends.
  void Leave();

 private:
  struct Queued {
    Caller::Clock::time_point since;
    std::function<void()> admit;
  };

  const int64_t most_waiting_;
  const int64_t most_queued_;
  LoadMetrics& metrics_;
  std::mutex mutex_;  // Guards the rest.
  int64_t waiting_ = 0;
  std::deque<Queued> queue_;
};

}  // namespace embag
