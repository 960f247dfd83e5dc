// The tensor is cut into tiles that are long in the first axes, so that reads are long, and at
// least a cache line long in the last, so that writes are whole lines. Each tile is read into a
// buffer in the file's order, and reordered from there.
#include "common/formats/column_major.h"

#include <algorithm>
#include <cstring>
#include <vector>

#include "embag/kernels/status_macros.h"

namespace embag {
namespace {

// Stays in the level 2 cache. Not a power of two, whose strides would all fall in a few cache sets.
constexpr int64_t kTileBytes = 1'000'000;
// A cache line of the smallest type.
constexpr int64_t kWriteElements = 64;

// Strides are in bytes.
struct Axis {
  int64_t size = 0;  // Of the part that is read.
  int64_t file_stride = 0;
  int64_t out_stride = 0;
  int64_t tile = 0;           // The size of a whole tile.
  int64_t extent = 0;         // The size of the current tile.
  int64_t buffer_stride = 0;  // For the current tile.
};

std::vector<Axis> AxesOf(const StoredTensor& tensor, int64_t rows) {
  std::vector<Axis> axes = {{.size = rows, .file_stride = SizeOf(tensor.dtype)}};
  int64_t stride = SizeOf(tensor.dtype) * tensor.shape[0];
  for (const int64_t size : std::span(tensor.shape).subspan(1)) {
    if (size != 1) axes.push_back({.size = size, .file_stride = stride});
    stride *= size;
  }
  stride = SizeOf(tensor.dtype);
  for (auto axis = axes.rbegin(); axis != axes.rend(); ++axis) {
    axis->out_stride = stride;
    stride *= axis->size;
  }
  return axes;
}

// Returns the number of elements in a tile.
int64_t ChooseTile(std::span<Axis> axes, int64_t max_elements) {
  int64_t elements = 1;
  for (auto axis = axes.rbegin(); axis != axes.rend(); ++axis) {
    axis->tile = std::min(axis->size, DivideUp(kWriteElements, elements));
    elements *= axis->tile;
  }
  for (Axis& axis : axes) {
    elements /= axis.tile;
    axis.tile = std::clamp(max_elements / elements, axis.tile, axis.size);
    elements *= axis.tile;
  }
  return elements;
}

absl::Status ReadTile(const InputFile& file, std::span<const Axis> axes, int64_t offset,
                      std::byte* buffer) {
  const Axis& slowest = axes.back();
  // The strides agree only if the tile has no gaps in the file up to this axis.
  if (slowest.buffer_stride == slowest.file_stride) {
    return file.Read(offset, std::span(buffer, slowest.extent * slowest.buffer_stride));
  }
  for (int64_t i = 0; i < slowest.extent; ++i) {
    EMBAG_RETURN_IF_ERROR(ReadTile(file, axes.first(axes.size() - 1),
                                   offset + i * slowest.file_stride,
                                   buffer + i * slowest.buffer_stride));
  }
  return absl::OkStatus();
}

template <size_t kElementBytes>
void WriteTile(std::span<const Axis> axes, const std::byte* buffer, std::byte* out) {
  const Axis axis = axes.front();  // A copy, which the stores cannot alias.
  if (axes.size() == 1) {
    for (int64_t i = 0; i < axis.extent; ++i) {
      std::memcpy(out + i * kElementBytes, buffer + i * axis.buffer_stride, kElementBytes);
    }
    return;
  }
  for (int64_t i = 0; i < axis.extent; ++i) {
    WriteTile<kElementBytes>(axes.subspan(1), buffer + i * axis.buffer_stride,
                             out + i * axis.out_stride);
  }
}

// Moves `corner` to the next tile in the file's order. False after the last.
bool NextTile(std::span<const Axis> axes, std::span<int64_t> corner) {
  for (size_t i = 0; i < axes.size(); ++i) {
    corner[i] += axes[i].tile;
    if (corner[i] < axes[i].size) return true;
    corner[i] = 0;
  }
  return false;
}

}  // namespace

absl::Status ReadColumnMajorRows(const InputFile& file, const StoredTensor& tensor,
                                 int64_t first_row, std::span<std::byte> out,
                                 const std::stop_token& stop) {
  const int64_t element_bytes = SizeOf(tensor.dtype);
  const auto write_tile =
      VisitDataType(tensor.dtype, [](auto element) { return &WriteTile<sizeof element>; });
  std::vector<Axis> axes = AxesOf(tensor, std::ssize(out) / tensor.row_bytes());
  std::vector<std::byte> buffer(ChooseTile(axes, kTileBytes / element_bytes) * element_bytes);
  std::vector<int64_t> corner(axes.size());
  do {
    if (stop.stop_requested()) return absl::CancelledError("reading was stopped");
    int64_t file_offset = tensor.offset + first_row * element_bytes;
    int64_t out_offset = 0;
    int64_t stride = element_bytes;
    for (size_t i = 0; i < axes.size(); ++i) {
      Axis& axis = axes[i];
      axis.extent = std::min(axis.tile, axis.size - corner[i]);
      axis.buffer_stride = stride;
      stride *= axis.extent;
      file_offset += corner[i] * axis.file_stride;
      out_offset += corner[i] * axis.out_stride;
    }
    EMBAG_RETURN_IF_ERROR(ReadTile(file, axes, file_offset, buffer.data()));
    write_tile(axes, buffer.data(), out.data() + out_offset);
  } while (NextTile(axes, corner));
  return absl::OkStatus();
}

}  // namespace embag
