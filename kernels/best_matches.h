#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <optional>
#include <utility>
#include <vector>

#include "embag/kernels/score.h"

namespace embag {

// One query's `k` best matches so far, for TopK on the CPU and on a GPU. It collects up to 2 k
// matches and then cuts them down to k. That takes constant time per match, where a heap would take
// log k. Not thread-safe.
class BestMatches {
 public:
  // `k` is positive.
  explicit BestMatches(int64_t k) : k_(k) {}

  void Reserve(int64_t matches) { matches_.reserve(matches); }

  // A row that scores below the floor cannot be among the best.
  float floor() const { return worst_ ? worst_->score : -INFINITY; }
  // The floor for rows whose labels are higher than every label so far, since those lose a tie.
  float floor_for_higher_labels() const {
    return worst_ ? std::nextafter(worst_->score, INFINITY) : -INFINITY;
  }

  // Whether `match` may be among the best, and so should be added.
  bool Wants(const Match& match) const {
    return worst_ ? Match::IsBetter(match, *worst_) : !std::isnan(match.score);
  }

  // Returns true if this led to a cut, which may have raised the floor.
  bool Add(const Match& match) {
    matches_.push_back(match);
    if (std::ssize(matches_) / 2 < k_) return false;
    Cut();
    return true;
  }

  // Keeps only the best k, which raises the floor as far as possible.
  void Cut() {
    if (std::ssize(matches_) < k_ || (worst_ && std::ssize(matches_) == k_)) return;
    std::nth_element(matches_.begin(), matches_.begin() + k_ - 1, matches_.end(), kIsBetter);
    matches_.resize(k_);
    worst_ = matches_.back();
  }

  // The best k, best first.
  std::vector<Match> Take() && {
    if (std::ssize(matches_) > k_) Cut();
    std::ranges::sort(matches_, kIsBetter);
    return std::move(matches_);
  }

 private:
  // A lambda, so that the sorts inline it.
  static constexpr auto kIsBetter = [](const Match& a, const Match& b) {
    return Match::IsBetter(a, b);
  };

  int64_t k_;
  std::vector<Match> matches_;
  std::optional<Match> worst_;  // The worst match that the last cut kept.
};

}  // namespace embag
