// The scoring kernel. A team of neighbouring threads reads a few rows together, and multiplies them
// by a few queries. It then goes on to the next queries, and finds the rows in the cache.
#pragma once

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdint>
#include <type_traits>

#include "embag/kernels/cuda/rows.cuh"
#include "embag/kernels/cuda/stream_launcher.cuh"

namespace embag::cuda {

// `Scalar` reads one column of the same format.
template <class Reader, class Scalar>
struct ScoreKernel {
  static constexpr int kThreads = 128;
  static constexpr int kColumns = Reader::kColumns;
  static constexpr int kRows = 4;     // Their loads are in flight together.
  static constexpr int kQueries = 4;  // They share each row's loads and its decoding.
  // Eight vectors fill a cache line, and a larger team would only take more shuffles.
  static constexpr int kLargestTeam = 8;

  struct Sums {
    float dots[kQueries * kRows] = {};
    float squares[kRows] = {};  // Only under kCosine.
  };

  template <class Thread>
  EMBAG_DEVICE void operator()(const Thread& thread) const {
    const int rank = thread.index() & (team - 1);
    const int first_row = (thread.block() * (kThreads / team) + thread.index() / team) * kRows;
    // A team past the last row reads nothing, but must stay for the shuffles.
    RowAddress rows[kRows];
    EMBAG_UNROLL
    for (int r = 0; r < kRows; ++r) {
      rows[r] = first_row + r < launch.rows ? RowAt(thread, first_row + r) : nullptr;
    }
    EMBAG_NO_UNROLL
    for (int first_query = 0; first_query < launch.query_count; first_query += kQueries) {
      const int queries = min(kQueries, launch.query_count - first_query);
      Sums sums;
      EMBAG_NO_UNROLL
      for (int column = rank * kColumns; column < launch.layout.width; column += team * kColumns) {
        Accumulate(thread, rows, column, QueryAt(first_query) + column, queries, sums);
      }
      CombineTeam(thread, queries, sums);
      EMBAG_NO_UNROLL
      for (int i = rank; i < queries * kRows; i += team) {
        const int row = first_row + i % kRows;
        const int query = first_query + i / kRows;
        if (row >= launch.rows) continue;
        Report(thread, query, row,
               Finish(thread, Pick(rows, i % kRows), query, Pick(sums.dots, i),
                      Pick(sums.squares, i % kRows)));
      }
    }
  }

  template <class Thread>
  EMBAG_DEVICE RowAddress RowAt(const Thread& thread, int row) const {
    return launch.listed != nullptr ? thread.Load(launch.listed + row)
                                    : launch.first_row + row * launch.row_bytes;
  }

  EMBAG_DEVICE const float* QueryAt(int query) const {
    return launch.queries + query * launch.layout.width;
  }

  template <class Thread>
  EMBAG_DEVICE void Accumulate(const Thread& thread, const RowAddress (&rows)[kRows], int column,
                               const float* query, int queries, Sums& sums) const {
    typename Reader::Loaded loaded[kRows] = {};
    EMBAG_UNROLL
    for (int r = 0; r < kRows; ++r) {
      if (rows[r] != nullptr) loaded[r] = reader.Load(thread, rows[r], column, launch.layout.width);
    }
    Vector<float, kColumns> values[kRows];
    EMBAG_UNROLL
    for (int r = 0; r < kRows; ++r) {
      const auto decoded = reader.Decode(loaded[r], column);
      EMBAG_UNROLL
      for (int c = 0; c < kColumns; ++c) values[r][c] = Convert<float>(decoded[c]);
      if (launch.metric == Metric::kCosine) AddProducts(values[r], values[r], sums.squares[r]);
    }
    EMBAG_UNROLL
    for (int q = 0; q < kQueries; ++q) {
      if (q >= queries) break;
      const auto factors = thread.Load(VectorAt<kColumns>(query + q * launch.layout.width));
      EMBAG_UNROLL
      for (int r = 0; r < kRows; ++r) AddProducts(values[r], factors, sums.dots[q * kRows + r]);
    }
  }

  static EMBAG_DEVICE void AddProducts(const Vector<float, kColumns>& a,
                                       const Vector<float, kColumns>& b, float& sum) {
    EMBAG_UNROLL
    for (int c = 0; c < kColumns; ++c) sum = fmaf(a[c], b[c], sum);
  }

