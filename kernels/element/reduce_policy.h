// The built-in reductions, one value at a time. Over n values x, a policy P gives
//
//   P::Finish(P::Combine(P::Transform(x[0]), P::Combine(P::Transform(x[1]), ...)), n)
//
// in any order and grouping, and P::Finish(P::kIdentity, 0) over none.
#pragma once

#include <cmath>
#include <cstdint>
#include <limits>
#include <tuple>
#include <type_traits>

#include "embag/kernels/element/combine.h"
#include "embag/kernels/element/host_device.h"
#include "embag/kernels/reduction.h"

namespace embag::reduce {

// A tensor seen as [outer, length, inner], of which the middle axis is reduced.
struct Geometry {
  int64_t outer = 0;
  int64_t length = 0;
  int64_t inner = 0;

  EMBAG_HOST_DEVICE int64_t values() const { return outer * length * inner; }
  EMBAG_HOST_DEVICE int64_t results() const { return outer * inner; }
};

// The value that leaves any other unchanged when the two are combined.
template <class T, class CombineStep>
constexpr T IdentityOf() {
  using Limits = std::numeric_limits<T>;
  if constexpr (std::is_same_v<CombineStep, combine::Max>) {
    return Limits::has_infinity ? -Limits::infinity() : Limits::lowest();
  } else if constexpr (std::is_same_v<CombineStep, combine::Min>) {
    return Limits::has_infinity ? Limits::infinity() : Limits::max();
  } else {
    return std::is_same_v<CombineStep, combine::Prod> ? 1 : 0;
  }
}

// Ways to transform a value.

struct Itself {
  template <class T>
  static EMBAG_HOST_DEVICE T Apply(T value) {
    return value;
  }
};

struct Magnitude {
  template <class T>
  static EMBAG_HOST_DEVICE T Apply(T value) {
    if constexpr (std::is_floating_point_v<T>) return std::fabs(value);
    return value > 0 || std::is_unsigned_v<T> ? value : combine::Prod()(value, static_cast<T>(-1));
  }
};

struct Square {
  template <class T>
  static EMBAG_HOST_DEVICE T Apply(T value) {
    return combine::Prod()(value, value);
  }
};

// Ways to finish the total of `count` values.

struct Total {
  template <class T>
  static EMBAG_HOST_DEVICE T Apply(T total, int64_t /*count*/) {
    return total;
  }
};

struct Average {
  template <class T>
  static EMBAG_HOST_DEVICE T Apply(T total, int64_t count) {
    return total / static_cast<T>(count);
  }
};

struct Root {
  template <class T>
  static EMBAG_HOST_DEVICE T Apply(T total, int64_t /*count*/) {
    return std::sqrt(total);
  }
};

template <class T, class TransformStep, class CombineStep, class FinishStep = Total>
struct Policy {
  using Accumulator = T;

  static constexpr T kIdentity = IdentityOf<T, CombineStep>();

  static EMBAG_HOST_DEVICE T Transform(T value) { return TransformStep::Apply(value); }
  static EMBAG_HOST_DEVICE T Combine(T a, T b) { return CombineStep()(a, b); }
  static EMBAG_HOST_DEVICE T Finish(T total, int64_t count) {
    return FinishStep::Apply(total, count);
  }
};

template <class T>
using Real = std::conditional_t<std::is_integral_v<T>, double, T>;

// The policy of a reduction over values whose widened type is T.
template <class T, Reduction kReduction>
using PolicyOf =
    std::tuple_element_t<static_cast<int>(kReduction) - 1,
                         std::tuple<Policy<T, Itself, combine::Sum>,                 // kSum
                                    Policy<Real<T>, Itself, combine::Sum, Average>,  // kMean
                                    Policy<T, Itself, combine::Max>,                 // kMax
                                    Policy<T, Itself, combine::Min>,                 // kMin
                                    Policy<T, Itself, combine::Prod>,                // kProd
                                    Policy<T, Magnitude, combine::Sum>,              // kL1
                                    Policy<Real<T>, Square, combine::Sum, Root>,     // kL2
                                    Policy<T, Square, combine::Sum>>>;               // kSumSquare

// Returns `visit(PolicyOf<T, reduction>{})`.
template <class T, class Visitor>
decltype(auto) VisitPolicy(Reduction reduction, Visitor&& visit) {
  // clang-format off
  switch (reduction) {
    case Reduction::kMean: return visit(PolicyOf<T, Reduction::kMean>{});
    case Reduction::kMax: return visit(PolicyOf<T, Reduction::kMax>{});
    case Reduction::kMin: return visit(PolicyOf<T, Reduction::kMin>{});
    case Reduction::kProd: return visit(PolicyOf<T, Reduction::kProd>{});
    case Reduction::kL1: return visit(PolicyOf<T, Reduction::kL1>{});
    case Reduction::kL2: return visit(PolicyOf<T, Reduction::kL2>{});
    case Reduction::kSumSquare: return visit(PolicyOf<T, Reduction::kSumSquare>{});
    case Reduction::kSum: break;
  }
  // clang-format on
  return visit(PolicyOf<T, Reduction::kSum>{});
}

}  // namespace embag::reduce
