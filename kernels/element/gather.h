// The geometry and per-element logic of Gather and GatherND, which every back end shares.
#pragma once

#include <cstdint>

#include "embag/kernels/element/host_device.h"

namespace embag {

// Gather reads its data as [outer, axis_size, inner] and writes [outer, index_count, inner].
// A slice is a run of `inner` elements. MakeGatherGeometry ensures that no offset overflows.
struct GatherGeometry {
  int64_t axis = 0;  // Not negative.
  int64_t outer = 1;
  int64_t axis_size = 0;
  int64_t index_count = 0;
  int64_t inner = 1;

  EMBAG_HOST_DEVICE int64_t output_slices() const { return outer * index_count; }
};

// An element of Gather's data or output. In the output, `along` is the position of an index.
struct GatherCoordinate {
  int64_t outer = 0;
  int64_t along = 0;
  int64_t inner = 0;
};

EMBAG_HOST_DEVICE int64_t InputOffset(const GatherGeometry& geometry, GatherCoordinate at) {
  return (at.outer * geometry.axis_size + at.along) * geometry.inner + at.inner;
}

EMBAG_HOST_DEVICE int64_t OutputOffset(const GatherGeometry& geometry, GatherCoordinate at) {
  return (at.outer * geometry.index_count + at.along) * geometry.inner + at.inner;
}

// GatherND reads its data as [batches, slices, inner] and its indices as [batches, tuples, depth],
// and writes [batches, tuples, inner]. A tuple indexes the `depth` axes that `slices` flattens.
struct GatherNDGeometry {
  int64_t batch_dims = 0;
  int64_t batches = 1;
  int64_t slices = 0;
  int64_t tuples = 0;
  int64_t depth = 1;
  int64_t inner = 1;

  EMBAG_HOST_DEVICE int64_t output_slices() const { return batches * tuples; }
};

// Counts a negative index from the end. The result may still lie outside the axis.
EMBAG_HOST_DEVICE int64_t WrapIndex(int64_t index, int64_t size) {
  return index < 0 ? index + size : index;
}

EMBAG_HOST_DEVICE bool IsInside(int64_t wrapped, int64_t size) {
  return static_cast<uint64_t>(wrapped) < static_cast<uint64_t>(size);
}

inline constexpr int64_t kNoSlice = -1;

// The slice of its batch that `tuple` picks from axes of these `sizes`, or kNoSlice.
template <class Index>
EMBAG_HOST_DEVICE int64_t LocateSlice(const Index* tuple, const int64_t* sizes, int64_t depth) {
  int64_t slice = 0;
  for (int64_t i = 0; i < depth; ++i) {
    const int64_t index = WrapIndex(tuple[i], sizes[i]);
    if (!IsInside(index, sizes[i])) return kNoSlice;
    slice = slice * sizes[i] + index;
  }
  return slice;
}

// The bad index at the lowest position so far. Each thread keeps its own, and they may be merged in
// any order.
struct FirstBadIndex {
  int64_t position = INT64_MAX;
  int64_t value = 0;

  EMBAG_HOST_DEVICE bool found() const { return position != INT64_MAX; }

  EMBAG_HOST_DEVICE void Merge(FirstBadIndex other) {
    if (other.position < position) *this = other;
  }
};

template <class LoadIndex>
EMBAG_HOST_DEVICE FirstBadIndex FindBadIndex(const GatherGeometry& geometry,
                                             const LoadIndex& load_index) {
  for (int64_t position = 0; position < geometry.index_count; ++position) {
    const int64_t index = load_index(position);
    if (!IsInside(WrapIndex(index, geometry.axis_size), geometry.axis_size)) {
      return {position, index};
    }
  }
  return {};
}

#include "embag/kernels/element/gather_element.inc"

}  // namespace embag
