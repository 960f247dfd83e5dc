#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <unordered_map>

#include "absl/status/statusor.h"
#include "embag/client/internal/completion_loop.h"
#include "embag/client/internal/transport.h"
#include "embag/client/options.h"
#include "embag/client/requests.h"
#include "embag/client/results.h"

namespace embag::client::internal {

// While a call is in flight, queues the lookups that have the same key, and sends them as one call
// when it ends. If the merged call fails, each lookup is sent again alone, and so gets its own
// status. Thread-safe.
class LookupMerger {
 public:
  using Done = std::function<void(absl::StatusOr<LookupResult>)>;

  // `transport` must outlive it.
  explicit LookupMerger(Transport& transport) : transport_(transport) {}

  // No caller may still wait.
  ~LookupMerger() { loop_.AwaitIdle(); }

  // The MergeKey, plus the options that merged calls must share. Returns nothing for a lookup that
  // must be sent alone.
  std::optional<std::string> KeyOf(const LookupRequest& request, const CallOptions& options) const;

  // As Client::Lookup and Client::LookupAsync.
  absl::StatusOr<LookupResult> Run(const std::string& key, const LookupRequest& request,
                                   const CallOptions& options);
  void Start(const std::string& key, const LookupRequest& request, Done done,
             const CallOptions& options);

 private:
  struct Batch;
  struct Caller;
  struct AsyncCaller;

  // Exists while a call with its key is in flight.
  struct Queue {
    uint64_t awaited_call = 0;  // The last one sent.
    std::shared_ptr<Batch> batch;
  };

  // With `mutex_` held.
  void Join(Queue& queue, const std::string& key, const LookupRequest& request,
            const CallOptions& options, Caller& caller);

  // Sends what is queued behind this call, unless a later call has been sent.
  void Advance(const std::string& key, uint64_t call);
  void Send(const std::shared_ptr<Batch>& batch, uint64_t call);

  // Ends a caller's wait. Returns nothing if the merged call failed, and the caller must then send
  // its lookup alone.
  std::optional<absl::StatusOr<LookupResult>> Leave(const Caller& caller,
                                                    const CallOptions& options);

  Transport& transport_;

  std::mutex mutex_;  // Guards the members below, and the lookups of a batch that is queued.
  std::unordered_map<std::string, Queue> queues_;
  uint64_t calls_ = 0;

  // The merged calls have a thread of their own, since a callback may block on a lookup.
  CompletionLoop loop_{/*threads=*/1};
};

}  // namespace embag::client::internal
