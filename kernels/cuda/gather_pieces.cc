#include "embag/kernels/cuda/gather_pieces.h"

#include <algorithm>
#include <cstring>

#include "absl/strings/str_cat.h"
#include "embag/kernels/cuda/staging.h"
#include "embag/kernels/gather.h"
#include "embag/kernels/gather_nd.h"
#include "embag/kernels/status_macros.h"

namespace embag::cuda {

absl::StatusOr<GatherPieces> GatherPieces::ForGather(const TensorView& data,
                                                     const TensorView& indices, int64_t axis,
                                                     const MutableTensorView& out) {
  EMBAG_ASSIGN_OR_RETURN(const GatherGeometry geometry, CheckGather(data, indices, axis, out));
  EMBAG_RETURN_IF_ERROR(CheckGatherIndices(geometry, indices));
  return GatherPieces(data, indices, geometry, out);
}

absl::StatusOr<GatherPieces> GatherPieces::ForGatherND(const TensorView& data,
                                                       const TensorView& indices,
                                                       int64_t batch_dims,
                                                       const MutableTensorView& out) {
  EMBAG_ASSIGN_OR_RETURN(const GatherNDGeometry tuples,
                         CheckGatherND(data, indices, batch_dims, out));
  EMBAG_RETURN_IF_ERROR(CheckGatherNDIndices(tuples, data.shape, indices));
  // A Gather among the slices of all batches, whose indices the kernel works out from the tuples.
  GatherPieces pieces(data, indices,
                      {.axis_size = tuples.batches * tuples.slices,
                       .index_count = tuples.output_slices(),
                       .inner = tuples.inner},
                      out);
  pieces.launch_.indices.tuples = tuples;
  const auto first_size = data.shape.begin() + tuples.batch_dims;
  pieces.tuple_sizes_.assign(first_size, first_size + tuples.depth);
  return pieces;
}

GatherPieces::GatherPieces(const TensorView& data, const TensorView& indices,
                           const GatherGeometry& geometry, const MutableTensorView& out)
    : launch_{.data = static_cast<const std::byte*>(data.data),
              .layout = {data.dtype, data.encoding, data.shape.back()},
              .geometry = geometry,
              .indices = {.dtype = indices.dtype}},
      indices_(static_cast<const std::byte*>(indices.data)),
      out_(static_cast<std::byte*>(out.data)),
      element_count_(geometry.output_slices() * geometry.inner) {}

absl::StatusOr<Piece> GatherPieces::Pack(const Slot& slot) {
  const GatherGeometry& geometry = launch_.geometry;
  IndexWindow& window = launch_.indices;
  const int64_t tuple_bytes = window.tuples.depth * SizeOf(window.dtype);
  const int64_t sizes_bytes = Staging::BytesFor<int64_t>(std::ssize(tuple_sizes_));
  const int64_t most_tuples =
      (slot.input.bytes - sizes_bytes - int64_t{sizeof(int64_t)}) / tuple_bytes;
  if (most_tuples <= 0) {
    return absl::ResourceExhaustedError(absl::StrCat(
        "an index of ", window.tuples.depth, " coordinates does not fit the GPU's buffers of ",
        slot.input.bytes, " bytes; keep the table on the CPU"));
  }

  // A piece ends where the next can still start with its widest vector.
  const int64_t element_bytes = SizeOf(launch_.layout.dtype);
  const int64_t most_elements =
      slot.output.bytes / element_bytes / kWidestLoadBytes * kWidestLoadBytes;
  launch_.begin = launch_.end;
  launch_.end += std::min(most_elements, element_count_ - launch_.begin);
  const int64_t first_slice = launch_.begin / geometry.inner;
  int64_t tuples =
      std::min(DivideUp(launch_.end, geometry.inner) - first_slice, geometry.index_count);
  if (tuples > most_tuples) {
    tuples = most_tuples;
    launch_.end = (first_slice + tuples) * geometry.inner;
  }

  Staging staging(slot);
  if (!tuple_sizes_.empty()) window.sizes = staging.Copy(std::span<const int64_t>(tuple_sizes_));
  window.first = first_slice % geometry.index_count;
  const auto values = staging.Reserve<std::byte>(tuples * tuple_bytes);
  const int64_t head_bytes = std::min(tuples, geometry.index_count - window.first) * tuple_bytes;
  std::memcpy(values.host.data(), indices_ + window.first * tuple_bytes, head_bytes);
  std::memcpy(values.host.data() + head_bytes, indices_, values.host.size() - head_bytes);
  window.values = values.device;
  launch_.out = slot.output.device.get();
  return Piece{staging.bytes(),
               {launch_},
               (launch_.end - launch_.begin) * element_bytes,
               is_pinned_ ? out_ + launch_.begin * element_bytes : nullptr};
}

void GatherPieces::Unpack(const Slot& slot) {
  if (is_pinned_) return;
  const int64_t element_bytes = SizeOf(launch_.layout.dtype);
  std::memcpy(out_ + launch_.begin * element_bytes, slot.output.host.get(),
              (launch_.end - launch_.begin) * element_bytes);
}

}  // namespace embag::cuda
