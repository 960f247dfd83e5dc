#include "embag/kernels/cuda/score_selection.h"

#include <algorithm>
#include <cmath>
#include <utility>

namespace embag::cuda {
namespace {

constexpr auto kIsBetter = [](const Match& a, const Match& b) { return Match::IsBetter(a, b); };

}  // namespace

float ScoreSelection::floor() const { return worst_ ? worst_->score : -INFINITY; }

float ScoreSelection::floor_for_higher_labels() const {
  return worst_ ? std::nextafter(worst_->score, INFINITY) : -INFINITY;
}

bool ScoreSelection::Wants(const Match& match) const {
  return worst_ ? Match::IsBetter(match, *worst_) : !std::isnan(match.score);
}

void ScoreSelection::Add(const Match& match) {
  matches_.push_back(match);
  if (std::ssize(matches_) / 2 >= k_) Cut();
}

void ScoreSelection::Cut() {
  if (std::ssize(matches_) < k_ || (worst_ && std::ssize(matches_) == k_)) return;
  std::nth_element(matches_.begin(), matches_.begin() + k_ - 1, matches_.end(), kIsBetter);
  matches_.resize(k_);
  worst_ = matches_.back();
}

std::vector<Match> ScoreSelection::Take() && {
  Cut();
  std::ranges::sort(matches_, kIsBetter);
  return std::move(matches_);
}

}  // namespace embag::cuda
