// The steps after a bag's rows have been accumulated: the division, then the scaling to unit
// length. Both give a value of the accumulator's type, which Convert then rounds once.
#pragma once

#include <cmath>
#include <cstdint>
#include <type_traits>

#include "embag/kernels/element/host_device.h"
#include "embag/kernels/pooling.h"

namespace embag {

// What a bag of `count` rows is divided by; `weights` may be null. Zero means that the result is
// zeros, whatever the accumulators hold.
template <class Accumulator>
EMBAG_HOST_DEVICE Accumulator Divisor(Pooling pooling, const float* weights, int64_t count) {
  if (pooling == Pooling::kSqrtN) {
    // In double the square of a weight is exact, and neither overflows nor vanishes.
    double squares = weights == nullptr ? static_cast<double>(count) : 0;
    for (int64_t i = 0; weights != nullptr && i < count; ++i) {
      squares += static_cast<double>(weights[i]) * weights[i];
    }
    return static_cast<Accumulator>(sqrt(squares));
  }
  if (pooling == Pooling::kMean && weights != nullptr) {
    Accumulator total = 0;
    for (int64_t i = 0; i < count; ++i) total += weights[i];
    return total;
  }
  if (pooling == Pooling::kMean || pooling == Pooling::kMeanByCount) {
    return static_cast<Accumulator>(count);
  }
  return count == 0 ? 0 : 1;
}

template <class Accumulator>
EMBAG_HOST_DEVICE Accumulator DivideOrZero(Accumulator value, Accumulator divisor) {
  return divisor == 0 ? 0 : value / divisor;
}

// The length of a row, summed in double and in an order that does not depend on the vector width:
// column c adds to partial sum c % kPartialSums.
struct RowLength {
  static constexpr int kPartialSums = 8;

  // The power of two by which values are multiplied first, so that their squares stay in range.
  template <class Accumulator>
  static EMBAG_HOST_DEVICE double ScaleFor(const Accumulator* row, int64_t width) {
    if constexpr (std::is_same_v<Accumulator, float>) {
      return 1;
    } else {
      double largest = 0;
      for (int64_t c = 0; c < width; ++c) largest = fabs(row[c]) > largest ? fabs(row[c]) : largest;
      return largest > 0x1p400 ? 0x1p-600 : largest < 0x1p-400 ? 0x1p600 : 1;
    }
  }

  EMBAG_HOST_DEVICE void Add(int64_t column, double value) {
    squares[column % kPartialSums] += (value * scale) * (value * scale);
  }

  // The length times `scale`. A row of length zero is left as it is.
  EMBAG_HOST_DEVICE double Scaled() const {
    return sqrt(((squares[0] + squares[4]) + (squares[2] + squares[6])) +
                ((squares[1] + squares[5]) + (squares[3] + squares[7])));
  }

  template <class Accumulator>
  EMBAG_HOST_DEVICE Accumulator Normalize(Accumulator value, double scaled_length) const {
    return static_cast<Accumulator>(value * scale / scaled_length);
  }

  double scale = 1;
  double squares[kPartialSums] = {};
};

}  // namespace embag
