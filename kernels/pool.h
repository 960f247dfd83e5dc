// Pooled lookups over many tables in one call: the form of GatherReduce that the server runs.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "embag/kernels/context.h"
#include "embag/kernels/data_type.h"
#include "embag/kernels/pooling.h"
#include "embag/kernels/row_layout.h"
#include "embag/kernels/views.h"

namespace embag {

// Bags of rows whose ids have been checked and turned into addresses.
struct Bags {
  // The rows of all bags, one bag after another. A null address stands for the task's default row.
  std::span<const RowAddress> rows;
  // Bag b is rows[offsets[b], offsets[b + 1]). The offsets start at 0, never decrease, and end at
  // rows.size().
  std::span<const int64_t> offsets;
  // Null for no weights. Otherwise one weight for each of `rows`, and the pooling must take
  // weights.
  const float* weights = nullptr;
  // Set this to false if no address is null. Pool then skips the search for null addresses.
  bool may_have_default_rows = true;

  int64_t count() const { return static_cast<int64_t>(offsets.size()) - 1; }
  const float* WeightsFrom(int64_t row) const {
    return weights == nullptr ? nullptr : weights + row;
  }
};

// One result row for each bag, of a floating-point type and aligned for it.
struct PoolOutput {
  std::byte* data = nullptr;
  DataType dtype = DataType::kFloat32;
  int64_t stride_bytes = 0;  // From one row to the next.
};

struct PoolTask {
  RowLayout layout;
  Bags bags;
  // `layout.width` values of PoolAccumulator(layout), or null for zeros.
  const void* default_row = nullptr;
  Pooling pooling = Pooling::kSum;
  bool normalize = false;  // Scale each result row to unit length. A zero row stays zero.
  PoolOutput out;
};

// The type in which Pool accumulates. It is float32, unless float32 cannot hold the values exactly:
// tables of float64, or of 32- or 64-bit integers, are accumulated in float64.
constexpr DataType PoolAccumulator(const RowLayout& layout) {
  const bool is_wide = SizeOf(layout.dtype) >= 4 && layout.dtype != DataType::kFloat32;
  return is_wide ? DataType::kFloat64 : DataType::kFloat32;
}

// Writes the address of each id's row into `rows`, which is as long as `ids`. Returns false if any
// id is outside [0, table.rows), and `rows` is then unspecified.
bool ResolveRows(const TableView& table, std::span<const int64_t> ids, std::span<RowAddress> rows);

// Pools every bag of every task. A sum starts from +0 and adds its rows in order; a weighted row is
// added with one fused multiply-add. Each result is rounded once to the output's type. NaN
// propagates. An empty bag, or a divisor of zero, gives zeros. No result depends on `context` or on
// other bags. Thread-safe; keeps no reference to its arguments.
void Pool(std::span<const PoolTask> tasks, const Context& context = {});

// Like Pool, for rows that are not all in memory. It gives the same bits, and runs only on the
// calling thread. It uses `task.bags.rows` only to see which addresses are null, and gets the other
// rows from `get_rows`, in order. Each call of `get_rows` asks for at most 64 KiB or eight rows,
// whichever is more.
void PoolStreamed(const PoolTask& task, GetRows get_rows, const Context& context = {});

}  // namespace embag
