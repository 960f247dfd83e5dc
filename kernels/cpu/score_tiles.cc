#include "embag/kernels/cpu/score_tiles.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>
#include <span>
#include <vector>

#include "embag/kernels/cpu/score_loops.h"
#include "embag/kernels/pool.h"
#include "embag/kernels/reference/score.h"
#include "embag/kernels/shape.h"

namespace embag::cpu {
namespace {

// With fewer queries, taking them one by one costs less than a panel that is partly empty.
constexpr int64_t kFewestInPanel = 8;
// A block of rows stays in the first-level cache, beside a panel, while all queries pass over it.
constexpr int64_t kBlockBytes = 24 << 10;
// Rows that are read as they are stored come in longer blocks, since each starts new streams.
constexpr int64_t kStreamedBlockBytes = 256 << 10;
constexpr int64_t kBytesAhead = 8192;
// The processor's own prefetcher takes over in a row longer than this.
constexpr int64_t kMostPrefetchedBytes = 2048;
// Threads share the places in units of this many, and list at most this many units at once.
constexpr int64_t kUnitPlaces = std::lcm(kPanelRows, kDotRows);
constexpr int64_t kBatchUnits = 64;

// Stored instead of the inverse length of a row whose products may overflow or underflow a float.
constexpr float kExtremeLength = -1;

// How one task is run, with its queries as the loops read them. Constant once it is made.
class TileScorer {
 public:
  explicit TileScorer(const ScoreTask& task)
      : task_(task),
        loops_(ScoreLoopsFor(task.layout)),
        stride_(task.query_count >= kFewestInPanel ? kPanelQueries : 1),
        group_(stride_ == 1 ? kDotRows : kPanelRows),
        width_(task.layout.width) {
    const bool is_float32 =
        task.layout.dtype == DataType::kFloat32 && task.layout.encoding == Encoding::kPlain;
    const bool needs_floats = stride_ > 1 || task.metric == Metric::kCosine;
    decodes_ =
        is_float32 ? width_ < ScoreLoops::kLeastFloatWidth : needs_floats || loops_.dot == nullptr;
    RowLayout read = task.layout;
    if (decodes_) {
      read = {.width = width_ = std::max(width_, ScoreLoops::kLeastFloatWidth)};
      const ScoreLoops floats = ScoreLoopsFor(read);
      loops_.arrange = floats.arrange;
      loops_.dot = floats.dot;
    }
    streams_ = stride_ == 1 && !decodes_;
    const int64_t fitting = (streams_ ? kStreamedBlockBytes : kBlockBytes) / read.row_bytes();
    block_rows_ = std::clamp(fitting / group_ * group_, group_, kMostTileScores / stride_);
    ArrangeQueries();
  }

  void Run(int64_t begin, int64_t end, absl::FunctionRef<void(const ScoreTile&)> visit) const {
    const int64_t row_bytes = task_.layout.row_bytes();
    const int64_t ahead = std::clamp<int64_t>(kBytesAhead / (row_bytes + 1), 4, 64);
    const int64_t step = std::min(kBatchUnits * kUnitPlaces, task_.most_places_listed);
    RowBatch batch;
    batch.rows.reserve(std::min(end - begin, step) + 2 * kDotRows + ahead);
    Scratch scratch;
    for (; begin < end; begin += step) {
      batch.rows.clear();
      batch.labels.clear();
      batch.biases.clear();
      task_.list(begin, std::min(end, begin + step), batch);
      const int64_t count = std::ssize(batch.rows);
      if (count == 0) continue;
      TakeOutDefaultRows(batch, scratch);
      batch.rows.resize(count + 2 * kDotRows + ahead, batch.rows.back());
      for (int64_t first = 0; first < count; first += block_rows_) {
        const int64_t rows = std::min(block_rows_, count - first);
        RowBlock block{&batch.rows[first], RoundUp(rows, group_), task_.layout.width, ahead,
                       std::min(row_bytes, kMostPrefetchedBytes)};
        const auto distance = reinterpret_cast<intptr_t>(block.rows[rows - 1]) -
                              reinterpret_cast<intptr_t>(block.rows[0]);
        if ((streams_ || decodes_) && distance == (rows - 1) * row_bytes) block.prefetch_bytes = 0;
        RunBlock(block, batch, first, rows, scratch, visit);
      }
    }
  }

 private:
  struct Scratch {  // NOLINT(*-member-init): each array is written before it is read.
    std::vector<float> decoded;
    std::vector<RowAddress> decoded_rows;
    std::vector<bool> is_default;  // For each row of the batch, or empty.
    std::vector<std::byte> zeros;
    std::vector<float> default_scores;  // For each query.
    std::array<float, kMostTileScores> inverse_lengths;
    alignas(64) std::array<float, kMostTileScores> scores;
  };

  void ArrangeQueries() {
    std::vector<float> query(width_);
    if (stride_ > 1) queries_.resize(RoundUp(task_.query_count, stride_) * width_);
    for (int64_t q = 0; q < task_.query_count; ++q) {
      const std::span given(task_.queries + q * task_.layout.width, task_.layout.width);
      const double factor = task_.metric == Metric::kCosine ? InverseLength(given) : 1;
      std::transform(given.begin(), given.end(), query.begin(),
                     [&](float value) { return static_cast<float>(value * factor); });
      if (stride_ == 1) loops_.arrange(query.data(), width_, queries_);
      for (int64_t c = 0; stride_ > 1 && c < width_; ++c) {
        queries_[(q / stride_ * width_ + c) * stride_ + q % stride_] = query[c];
      }
    }
    tile_floats_ = std::ssize(queries_) / DivideUp(task_.query_count, stride_);
  }

