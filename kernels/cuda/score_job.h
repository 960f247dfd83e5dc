#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "embag/kernels/score.h"

namespace embag::cuda {

// Rows that are contiguous on the device, so the host need not list them one by one.
struct RowRun {
  int64_t LabelOf(int64_t row) const { return first_label + row * label_step; }

  RowAddress first = nullptr;
  int64_t rows = 0;
  int64_t first_label = 0;
  int64_t label_step = 1;            // Positive.
  const float* biases = nullptr;     // On the device: one for each row. Null for none.
  std::span<const int64_t> skipped;  // Rows to leave out, in rising order.
};

// One call of Score or of TopK in score.h, on the rows of `run` and those that `task` lists.
struct ScoreJob {
  // The addresses that it lists, and its default row, are device addresses. `list` may be called
  // more than once for the same place.
  ScoreTask task;
  RowRun run;

  // The output of Score, in host memory. A `k` of 0 selects Score.
  float* out = nullptr;
  int64_t stride = 0;

  // For TopK. `matches` has an empty list for each query.
  int64_t k = 0;
  std::optional<IsExcluded> is_excluded;
  std::span<std::vector<Match>> matches;
};

}  // namespace embag::cuda
