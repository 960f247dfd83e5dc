// Scores rows against query vectors, and finds each query's best rows by an exact search. All
// queries share one pass over the rows, which may have any type or encoding.
//
// Arithmetic is float32, in an order that depends on the instruction set and on the number of
// queries. The order does not depend on threads or on a row's position, so equal rows get equal
// scores. All functions are thread-safe, and keep no reference to their arguments.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "embag/kernels/context.h"
#include "embag/kernels/metric.h"
#include "embag/kernels/views.h"

namespace embag {

struct Match {
  float score = 0;
  int64_t label = 0;  // Identifies the row.

  // The order of results: the higher score, and then the lower label.
  static bool IsBetter(const Match& a, const Match& b) {
    return a.score != b.score ? a.score > b.score : a.label < b.label;
  }
  bool operator==(const Match&) const = default;
};

// One list for each query, with the best match first.
using Matches = std::vector<std::vector<Match>>;

// `queries` is float32 [queries, width] and `out` float32 [queries, rows]. INVALID_ARGUMENT, with
// nothing written, for other types or shapes.
absl::Status Score(const TensorView& table, const TensorView& queries, Metric metric,
                   const MutableTensorView& out, const Context& context = {});

// Returns each query's `k` best rows. A match's label is its row number. A row that scores NaN is
// left out.
absl::StatusOr<Matches> TopK(const TensorView& table, const TensorView& queries, Metric metric,
                             int64_t k, const Context& context = {});

// The forms below get their rows from a callback, a few thousand at a time, so the rows may be
// anywhere in memory. The server uses these forms.

struct RowBatch {
  std::vector<RowAddress> rows;  // A null address stands for the task's default row.
  std::vector<int64_t> labels;   // One for each row, and unique within the task.
  std::vector<float> biases;     // Empty, or one for each row, which is added to its scores.
  bool may_have_default_rows = false;
};

struct ScoreTask {
  RowLayout layout;
  const float* queries = nullptr;  // [query_count, layout.width]
  int64_t query_count = 0;
  Metric metric = Metric::kDot;
  // The task scans the places [0, places), such as a table's row numbers or the positions in a list
  // of candidates. Each place holds one row or none. `list` adds the rows at places [begin, end) to
  // an empty batch. Each place is listed once, on any of the context's threads.
  int64_t places = 0;
  absl::FunctionRef<void(int64_t begin, int64_t end, RowBatch& batch)> list;
  // `layout.width` values of PoolAccumulator(layout), or null for zeros.
  const void* default_row = nullptr;
  // The most places that one call of `list` may cover. A thread has finished reading the rows of
  // one call before it makes the next call.
  int64_t most_places_listed = INT64_MAX;
};

// Sets `out[query * stride + label]` for each query and each row that is listed.
void Score(const ScoreTask& task, float* out, int64_t stride, const Context& context = {});

// Returns true to leave a row out of the results of a query. It is called only for rows that would
// otherwise be among the best so far.
using IsExcluded = absl::FunctionRef<bool(int64_t query, int64_t label)>;

// Returns each query's `k` best rows, leaving out those that are excluded or score NaN. It needs
// memory for 2 k matches per query, however many rows and threads there are.
Matches TopK(const ScoreTask& task, int64_t k, std::optional<IsExcluded> is_excluded,
             const Context& context = {});

}  // namespace embag
