// What embag's router asks of a shard; shard_service.proto says what each field means.
#pragma once

#include <cstdint>
#include <string_view>
#include <variant>
#include <vector>

#include "embag/client/requests.h"
#include "embag/client/results.h"
#include "embag/client/tensor.h"

namespace embag::client {

using ShareCall = std::variant<LookupRequest, GatherRequest, ReduceRowsRequest, SampleKeysRequest>;

struct ShareRequest {
  ShardInfo shard;
  std::string_view fingerprint;
  ShareCall call;
};

struct ShareResult {
  uint64_t revision = 0;
  std::vector<Tensor> outputs;
  std::vector<uint32_t> missing_positions;
};

}  // namespace embag::client
