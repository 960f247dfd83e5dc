// RowReduce of stored tensors. There is a kernel for each widened type, and not for each format or
// list of reductions: those are the same in every thread, and are chosen once for a batch of loads.
#pragma once

#include <array>
#include <cstdint>
#include <type_traits>
#include <utility>

#include "embag/kernels/cuda/reduce_kernel.cuh"
#include "embag/kernels/cuda/rows.cuh"
#include "embag/kernels/cuda/stream_launcher.cuh"

namespace embag::cuda {

// Calls `visit(reader)` with the column reader of `layout`, whose values widen to T.
template <class T, int kCount, class Visitor>
EMBAG_DEVICE void VisitColumnReader(const RowLayout& layout, const Visitor& visit) {
  if constexpr (std::is_same_v<T, float>) {
    if (layout.encoding == Encoding::kRowwiseUint8) return visit(QuantisedColumns<8, kCount>());
    if (layout.encoding == Encoding::kRowwiseUint4) return visit(QuantisedColumns<4, kCount>());
    if (layout.encoding == Encoding::kRowwiseUint2) return visit(QuantisedColumns<2, kCount>());
    if (layout.dtype == DataType::kFloat16) return visit(PlainColumns<Float16, kCount>());
    if (layout.dtype == DataType::kBFloat16) return visit(PlainColumns<BFloat16, kCount>());
  } else if constexpr (std::is_same_v<T, int64_t>) {
    if (layout.dtype == DataType::kInt8) return visit(PlainColumns<int8_t, kCount>());
    if (layout.dtype == DataType::kInt16) return visit(PlainColumns<int16_t, kCount>());
    if (layout.dtype == DataType::kInt32) return visit(PlainColumns<int32_t, kCount>());
  } else if constexpr (std::is_same_v<T, uint64_t>) {
    if (layout.dtype == DataType::kUint8 || layout.dtype == DataType::kBool) {
      return visit(PlainColumns<uint8_t, kCount>());
    }
    if (layout.dtype == DataType::kUint16) return visit(PlainColumns<uint16_t, kCount>());
    if (layout.dtype == DataType::kUint32) return visit(PlainColumns<uint32_t, kCount>());
  }
  visit(PlainColumns<T, kCount>());
}

template <class Thread>
EMBAG_DEVICE RowAddress RowAt(const Thread& thread, const ReducedRows& rows, int64_t row) {
  return rows.picked != nullptr ? thread.Load(rows.picked + row)
                                : rows.table + row * rows.row_bytes;
}

// Its indices are rows, at `column`, if the axis runs across rows, and otherwise columns of `row`.
template <class T>
struct StoredInput {
  using Value = T;
  static constexpr int kVectorSize = ReduceVectorSize(DataTypeOf<T>());

  EMBAG_DEVICE bool has_vectors() const { return rows.aligned && !rows.across_rows; }

  template <int kCount, class Thread, size_t kLoads>
  EMBAG_DEVICE Batch<T, kCount, kLoads> LoadBatch(const Thread& thread,
                                                  const std::array<int64_t, kLoads>& at) const {
    RowAddress addresses[kLoads];
    int64_t columns[kLoads];
    EMBAG_UNROLL
    for (size_t i = 0; i < kLoads; ++i) {
      addresses[i] = rows.across_rows ? RowAt(thread, rows, at[i]) : row;
      columns[i] = rows.across_rows ? column : at[i];
    }
    Batch<T, kCount, kLoads> batch;
    VisitColumnReader<T, kCount>(rows.layout, [&]<class Reader>(Reader reader) {
      typename Reader::Loaded loaded[kLoads];
      EMBAG_UNROLL
      for (size_t i = 0; i < kLoads; ++i) {
        loaded[i] = reader.Load(thread, addresses[i], columns[i], rows.layout.width);
      }
      EMBAG_UNROLL
      for (size_t i = 0; i < kLoads; ++i) {
        const auto values = reader.Decode(loaded[i], columns[i]);
        EMBAG_UNROLL
        for (int c = 0; c < kCount; ++c) batch[i][c] = Convert<T>(values[c]);
      }
    });
    return batch;
  }

  const ReducedRows& rows;
  RowAddress row;
  int64_t column;
};

template <class T>
struct StoredTensor {
  template <class Thread>
  EMBAG_DEVICE InputLine<StoredInput<T>> LineAt(const Thread& thread,
                                                const reduce::Geometry& geometry, int64_t outer,
                                                int64_t inner) const {
    outer += rows.first_outer;
    inner += rows.first_inner;
    if (rows.across_rows) return {{rows, nullptr, inner}, {0, geometry.length}};
    const int64_t row = outer / rows.outers_per_row;
    const int64_t first =
        (outer - row * rows.outers_per_row) * geometry.length * rows.inner + inner;
    return {{rows, RowAt(thread, rows, row), 0}, {first, geometry.length, rows.inner}};
  }

  ReducedRows rows;
};

template <class Rule>
struct WantedTotals {
  EMBAG_DEVICE bool enabled() const { return totals != nullptr; }

  template <class Thread>
  EMBAG_DEVICE void Store(const Thread& thread, int64_t index,
                          typename Rule::Accumulator total) const {
    thread.Store(static_cast<typename Rule::Accumulator*>(totals) + index, total);
  }

  Rule rule;
  void* totals;
};

template <class T>
struct BuiltInOutputs {
  static constexpr size_t kCount = std::size(kAllReductions);
  static constexpr int kScratchBytes = kReduceThreads * sizeof(T);

  template <class Function>
  EMBAG_DEVICE void Apply(const Function& function) const {
    Apply(function, std::make_index_sequence<kCount>());
  }

  template <class Function, size_t... kIndex>
  EMBAG_DEVICE void Apply(const Function& function, std::index_sequence<kIndex...> /*all*/) const {
    function(WantedTotals<BuiltIn<T, static_cast<Reduction>(kIndex + 1)>>{{}, totals[kIndex]}...);
  }

  std::array<void*, kCount> totals;
};

template <class T, int kColumns = 1>
void ReduceStored(StreamLauncher& launcher, const RowReduceLaunch& launch) {
  RunReducePlan<kColumns>(launcher, launch.plan, StoredTensor<T>{launch.rows},
                          BuiltInOutputs<T>{std::to_array(launch.totals)});
}

inline void Dispatch(StreamLauncher& launcher, const RowReduceLaunch& launch) {
  const DataType widened = WidenedType(launch.rows.layout.dtype);
  if (widened == DataType::kInt64) return ReduceStored<int64_t>(launcher, launch);
  if (widened == DataType::kUint64) return ReduceStored<uint64_t>(launcher, launch);
  if (widened == DataType::kFloat64) return ReduceStored<double>(launcher, launch);
  if (launch.plan.columns == 1) return ReduceStored<float>(launcher, launch);
  ReduceStored<float, StoredInput<float>::kVectorSize>(launcher, launch);
}

}  // namespace embag::cuda
