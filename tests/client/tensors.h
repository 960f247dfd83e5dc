#pragma once

#include <string>
#include <vector>

#include "embag/client/results.h"

namespace embag::client {

template <class T>
std::string BytesOf(const std::vector<T>& values) {
  const auto* begin = reinterpret_cast<const char*>(values.data());
  return {begin, begin + values.size() * sizeof(T)};
}

template <class T>
Tensor TensorOf(const Shape& shape, const std::vector<T>& values) {
  return Tensor::FromBytes(DataTypeOf<T>(), shape, BytesOf(values)).value();
}

template <class T>
std::vector<T> ValuesOf(const Tensor& tensor) {
  const std::span<const T> values = tensor.values<T>().value();
  return {values.begin(), values.end()};
}

}  // namespace embag::client
