#pragma once

#include <cstdint>
#include <optional>

#include "embag/kernels/score.h"

namespace embag::reference {

// The score of one row, worked out in float64 and rounded once.
float ScoreRow(const RowLayout& layout, RowAddress row, const float* query, Metric metric);

// These define the results of embag::Score and embag::TopK, apart from rounding.
void Score(const ScoreTask& task, float* out, int64_t stride);
Matches TopK(const ScoreTask& task, int64_t k, std::optional<IsExcluded> is_excluded);

}  // namespace embag::reference
