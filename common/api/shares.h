// What a router asks of a shard. shard_service.proto says what each field means.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>
#include <variant>
#include <vector>

#include "embag/api/requests.h"
#include "embag/api/results.h"

namespace embag::api {

// Raise it whenever a message, or its meaning to a router or a shard, changes.
inline constexpr uint32_t kShardProtocol = 3;
inline constexpr char kOtherShardProtocol[] =
    "it does not speak this router's protocol; run the same release of embag on routers and shards";

// What a router takes a shard to hold.
struct ExpectedShare {
  ShardInfo shard;
  std::string_view fingerprint;
  uint64_t revision = 0;
};

struct ShareRequest {
  ExpectedShare share;
  std::variant<LookupRequest, GatherRequest, ReduceRowsRequest, SampleKeysRequest, ScoreRequest>
      call;
  uint32_t protocol = 0;
};

struct ShareResult {
  uint64_t version = 0;
  uint64_t revision = 0;
  std::vector<Tensor> outputs;
  std::vector<uint32_t> missing_positions;
  uint64_t newest_revision = 0;
  uint64_t deltas_hash = 0;
  std::optional<ScoreResult> scores;
};

struct ListSharesRequest {
  uint32_t protocol = 0;
};

struct ShareList {
  std::vector<ModelInfo> models;
  std::vector<uint64_t> oldest_revisions;
};

}  // namespace embag::api
