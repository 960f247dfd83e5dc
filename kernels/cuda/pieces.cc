#include "embag/kernels/cuda/pieces.h"

#include "absl/strings/str_cat.h"
#include "embag/kernels/status_macros.h"

namespace embag::cuda {
namespace {

absl::StatusOr<Mirrored> AllocateMirrored(Device& device, int64_t bytes) {
  if (bytes < Slot::kMinBytes || bytes > Slot::kMaxBytes) {
    return absl::InvalidArgumentError(absl::StrCat("a slot's buffer cannot have ", bytes,
                                                   " bytes; give from ", Slot::kMinBytes, " to ",
                                                   Slot::kMaxBytes));
  }
  Mirrored mirrored{.bytes = bytes};
  EMBAG_ASSIGN_OR_RETURN(mirrored.device, device.Allocate(bytes));
  EMBAG_ASSIGN_OR_RETURN(mirrored.host, device.AllocatePinned(bytes));
  return mirrored;
}

absl::Status Enqueue(const Piece& piece, Slot& slot) {
  Stream& stream = *slot.stream;
  EMBAG_RETURN_IF_ERROR(
      stream.Upload(slot.input.device.get(), slot.input.host.get(), piece.upload_bytes));
  for (const Launch& launch : piece.launches) EMBAG_RETURN_IF_ERROR(stream.Run(launch));
  if (piece.download_bytes == 0) return absl::OkStatus();
  std::byte* const to = piece.download_to != nullptr ? piece.download_to : slot.output.host.get();
  return stream.Download(to, slot.output.device.get(), piece.download_bytes);
}

}  // namespace

absl::StatusOr<Slot> Slot::Create(Device& device, int64_t input_bytes, int64_t output_bytes) {
  Slot slot;
  EMBAG_ASSIGN_OR_RETURN(slot.input, AllocateMirrored(device, input_bytes));
  EMBAG_ASSIGN_OR_RETURN(slot.output, AllocateMirrored(device, output_bytes));
  EMBAG_ASSIGN_OR_RETURN(slot.stream, device.CreateStream());
  return slot;
}

absl::Status RunPieces(Pieces& pieces, Slot& slot, absl::FunctionRef<void()> meanwhile) {
  while (!pieces.done()) {
    EMBAG_ASSIGN_OR_RETURN(const Piece piece, pieces.Pack(slot));
    const absl::Status queued = Enqueue(piece, slot);
    meanwhile();
    EMBAG_RETURN_IF_ERROR(slot.stream->Wait());
    EMBAG_RETURN_IF_ERROR(queued);
    pieces.Unpack(slot);
  }
  return absl::OkStatus();
}

}  // namespace embag::cuda
