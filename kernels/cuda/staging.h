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

  Rows CopyRows(std::span<const RowAddress> rows) {
    const auto bits_of = [&](size_t i) { return reinterpret_cast<uintptr_t>(rows[i]); };
    uintptr_t bits = 0;
    size_t i = 0;
    // Four at a time, so that each step does not wait for the one before it.
    for (; i + 4 <= rows.size(); i += 4)
      bits |= bits_of(i) | bits_of(i + 1) | bits_of(i + 2) | bits_of(i + 3);
    for (; i < rows.size(); ++i) bits |= bits_of(i);
    return {Copy(rows), bits};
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
