#include "embag/kernels/cpu/reduce_blocks.h"

#include <algorithm>
#include <bit>
#include <cstring>
#include <memory>
#include <utility>

#include "embag/kernels/shape.h"

namespace embag::reduce {
namespace {

// A block, and one tile's totals for four reducers, share a first-level cache of 32 KiB. Blocks
// of 8 KiB measure a little slower; see tests/bench/row_reduce_bench.py.
constexpr int64_t kBlockBytes = 16384;
constexpr int64_t kTotalsBytes = 4096;
constexpr int64_t kSpareBytes = kMaxLanes * sizeof(double);
// Fewer values than this leave most of a vector idle, so the block is transposed first.
constexpr int64_t kNarrow = 8;
// More blocks than this are added pairwise, so rounding error grows with the length's logarithm.
constexpr int64_t kMaxChainedBlocks = 64;
// A tensor with few tiles is cut along its length too, into about this many tasks in all.
constexpr int64_t kWantedTasks = 128;
constexpr int64_t kMinBlocksPerPiece = 64;

// Cuts `size` into equal parts of at most `limit`, and returns the size of one, in whole vectors.
// `limit` is a multiple of kMaxLanes.
int64_t EvenPart(int64_t size, int64_t limit) {
  if (size <= limit) return size;
  return RoundUp(DivideUp(size, DivideUp(size, limit)), kMaxLanes);
}

// Adjacent results, and all the values behind them: a run of blocks, each contiguous in the tensor.
struct Tile {
  int64_t group;  // The first, along the outer axis.
  int64_t groups;
  int64_t column;  // The first, along the inner axis.
  int64_t columns;

  int64_t results() const { return groups * columns; }
};

// How a tensor is cut into tiles, and those into blocks.
struct Plan : Geometry {
  Plan(Geometry geometry, int64_t accumulator_bytes) : Geometry(geometry) {
    // With nothing to combine, the results are one wide row.
    if (length <= 1) inner *= std::exchange(outer, 1);
    const int64_t max_values = kBlockBytes / accumulator_bytes;
    const int64_t max_results = kTotalsBytes / accumulator_bytes;
    columns = EvenPart(inner, max_results);
    if (columns < inner || length == 0) {
      rows = 1;
    } else if (inner < kNarrow) {
      rows = EvenPart(length, max_values / inner / kMaxLanes * kMaxLanes);
    } else {
      rows = std::min(length, max_values / inner);
    }
    if (rows == length && columns == inner) {
      groups = std::min({outer, max_values / (rows * inner), max_results / inner});
    }
    strips = DivideUp(inner, columns);
    tiles = DivideUp(outer, groups) * strips;
    blocks = DivideUp(length, rows);
    pieces = std::max<int64_t>(1, std::min(kWantedTasks / tiles, blocks / kMinBlocksPerPiece));
  }

  Tile TileAt(int64_t group, int64_t column) const {
    return {group, std::min(groups, outer - group), column, std::min(columns, inner - column)};
  }
  Tile TileAt(int64_t index) const {
    return TileAt(index / strips * groups, index % strips * columns);
  }
  Tile After(const Tile& tile) const {
    return tile.column + columns < inner ? TileAt(tile.group, tile.column + columns)
                                         : TileAt(tile.group + tile.groups, 0);
  }
  int64_t FirstValue(const Tile& tile) const { return tile.group * length * inner + tile.column; }
  int64_t FirstResult(const Tile& tile) const { return tile.group * inner + tile.column; }

  int64_t groups = 1;  // With `rows` and `columns`, the extents of a full block.
  int64_t rows;
  int64_t columns;
  int64_t strips;  // Tiles across the inner axis.
  int64_t tiles;
  int64_t blocks;  // In each tile.
  int64_t pieces;  // Into which each tile's blocks are divided, whether or not there are threads.
};

// Sets of totals, each holding one tile's for every stream.
class Totals {
 public:
  Totals(const Job& job, const Plan& plan, int64_t sets)
      : stream_lines_(DivideUp(plan.groups * plan.columns * job.accumulator_bytes + kSpareBytes,
                               sizeof(Line))),
        set_lines_(stream_lines_ * std::ssize(job.streams)),
        lines_(std::make_unique<Line[]>(sets * set_lines_)) {}

  void* At(int64_t set, size_t stream) const {
    return &lines_[set * set_lines_ + stream * stream_lines_];
  }

 private:
  struct alignas(64) Line {
    std::byte bytes[64];
  };