  // Leaves the same bits in every thread of the team.
  template <class Thread>
  EMBAG_DEVICE void CombineTeam(const Thread& thread, int queries, Sums& sums) const {
    EMBAG_NO_UNROLL
    for (int step = 1; step < team; step *= 2) {
      const auto combine = [&](float* of_rows) {
        EMBAG_UNROLL
        for (int r = 0; r < kRows; ++r)
          of_rows[r] += thread.Shuffle(of_rows[r], LaneOf(thread) ^ step);
      };
      EMBAG_UNROLL
      for (int q = 0; q < kQueries; ++q) {
        if (q < queries) combine(sums.dots + q * kRows);
      }
      if (launch.metric == Metric::kCosine) combine(sums.squares);
    }
  }

  // Returns `values[index]`. Indexing it directly would move the array from registers to memory.
  template <class T, int kCount>
  static EMBAG_DEVICE T Pick(const T (&values)[kCount], int index) {
    T picked = values[0];
    EMBAG_UNROLL
    for (int i = 1; i < kCount; ++i) picked = index == i ? values[i] : picked;
    return picked;
  }

  template <class Thread>
  EMBAG_DEVICE float Finish(const Thread& thread, RowAddress row, int query, float dot,
                            float squares) const {
    if (row != nullptr && launch.metric == Metric::kDot) return dot;
    // Outside these bounds, a square may have been lost to the range of a float.
    if (squares > 1e-30F && squares < 1e30F) return dot / sqrtf(squares);
    return ScoreAlone(thread, row, QueryAt(query));
  }

  // For the default row and for extreme lengths: one thread, in double.
  template <class Thread>
  EMBAG_DEVICE float ScoreAlone(const Thread& thread, RowAddress row, const float* query) const {
    const auto* const default_row =
        static_cast<const PoolAccumulatorOf<typename Scalar::Value>*>(launch.default_row);
    double dot = 0;
    double squares = 0;
    EMBAG_NO_UNROLL
    for (int c = 0; c < launch.layout.width; ++c) {
      float value = 0;
      if (row != nullptr) {
        value =
            Convert<float>(scalar.Decode(scalar.Load(thread, row, c, launch.layout.width), c)[0]);
      } else if (default_row != nullptr) {
        value = Convert<float>(thread.Load(default_row + c));
      }
      dot = fma(double{value}, double{thread.Load(query + c)}, dot);
      squares = fma(double{value}, double{value}, squares);
    }
    return static_cast<float>(launch.metric == Metric::kDot || squares == 0 ? dot
                                                                            : dot / sqrt(squares));
  }

  template <class Thread>
  EMBAG_DEVICE void Report(const Thread& thread, int query, int row, float score) const {
    if (launch.biases != nullptr) score += thread.Load(launch.biases + row);
    if (launch.scores != nullptr) {
      thread.Store(launch.scores + (query * launch.rows + row), score);
    } else if (score >= thread.Load(launch.floors + query)) {
      const uint32_t place = thread.AtomicAdd(launch.hit_count, 1);
      if (place < launch.most_hits) thread.Store(launch.hits + place, {score, query, row});
    }
  }

  ScoreLaunch launch;
  int team;  // A power of two, up to kLargestTeam.
  Reader reader;
  Scalar scalar;
};

// Runs the first of these numbers of columns that the rows allow.
template <class Format, int kColumns, int... kFewer>
void RunScore(StreamLauncher& launcher, const ScoreLaunch& launch) {
  if constexpr (sizeof...(kFewer) > 0) {
    if (!CanLoad(launch.layout, launch.address_bits, kColumns)) {
      return RunScore<Format, kFewer...>(launcher, launch);
    }
  }
  auto reader = StoredColumns<Format, kColumns>();
  auto scalar = StoredColumns<Format, 1>();
  using Kernel = ScoreKernel<decltype(reader), decltype(scalar)>;
  const int team = std::bit_ceil<uint32_t>(
      std::min<int64_t>(launch.layout.width / kColumns, Kernel::kLargestTeam));
  launcher.Run(GridOver(DivideUp(launch.rows, Kernel::kRows) * team, Kernel::kThreads),
               Kernel{launch, team, reader, scalar});
}

inline void Dispatch(StreamLauncher& launcher, const ScoreLaunch& launch) {
  VisitRowFormat(launch.layout, [&]<class Format>(std::type_identity<Format>) {
    constexpr int kWidest = VectorOf(std::type_identity<Format>()).columns;
    RunScore<Format, kWidest, std::min(kWidest, 4), 1>(launcher, launch);
  });
}

}  // namespace embag::cuda
