// The two 16-bit floating-point types, and the conversions between all element types.
#pragma once

#include <cstdint>
#include <type_traits>

#ifdef __CUDACC__
#include <cuda_fp16.h>
#endif

#include "embag/kernels/element/host_device.h"

namespace embag {

struct Float16 {
  uint16_t bits;
};

struct BFloat16 {
  uint16_t bits;
};

template <class T>
inline constexpr bool kIs16BitFloat = std::is_same_v<T, Float16> || std::is_same_v<T, BFloat16>;

EMBAG_HOST_DEVICE float ToFloat(BFloat16 value) {
  return BitCast<float>(uint32_t{value.bits} << 16);
}

EMBAG_HOST_DEVICE float ToFloat(Float16 value) {
#ifdef __CUDA_ARCH__
  return __half2float(__ushort_as_half(value.bits));
#else
  const uint32_t sign = (value.bits & 0x8000U) << 16;
  const uint32_t magnitude = value.bits & 0x7FFFU;
  if (magnitude < 0x0400) {  // Subnormal: a count of 2^-24.
    return BitCast<float>(sign | BitCast<uint32_t>(static_cast<float>(magnitude) * 0x1p-24F));
  }
  const uint32_t exponent_shift = magnitude >= 0x7C00 ? 255 - 31 : 127 - 15;
  return BitCast<float>(sign | ((magnitude << 13) + (exponent_shift << 23)));
#endif
}

// Rounds to nearest even.
EMBAG_HOST_DEVICE BFloat16 ToBFloat16(float value) {
  const auto bits = BitCast<uint32_t>(value);
  const bool is_nan = (bits & 0x7FFFFFFF) > 0x7F800000;
  const uint32_t rounded = is_nan ? bits | 0x00400000 : bits + 0x7FFF + ((bits >> 16) & 1);
  return {static_cast<uint16_t>(rounded >> 16)};
}

// Rounds to nearest even.
EMBAG_HOST_DEVICE Float16 ToFloat16(float value) {
  const uint32_t sign = (BitCast<uint32_t>(value) >> 16) & 0x8000;
  const uint32_t magnitude = BitCast<uint32_t>(value) & 0x7FFFFFFF;
  uint32_t result = 0x7C00;  // Infinity, from 2^16 up.
  if (magnitude > 0x7F800000) {
    result = 0x7E00 | ((magnitude >> 13) & 0x3FF);
  } else if (magnitude < 0x38800000) {
    // Subnormal. Floats next to 0.5 are 2^-24 apart, so the addition does the rounding.
    result = BitCast<uint32_t>(BitCast<float>(magnitude) + 0.5F) - BitCast<uint32_t>(0.5F);
  } else if (magnitude < 0x47800000) {
    result = (magnitude - ((127 - 15) << 23) + 0xFFF + ((magnitude >> 13) & 1)) >> 13;
  }
  return {static_cast<uint16_t>(sign | result)};
}

// Converts to float, and sets the lowest bit if the result is inexact. Rounding that float to 16
// bits gives the same result as rounding `value` directly, so it avoids double rounding.
EMBAG_HOST_DEVICE float RoundToOdd(double value) {
  const auto nearest = static_cast<float>(value);
  const bool too_high = nearest > value;
  if (!too_high && !(nearest < value)) return nearest;
  const uint32_t toward_zero = BitCast<uint32_t>(nearest) - (too_high == (value > 0) ? 1 : 0);
  return BitCast<float>(toward_zero | 1);
}

// static_cast, extended to the 16-bit floats. Rounds once, to nearest even.
template <class To, class From>
EMBAG_HOST_DEVICE To Convert(From value) {
  if constexpr (std::is_same_v<To, From>) {
    return value;
  } else if constexpr (kIs16BitFloat<From>) {
    return Convert<To>(ToFloat(value));
  } else if constexpr (kIs16BitFloat<To> && !std::is_same_v<From, float>) {
    return Convert<To>(RoundToOdd(static_cast<double>(value)));
  } else if constexpr (std::is_same_v<To, Float16>) {
    return ToFloat16(value);
  } else if constexpr (std::is_same_v<To, BFloat16>) {
    return ToBFloat16(value);
  } else {
    return static_cast<To>(value);
  }
}

}  // namespace embag
