// Between the client's plain structs and protobuf messages.
#pragma once

#include <string_view>
#include <variant>
#include <vector>

#include "absl/status/statusor.h"
#include "embag/client/requests.h"
#include "embag/client/results.h"
#include "embag/client/shares.h"
#include "embag/v1/admin_service.pb.h"
#include "embag/v1/lookup.pb.h"
#include "embag/v1/models.pb.h"
#include "embag/v1/shard_service.pb.h"
#include "embag/v1/tensor_ops.pb.h"
#include "grpc/health/v1/health.pb.h"

namespace embag::client::internal {

using HealthRequest = grpc::health::v1::HealthCheckRequest;
using HealthResponse = grpc::health::v1::HealthCheckResponse;

// Each fills an empty message. They refuse only what protobuf cannot carry: a name that is not
// UTF-8 or rows that are no plain array (INVALID_ARGUMENT), and arrays over 2 GiB
// (RESOURCE_EXHAUSTED). The server judges the rest.
absl::Status Encode(const LookupRequest& request, v1::LookupRequest& wire);
absl::Status Encode(const GatherRequest& request, v1::GatherRequest& wire);
absl::Status Encode(const GatherNDRequest& request, v1::GatherNDRequest& wire);
absl::Status Encode(const ReduceRowsRequest& request, v1::ReduceRowsRequest& wire);
absl::Status Encode(const SampleKeysRequest& request, v1::SampleKeysRequest& wire);
absl::Status Encode(const UpdateRowsRequest& request, v1::UpdateRowsRequest& wire);
absl::Status Encode(const ShareRequest& request, v1::ShareRequest& wire);
absl::Status Encode(std::monostate request, v1::ListModelsRequest& wire);
absl::Status Encode(std::string_view service, HealthRequest& wire);

// Each moves the tensors' bytes out of `reply`. INTERNAL if it contradicts itself or `request`.
absl::StatusOr<LookupResult> Decode(const v1::LookupRequest& request, v1::LookupResponse& reply);
absl::StatusOr<GatherResult> Decode(const v1::GatherRequest& request, v1::GatherResponse& reply);
absl::StatusOr<GatherResult> Decode(const v1::GatherNDRequest& request,
                                    v1::GatherNDResponse& reply);
absl::StatusOr<ReduceRowsResult> Decode(const v1::ReduceRowsRequest& request,
                                        v1::ReduceRowsResponse& reply);
absl::StatusOr<std::vector<int64_t>> Decode(const v1::SampleKeysRequest& request,
                                            v1::SampleKeysResponse& reply);
absl::StatusOr<std::vector<ModelInfo>> Decode(const v1::ListModelsRequest& request,
                                              v1::ListModelsResponse& reply);
absl::StatusOr<UpdateRowsResult> Decode(const v1::UpdateRowsRequest& request,
                                        v1::UpdateRowsResponse& reply);
absl::StatusOr<ShareResult> Decode(const v1::ShareRequest& request, v1::ShareResponse& reply);
absl::StatusOr<Health> Decode(const HealthRequest& request, HealthResponse& reply);

}  // namespace embag::client::internal
