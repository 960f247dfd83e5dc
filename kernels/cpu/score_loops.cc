#include "embag/kernels/cpu/score_loops.h"

#include <algorithm>
#include <cstring>
#include <numeric>
#include <type_traits>

#include "embag/kernels/cpu/prefetch.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "embag/kernels/cpu/score_loops.cc"
#include "hwy/foreach_target.h"
// These follow foreach_target.h.
#include "embag/kernels/cpu/decode-inl.h"
#include "hwy/highway.h"

HWY_BEFORE_NAMESPACE();
namespace embag::HWY_NAMESPACE {
namespace {

using cpu::kPanelQueries;
using cpu::RowBlock;

// For one query. With longer vectors, more rows would be too short to fill one.
using D = hn::CappedTag<float, cpu::ScoreLoops::kLeastFloatWidth>;
using V = hn::Vec<D>;
constexpr int64_t kLanes = hn::MaxLanes(D());
constexpr int kRows = 4;  // They share each load of the query, and one sum over lanes.

// A row is read in steps of one vector of stored data, which is kParts vectors of values. The last
// step ends where the row does, so it may overlap the one before it; there the query has zeros.
template <class Format>
struct Steps;

template <class T>
struct Steps<PlainRow<T>> {
  using Unit = T;
  static constexpr int kParts = 1;
  static constexpr int64_t kUnits = kLanes;  // In a step.
  static constexpr int64_t kColumnsPerUnit = 1;

  static constexpr float Weight(int /*part*/) { return 1; }
  static HWY_INLINE V Load(const T* values, int /*part*/) { return LoadAs(D(), values); }
};

// Each lane holds a word of codes, and a part takes the same code of every word. Masking it where
// it lies saves a shift, and the query is divided by the power of two that this leaves.
template <int kBits>
struct Steps<QuantisedRow<kBits>> {
  using Unit = uint8_t;
  static constexpr int kParts = 32 / kBits;
  static constexpr int64_t kUnits = 4 * kLanes;
  static constexpr int64_t kColumnsPerUnit = 8 / kBits;

