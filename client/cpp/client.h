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

// Thread-safe. A failed call gives the code and message of the server or of gRPC, or INTERNAL if
// the reply contradicts itself or its request. Messages may be of any size that protobuf allows.
// In a process that was forked while a client existed, every call is FAILED_PRECONDITION at once.
class Client {
 public:
  // `address` is "HOST:PORT", "unix:PATH" or any other gRPC target. If it names several servers,
  // calls go to each in turn. Connects at the first call, and again after a loss. Counts below 1
  // in `options` are taken as 1.
  explicit Client(const std::string& address, const ClientOptions& options = {});

  // Waits until every asynchronous call has had its callback, so a callback must not run it.
  ~Client();

  Client(const Client&) = delete;
  Client& operator=(const Client&) = delete;

  // INVALID_ARGUMENT if the token or a TLS file was unfit when the client was made, or if the token
  // would cross a network in plaintext. Every call then fails with this.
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
  // Up to `request.count` keys that a keyed table holds, for a load test. Text keys come hashed.
  absl::StatusOr<std::vector<int64_t>> SampleKeys(const SampleKeysRequest& request,
                                                  const CallOptions& options = {}) const;
  absl::StatusOr<std::vector<ModelInfo>> ListModels(const CallOptions& options = {}) const;
  // Standard gRPC health. The empty name is the whole server; an unknown one is NOT_FOUND.
  absl::StatusOr<Health> CheckHealth(std::string_view service = {},
                                     const CallOptions& options = {}) const;
  // Needs the admin token. After DEADLINE_EXCEEDED, CANCELLED or UNAVAILABLE the update may have
  // been applied all the same; with `if_revision` a repeat cannot apply it twice.
  absl::StatusOr<UpdateRowsResult> UpdateRows(const UpdateRowsRequest& request,
                                              const CallOptions& options = {}) const;

  // Connects at its first lookup. The timeout bounds each wait on the stream, not its life.
  LookupStream OpenLookupStream(const CallOptions& options = {}) const;

  // These return once the request is copied. `done` runs exactly once, on a callback thread or in
  // the Wait of `options.group`. It may start further calls; while it blocks or works, it holds up
  // other calls' callbacks.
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
