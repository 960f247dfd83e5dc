// How each kind of call is split among the shards, and how their replies are combined. Nothing here
// knows of replicas, revisions or the network.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "embag/api/shares.h"
#include "server/engine/query/plan/calls.h"
#include "server/engine/query/plan/limits.h"
#include "server/router/routed_version.h"
#include "server/router/shard_reply.h"

namespace embag {

// As Responder::Allocate.
using AllocateOutputs = absl::FunctionRef<absl::Status(std::span<MutableTensorView> outputs)>;

struct ShardRequest {
  int shard = 0;
  decltype(api::ShareRequest::call) call;  // It names no model.
  int64_t reply_bytes = 0;  // Of the data in the reply; for SampleKeys and Score, at most.
};

// One call that has passed its checks. It is answered piece by piece, so that however large it is,
// and however many shards there are, the router holds little besides its request and its reply.
class ShardedOperation {
 public:
  virtual ~ShardedOperation() = default;

  // The requests for the next piece, at most one for each shard. They stay valid until Combine.
  virtual absl::StatusOr<std::vector<ShardRequest>> Split() = 0;

  // Writes that piece of the outputs, which it allocates the first time. `replies` has a place for
  // each shard, and those that were asked are as long as their requests say. True after the last.
  virtual absl::StatusOr<bool> Combine(std::span<std::optional<ShardReply>> replies,
                                       AllocateOutputs allocate) = 0;

  Answer answer;  // Without its version and revision.
};

struct PlanContext {
  const RoutedVersion& model;
  const Limits& limits;
  // Of ids to the shards and rows from them. A batch of 256 in the reference workload is one piece.
  int64_t piece_bytes = 8 << 20;
  // For what an operation holds besides its pieces and its outputs.
  ReserveBytes reserve_bytes = [](int64_t) { return absl::OkStatus(); };
};

// The errors are those of one server, or UNIMPLEMENTED. The result points into the arguments.
using PlannedOperation = absl::StatusOr<std::unique_ptr<ShardedOperation>>;
PlannedOperation PlanOperation(const LookupCall& call, const PlanContext& context);
PlannedOperation PlanOperation(const ScoreCall& call, const PlanContext& context);
PlannedOperation PlanOperation(const GatherCall& call, const PlanContext& context);
PlannedOperation PlanOperation(const ReduceRowsCall& call, const PlanContext& context);
PlannedOperation PlanOperation(const SampleKeysCall& call, const PlanContext& context);

}  // namespace embag
