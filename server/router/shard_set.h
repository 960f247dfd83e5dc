// The connections to the shards, and how each has been faring.
#pragma once

#include <atomic>
#include <chrono>
#include <deque>
#include <string>
#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "embag/client/client.h"
#include "prometheus/registry.h"
#include "server/router/router_options.h"
#include "server/telemetry/shard_metrics.h"

namespace embag {

// All replicas of one shard; each call goes to the next. Thread-safe.
class RemoteShard {
 public:
  using Clock = std::chrono::steady_clock;

  RemoteShard(int index, const RouterOptions& options, prometheus::Registry& registry);

  const client::Client& client() const { return client_; }
  const ShardMetrics& metrics() const { return metrics_; }

  // `status`, with the shard and its address in front.
  absl::Status Blame(const absl::Status& status) const;

  // Returns when the failures began that no success has followed.
  Clock::time_point NoteFailure();
  void NoteSuccess();

 private:
  static constexpr Clock::time_point kNever = Clock::time_point::max();

  const std::string name_;
  const client::Client client_;
  const ShardMetrics metrics_;
  std::atomic<Clock::time_point> failing_since_ = kNever;
};

struct ShardSet {
  ShardSet(const RouterOptions& options, prometheus::Registry& registry);

  int count() const { return static_cast<int>(shards.size()); }

  const std::chrono::duration<double> timeout;  // Of a call that has none.
  std::deque<RemoteShard> shards;
};

// Starts a call, and again at once, a few times at most, while `try_another` says so of its result.
// The last result is left in `result`.
template <class Result, class Start, class TryAnother>
void TryReplicas(absl::StatusOr<Result>& result, Start start, TryAnother try_another,
                 int tries = 3) {
  start([=, &result](absl::StatusOr<Result> latest) {
    result = std::move(latest);
    if (try_another(result) && tries > 1) TryReplicas(result, start, try_another, tries - 1);
  });
}

// gRPC says UNIMPLEMENTED, and no more, of a server that was started without --shard. That becomes
// FAILED_PRECONDITION with the reason.
absl::Status ExplainNoShard(const absl::Status& status);

}  // namespace embag
