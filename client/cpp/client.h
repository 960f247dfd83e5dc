// A client of embag-server.
//
//   embag::client::Client client("127.0.0.1:50051");
//   const int64_t ids[] = {1, 2, 3, 4};
//   auto result = client.Lookup({.features = {{.table = "item", .ids = ids, .bag_size = 2}}});
//   if (!result.ok()) return result.status();
//   std::span<const float> pooled = *result->embeddings[0].values<float>();
#pragma once

#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "embag/client/call_group.h"
#include "embag/client/lookup_stream.h"
#include "embag/client/options.h"
#include "embag/client/requests.h"
#include "embag/client/results.h"

namespace embag::client {

namespace internal {
class LookupMerger;
}  // namespace internal

template <class Result>
using Callback = std::function<void(absl::StatusOr<Result>)>;

// Thread-safe. A failed call returns the status from the server or from gRPC, or INTERNAL if the
// reply contradicts itself or its request. Messages may be of any size that protobuf allows. In a
// process that was forked while a client existed, every call fails at once with
// FAILED_PRECONDITION.
class Client {
 public:
  // `address` is "HOST:PORT", "unix:PATH" or any other gRPC target. If it names several servers,
  // calls go to each in turn. The client connects at its first call, and reconnects if the
  // connection is lost. In `options`, a count below 1 is treated as 1.
  explicit Client(const std::string& address, const ClientOptions& options = {});

  // Waits until the callback of every asynchronous call has run. So a callback must not destroy its
  // client.
  ~Client();

  Client(const Client&) = delete;
  Client& operator=(const Client&) = delete;

  // Whether the client's options were valid. INVALID_ARGUMENT if the token or a TLS file was
  // invalid, or if the token would cross a network in plaintext. Every call then fails with this
  // status.
  const absl::Status& status() const;

  absl::StatusOr<LookupResult> Lookup(const LookupRequest& request,
                                      const CallOptions& options = {}) const;
  absl::StatusOr<ScoreResult> Score(const ScoreRequest& request,
                                    const CallOptions& options = {}) const;
  absl::StatusOr<GatherResult> Gather(const GatherRequest& request,
                                      const CallOptions& options = {}) const;
  absl::StatusOr<GatherResult> GatherND(const GatherNDRequest& request,
                                        const CallOptions& options = {}) const;
  absl::StatusOr<ReduceRowsResult> ReduceRows(const ReduceRowsRequest& request,
                                              const CallOptions& options = {}) const;
  // Returns up to `request.count` keys that a keyed table holds, for a load test. Text keys are
  // returned as their hashes.
  absl::StatusOr<std::vector<int64_t>> SampleKeys(const SampleKeysRequest& request,
                                                  const CallOptions& options = {}) const;
  absl::StatusOr<std::vector<ModelInfo>> ListModels(const CallOptions& options = {}) const;
  // gRPC's standard health check. An empty `service` means the whole server, and an unknown one is
  // NOT_FOUND.
  absl::StatusOr<Health> CheckHealth(std::string_view service = {},
                                     const CallOptions& options = {}) const;
  // Needs the admin token. After DEADLINE_EXCEEDED, CANCELLED or UNAVAILABLE, the update may still
  // have been applied. Set `if_revision` so that a retry cannot apply it twice.
  absl::StatusOr<UpdateRowsResult> UpdateRows(const UpdateRowsRequest& request,
                                              const CallOptions& options = {}) const;

  // The stream connects at its first lookup. The timeout limits each wait on the stream, not how
  // long the stream stays open.
  LookupStream OpenLookupStream(const CallOptions& options = {}) const;

  // The asynchronous methods return as soon as they have copied the request. `done` runs exactly
  // once: on a callback thread, or in `options.group->Wait()` if there is a group. `done` may start
  // more calls. Keep it short, since other callbacks wait while it runs.
  void LookupAsync(const LookupRequest& request, Callback<LookupResult> done,
                   const CallOptions& options = {}) const;
  void ScoreAsync(const ScoreRequest& request, Callback<ScoreResult> done,
                  const CallOptions& options = {}) const;
  void GatherAsync(const GatherRequest& request, Callback<GatherResult> done,
                   const CallOptions& options = {}) const;
  void GatherNDAsync(const GatherNDRequest& request, Callback<GatherResult> done,
                     const CallOptions& options = {}) const;
  void ReduceRowsAsync(const ReduceRowsRequest& request, Callback<ReduceRowsResult> done,
                       const CallOptions& options = {}) const;
  void ListModelsAsync(Callback<std::vector<ModelInfo>> done,
                       const CallOptions& options = {}) const;
  void CheckHealthAsync(std::string_view service, Callback<Health> done,
                        const CallOptions& options = {}) const;
  void UpdateRowsAsync(const UpdateRowsRequest& request, Callback<UpdateRowsResult> done,
                       const CallOptions& options = {}) const;

 private:
  std::unique_ptr<internal::Transport> transport_;
  std::unique_ptr<internal::LookupMerger> merger_;  // Null without `merge_lookups`.
};

}  // namespace embag::client
