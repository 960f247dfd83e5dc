#pragma once

#include <cstdint>

namespace embag {

// How the rows of a bag become one vector. In the formulas, e is a row and w is its weight, or 1 if
// there are no weights. Numbered as in the gRPC API.
enum class Pooling : uint8_t {
  kSum = 1,      // sum(w e)
  kMean,         // sum(w e) / sum(w)
  kMax,          // By column; no weights.
  kMin,          // By column; no weights.
  kSqrtN,        // sum(w e) / sqrt(sum(w w))
  kProd,         // By column; no weights.
  kNone,         // w e, of a bag that has at most one row.
  kMeanByCount,  // sum(w e) / the number of rows
};

inline constexpr Pooling kAllPoolings[] = {Pooling::kSum,  Pooling::kMean,       Pooling::kMax,
                                           Pooling::kMin,  Pooling::kSqrtN,      Pooling::kProd,
                                           Pooling::kNone, Pooling::kMeanByCount};

constexpr const char* Name(Pooling pooling) {
  constexpr const char* kNames[] = {"sum",   "mean", "max",  "min",
                                    "sqrtn", "prod", "none", "mean_by_count"};
  return kNames[static_cast<int>(pooling) - 1];
}

constexpr bool TakesWeights(Pooling pooling) {
  return pooling != Pooling::kMax && pooling != Pooling::kMin && pooling != Pooling::kProd;
}

// What a lookup does with an id that is not in the table. Numbered as in the gRPC API.
enum class OnMissing : uint8_t { kError = 1, kSkip, kDefaultRow };

inline constexpr OnMissing kAllOnMissing[] = {OnMissing::kError, OnMissing::kSkip,
                                              OnMissing::kDefaultRow};

constexpr const char* Name(OnMissing on_missing) {
  constexpr const char* kNames[] = {"error", "skip", "default_row"};
  return kNames[static_cast<int>(on_missing) - 1];
}

}  // namespace embag
