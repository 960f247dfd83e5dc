// What a Stream can be asked to run. Every pointer here is a device address, and every id and index
// has been checked on the host. The Pieces of each operation fill these in.
#pragma once

#include <cstddef>
#include <cstdint>
#include <iterator>
#include <variant>

#include "embag/kernels/cuda/reduce_plan.h"
#include "embag/kernels/element/gather.h"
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
  bool vectors;  // Every row is aligned for PoolVector, and a whole number of them wide.
  const PoolFeature* features;
  int32_t feature_count;
  int32_t blocks;
};

// What one thread reads of a row at once.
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

// Leaves totals that Policy::Finish has yet to see.
struct RowReduceLaunch {
  ReducedRows rows;
  ReducePlan plan;
  // In the order of kAllReductions: [outer, plan.splits, inner], or null if it is not wanted.
  void* totals[std::size(kAllReductions)];
};

// A new kind of launch is added here, with a Dispatch that kernels.cu includes.
using Launch = std::variant<PoolLaunch, FinishLaunch, GatherLaunch, RowReduceLaunch>;

}  // namespace embag::cuda
