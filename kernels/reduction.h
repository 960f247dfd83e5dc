#pragma once

#include <cstdint>

#include "embag/kernels/data_type.h"

namespace embag {

// How the n values x along an axis become one. Numbered as in the gRPC API. Each comment ends with
// the result for an empty axis.
enum class Reduction : uint8_t {
  kSum = 1,    // sum(x); 0
  kMean,       // sum(x) / n; NaN
  kMax,        // -infinity, or the lowest value of an integer result type
  kMin,        // +infinity, or the highest value of an integer result type
  kProd,       // 1
  kL1,         // sum(|x|); 0
  kL2,         // sqrt(sum(x x)); 0
  kSumSquare,  // sum(x x); 0
};

inline constexpr Reduction kAllReductions[] = {
    Reduction::kSum,  Reduction::kMean, Reduction::kMax, Reduction::kMin,
    Reduction::kProd, Reduction::kL1,   Reduction::kL2,  Reduction::kSumSquare};

constexpr const char* Name(Reduction reduction) {
  constexpr const char* kNames[] = {"sum", "mean", "max", "min", "prod", "l1", "l2", "sum_square"};
  return kNames[static_cast<int>(reduction) - 1];
}

// The type in which `reduction` accumulates values of type `input`, which is also the type of its
// result. It is the widened type, except that the mean and the L2 norm of integers are float64.
constexpr DataType ReductionType(DataType input, Reduction reduction) {
  const bool fractional = reduction == Reduction::kMean || reduction == Reduction::kL2;
  return fractional && !IsFloat(input) ? DataType::kFloat64 : WidenedType(input);
}

}  // namespace embag
