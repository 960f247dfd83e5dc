#pragma once

#include <cstdint>
#include <span>

#include "absl/status/status.h"
#include "embag/kernels/views.h"

namespace embag {

// How large one call may be. Each check is RESOURCE_EXHAUSTED, naming the limit and its flag.
struct Limits {
  // A protobuf message holds under 2 GiB, its framing included.
  static constexpr int64_t kMaxMessageBytes = int64_t{2000} << 20;

  int64_t max_request_bytes = int64_t{64} << 20;
  int64_t max_reply_bytes = int64_t{256} << 20;  // Of tensor data.
  int64_t max_read_bytes = int64_t{16} << 30;    // Of stored rows.
  int64_t max_features = 4096;                   // Also of reductions, and of updates.
  int64_t max_keys = 2'000'000;  // Text keys. Each takes about 32 bytes while its call runs.
  int max_rank = 8;

  // Limits that admit a shard's part of any call that a router with these limits accepts.
  Limits ForShard() const;

  absl::Status CheckRequestBytes(int64_t bytes) const;
  absl::Status CheckReplyBytes(std::span<const MutableTensorView> outputs) const;
  absl::Status CheckReadBytes(int64_t bytes) const;
  // `what` names them: "features", "reductions" or "updates".
  absl::Status CheckFeatures(int64_t count, const char* what = "features") const;
  absl::Status CheckKeys(int64_t count) const;
  absl::Status CheckIndicesRank(int64_t rank) const;
};

}  // namespace embag
