#pragma once

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <span>

#include "embag/kernels/cuda/kernel.cuh"
#include "embag/kernels/cuda/pieces.h"

namespace embag::cuda {

// Lays arrays one after another in a slot's input. The caller has made sure that they fit.
class Staging {
 public:
  template <class T>
  struct Array {
    std::span<T> host;
    const T* device;
  };

  // What an array takes up.
  template <class T>
  static int64_t BytesFor(int64_t count) {
    return RoundUp(count * sizeof(T), sizeof(int64_t));
  }

  explicit Staging(const Slot& slot) : input_(slot.input) {}

  template <class T>
  Array<T> Reserve(int64_t count) {
    const int64_t offset = bytes_;
    bytes_ += BytesFor<T>(count);
    return {{reinterpret_cast<T*>(input_.host.get() + offset), static_cast<size_t>(count)},
            reinterpret_cast<const T*>(input_.device.get() + offset)};
  }

  // Returns the copy's device address.
  template <class T>
  const T* Copy(std::span<const T> values) {
    const Array<T> array = Reserve<T>(std::ssize(values));
    if (!values.empty()) std::memcpy(array.host.data(), values.data(), values.size_bytes());
    return array.device;
  }

  struct Rows {
    const RowAddress* device;
    uintptr_t address_bits;  // The OR of all of them, which tells their alignment.
  };

  // Four at a time, so that the compiler makes one pass in vectors.
  Rows CopyRows(std::span<const RowAddress> rows) {
    const Array<RowAddress> array = Reserve<RowAddress>(std::ssize(rows));
    uintptr_t bits[4] = {};
    size_t i = 0;
    for (uintptr_t some[4]; i + 4 <= rows.size(); i += 4) {
      std::memcpy(some, &rows[i], sizeof some);
      std::memcpy(&array.host[i], some, sizeof some);
      for (int j = 0; j < 4; ++j) bits[j] |= some[j];
    }
    for (; i < rows.size(); ++i) bits[0] |= reinterpret_cast<uintptr_t>(array.host[i] = rows[i]);
    return {array.device, bits[0] | bits[1] | bits[2] | bits[3]};
  }

  // Returns the launch that makes these copies.
  ScatterLaunch Scatter(std::span<const RowCopy> copies) {
    ScatterLaunch launch = {Copy(copies), static_cast<int32_t>(copies.size()), 0};
    for (const RowCopy& copy : copies) {
      launch.largest_bytes = std::max(launch.largest_bytes, int64_t{copy.row_bytes} * copy.rows);
    }
    return launch;
  }

  // The next array starts at a multiple of 16 bytes. This takes up to 8.
  void AlignForVectors() { bytes_ = RoundUp(bytes_, kWidestLoadBytes); }

  int64_t bytes() const { return bytes_; }

 private:
  const Mirrored& input_;
  int64_t bytes_ = 0;
};

}  // namespace embag::cuda
