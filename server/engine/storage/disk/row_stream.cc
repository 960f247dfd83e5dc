#include "server/engine/storage/disk/row_stream.h"

#include <algorithm>
#include <future>
#include <memory>
#include <utility>

#include "embag/kernels/status_macros.h"

namespace embag {
namespace {

// Large enough to keep the disk busy, and small enough not to delay other calls for long.
constexpr int64_t kWindowBytes = 8 * DiskStore::kMostRowBytes;
constexpr int64_t kMostWindowRows = 1 << 14;
constexpr int64_t kBlockBytes = 256 << 10;  // Stays in the second-level cache.

int64_t RowsIn(int64_t bytes, const RowStore& store, int64_t most_rows) {
  return std::clamp<int64_t>(bytes / std::max<int64_t>(store.row_bytes(), 1), 1, most_rows);
}

}  // namespace

RowStream::RowStream(const RowStore& store, FetchMode mode, const Context& context, Picked picked)
    : store_(store),
      window_rows_(RowsIn(kWindowBytes, store, kMostWindowRows)),
      picked_(picked),
      size_(picked ? std::ssize(*picked) : store.loaded_rows()),
      mode_(mode),
      has_stopped_([this, &context] { return !status_.ok() || context.Abandoned(); }),
      context_{.is_abandoned = has_stopped_} {
  const DiskStore* const table = store.on_disk();
  if (table != nullptr && mode == FetchMode::kLookup &&
      size_ * store.row_bytes() > table->disk().cache.limit_bytes()) {
    mode_ = FetchMode::kLargeLookup;
  }
}

const RowAddress* RowStream::Rows(int64_t first, int64_t count) {
  if (first < window_start_ || first + count > window_start_ + std::ssize(window_)) {
    window_start_ = first;
    window_.resize(std::min(std::max(window_rows_, count), size_ - first));
    const auto* const loaded = static_cast<RowAddress>(store_.tensor().data);
    for (int64_t i = 0; i < std::ssize(window_); ++i) {
      window_[i] = picked_ ? (*picked_)[first + i] : loaded + (first + i) * store_.row_bytes();
    }
    Fetch(window_);
  }
  return window_.data() + (first - window_start_);
}

absl::Status RowStream::ForEachBlock(
    absl::FunctionRef<absl::Status(int64_t, const TensorView&)> visit) {
  if (!picked_ && store_.on_disk() == nullptr) return visit(0, store_.tensor());
  const int64_t row_bytes = store_.row_bytes();
  const int64_t block_rows = RowsIn(kBlockBytes, store_, window_rows_);
  std::vector<std::byte> copies(std::min(block_rows, size_) * row_bytes);
  TensorView block = store_.tensor();
  block.data = copies.data();
  for (int64_t first = 0; first < size_; first += block.shape[0]) {
    const RowAddress* const rows = Rows(first, 1);
    if (has_stopped_()) break;
    block.shape[0] = std::min(block_rows, window_start_ + std::ssize(window_) - first);
    for (int64_t i = 0; i < block.shape[0]; ++i) {
      std::copy_n(rows[i], row_bytes, copies.data() + i * row_bytes);
    }
    EMBAG_RETURN_IF_ERROR(visit(first, block));
  }
  return status_;
}

void RowStream::Fetch(std::span<RowAddress> rows) {
  if (store_.on_disk() == nullptr) return;
  fetch_ = RowFetch(mode_);
  if (!has_stopped_()) {
    fetch_.Add(store_, rows);
    const absl::Status status = fetch_.is_complete() ? absl::OkStatus() : WaitForFetch();
    if (status.ok()) return fetch_.Finish();
    if (!absl::IsCancelled(status)) status_ = status;
  }
  fetch_ = RowFetch(mode_);
  zeros_.resize(store_.row_bytes());
  std::ranges::fill(rows, zeros_.data());
}

absl::Status RowStream::WaitForFetch() {
  const auto outcome = std::make_shared<std::promise<absl::Status>>();
  std::future<absl::Status> ended = outcome->get_future();
  const Waiter waiter{[this] { return has_stopped_() ? absl::CancelledError() : absl::OkStatus(); },
                      [outcome](absl::Status status) { outcome->set_value(std::move(status)); }};
  EMBAG_RETURN_IF_ERROR(fetch_.Start(waiter, Waiter::Clock::time_point::max()));
  return ended.get();
}

}  // namespace embag
