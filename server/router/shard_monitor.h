#pragma once

#include <atomic>
#include <chrono>
#include <cstdint>
#include <deque>
#include <map>
#include <memory>
#include <optional>
#include <stop_token>
#include <string>
#include <string_view>
#include <thread>
#include <vector>

#include "absl/status/status.h"
#include "common/api/target.h"
#include "common/base/file_watcher.h"
#include "common/base/tokens.h"
#include "grpcpp/security/credentials.h"
#include "server/router/replica.h"
#include "server/router/routed_version.h"
#include "server/router/router_options.h"
#include "server/telemetry/shard_metrics.h"

namespace embag {

// Finds the replicas of each shard, probes their health, polls what they hold, and keeps a catalog
// to match. It ejects a replica that hangs. Thread-safe.
class ShardMonitor {
 public:
  using Clock = std::chrono::steady_clock;

  // What calls know of a shard, whatever its replicas.
  struct RemoteShard {
    RemoteShard(std::string name, const ShardMetrics& metrics, bool takes_tokens)
        : name(std::move(name)), metrics(metrics), takes_tokens(takes_tokens) {}

    // Notes that a call found no replica to ask. Returns when such failures began.
    Clock::time_point NoteFailure(Clock::time_point now);

    const std::string name;  // With its address.
    const ShardMetrics metrics;
    const bool takes_tokens;
    std::atomic<Clock::time_point> first_failure{}, last_failure{};
  };

  // `options` and `registry` must outlive it.
  ShardMonitor(const RouterOptions& options, prometheus::Registry& registry);

  // Waits until every shard has answered, or for `stop`. Then it opens the catalog, and continues
  // on a thread of its own. It fails on errors that waiting would not fix: a bad file, a refused
  // token, or shards that do not belong together.
  absl::Status Start(const std::stop_token& stop);

  const RoutedCatalog& catalog() const { return catalog_; }
  RemoteShard& shard(size_t index) { return shards_[index]; }

  // Has each replica polled soon, unless it has been since `time`.
  void RequestPoll(Clock::time_point time);

  // For a call that arrived at `arrival` and names a version that the catalog lacks: whether to
  // wait for a poll, since its caller may have heard of that version from another router.
  bool AwaitsPollFor(std::string_view model, uint64_t version, Clock::time_point arrival);

 private:
  // The one trouble that is not logged.
  static absl::Status NoAnswerYet() { return absl::UnavailableError("it has not answered yet"); }

  struct ReplicaState {
    void StopUsing() {
      is_used = false;
      shares.clear();
    }

    std::shared_ptr<Replica> connection;
    absl::Status health = NoAnswerYet();
    absl::Status poll_outcome;
    bool is_draining = false;
    bool is_used = false;  // Then `shares` is what it holds.
    std::vector<Share> shares;
    bool is_probed = false, is_polled = false;  // At this moment.
    Clock::time_point probe_start, poll_start, listed_at;
  };

  struct ShardState {
    Target target;
    std::optional<DnsLookup> lookup;
    Clock::time_point lookup_start;
    absl::Status lookup_outcome = NoAnswerYet();
    std::map<std::string, std::shared_ptr<ReplicaState>> replicas;  // By address.
  };

  // Takes in the replies that have come, starts what is due, and sleeps a moment.
  void Step();
  void FindReplicas(ShardState& shard);
  std::shared_ptr<Replica> Connect(const Target& target, const std::string& address) const;
  void Probe(const std::shared_ptr<ReplicaState>& replica);
  void Poll(const std::shared_ptr<ReplicaState>& replica, const Shard& place);
  void Publish();

  const RouterOptions& options_;
  std::deque<RemoteShard> shards_;
  RoutedCatalog catalog_;
  std::atomic<Clock::time_point> poll_wanted_since_{}, all_listed_at_{}, version_sought_at_{};
  std::atomic<uint64_t> version_sought_ = 0;

  // Only the thread that runs Step uses the rest.
  std::shared_ptr<grpc::ChannelCredentials> credentials_;
  Tokens tokens_;
  FileWatcher token_watcher_;
  grpc::CompletionQueue queue_;
  std::deque<ShardState> states_;
  Clock::time_point now_, awake_since_;
  bool has_news_ = true;
  bool is_whole_ = false;               // Whether every shard answers and every model is served.
  std::vector<absl::Status> troubles_;  // As last logged.
  absl::Status lasting_trouble_;

  std::jthread thread_;
};

}  // namespace embag
