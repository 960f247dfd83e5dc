// How a pooling combines one more row's value with a column's accumulator.
#pragma once

#include <cmath>
#include <type_traits>

#include "embag/kernels/element/host_device.h"
#include "embag/kernels/pooling.h"

namespace embag::combine {

// Integers are combined as unsigned, because signed overflow is undefined.
template <class T>
using Wrapping = std::conditional_t<std::is_integral_v<T>, uint64_t, T>;

struct Sum {
  template <class T>
  EMBAG_HOST_DEVICE T operator()(T accumulator, T value) const {
    return static_cast<T>(static_cast<Wrapping<T>>(accumulator) + static_cast<Wrapping<T>>(value));
  }
};

struct WeightedSum {
  EMBAG_HOST_DEVICE float operator()(float accumulator, float value, float weight) const {
    return fmaf(weight, value, accumulator);
  }
  EMBAG_HOST_DEVICE double operator()(double accumulator, double value, float weight) const {
    return fma(static_cast<double>(weight), value, accumulator);
  }
};

struct Prod {
  template <class T>
  EMBAG_HOST_DEVICE T operator()(T accumulator, T value) const {
    return static_cast<T>(static_cast<Wrapping<T>>(accumulator) * static_cast<Wrapping<T>>(value));
  }
};

// In Max and Min, a NaN on either side gives NaN. Between +0 and -0, the earlier value wins.
struct Max {
  template <class T>
  EMBAG_HOST_DEVICE T operator()(T accumulator, T value) const {
    return value > accumulator || value != value ? value : accumulator;  // NOLINT: a test for NaN.
  }
};

struct Min {
  template <class T>
  EMBAG_HOST_DEVICE T operator()(T accumulator, T value) const {
    return value < accumulator || value != value ? value : accumulator;  // NOLINT: a test for NaN.
  }
};

// What a pooling's accumulators start from.
EMBAG_HOST_DEVICE float InitOf(Pooling pooling) {
  if (pooling == Pooling::kMax) return -INFINITY;
  if (pooling == Pooling::kMin) return INFINITY;
  if (pooling == Pooling::kProd) return 1;
  return pooling == Pooling::kNone ? -0.0F : 0.0F;  // Adding to -0 keeps the sign of a zero.
}

// Returns `visit(policy)` for the policy of `pooling` without weights.
template <class Visitor>
decltype(auto) Visit(Pooling pooling, Visitor&& visit) {
  if (pooling == Pooling::kMax) return visit(Max{});
  if (pooling == Pooling::kMin) return visit(Min{});
  if (pooling == Pooling::kProd) return visit(Prod{});
  return visit(Sum{});
}

}  // namespace embag::combine