  // The highest code needs no mask, but a shift, since it holds the sign. Narrow codes are shifted
  // halfway too, so that their masks fit in registers.
  static constexpr int Shift(int part) {
    return part == kParts - 1 ? 32 - kBits : kBits < 8 && part >= kParts / 2 ? 16 : 0;
  }
  static constexpr float Weight(int part) {
    return static_cast<float>(1 << (part * kBits - Shift(part)));
  }
  static HWY_INLINE V Load(const uint8_t* codes, int part) {
    const hn::RebindToUnsigned<D> d;
    hn::Vec<decltype(d)> words;
    if constexpr (kLanes == 1) {
      words = hn::Set(d, LoadUnaligned<uint32_t>(codes));
    } else {
      words = hn::BitCast(d, hn::LoadU(hn::CappedTag<uint8_t, kUnits>(), codes));
    }
    if (part == kParts - 1) {
      words = hn::ShiftRight<32 - kBits>(words);
    } else {
      if (Shift(part) != 0) words = hn::ShiftRight<16>(words);
      const uint32_t mask = QuantisedRow<kBits>::kCodeMask << (part * kBits - Shift(part));
      words = hn::And(words, hn::Set(d, mask));
    }
    return hn::ConvertTo(D(), hn::BitCast(hn::RebindToSigned<D>(), words));
  }
};

template <class S>
constexpr int64_t UnitsIn(int64_t width) {
  return (width + S::kColumnsPerUnit - 1) / S::kColumnsPerUnit;
}

// Appends the sum of the query's values, and then the values in the order in which the steps read
// them.
template <class Format>
void Arrange(const float* query, int64_t width, std::vector<float>& out) {
  using S = Steps<Format>;
  const int64_t units = UnitsIn<S>(width);
  out.push_back(static_cast<float>(std::accumulate(query, query + width, 0.0)));
  for (int64_t at = 0; at < units; at += S::kUnits) {
    const int64_t first = std::min(at, units - S::kUnits) * S::kColumnsPerUnit;
    for (int64_t i = 0; i < S::kParts * kLanes; ++i) {
      const auto part = static_cast<int>(i / kLanes);
      const int64_t column = first + i % kLanes * S::kParts + part;
      const bool is_new = column >= at * S::kColumnsPerUnit && column < width;
      out.push_back(is_new ? query[column] / S::Weight(part) : 0);
    }
  }
}

HWY_INLINE void Prefetch(const RowBlock& block, int64_t first, int64_t count) {
  if (block.prefetch_bytes == 0) return;
#pragma GCC unroll 4
  for (int64_t i = first; i < first + count; ++i) {
    cpu::PrefetchRow(block.rows[i + block.ahead], block.prefetch_bytes);
  }
}

// Writes the sum of the lanes of each of kRows vectors.
HWY_INLINE void StoreSums(const V* sums, float* out) {
#if HWY_TARGET == HWY_SCALAR
  for (int r = 0; r < kRows; ++r) out[r] = hn::GetLane(sums[r]);
#else
  const D d;
  const hn::Repartition<uint64_t, D> pairs;
  const auto fold = [&](V a, V b) HWY_ATTR {
    return hn::BitCast(pairs, hn::Add(hn::InterleaveLower(d, a, b), hn::InterleaveUpper(d, a, b)));
  };
  const auto low = fold(sums[0], sums[1]);
  const auto high = fold(sums[2], sums[3]);
  const V four = hn::Add(hn::BitCast(d, hn::InterleaveLower(pairs, low, high)),
                         hn::BitCast(d, hn::InterleaveUpper(pairs, low, high)));
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2
  const hn::Half<D> half;
  hn::StoreU(hn::Add(hn::LowerHalf(half, four), hn::UpperHalf(half, four)), half, out);
#else
  static_assert(kLanes == kRows);
  hn::StoreU(four, d, out);
#endif
#endif
}

// For kRows rows that stand `gap` apart in `rows`, and likewise in `out`: products whose lanes add
// up to the dot product. With kSquares, each row stands in for the query.
template <class Format, bool kSquares>
HWY_INLINE void MultiplyRows(const RowAddress* rows, int64_t gap, int64_t width, const float* query,
                             V* out) {
  using S = Steps<Format>;
  const D d;
  const int64_t last = UnitsIn<S>(width) - S::kUnits;
  // Zero times infinity is NaN, so the values that were counted before must be zeros too.
  const auto is_repeated = hn::FirstN(d, -last & (kLanes - 1));
  V sums[kRows] = {hn::Zero(d), hn::Zero(d), hn::Zero(d), hn::Zero(d)};
  const auto step = [&](int64_t at, bool is_last) HWY_ATTR __attribute__((always_inline)) {
#pragma GCC unroll 16
    for (int part = 0; part < S::kParts; ++part) {
#pragma GCC unroll 4
      for (int r = 0; r < kRows; ++r) {
        V values = S::Load(reinterpret_cast<const typename S::Unit*>(rows[r * gap]) + at, part);
        if (S::kParts == 1 && is_last) values = hn::IfThenZeroElse(is_repeated, values);
        sums[r] = hn::MulAdd(values, kSquares ? values : hn::LoadU(d, query), sums[r]);
      }
      if constexpr (!kSquares) query += kLanes;
    }
  };
  for (int64_t at = 0; at < last; at += S::kUnits) step(at, false);
  step(last, true);
#pragma GCC unroll 4
  for (int r = 0; r < kRows; ++r) out[r * kRows] = sums[r];
}

// Turns the dot products of a query with the codes of `count` rows into those with their values.
template <class Format>
void Rescale(const RowAddress* rows, int64_t count, int64_t width, float query_sum, float* out) {
  constexpr int64_t kMost = 64;
  typename Format::Parameter pairs[2 * kMost];  // NOLINT(*-member-init): each scale, and its bias.
  const int64_t code_bytes = Format::CodeBytes(width);
  const D d;
  for (; count > 0; count -= kMost, rows += kMost, out += kMost) {
    const int64_t taken = std::min(count, kMost);
#pragma GCC unroll 4
    for (int64_t i = 0; i < taken; ++i) {
      std::memcpy(&pairs[2 * i], rows[i] + code_bytes, 2 * sizeof pairs[0]);
    }
    for (int64_t i = 0; i < taken; i += kLanes) {
      V scales = LoadAs(d, pairs + 2 * i);
      V biases = LoadAs(d, pairs + 2 * i + kLanes);
#if HWY_TARGET != HWY_SCALAR
      const V low = scales;
      scales = hn::ConcatEven(d, biases, low);
      biases = hn::ConcatOdd(d, biases, low);
#endif
      const V offsets = hn::Mul(biases, hn::Set(d, query_sum));
      hn::StoreU(hn::MulAdd(hn::LoadU(d, out + i), scales, offsets), d, out + i);
    }
  }
}

// Rows that lie in order are read as four streams, a quarter of the block apart, which the
// processor prefetches by itself. On a Zen 3 that takes 21 ns for 512 bytes. One stream takes 25,
// and four neighbouring rows at a time take 32 or more, however they are prefetched.
template <class Format, bool kSquares = false>
void Dot(const RowBlock& rows, const float* arranged, float* out) {
  static_assert(kRows * kRows == cpu::kDotRows);
  const RowBlock block = rows;  // So that writing `out` does not force it to be read again.
  const int64_t groups = (block.count + cpu::kDotRows - 1) / cpu::kDotRows;
  const bool streams = block.prefetch_bytes == 0;
  const int64_t gap = streams ? groups * kRows : kRows;
  for (int64_t group = 0; group < groups; ++group) {
    const int64_t first = group * (streams ? kRows : cpu::kDotRows);
    V products[cpu::kDotRows];
    for (int64_t i = 0; i < kRows; ++i) {
      Prefetch(block, first + i * kRows, kRows);
      MultiplyRows<Format, kSquares>(block.rows + first + i, gap, block.width,
                                     kSquares ? nullptr : arranged + 1, products + i);
    }
    for (int64_t r = 0; r < kRows; ++r) StoreSums(products + r * kRows, out + first + r * gap);
  }
  if constexpr (Steps<Format>::kParts > 1) {
    Rescale<Format>(block.rows, block.count, block.width, arranged[0], out);
  }
}

void Square(const RowBlock& block, float* out) { Dot<PlainRow<float>, true>(block, nullptr, out); }

template <class Format>
void Decode(const RowLayout& /*layout*/, const RowBlock& block, float* out, int64_t stride) {
  const int64_t width = block.width;
  for (int64_t i = 0; i < block.count; ++i, out += stride) {
    Prefetch(block, i, 1);
    const RowReader<Format, D> reader(D(), block.rows[i], width);
    int64_t c = 0;
    for (; c + kLanes <= width; c += kLanes) hn::StoreU(reader.Load(c), D(), out + c);
    for (; c < width; ++c) out[c] = Convert<float>(Format(block.rows[i], width)[c]);
  }
}

// Each value of a row is spread over a vector, which holds that column of several queries. Twelve
// sums hide the latency of a multiply-add, and leave four of AVX2's registers for its operands.
void Multiply(const RowBlock& rows, const float* panel, float* out) {
  const RowBlock block = rows;
  const hn::CappedTag<float, kPanelQueries> d;
  constexpr int64_t kWide = hn::MaxLanes(d);
  constexpr int64_t kVectors = kPanelQueries / kWide;
  constexpr int64_t kGroup = std::max<int64_t>(cpu::kPanelRows / kVectors, 1);
  for (int64_t i = 0; i < block.count; i += kGroup) {
    Prefetch(block, i, kGroup);
    hn::Vec<decltype(d)> sums[kGroup * kVectors];
#pragma GCC unroll 16
    for (auto& sum : sums) sum = hn::Zero(d);
    for (int64_t c = 0; c < block.width; ++c) {
#pragma GCC unroll 12
      for (int64_t r = 0; r < kGroup; ++r) {
        const auto value = hn::Set(d, reinterpret_cast<const float*>(block.rows[i + r])[c]);
#pragma GCC unroll 16
        for (int64_t v = 0; v < kVectors; ++v) {
          auto& sum = sums[r * kVectors + v];
          sum = hn::MulAdd(value, hn::LoadU(d, panel + c * kPanelQueries + v * kWide), sum);
        }
      }
    }
#pragma GCC unroll 16
    for (int64_t s = 0; s < kGroup * kVectors; ++s) {
      hn::StoreU(sums[s], d, out + i * kPanelQueries + s * kWide);
    }
  }
}

int64_t Find(const float* scores, int64_t count, const float* floors, int32_t* out) {
  const hn::CappedTag<float, kPanelQueries> d;
  constexpr int kWide = hn::MaxLanes(d);
  int64_t found = 0;
  for (int32_t i = 0; i < count; i += kPanelQueries) {
    auto any = hn::FirstN(d, 0);
#pragma GCC unroll 4
    for (int q = 0; q < kPanelQueries; q += kWide) {
      any = hn::Or(any, hn::Ge(hn::LoadU(d, scores + i + q), hn::LoadU(d, floors + q)));
    }
    if (hn::AllFalse(d, any)) continue;
    for (int q = 0; q < kPanelQueries; ++q) {
      out[found] = i + q;
      found += scores[i + q] >= floors[q] ? 1 : 0;
    }
  }
  return found;
}

// To keep the build short, only the common formats get vector loops: floats of up to 32 bits, and
// quantised rows.
cpu::ScoreLoops LoopsFor(const RowLayout& layout) {
  cpu::ScoreLoops loops{.multiply = Multiply, .square = Square, .find = Find};
  VisitRowFormat(layout, [&]<class Format>(std::type_identity<Format>) {
    using Value = typename Format::Value;
    if constexpr (!std::is_integral_v<Value> && !std::is_same_v<Value, double>) {
      loops.decode = Decode<Format>;
      if (UnitsIn<Steps<Format>>(layout.width) < Steps<Format>::kUnits) return;
      loops.arrange = Arrange<Format>;
      loops.dot = Dot<Format>;
    }
  });
  return loops;
}

}  // namespace
}  // namespace embag::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace embag {
namespace {

void DecodeAnyFormat(const RowLayout& layout, const cpu::RowBlock& block, float* out,
                     int64_t stride) {
  VisitDataType(layout.dtype, [&]<class T>(T) {
    for (int64_t i = 0; i < block.count; ++i, out += stride) {
      cpu::PrefetchRow(block.rows[i + block.ahead], block.prefetch_bytes);
      const PlainRow<T> row(block.rows[i], block.width);
      for (int64_t c = 0; c < block.width; ++c) out[c] = Convert<float>(row[c]);
    }
  });
}

}  // namespace

HWY_EXPORT(LoopsFor);

cpu::ScoreLoops cpu::ScoreLoopsFor(const RowLayout& layout) {
  ScoreLoops loops = HWY_DYNAMIC_DISPATCH(LoopsFor)(layout);
  if (loops.decode == nullptr) loops.decode = DecodeAnyFormat;
  return loops;
}

}  // namespace embag
#endif  // HWY_ONCE
