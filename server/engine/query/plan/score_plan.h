// Checks a Score, except for the values of its ids, and makes its query vectors.
#pragma once

#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "server/engine/model/schema.h"
#include "server/engine/query/plan/calls.h"
#include "server/engine/query/plan/limits.h"

namespace embag {

// A list of ids that each query has a part of, or that all queries share.
class QueryRows {
 public:
  QueryRows() = default;
  QueryRows(const RowIds& all, std::span<const uint32_t> lengths);

  const RowIds& all() const { return all_; }
  bool is_shared() const { return offsets_.empty(); }
  // Where the part of `query` starts and ends in all().
  int64_t begin(int64_t query) const { return is_shared() ? 0 : offsets_[query]; }
  int64_t end(int64_t query) const {
    return is_shared() ? static_cast<int64_t>(all_.size()) : offsets_[query + 1];
  }

 private:
  RowIds all_;
  std::vector<int64_t> offsets_;
};

struct ScorePlan {
  int64_t width() const { return table->layout.width; }
  // The rows that one query is scored against, and the most results that it can have.
  int64_t RowsFor(int64_t query) const;
  int64_t MostResultsFor(int64_t query) const;

  const ScoreCall* call = nullptr;
  const TableSchema* table = nullptr;
  const TableSchema* bias = nullptr;  // Or null.
  int64_t table_rows = 0;
  LookupCall lookup;  // Pools the query's features, each into a float32 matrix of its own.
  int64_t queries = 0;
  QueryRows candidates;
  QueryRows exclude;
  OnMissing on_missing = OnMissing::kError;
  int64_t most_results = 0;  // Of all queries.
  int64_t reply_bytes = 0;   // An upper bound, without the keys' text.
};

// `table` is the call's, and has `table_rows` here. The plan points into `call` and `model`.
absl::StatusOr<ScorePlan> PlanScore(const ScoreCall& call, const ModelSchema& model,
                                    const TableSchema& table, int64_t table_rows,
                                    const Limits& limits);

// Whether an id leads to the same row number, or the same key, in both tables.
bool NameRowsAlike(const TableSchema& a, const TableSchema& b);

// The key at `position`, or the number that its row has in the whole of a dense table, also on a
// shard. The table may lack that row.
int64_t WholeRowAt(const TableSchema& table, const RowIds& named, size_t position);

// OUT_OF_RANGE, for the candidate at `position`.
absl::Status RefuseMissingCandidate(const ScorePlan& plan, int64_t position);

// Adds a call to its table's totals, with the candidates that were `missing`. Not for a shard's
// part.
void CountScores(const ScorePlan& plan, int64_t missing);

// Checks the text of the results' keys against the limits as it grows, since a plan cannot know its
// size.
class KeyTextBudget {
 public:
  // All must outlive it.
  KeyTextBudget(const ScorePlan& plan, const Limits& limits, const ReserveBytes& reserve_bytes)
      : plan_(plan), limits_(limits), reserve_bytes_(reserve_bytes) {}

  absl::Status Add(std::string_view key);

 private:
  const ScorePlan& plan_;
  const Limits& limits_;
  const ReserveBytes& reserve_bytes_;
  int64_t text_bytes_ = 0;
};

// Takes the outputs of a plan's lookup, and adds them up.
class QueryVectors final : public OutputAllocator {
 public:
  // Both must outlive it.
  QueryVectors(const ScorePlan& plan, const ReserveBytes& reserve_bytes)
      : plan_(plan), reserve_bytes_(reserve_bytes) {}

  absl::Status Allocate(std::span<MutableTensorView> outputs) override;
  // [queries, width], once that lookup has run.
  std::vector<float> Sum() const;

 private:
  const ScorePlan& plan_;
  const ReserveBytes& reserve_bytes_;
  std::vector<std::vector<float>> pooled_;
};

}  // namespace embag
