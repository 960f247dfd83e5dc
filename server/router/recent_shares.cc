#include "server/router/recent_shares.h"

#include <utility>

namespace embag {

void RecentShares::Add(Listing answer) {
  std::vector<int> misses(answer.size());
  for (size_t i = 0; i < listing_.size(); ++i) {
    if (misses_[i] + 1 == kAnswersRemembered || FindSame(answer, listing_[i]) != nullptr) continue;
    answer.push_back(std::move(listing_[i]));
    misses.push_back(misses_[i] + 1);
  }
  listing_ = std::move(answer);
  misses_ = std::move(misses);
}

}  // namespace embag
