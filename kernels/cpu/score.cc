#include "embag/kernels/score.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <limits>
#include <mutex>
#include <numeric>
#include <utility>

#include "absl/strings/str_cat.h"
#include "embag/kernels/best_matches.h"
#include "embag/kernels/cpu/score_loops.h"
#include "embag/kernels/cpu/score_tiles.h"
#include "embag/kernels/status_macros.h"

namespace embag {
namespace {

// All threads share one of these for each query. Few rows reach the floor, so the lock is rarely
// taken.
struct SharedBest {
  std::atomic<float> floor = -std::numeric_limits<float>::infinity();  // A copy of matches.floor().
  std::mutex mutex;                                                    // Guards `matches`.
  BestMatches matches{1};
};

// Has `run` do the task of scoring all of `table`.
absl::Status RunOnWholeTable(const TensorView& table, const TensorView& queries, Metric metric,
                             absl::FunctionRef<absl::Status(const ScoreTask&)> run) {
  EMBAG_ASSIGN_OR_RETURN(const TableView rows, AsTable(table));
  EMBAG_RETURN_IF_ERROR(StoredBytes(queries).status());
  if (queries.dtype != DataType::kFloat32 || queries.encoding != Encoding::kPlain ||
      queries.shape.size() != 2 || queries.shape[1] != rows.layout.width) {
    return absl::InvalidArgumentError(
        absl::StrCat("queries is ", Name(queries.dtype), " ", ShapeToString(queries.shape),
                     ", but must be plain float32 [queries, ", rows.layout.width, "]"));
  }
  const auto list = [&](int64_t begin, int64_t end, RowBatch& batch) {
    const int64_t row_bytes = rows.layout.row_bytes();
    batch.labels.resize(end - begin);
    batch.rows.resize(end - begin);
    std::iota(batch.labels.begin(), batch.labels.end(), begin);
    for (RowAddress& row : batch.rows) row = rows.data + begin++ * row_bytes;
  };
  return run({rows.layout, static_cast<const float*>(queries.data), queries.shape[0], metric,
              rows.rows, list});
}

}  // namespace

void Score(const ScoreTask& task, float* out, int64_t stride, const Context& context) {
  cpu::ForEachScoreTile(task, context, [&](const cpu::ScoreTile& tile) {
    for (int64_t q = 0; q < tile.queries; ++q) {
      float* const scores = out + (tile.first_query + q) * stride;
      for (int64_t i = 0; i < tile.rows; ++i) {
        scores[tile.labels[i]] = tile.scores[i * tile.stride + q];
      }
    }
  });
}

Matches TopK(const ScoreTask& task, int64_t k, std::optional<IsExcluded> is_excluded,
             const Context& context) {
  Matches results(task.query_count);
  k = std::min(k, task.places);
  if (k <= 0) return results;
  std::vector<SharedBest> best(task.query_count);
  for (SharedBest& each : best) {
    each.matches = BestMatches(k);
    each.matches.Reserve(std::min(2 * k, task.places));
  }
  const auto find = cpu::ScoreLoopsFor(task.layout).find;
  cpu::ForEachScoreTile(task, context, [&](const cpu::ScoreTile& tile) {
    const auto floor_of = [&](int64_t q) {
      return best[tile.first_query + q].floor.load(std::memory_order_relaxed);
    };
    std::array<float, cpu::kPanelQueries> floors;  // NOLINT(*-member-init)
    floors.fill(tile.stride == 1 ? floor_of(0) : std::numeric_limits<float>::quiet_NaN());
    for (int64_t q = 0; q < tile.queries; ++q) floors[q] = floor_of(q);
    std::array<int32_t, cpu::kMostTileScores> hits;  // NOLINT(*-member-init)
    const int64_t count = find(tile.scores, tile.rows * tile.stride, floors.data(), hits.data());

    std::unique_lock<std::mutex> lock;
    for (const int32_t hit : std::span(hits).first(count)) {
      const int64_t row = tile.stride == 1 ? hit : hit / cpu::kPanelQueries;
      if (row >= tile.rows) break;
      const int64_t query = tile.first_query + hit - row * tile.stride;
      SharedBest& own = best[query];
      if (lock.mutex() != &own.mutex) {
        lock = {};
        lock = std::unique_lock(own.mutex);
      }
      const Match match{tile.scores[hit], tile.labels[row]};
      if (!own.matches.Wants(match)) continue;
      if (is_excluded && (*is_excluded)(query, match.label)) continue;
      if (own.matches.Add(match)) own.floor.store(own.matches.floor(), std::memory_order_relaxed);
    }
  });
  for (int64_t q = 0; q < task.query_count; ++q) {
    if (q % 64 == 0 && context.Abandoned()) break;
    results[q] = std::move(best[q].matches).Take();
  }
  return results;
}

absl::Status Score(const TensorView& table, const TensorView& queries, Metric metric,
                   const MutableTensorView& out, const Context& context) {
  return RunOnWholeTable(table, queries, metric, [&](const ScoreTask& task) {
    EMBAG_RETURN_IF_ERROR(CheckOutput(out, DataType::kFloat32, {task.query_count, task.places}));
    Score(task, static_cast<float*>(out.data), task.places, context);
    return absl::OkStatus();
  });
}

absl::StatusOr<Matches> TopK(const TensorView& table, const TensorView& queries, Metric metric,
                             int64_t k, const Context& context) {
  Matches matches;
  EMBAG_RETURN_IF_ERROR(RunOnWholeTable(table, queries, metric, [&](const ScoreTask& task) {
    matches = TopK(task, k, std::nullopt, context);
    return absl::OkStatus();
  }));
  return matches;
}

}  // namespace embag
