// What a Stream can be asked to run. Every pointer here is a device address, and every id and index
// has been checked on the host. The Pieces of each operation fill these in.
#pragma once

#include <cstddef>
#include <cstdint>
#include <iterator>
#include <variant>

#include "embag/kernels/cuda/kernel.cuh"
#include "embag/kernels/cuda/reduce_plan.h"
#include "embag/kernels/element/gather.h"
#include "embag/kernels/metric.h"
#include "embag/kernels/pooling.h"
#include "embag/kernels/row_layout.h"

namespace embag::cuda {

inline constexpr int kPoolThreads = 128;

// Some bags of one PoolTask.
struct PoolFeature {
  const RowAddress* rows;  // A null address stands for the default row.
  const float* weights;    // Null for none.
  const int32_t* offsets;  // One more than `bags`.
  const void* default_row;
  void* accumulators;  // [bags, width], aligned to 16.
  int32_t first_block;
  int32_t bags;
  int32_t width;
  int32_t threads_per_bag;
  float init;
  Pooling pooling;  // kSum, kMax, kMin or kProd.
  bool resumes;     // The accumulators hold the result of the bag's earlier rows.
};

// Accumulates the bags of many features, whose rows have one format, into their accumulators.
struct PoolLaunch {
  DataType dtype;
  Encoding encoding;
  int32_t columns;  // How many a thread reads at once; see ColumnsPerLoad.
  const PoolFeature* features;
  int32_t feature_count;
  int32_t blocks;
};

// The most that a thread can read of a row with one aligned load.
struct PoolVector {
  int columns;
  int bytes;
};

// A quantised row of a usual width is aligned only to its scale and bias together.
constexpr PoolVector QuantisedPoolVector(int bits) {
  const int bytes = 2 * (bits == 8 ? sizeof(float) : sizeof(Float16));
  return {8 * bytes / bits, bytes};
}

constexpr PoolVector PoolVectorOf(DataType dtype, Encoding encoding) {
  if (encoding == Encoding::kRowwiseUint8) return QuantisedPoolVector(8);
  if (encoding == Encoding::kRowwiseUint4) return QuantisedPoolVector(4);
  if (encoding == Encoding::kRowwiseUint2) return QuantisedPoolVector(2);
  return {static_cast<int>(16 / SizeOf(dtype)), 16};
}

constexpr int BitsPerColumn(DataType dtype, Encoding encoding) {
  const PoolVector vector = PoolVectorOf(dtype, encoding);
  return 8 * vector.bytes / vector.columns;
}

// The alignment that rows need if a thread is to read `columns` at once, which is a power of two.
// 0 if no kernel reads that many.
constexpr int AlignmentToLoad(DataType dtype, Encoding encoding, int columns) {
  const int bits = columns * BitsPerColumn(dtype, encoding);
  if (bits < 8) return columns == 1 ? 1 : 0;
  if (bits / 8 <= PoolVectorOf(dtype, encoding).bytes) return bits / 8;
  return bits / 8 == kWidestLoadBytes ? sizeof(uint32_t) : 0;  // See ShiftedColumns.
}

// 16 bytes of the narrowest codes.
inline constexpr int kMostColumnsPerLoad = 64;

// Whether a thread can read `columns` at once. `address_bits` is the OR of the rows' addresses.
constexpr bool CanLoad(const RowLayout& layout, uintptr_t address_bits, int columns) {
  const int alignment = AlignmentToLoad(layout.dtype, layout.encoding, columns);
  return alignment != 0 && address_bits % alignment == 0 && layout.width % columns == 0;
}

// The most columns that a thread of the pooling kernel can read at once.
constexpr int ColumnsPerLoad(const RowLayout& layout, uintptr_t address_bits) {
  int columns = kMostColumnsPerLoad;
  while (columns > 1 && !CanLoad(layout, address_bits, columns)) columns /= 2;
  return columns;
}

inline constexpr int kFinishThreadsPerBag = 8;

// A PoolFeature whose accumulators are not yet its results.
struct FinishFeature {
  const void* accumulators;
  const double* divisors;  // One for each bag, or null for none.
  void* out;               // [bags, width]. May be `accumulators`, if it has their type.
  int32_t first_block;
  int32_t bags;
  int32_t width;
  DataType out_dtype;
  bool normalize;
};

// Divides, normalises and rounds.
struct FinishLaunch {
  DataType accumulator;
  const FinishFeature* features;
  int32_t feature_count;
  int32_t blocks;
};

// The indices that a range of a gather's output needs.
struct IndexWindow {
  const void* values;
  DataType dtype;  // kInt32 or kInt64.
  // The position of the first index or tuple in `values`. After the last position comes 0.
  int64_t first;
  // Only for GatherND: the sizes of the `tuples.depth` axes that a tuple indexes.
  const int64_t* sizes;
  GatherNDGeometry tuples;
};

// Writes the elements [begin, end) of a Gather's or GatherND's flattened output to `out[0...]`.
struct GatherLaunch {
  const std::byte* data;
  RowLayout layout;  // The width matters only under a row-wise encoding.
  GatherGeometry geometry;
  IndexWindow indices;
  int64_t begin;
  int64_t end;
  std::byte* out;
};

// Where the values of a RowReduce lie. Either its axis runs across the rows, at a fixed column, or
// each row holds `outers_per_row` whole steps of the outer axis.
struct ReducedRows {
  RowLayout layout;
  const RowAddress* picked;  // Null for the rows of `table`.
  RowAddress table;
  int64_t row_bytes;
  bool aligned;  // Every row is aligned for vectors of ReduceVectorSize values.
  bool across_rows;
  int64_t outers_per_row;
  int64_t inner;  // Of the whole tensor.
  // Where the launch's part of the tensor starts, counted from the first of these rows.
  int64_t first_outer;
  int64_t first_inner;
};

// How many values, which are widened to this type, a thread reads at once.
constexpr int ReduceVectorSize(DataType widened) { return static_cast<int>(16 / SizeOf(widened)); }

// Writes totals, to which Policy::Finish has not yet been applied.
struct RowReduceLaunch {
  ReducedRows rows;
  ReducePlan plan;
  // In the order of kAllReductions: [outer, plan.splits, inner], or null if it is not wanted.
  void* totals[std::size(kAllReductions)];
};

// A score that reached its query's floor.
struct ScoreHit {
  float score;
  int32_t query;
  int32_t row;
};

// Scores each row against each query.
struct ScoreLaunch {
  RowLayout layout;
  uintptr_t address_bits;    // The OR of the rows' addresses.
  const RowAddress* listed;  // If null, the rows lie one after another from `first_row` on.
  RowAddress first_row;
  int64_t row_bytes;
  const void* default_row;  // For a listed address that is null. Null for zeros.
  const float* biases;      // One for each row, or null for none.
  const float* queries;     // [query_count, width], aligned to 16. Of unit length under kCosine.
  int32_t rows;
  int32_t query_count;
  Metric metric;
  // Either all scores are written, as [query_count, rows],
  float* scores;
  // or those that reach their query's floor are counted, and as many as have room become hits.
  const float* floors;
  uint32_t* hit_count;
  ScoreHit* hits;
  uint32_t most_hits;
};

// `rows` rows, which lie one after another at `from`. Either side may be pinned host memory.
struct RowCopy {
  std::byte* to;
  const std::byte* from;
  int64_t to_stride_bytes;
  uint32_t row_bytes;
  uint32_t rows;
};

// Makes copies in any order, so no two may write the same byte.
struct ScatterLaunch {
  const RowCopy* copies;
  int32_t count;
  int64_t largest_bytes;  // Of one copy. It decides only how many threads share each.
};

// A new kind of launch is added here, with a Dispatch that kernels.cu includes.
using Launch = std::variant<PoolLaunch, FinishLaunch, GatherLaunch, RowReduceLaunch, ScoreLaunch,
                            ScatterLaunch>;

}  // namespace embag::cuda
