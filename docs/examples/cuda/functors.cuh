#pragma once

#include <cstdint>

#include "embag/kernels/cuda/gather.cuh"
#include "embag/kernels/float16.h"

namespace example {

// A reduction in which each later row counts twice as much as the one before.
struct Decay {
  template <class T>
  EMBAG_DEVICE T operator()(T accumulator, T value) const {
    return accumulator / 2 + value;
  }
};

// These three make a Gather that narrows to float16 on the way.

struct LoadFloats {
  template <class Lanes>
  EMBAG_DEVICE auto operator()(Lanes lanes, embag::GatherCoordinate from) const {
    return lanes.Load(data + InputOffset(geometry, from));
  }

  embag::GatherGeometry geometry;
  const float* data;
};

struct LoadIndex {
  EMBAG_DEVICE int64_t operator()(int64_t position) const { return indices[position]; }

  const int32_t* indices;
};

struct StoreHalves {
  template <class Lanes, class Floats>
  EMBAG_DEVICE void operator()(Lanes lanes, embag::GatherCoordinate to, Floats floats) const {
    embag::cuda::Vector<embag::Float16, Lanes::kCount> halves;
    for (int i = 0; i < Lanes::kCount; ++i) halves[i] = embag::ToFloat16(floats[i]);
    lanes.Store(out + OutputOffset(geometry, to), halves);
  }

  embag::GatherGeometry geometry;
  embag::Float16* out;
};

}  // namespace example