  // The default row has another layout than the others. Zeros take its place in the loops.
  void TakeOutDefaultRows(RowBatch& batch, Scratch& scratch) const {
    scratch.is_default.clear();
    if (!batch.may_have_default_rows) return;
    const RowLayout layout{.dtype = PoolAccumulator(task_.layout), .width = task_.layout.width};
    for (int64_t q = std::ssize(scratch.default_scores); q < task_.query_count; ++q) {
      scratch.default_scores.push_back(
          reference::ScoreRow(layout, static_cast<RowAddress>(task_.default_row),
                              task_.queries + q * layout.width, task_.metric));
    }
    scratch.zeros.resize(task_.layout.row_bytes() + 1);
    for (RowAddress& row : batch.rows) {
      scratch.is_default.push_back(row == nullptr);
      if (row == nullptr) row = scratch.zeros.data();
    }
  }

  RowBlock Decode(const RowBlock& block, Scratch& scratch) const {
    if (std::ssize(scratch.decoded) < block.count * width_) {
      scratch.decoded.resize(block.count * width_);
      scratch.decoded_rows.assign(block.count + kDotRows,
                                  reinterpret_cast<RowAddress>(scratch.decoded.data()));
      for (int64_t i = 0; i < block.count; ++i) {
        scratch.decoded_rows[i] = reinterpret_cast<RowAddress>(&scratch.decoded[i * width_]);
      }
    }
    loops_.decode(task_.layout, block, scratch.decoded.data(), width_);
    return {scratch.decoded_rows.data(), block.count, width_};
  }

  void FindInverseLengths(const RowBlock& block, float* out) const {
    loops_.square(block, out);
    for (int64_t i = 0; i < block.count; ++i) {
      // Outside these bounds, squares may have overflowed or been lost.
      const bool is_exact = out[i] > 1e-30F && out[i] < 1e30F;
      const auto* const row = reinterpret_cast<const float*>(block.rows[i]);
      const bool is_zero = !is_exact && InverseLength(std::span(row, width_)) == 0;
      out[i] = is_exact ? 1 / std::sqrt(out[i]) : is_zero ? 0 : kExtremeLength;
    }
  }

  // `block` holds the `rows` rows of `batch` from `first` on.
  void RunBlock(RowBlock block, const RowBatch& batch, int64_t first, int64_t rows,
                Scratch& scratch, absl::FunctionRef<void(const ScoreTile&)> visit) const {
    if (decodes_) block = Decode(block, scratch);
    float* const scores = scratch.scores.data();
    const auto for_each_score = [&](const auto& change) {
      for (int64_t i = 0; stride_ == 1 && i < rows; ++i) change(scores[i], i, 0);
      for (int64_t i = 0; stride_ > 1 && i < rows; ++i) {
        for (int64_t q = 0; q < kPanelQueries; ++q) change(scores[i * kPanelQueries + q], i, q);
      }
    };
    const float* queries = queries_.data();
    for (int64_t query = 0; query < task_.query_count; query += stride_, queries += tile_floats_) {
      const int64_t count = std::min(stride_, task_.query_count - query);
      (stride_ == 1 ? loops_.dot : loops_.multiply)(block, queries, scores);
      block.prefetch_bytes = 0;
      if (task_.metric == Metric::kCosine) {
        if (query == 0) FindInverseLengths(block, scratch.inverse_lengths.data());
        for_each_score(
            [&](float& score, int64_t i, int64_t) { score *= scratch.inverse_lengths[i]; });
        for (int64_t i = 0; i < rows; ++i) {
          for (int64_t q = 0; scratch.inverse_lengths[i] == kExtremeLength && q < count; ++q) {
            const float* const given = task_.queries + (query + q) * task_.layout.width;
            scores[i * stride_ + q] = reference::ScoreRow({.width = task_.layout.width},
                                                          block.rows[i], given, Metric::kCosine);
          }
        }
      }
      if (!scratch.is_default.empty()) {
        for_each_score([&](float& score, int64_t i, int64_t q) {
          if (q < count && scratch.is_default[first + i]) score = scratch.default_scores[query + q];
        });
      }
      if (!batch.biases.empty()) {
        for_each_score([&](float& score, int64_t i, int64_t) { score += batch.biases[first + i]; });
      }
      visit({scores, stride_, rows, &batch.labels[first], query, count});
    }
  }

  const ScoreTask& task_;
  ScoreLoops loops_;
  const int64_t stride_;  // As in ScoreTile.
  const int64_t group_;   // The rows of a block are a multiple of this.
  int64_t width_;         // Of the rows as they are multiplied: short ones are decoded and padded.
  bool decodes_ = false;  // Whether rows are first turned into float32.
  bool streams_ = false;  // Whether `dot` reads them as they are stored.
  int64_t block_rows_ = 0;
  std::vector<float> queries_;
  int64_t tile_floats_ = 0;  // How many of `queries_` each tile takes.
};

}  // namespace

void ForEachScoreTile(const ScoreTask& task, const Context& context,
                      absl::FunctionRef<void(const ScoreTile&)> visit) {
  if (task.query_count == 0 || task.places == 0) return;
  const TileScorer scorer(task);
  // For each query, a column takes about as long as reading half a byte from memory.
  const int64_t place_bytes = SaturatingAdd(
      task.layout.row_bytes(), SaturatingMultiply(task.query_count, task.layout.width / 2 + 16));
  ForEachRange(context, DivideUp(task.places, kUnitPlaces),
               SaturatingMultiply(task.places, place_bytes), [&](int64_t begin, int64_t end) {
                 scorer.Run(begin * kUnitPlaces, std::min(end * kUnitPlaces, task.places), visit);
               });
}

}  // namespace embag::cpu
