#pragma once

#include <vector>

#include "server/router/outline.h"

namespace embag {

// What some replica of one shard has lately said that it holds. gRPC picks the replica that is
// asked, and replicas differ during every swap, so one answer alone would make the router waver.
class RecentShares {
 public:
  // A version that one of two replicas holds is missed this often in a row once in 65,536 times.
  static constexpr int kAnswersRemembered = 16;

  void Add(Listing answer);

  // Each version and fingerprint once, as it was last listed; the latest answer comes first.
  const Listing& listing() const { return listing_; }

 private:
  Listing listing_;
  std::vector<int> misses_;  // For each entry, the answers since the last that had it.
};

}  // namespace embag
