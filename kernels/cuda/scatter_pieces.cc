#include "embag/kernels/cuda/scatter_pieces.h"

#include <algorithm>
#include <vector>

#include "embag/kernels/cuda/staging.h"

namespace embag::cuda {

absl::StatusOr<Piece> ScatterPieces::Pack(const Slot& slot) {
  Staging staging(slot);
  std::vector<RowCopy> copies;
  while (!done()) {
    staging.AlignForVectors();
    const int64_t room =
        slot.input.bytes - staging.bytes() - Staging::BytesFor<RowCopy>(std::ssize(copies) + 1);
    if (room < kWidestLoadBytes) break;
    const DeviceWrite& write = writes_.front();
    const auto some = write.from.subspan(packed_bytes_)
                          .first(std::min<size_t>(write.from.size() - packed_bytes_,
                                                  room / kWidestLoadBytes * kWidestLoadBytes));
    copies.push_back({.to = write.to + packed_bytes_,
                      .from = staging.Copy(some),
                      .row_bytes = static_cast<uint32_t>(some.size()),
                      .rows = 1});
    packed_bytes_ += some.size();
    if (packed_bytes_ < write.from.size()) break;
    writes_ = writes_.subspan(1);
    packed_bytes_ = 0;
  }
  const ScatterLaunch launch = staging.Scatter(copies);
  return Piece{staging.bytes(), {launch}};
}

}  // namespace embag::cuda
