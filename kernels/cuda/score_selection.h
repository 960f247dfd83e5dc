// The host's share of TopK on a device.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "embag/kernels/score.h"

namespace embag::cuda {

// One query's `k` best matches so far, where k is positive. Its floor lets the device drop all
// other rows.
class ScoreSelection {
 public:
  explicit ScoreSelection(int64_t k) : k_(k) {}

  // No row that scores less can be among the best.
  float floor() const;
  // The same, for rows whose labels are higher than all so far, and which therefore lose a tie.
  float floor_for_higher_labels() const;

  bool Wants(const Match& match) const;
  void Add(const Match& match);
  // Raises the floor as far as it can.
  void Cut();

  // Best first.
  std::vector<Match> Take() &&;

 private:
  int64_t k_;
  std::vector<Match> matches_;
  std::optional<Match> worst_;  // Of the k that the last cut left.
};

}  // namespace embag::cuda
