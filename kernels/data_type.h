// Element types, as run-time values and as C++ types.
#pragma once

#include <cstdint>
#include <type_traits>

#include "embag/kernels/float16.h"

namespace embag {

// Numbered as in the gRPC API.
enum class DataType : uint8_t {
  kFloat32 = 1,
  kFloat16,
  kBFloat16,
  kFloat64,
  kInt8,
  kInt16,
  kInt32,
  kInt64,
  kUint8,
  kUint16,
  kUint32,
  kUint64,
  kBool,  // One byte, 0 or 1. Arithmetic treats it as kUint8.
};

inline constexpr DataType kAllDataTypes[] = {
    DataType::kFloat32, DataType::kFloat16, DataType::kBFloat16, DataType::kFloat64,
    DataType::kInt8,    DataType::kInt16,   DataType::kInt32,    DataType::kInt64,
    DataType::kUint8,   DataType::kUint16,  DataType::kUint32,   DataType::kUint64,
    DataType::kBool};

// "float32", "bfloat16", "uint8", "bool"...
constexpr const char* Name(DataType type) {
  constexpr const char* kNames[] = {"float32", "float16", "bfloat16", "float64", "int8",
                                    "int16",   "int32",   "int64",    "uint8",   "uint16",
                                    "uint32",  "uint64",  "bool"};
  return kNames[static_cast<int>(type) - 1];
}

constexpr bool IsFloat(DataType type) { return type <= DataType::kFloat64; }

// Returns `visit(T{})` for the C++ type T of `type`. kBool is visited as uint8_t.
template <class Visitor>
constexpr decltype(auto) VisitDataType(DataType type, Visitor&& visit) {
  // clang-format off
  switch (type) {
    case DataType::kFloat32: return visit(float{});
    case DataType::kFloat16: return visit(Float16{});
    case DataType::kBFloat16: return visit(BFloat16{});
    case DataType::kFloat64: return visit(double{});
    case DataType::kInt8: return visit(int8_t{});
    case DataType::kInt16: return visit(int16_t{});
    case DataType::kInt32: return visit(int32_t{});
    case DataType::kInt64: return visit(int64_t{});
    case DataType::kUint16: return visit(uint16_t{});
    case DataType::kUint32: return visit(uint32_t{});
    case DataType::kUint64: return visit(uint64_t{});
    case DataType::kUint8: case DataType::kBool: break;
  }
  // clang-format on
  return visit(uint8_t{});
}

constexpr int64_t SizeOf(DataType type) {
  return VisitDataType(type, [](auto element) { return int64_t{sizeof element}; });
}

template <class T>
consteval DataType DataTypeOf() {
  if (std::is_same_v<T, bool>) return DataType::kBool;
  for (DataType type : kAllDataTypes) {
    if (VisitDataType(type, []<class U>(U) { return std::is_same_v<T, U>; })) return type;
  }
  __builtin_unreachable();  // Does not compile: T is not an element type.
}

// The type in which reductions accumulate values of type T: double for double, float for the other
// floats, and the 64-bit integer of the same signedness for integers.
template <class T>
using Widened = std::conditional_t<std::is_integral_v<T>,
                                   std::conditional_t<std::is_signed_v<T>, int64_t, uint64_t>,
                                   std::conditional_t<std::is_same_v<T, double>, double, float>>;

constexpr DataType WidenedType(DataType type) {
  return VisitDataType(type, []<class T>(T) { return DataTypeOf<Widened<T>>(); });
}

}  // namespace embag
