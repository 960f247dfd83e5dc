#include "embag/client/client.h"

#include <optional>
#include <utility>

#include "common/api/codec.h"
#include "embag/client/internal/fork_guard.h"
#include "embag/client/internal/lookup_merger.h"
#include "embag/client/internal/methods.h"
#include "embag/client/internal/transport.h"

namespace embag::client {

using internal::ForkStatus;

Client::Client(const std::string& address, const ClientOptions& options) {
  internal::WatchForks();
  if (!ForkStatus().ok()) return;
  transport_ = std::make_unique<internal::Transport>(address, options);
  if (options.merge_lookups) merger_ = std::make_unique<internal::LookupMerger>(*transport_);
}

Client::~Client() {
  internal::LeaveToParent(transport_);
  internal::LeaveToParent(merger_);
  // A callback may start another call, so `transport_` must stay alive until the last has run.
  if (transport_) transport_->AwaitCallbacks();
}

const absl::Status& Client::status() const {
  return ForkStatus().ok() ? transport_->status() : ForkStatus();
}

LookupStream Client::OpenLookupStream(const CallOptions& options) const {
  return {transport_.get(), options};
}

absl::StatusOr<LookupResult> Client::Lookup(const LookupRequest& request,
                                            const CallOptions& options) const {
  const auto key = merger_ ? merger_->KeyOf(request, options) : std::nullopt;
  if (key) return merger_->Run(*key, request, options);
  return internal::kLookup.Run(transport_.get(), request, options);
}

absl::StatusOr<ScoreResult> Client::Score(const ScoreRequest& request,
                                          const CallOptions& options) const {
  return internal::kScore.Run(transport_.get(), request, options);
}

absl::StatusOr<GatherResult> Client::Gather(const GatherRequest& request,
                                            const CallOptions& options) const {
  return internal::kGather.Run(transport_.get(), request, options);
}

absl::StatusOr<GatherResult> Client::GatherND(const GatherNDRequest& request,
                                              const CallOptions& options) const {
  return internal::kGatherND.Run(transport_.get(), request, options);
}

absl::StatusOr<ReduceRowsResult> Client::ReduceRows(const ReduceRowsRequest& request,
                                                    const CallOptions& options) const {
  return internal::kReduceRows.Run(transport_.get(), request, options);
}

absl::StatusOr<std::vector<int64_t>> Client::SampleKeys(const SampleKeysRequest& request,
                                                        const CallOptions& options) const {
  return internal::kSampleKeys.Run(transport_.get(), request, options);
}

absl::StatusOr<std::vector<ModelInfo>> Client::ListModels(const CallOptions& options) const {
  return internal::kListModels.Run(transport_.get(), api::ListModelsRequest{}, options);
}

absl::StatusOr<Health> Client::CheckHealth(std::string_view service,
                                           const CallOptions& options) const {
  return internal::kCheckHealth.Run(transport_.get(), api::HealthRequest{service}, options);
}

absl::StatusOr<UpdateRowsResult> Client::UpdateRows(const UpdateRowsRequest& request,
                                                    const CallOptions& options) const {
  return internal::kUpdateRows.Run(transport_.get(), request, options);
}

void Client::LookupAsync(const LookupRequest& request, Callback<LookupResult> done,
                         const CallOptions& options) const {
  const auto key = merger_ ? merger_->KeyOf(request, options) : std::nullopt;
  if (key) return merger_->Start(*key, request, std::move(done), options);
  internal::kLookup.Start(transport_.get(), request, std::move(done), options);
}

void Client::ScoreAsync(const ScoreRequest& request, Callback<ScoreResult> done,
                        const CallOptions& options) const {
  internal::kScore.Start(transport_.get(), request, std::move(done), options);
}

void Client::GatherAsync(const GatherRequest& request, Callback<GatherResult> done,
                         const CallOptions& options) const {
  internal::kGather.Start(transport_.get(), request, std::move(done), options);
}

void Client::GatherNDAsync(const GatherNDRequest& request, Callback<GatherResult> done,
                           const CallOptions& options) const {
  internal::kGatherND.Start(transport_.get(), request, std::move(done), options);
}

void Client::ReduceRowsAsync(const ReduceRowsRequest& request, Callback<ReduceRowsResult> done,
                             const CallOptions& options) const {
  internal::kReduceRows.Start(transport_.get(), request, std::move(done), options);
}

void Client::ListModelsAsync(Callback<std::vector<ModelInfo>> done,
                             const CallOptions& options) const {
  internal::kListModels.Start(transport_.get(), api::ListModelsRequest{}, std::move(done), options);
}

void Client::CheckHealthAsync(std::string_view service, Callback<Health> done,
                              const CallOptions& options) const {
  internal::kCheckHealth.Start(transport_.get(), api::HealthRequest{service}, std::move(done),
                               options);
}

void Client::UpdateRowsAsync(const UpdateRowsRequest& request, Callback<UpdateRowsResult> done,
                             const CallOptions& options) const {
  internal::kUpdateRows.Start(transport_.get(), request, std::move(done), options);
}

}  // namespace embag::client
