// How threads share out the columns of a bag, and read them from its rows.
#pragma once

#include <cstdint>
#include <type_traits>

#include "embag/kernels/cuda/kernel.cuh"
#include "embag/kernels/cuda/launch.h"
#include "embag/kernels/element/row_format.h"

namespace embag::cuda {

// Raw bytes from a load. Unpacking them would wait for the load to finish, so that is done later.
template <int kBytes>
using Bits = std::conditional_t<(kBytes >= 4), Vector<uint32_t, (kBytes + 3) / 4>,
                                std::conditional_t<kBytes == 2, uint16_t, uint8_t>>;

// A column reader gives `kColumns` neighbouring values of a row, from a multiple of `kColumns`:
//
//   auto loaded = reader.Load(thread, row, first_column, width);
//   Vector<Value, kColumns> values = reader.Decode(loaded, first_column);

template <class T, int kCount>
struct PlainColumns {
  static constexpr int kColumns = kCount;
  using Value = T;
  using Loaded = Bits<sizeof(T) * kColumns>;

  template <class Thread>
  EMBAG_DEVICE Loaded Load(const Thread& thread, RowAddress row, int64_t first_column,
                           int64_t /*width*/) const {
    return thread.Load(reinterpret_cast<const Loaded*>(row + first_column * sizeof(T)));
  }

  EMBAG_DEVICE Vector<T, kColumns> Decode(Loaded loaded, int64_t /*first_column*/) const {
    return BitCast<Vector<T, kColumns>>(loaded);
  }
};

// Integers of one size and either sign, as floats.
template <class Unsigned, int kCount>
struct IntegerColumns : PlainColumns<Unsigned, kCount> {
  using Plain = PlainColumns<Unsigned, kCount>;
  using Value = PoolAccumulatorOf<Unsigned>;

  EMBAG_DEVICE Vector<Value, kCount> Decode(typename Plain::Loaded loaded,
                                            int64_t first_column) const {
    const auto bits = Plain::Decode(loaded, first_column);
    Vector<Value, kCount> values;
    EMBAG_UNROLL
    for (int c = 0; c < kCount; ++c) {
      values[c] = is_signed ? static_cast<Value>(static_cast<std::make_signed_t<Unsigned>>(bits[c]))
                            : static_cast<Value>(bits[c]);
    }
    return values;
  }

  bool is_signed;
};

// Exact below 2^23. The conversion instruction has an eighth of the rate of an addition on sm_90,
// which is too slow to keep up with 4-bit codes from memory.
EMBAG_DEVICE float SmallToFloat(uint32_t value) {
  return BitCast<float>(BitCast<uint32_t>(0x1p23F) | value) - 0x1p23F;
}

// The rows must be aligned to `kAlignment` bytes, and for the codes of one load.
template <int kBits, int kCount,
          int kAlignment = kCount == 1 ? 1 : QuantisedPoolVector(kBits).bytes>
struct QuantisedColumns {
  static constexpr int kColumns = kCount;
  using Value = float;
  using Row = QuantisedRow<kBits>;
  using Codes = Bits<(kBits * kColumns + 7) / 8>;
  using Parameters = Vector<typename Row::Parameter, 2>;
  using Part = Bits<kAlignment>;
  static constexpr int kParts = sizeof(Parameters) / sizeof(Part);

  struct Loaded {
    Codes codes;
    Part parameters[kParts];
  };

  template <class Thread>
  EMBAG_DEVICE Loaded Load(const Thread& thread, RowAddress row, int64_t first_column,
                           int64_t width) const {
    Loaded loaded;
    const uint64_t first_byte = static_cast<uint64_t>(first_column) / Row::kCodesPerByte;
    loaded.codes = thread.Load(reinterpret_cast<const Codes*>(row + first_byte));
    LoadParameters(thread, row, width, loaded);
    return loaded;
  }

  template <class Thread>
  static EMBAG_DEVICE void LoadParameters(const Thread& thread, RowAddress row, int64_t width,
                                          Loaded& loaded) {
    const auto* const parts = reinterpret_cast<const Part*>(row + Row::CodeBytes(width));
    EMBAG_UNROLL
    for (int i = 0; i < kParts; ++i) loaded.parameters[i] = thread.Load(parts + i);
  }

  EMBAG_DEVICE Vector<float, kColumns> Decode(const Loaded& loaded, int64_t first_column) const {
    const auto parameters = LoadUnaligned<Parameters>(loaded.parameters);
    const Row row(Convert<float>(parameters[0]), Convert<float>(parameters[1]));
    const auto codes = BitCast<Vector<uint8_t, sizeof(Codes)>>(loaded.codes);
    const int skipped = kColumns == 1 ? first_column & (Row::kCodesPerByte - 1) : 0;
    Vector<float, kColumns> values;
    EMBAG_UNROLL
    for (int c = 0; c < kColumns; ++c) {
      values[c] = row.Decode(SmallToFloat(Row::Code(codes.values, skipped + c)));
    }
    return values;
  }
};

// Reads 16 bytes of codes from a row that is aligned only to 4, as most are: the scale and bias at
// its end push the next row out of line. It loads the one or two aligned vectors that hold those
// codes, and shifts them into place. So the buffer must begin and end at multiples of 16.
template <int kBits>
struct ShiftedColumns {
  static constexpr int kColumns = 8 * kWidestLoadBytes / kBits;
  using Value = float;
  using Aligned = QuantisedColumns<kBits, kColumns, sizeof(uint32_t)>;
  using Words = typename Aligned::Codes;

  struct Loaded {
    typename Aligned::Loaded first;
    Words second;
    uint32_t skipped_bytes;
  };