  int64_t stream_lines_;
  int64_t set_lines_;
  std::unique_ptr<Line[]> lines_;
};

template <size_t kBytes>
void CopyStrided(const std::byte* from, int64_t from_stride, std::byte* to, int64_t to_stride,
                 int64_t count) {
#pragma GCC unroll 4
  for (int64_t i = 0; i < count; ++i) {
    std::memcpy(to + i * to_stride * kBytes, from + i * from_stride * kBytes, kBytes);
  }
}

// Transposes [rows, columns] values of four bytes, in squares of four, and returns how many rows
// that covers. It may read three values more. Every processor has these vectors, so there is no
// dispatch.
int64_t TransposeSquares(const std::byte* from, int64_t rows, int64_t columns, std::byte* to,
                         Prefetcher& shared) {
  Prefetcher prefetcher = shared;  // A copy can stay in registers.
  using Four [[gnu::vector_size(16)]] = uint32_t;
  const int64_t whole = rows - rows % 4;
  for (int64_t column = 0; column < columns; column += 4) {
    for (int64_t row = 0; row < whole; row += 4) {
      const auto load = [&](int64_t i) {
        Four values;
        std::memcpy(&values, from + ((row + i) * columns + column) * 4, sizeof values);
        return values;
      };
      const auto store = [&](int64_t i, Four values) {
        if (column + i >= columns) return;
        std::memcpy(to + ((column + i) * rows + row) * 4, &values, sizeof values);
      };
      const auto low = [](Four a, Four b) { return __builtin_shufflevector(a, b, 0, 4, 1, 5); };
      const auto high = [](Four a, Four b) { return __builtin_shufflevector(a, b, 2, 6, 3, 7); };
      prefetcher.Advance(4 * std::min<int64_t>(4, columns - column));
      const Four a = load(0);
      const Four b = load(1);
      const Four c = load(2);
      const Four d = load(3);
      store(0, low(low(a, c), low(b, d)));
      store(1, high(low(a, c), low(b, d)));
      store(2, low(high(a, c), high(b, d)));
      store(3, high(high(a, c), high(b, d)));
    }
  }
  shared = prefetcher;
  return whole;
}

// Copies a block of few columns to `to`, in an order that fills vectors and keeps the totals'
// order.
template <size_t kBytes>
Block Transpose(const Block& block, std::byte* to, Prefetcher& prefetcher) {
  const auto [values, groups, rows, columns] = block;
  const auto* from = static_cast<const std::byte*>(values);
  if (rows < kNarrow) {
    for (int64_t row = 0; row < rows; ++row) {
      for (int64_t column = 0; column < columns; ++column) {
        CopyStrided<kBytes>(from + (row * columns + column) * kBytes, rows * columns,
                            to + (row * groups * columns + column) * kBytes, columns, groups);
      }
    }
    return {to, 1, rows, groups * columns};
  }
  const int64_t group_bytes = rows * columns * kBytes;
  for (int64_t at = 0; at < groups * group_bytes; at += group_bytes) {
    const int64_t row =
        kBytes == 4 ? TransposeSquares(from + at, rows, columns, to + at, prefetcher) : 0;
    for (int64_t column = 0; column < columns; ++column) {
      CopyStrided<kBytes>(from + at + (row * columns + column) * kBytes, columns,
                          to + at + (column * rows + row) * kBytes, 1, rows - row);
    }
  }
  return {to, groups * columns, rows, 1};
}

// One thread's scratch memory and the steps that use it. A tile's totals build up in set 0.
class Worker {
 public:
  Worker(const Job& job, const Plan& plan)
      : job_(job),
        plan_(plan),
        totals_(job, plan, 2 + std::bit_width<uint64_t>(plan.blocks / kMaxChainedBlocks)) {
    const bool transposes_squares = job.accumulator_bytes == 4 && plan.columns > 1 &&
                                    plan.columns < kNarrow && plan.rows >= kNarrow;
    int64_t passes = std::ssize(job.streams);
    for (size_t i = 0; i < job.streams.size(); ++i) {
      if (StartsSource(i) && job.streams[i].source->InPlace() == nullptr) ++passes;
      if (StartsSource(i) && transposes_squares) ++passes;
    }
    if (!job.memory.empty()) {
      memory_ = reinterpret_cast<uintptr_t>(job.memory.data());
      bytes_per_value_ = static_cast<double>(job.memory.size()) / plan.values();
      bytes_per_pass_ = bytes_per_value_ / passes;
    }
  }

  // Makes `set` the totals of blocks [begin, end) of `tile`. Overwrites higher sets.
  void Reduce(const Tile& tile, int64_t begin, int64_t end, int64_t set = 0) {
    if (end - begin > kMaxChainedBlocks) {
      const int64_t middle = begin + (end - begin) / 2;
      Reduce(tile, begin, middle, set);
      Reduce(tile, middle, end, set + 1);
      Merge(tile, totals_, set + 1, totals_, set);
      return;
    }
    Clear(tile, totals_, set);
    for (int64_t block = begin; block < end; ++block) Accumulate(tile, block, set);
  }

  void Clear(const Tile& tile, const Totals& totals, int64_t set) const {
    for (size_t i = 0; i < job_.streams.size(); ++i) {
      job_.streams[i].reducer->Clear(totals.At(set, i), tile.results());
    }
  }

  void Merge(const Tile& tile, const Totals& from, int64_t from_set, const Totals& to,
             int64_t to_set) const {
    for (size_t i = 0; i < job_.streams.size(); ++i) {
      job_.streams[i].reducer->Merge(from.At(from_set, i), to.At(to_set, i), tile.results());
    }
  }

