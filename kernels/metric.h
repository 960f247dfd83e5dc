#pragma once

#include <cmath>
#include <cstdint>
#include <functional>
#include <numeric>
#include <span>

namespace embag {

// How a query q and a row e become one score. Numbered as in the gRPC API.
enum class Metric : uint8_t {
  kDot = 1,  // q . e
  kCosine,   // q . e / (|q| |e|), or 0 if either is zero
};

inline constexpr Metric kAllMetrics[] = {Metric::kDot, Metric::kCosine};

constexpr const char* Name(Metric metric) { return metric == Metric::kDot ? "dot" : "cosine"; }

// 1 / |vector|, or 0 for a vector of zeros. In double no square overflows or underflows.
inline double InverseLength(std::span<const float> vector) {
  const double squares = std::transform_reduce(vector.begin(), vector.end(), 0.0, std::plus(),
                                               [](double value) { return value * value; });
  return squares == 0 ? 0 : 1 / std::sqrt(squares);
}

}  // namespace embag
