#include "embag/kernels/reference/gather.h"

#include <cstddef>
#include <cstring>

#include "embag/kernels/element/row_format.h"

namespace embag::reference {
namespace {

// out[to] = data[from], with both flattened.
void MoveElement(const TensorView& data, int64_t from, const MutableTensorView& out, int64_t to) {
  const int64_t width = data.shape.back();
  const RowLayout layout = {data.dtype, data.encoding, width};
  const RowAddress row = static_cast<RowAddress>(data.data) + from / width * layout.row_bytes();
  VisitRowFormat(layout, [&]<class Format>(std::type_identity<Format>) {
    const typename Format::Value value = Format(row, width)[from % width];
    std::memcpy(static_cast<std::byte*>(out.data) + to * sizeof value, &value, sizeof value);
  });
}

}  // namespace

absl::Status Gather(const TensorView& data, const TensorView& indices, int64_t axis,
                    const MutableTensorView& out) {
  EMBAG_ASSIGN_OR_RETURN(const GatherGeometry geometry, CheckGather(data, indices, axis, out));
  return Gather(
      geometry, [&](GatherCoordinate from) { return InputOffset(geometry, from); },
      [&](int64_t position) { return IndexAt(indices, position); },
      [&](GatherCoordinate to, int64_t from) {
        MoveElement(data, from, out, OutputOffset(geometry, to));
      });
}

absl::Status GatherND(const TensorView& data, const TensorView& indices, int64_t batch_dims,
                      const MutableTensorView& out) {
  EMBAG_ASSIGN_OR_RETURN(const GatherNDGeometry geometry,
                         CheckGatherND(data, indices, batch_dims, out));
  EMBAG_RETURN_IF_ERROR(CheckGatherNDIndices(geometry, data.shape, indices));
  for (int64_t to = 0; to < geometry.output_slices() * geometry.inner; ++to) {
    const int64_t tuple = to / geometry.inner;
    int64_t slice = tuple / geometry.tuples;
    for (int64_t i = 0; i < geometry.depth; ++i) {
      const int64_t size = data.shape[batch_dims + i];
      slice = slice * size + WrapIndex(IndexAt(indices, tuple * geometry.depth + i), size);
    }
    MoveElement(data, slice * geometry.inner + to % geometry.inner, out, to);
  }
  return absl::OkStatus();
}

}  // namespace embag::reference