  void Finish(const Tile& tile) const {
    for (size_t i = 0; i < job_.streams.size(); ++i) {
      job_.streams[i].reducer->Finish(totals_.At(0, i), plan_.length, plan_.FirstResult(tile),
                                      tile.results());
    }
  }

  const Totals& totals() const { return totals_; }

 private:
  bool StartsSource(size_t stream) const {
    return stream == 0 || job_.streams[stream].source != job_.streams[stream - 1].source;
  }

  void Accumulate(const Tile& tile, int64_t index, int64_t set) {
    const int64_t row = index * plan_.rows;
    const int64_t first = plan_.FirstValue(tile) + row * plan_.inner;
    const int64_t next = index + 1 < plan_.blocks ? first + plan_.rows * plan_.inner
                                                  : plan_.FirstValue(plan_.After(tile));
    Prefetcher prefetcher(memory_ + static_cast<int64_t>(next * bytes_per_value_), bytes_per_pass_);
    const Block extents{nullptr, tile.groups, std::min(plan_.rows, plan_.length - row),
                        tile.columns};
    Block block = extents;
    for (size_t i = 0; i < job_.streams.size(); ++i) {
      if (StartsSource(i)) block = Stage(*job_.streams[i].source, first, extents, prefetcher);
      job_.streams[i].reducer->Accumulate(block, totals_.At(set, i), prefetcher);
    }
  }

  Block Stage(const Source& source, int64_t first, Block block, Prefetcher& prefetcher) {
    const int64_t count = block.groups * block.rows * block.columns;
    const auto* in_place = static_cast<const std::byte*>(source.InPlace());
    if (in_place != nullptr && first + count + kMaxLanes <= plan_.values()) {
      block.values = in_place + first * job_.accumulator_bytes;
    } else {
      source.Stage(first, count, staged_, prefetcher);
      block.values = staged_;
    }
    if (block.columns >= kNarrow || (block.columns == 1 && block.rows >= kNarrow)) return block;
    return job_.accumulator_bytes == 4 ? Transpose<4>(block, transposed_, prefetcher)
                                       : Transpose<8>(block, transposed_, prefetcher);
  }

  alignas(64) std::byte staged_[kBlockBytes + kSpareBytes] = {};
  alignas(64) std::byte transposed_[kBlockBytes + kSpareBytes] = {};
  const Job& job_;
  const Plan& plan_;
  Totals totals_;
  // With nothing to prefetch, an address that is harmless: an unmapped one costs a page walk.
  uintptr_t memory_ = reinterpret_cast<uintptr_t>(staged_);
  double bytes_per_value_ = 0;
  double bytes_per_pass_ = 0;
};

void ReduceWholeTiles(const Job& job, const Plan& plan, const Context& context, int64_t bytes) {
  ForEachRange(context, plan.tiles, bytes, [&](int64_t begin, int64_t end) {
    Worker worker(job, plan);
    Tile tile = plan.TileAt(begin);
    for (int64_t i = begin; i < end; ++i, tile = plan.After(tile)) {
      worker.Reduce(tile, 0, plan.blocks);
      worker.Finish(tile);
    }
  });
}

void ReduceTilesInPieces(const Job& job, const Plan& plan, const Context& context, int64_t bytes) {
  const Totals pieces(job, plan, plan.tiles * plan.pieces);
  ForEachRange(context, plan.tiles * plan.pieces, bytes, [&](int64_t begin, int64_t end) {
    Worker worker(job, plan);
    for (int64_t task = begin; task < end; ++task) {
      const Tile tile = plan.TileAt(task / plan.pieces);
      const int64_t piece = task % plan.pieces;
      worker.Reduce(tile, plan.blocks * piece / plan.pieces,
                    plan.blocks * (piece + 1) / plan.pieces);
      worker.Clear(tile, pieces, task);
      worker.Merge(tile, worker.totals(), 0, pieces, task);
    }
  });
  Worker worker(job, plan);
  for (int64_t i = 0; i < plan.tiles; ++i) {
    const Tile tile = plan.TileAt(i);
    worker.Clear(tile, worker.totals(), 0);
    for (int64_t piece = 0; piece < plan.pieces; ++piece) {
      worker.Merge(tile, pieces, i * plan.pieces + piece, worker.totals(), 0);
    }
    worker.Finish(tile);
  }
}

}  // namespace

void ReduceBlocks(const Job& job, const Context& context) {
  if (job.geometry.results() == 0 || job.streams.empty()) return;
  const Plan plan(job.geometry, job.accumulator_bytes);
  const int64_t bytes =
      SaturatingMultiply(std::max(plan.values(), plan.results()), job.accumulator_bytes);
  (plan.pieces == 1 ? ReduceWholeTiles : ReduceTilesInPieces)(job, plan, context, bytes);
}

}  // namespace embag::reduce
