#include "embag/client/client.h"

#include <utility>
#include <variant>

#include "embag/client/internal/transport.h"
#include "embag/client/internal/wire.h"
#include "embag/kernels/status_macros.h"

namespace embag::client {
namespace {

using internal::Transport;

// A unary method, between the plain structs for which internal/wire.h has an Encode and a Decode.
template <class WireRequest, class WireReply>
struct Method {
  using Result =
      decltype(internal::Decode(std::declval<WireRequest&>(), std::declval<WireReply&>()));

  Result Run(Transport& transport, const auto& request, const CallOptions& options) const {
    WireRequest wire;
    WireReply reply;
    EMBAG_RETURN_IF_ERROR(internal::Encode(request, wire));
    EMBAG_RETURN_IF_ERROR(transport.Run(name, wire, reply, options));
    return internal::Decode(wire, reply);
  }

  void Start(Transport& transport, const auto& request, std::function<void(Result)> done,
             const CallOptions& options) const {
    const auto messages = std::make_shared<std::pair<WireRequest, WireReply>>();
    Transport::Done decode = [messages, done = std::move(done)](const absl::Status& status) {
      done(status.ok() ? internal::Decode(messages->first, messages->second) : Result(status));
    };
    if (absl::Status status = internal::Encode(request, messages->first); !status.ok()) {
      return transport.Fail(std::move(status), std::move(decode), options);
    }
    transport.Start(name, messages->first, messages->second, std::move(decode), options);
  }

  const char* name;
};

constexpr Method<v1::LookupRequest, v1::LookupResponse> kLookup{
    "/embag.v1.EmbeddingService/Lookup"};
constexpr Method<v1::GatherRequest, v1::GatherResponse> kGather{
    "/embag.v1.EmbeddingService/Gather"};
constexpr Method<v1::GatherNDRequest, v1::GatherNDResponse> kGatherND{
    "/embag.v1.EmbeddingService/GatherND"};
constexpr Method<v1::ReduceRowsRequest, v1::ReduceRowsResponse> kReduceRows{
    "/embag.v1.EmbeddingService/ReduceRows"};
constexpr Method<v1::SampleKeysRequest, v1::SampleKeysResponse> kSampleKeys{
    "/embag.v1.EmbeddingService/SampleKeys"};
constexpr Method<v1::ListModelsRequest, v1::ListModelsResponse> kListModels{
    "/embag.v1.EmbeddingService/ListModels"};
constexpr Method<v1::UpdateRowsRequest, v1::UpdateRowsResponse> kUpdateRows{
    "/embag.v1.AdminService/UpdateRows"};
constexpr Method<v1::ShareRequest, v1::ShareResponse> kAnswerShare{
    "/embag.v1.ShardService/AnswerShare"};
constexpr Method<v1::ListModelsRequest, v1::ListModelsResponse> kListShares{
    "/embag.v1.ShardService/ListShares"};
constexpr Method<internal::HealthRequest, internal::HealthResponse> kCheckHealth{
    "/grpc.health.v1.Health/Check"};

}  // namespace

Client::Client(const std::string& address, const ClientOptions& options)
    : transport_(std::make_unique<Transport>(address, options)) {}

// Callbacks may call this client until the last has run, so `transport_` must be whole till then.
Client::~Client() { transport_->AwaitCallbacks(); }

const absl::Status& Client::status() const { return transport_->status(); }

LookupStream Client::OpenLookupStream(const CallOptions& options) const {
  return {*transport_, options};
}

absl::StatusOr<LookupResult> Client::Lookup(const LookupRequest& request,
                                            const CallOptions& options) const {
  return kLookup.Run(*transport_, request, options);
}

absl::StatusOr<GatherResult> Client::Gather(const GatherRequest& request,
                                            const CallOptions& options) const {
  return kGather.Run(*transport_, request, options);
}

absl::StatusOr<GatherResult> Client::GatherND(const GatherNDRequest& request,
                                              const CallOptions& options) const {
  return kGatherND.Run(*transport_, request, options);
}

absl::StatusOr<ReduceRowsResult> Client::ReduceRows(const ReduceRowsRequest& request,
                                                    const CallOptions& options) const {
  return kReduceRows.Run(*transport_, request, options);
}

absl::StatusOr<std::vector<int64_t>> Client::SampleKeys(const SampleKeysRequest& request,
                                                        const CallOptions& options) const {
  return kSampleKeys.Run(*transport_, request, options);
}

absl::StatusOr<std::vector<ModelInfo>> Client::ListModels(const CallOptions& options) const {
  return kListModels.Run(*transport_, std::monostate(), options);
}

absl::StatusOr<Health> Client::CheckHealth(std::string_view service,
                                           const CallOptions& options) const {
  return kCheckHealth.Run(*transport_, service, options);
}

absl::StatusOr<UpdateRowsResult> Client::UpdateRows(const UpdateRowsRequest& request,
                                                    const CallOptions& options) const {
  return kUpdateRows.Run(*transport_, request, options);
}

void Client::LookupAsync(const LookupRequest& request, Callback<LookupResult> done,
                         const CallOptions& options) const {
  kLookup.Start(*transport_, request, std::move(done), options);
}

void Client::GatherAsync(const GatherRequest& request, Callback<GatherResult> done,
                         const CallOptions& options) const {
  kGather.Start(*transport_, request, std::move(done), options);
}

void Client::GatherNDAsync(const GatherNDRequest& request, Callback<GatherResult> done,
                           const CallOptions& options) const {
  kGatherND.Start(*transport_, request, std::move(done), options);
}

void Client::ReduceRowsAsync(const ReduceRowsRequest& request, Callback<ReduceRowsResult> done,
                             const CallOptions& options) const {
  kReduceRows.Start(*transport_, request, std::move(done), options);
}

void Client::ListModelsAsync(Callback<std::vector<ModelInfo>> done,
                             const CallOptions& options) const {
  kListModels.Start(*transport_, std::monostate(), std::move(done), options);
}

void Client::CheckHealthAsync(std::string_view service, Callback<Health> done,
                              const CallOptions& options) const {
  kCheckHealth.Start(*transport_, service, std::move(done), options);
}

void Client::UpdateRowsAsync(const UpdateRowsRequest& request, Callback<UpdateRowsResult> done,
                             const CallOptions& options) const {
  kUpdateRows.Start(*transport_, request, std::move(done), options);
}

void Client::AnswerShareAsync(const ShareRequest& request, Callback<ShareResult> done,
                              const CallOptions& options) const {
  kAnswerShare.Start(*transport_, request, std::move(done), options);
}

void Client::ListSharesAsync(Callback<std::vector<ModelInfo>> done,
                             const CallOptions& options) const {
  kListShares.Start(*transport_, std::monostate(), std::move(done), options);
}

}  // namespace embag::client