  template <class Thread>
  EMBAG_DEVICE Loaded Load(const Thread& thread, RowAddress row, int64_t first_column,
                           int64_t width) const {
    const RowAddress codes = row + static_cast<uint64_t>(first_column) / (8 / kBits);
    Loaded loaded = {.skipped_bytes = static_cast<uint32_t>(reinterpret_cast<uintptr_t>(codes) %
                                                            kWidestLoadBytes)};
    const auto* const vectors = reinterpret_cast<const Words*>(codes - loaded.skipped_bytes);
    loaded.first.codes = thread.Load(vectors);
    if (loaded.skipped_bytes != 0) loaded.second = thread.Load(vectors + 1);
    Aligned::LoadParameters(thread, row, width, loaded.first);
    return loaded;
  }

  // Selects by one bit of the shift at a time, since registers cannot be indexed.
  EMBAG_DEVICE Vector<float, kColumns> Decode(Loaded loaded, int64_t first_column) const {
    const auto word = [&](int i) { return i < 4 ? loaded.first.codes[i] : loaded.second[i - 4]; };
    uint32_t words[5];
    EMBAG_UNROLL
    for (int i = 0; i < 5; ++i) words[i] = (loaded.skipped_bytes & 8) != 0 ? word(i + 2) : word(i);
    EMBAG_UNROLL
    for (int i = 0; i < 4; ++i) {
      loaded.first.codes[i] = (loaded.skipped_bytes & 4) != 0 ? words[i + 1] : words[i];
    }
    return Aligned().Decode(loaded.first, first_column);
  }
};

// The reader of a format of element/row_format.h, and the most that it reads at once.

template <int kCount, class T>
PlainColumns<T, kCount> ReaderFor(std::type_identity<PlainRow<T>>);
template <int kCount, int kBits>
QuantisedColumns<kBits, kCount> ReaderFor(std::type_identity<QuantisedRow<kBits>>);

template <class Format, int kCount>
using ColumnsOf = decltype(ReaderFor<kCount>(std::type_identity<Format>()));

template <class T>
constexpr RowLayout LayoutOf(std::type_identity<PlainRow<T>> /*format*/) {
  return {DataTypeOf<T>()};
}
template <int kBits>
constexpr RowLayout LayoutOf(std::type_identity<QuantisedRow<kBits>> /*format*/) {
  return {.encoding = kBits == 8   ? Encoding::kRowwiseUint8
                      : kBits == 4 ? Encoding::kRowwiseUint4
                                   : Encoding::kRowwiseUint2};
}

template <class Format>
constexpr PoolVector VectorOf(std::type_identity<Format> format) {
  return PoolVectorOf(LayoutOf(format).dtype, LayoutOf(format).encoding);
}

// The reader for rows that have only the alignment that AlignmentToLoad asks for. Signed and
// unsigned integers of one size share a type, and so a kernel.
template <class Format, int kColumns, class T = typename Format::Value>
auto StoredColumns() {
  constexpr RowLayout kLayout = LayoutOf(std::type_identity<Format>());
  constexpr int kBits = BitsPerColumn(kLayout.dtype, kLayout.encoding);
  if constexpr (std::is_integral_v<T>) {
    return IntegerColumns<std::make_unsigned_t<T>, kColumns>{{}, std::is_signed_v<T>};
  } else if constexpr (kLayout.encoding == Encoding::kPlain) {
    return PlainColumns<T, kColumns>();
  } else if constexpr (kBits * kColumns == 8 * kWidestLoadBytes) {
    return ShiftedColumns<kBits>();
  } else {
    return QuantisedColumns<kBits, kColumns,
                            AlignmentToLoad(kLayout.dtype, kLayout.encoding, kColumns)>();
  }
}

// One thread for each vector of a row, rounded up so that no bag shares a warp unevenly: to a power
// of two within a warp, and to whole warps beyond.
inline int64_t ThreadsPerBag(int64_t vectors) {
  int64_t threads = 1;
  while (threads < vectors && threads < kWarpSize) threads *= 2;
  return RoundUp(vectors, threads);
}

// With 16 bytes in each, a few warps on every multiprocessor cover the latency of device memory.
inline constexpr int kRowsInFlight = 8;

// How many of the rows in flight come before the first that is not `usable`.
template <int kRows = kRowsInFlight, class Usable>
EMBAG_DEVICE int CountLeading(const Usable& usable) {
  int count = kRows;
  EMBAG_UNROLL
  for (int i = kRows - 1; i >= 0; --i) count = usable(i) ? count : i;
  return count;
}

// Starts `load(i)` for every i below `count` and kRows, and only then calls
// `take(i, loaded)` for each, in order.
template <int kRows = kRowsInFlight, class Load, class Take>
EMBAG_DEVICE void LoadThenTake(int count, const Load& load, const Take& take) {
  decltype(load(0)) loaded[kRows] = {};
  EMBAG_UNROLL
  for (int i = 0; i < kRows; ++i) {
    if (i < count) loaded[i] = load(i);
  }
  EMBAG_UNROLL
  for (int i = 0; i < kRows; ++i) {
    if (i < count) take(i, loaded[i]);
  }
}

// Finds the feature that this thread's block works on. `features` are sorted by `first_block`.
template <class Thread, class Feature>
EMBAG_DEVICE Feature FeatureOfBlock(const Thread& thread, const Feature* features, int count) {
  while (count > 1) {
    const int half = count / 2;
    if (thread.Load(&features[half].first_block) <= thread.block()) features += half;
    count -= half;
  }
  return thread.Load(features);
}

}  // namespace embag::cuda
