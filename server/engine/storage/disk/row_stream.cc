#include "server/engine/storage/disk/row_stream.h"

#include <algorithm>
#include <future>
#include <memory>
#include <utility>

#include "embag/kernels/status_macros.h"

namespace embag {
namespace {

// Enough to keep the disk busy, and no long wait for the calls behind it.
constexpr int64_t kWindowBytes = 8 * DiskStore::kMostRowBytes;
constexpr int64_t kMostWindowRows = 1 << 14;
constexpr int64_t kBlockBytes = 256 << 10;  // Stays in the second-level cache.

}  // namespace

RowStream::RowStream(const DiskStore& table, FetchMode mode, const Context& context)
    : table_(table),
      window_rows_(std::min(kWindowBytes / table.row_bytes(), kMostWindowRows)),
      size_(table.keys().rows),
      mode_(mode),
      has_stopped_([this, &context] { return !status_.ok() || context.Abandoned(); }),
      context_{.is_abandoned = has_stopped_} {}

RowStream::RowStream(const DiskStore& table, std::span<const RowAddress> rows, FetchMode mode,
                     const Context& context)
    : RowStream(table, mode, context) {
  picked_ = rows;
  size_ = std::ssize(rows);
  if (mode == FetchMode::kLookup && size_ * table.row_bytes() > table.disk().cache.limit_bytes()) {
    mode_ = FetchMode::kLargeLookup;
  }
}

const RowAddress* RowStream::Rows(int64_t first, int64_t count) {
  if (first < window_start_ || first + count > window_start_ + std::ssize(window_)) {
    window_start_ = first;
    window_.resize(std::min(std::max(window_rows_, count), size_ - first));
    for (int64_t i = 0; i < std::ssize(window_); ++i) {
      const int64_t key = table_.keys().first_key + (first + i) * table_.row_bytes();
      window_[i] = picked_.empty() ? DiskStore::AddressOf(key) : picked_[first + i];
    }
    Fetch(window_);
  }
  return window_.data() + (first - window_start_);
}

absl::Status RowStream::ForEachBlock(
    absl::FunctionRef<absl::Status(int64_t, const TensorView&)> visit) {
  const int64_t row_bytes = table_.row_bytes();
  const int64_t block_rows = std::clamp<int64_t>(kBlockBytes / row_bytes, 1, window_rows_);
  std::vector<std::byte> copies(std::min(block_rows, size_) * row_bytes);
  TensorView block = table_.tensor();
  block.data = copies.data();
  for (int64_t first = 0; first < size_; first += block.shape[0]) {
    const RowAddress* const rows = Rows(first, 1);
    if (has_stopped_()) break;
    block.shape[0] = std::min(block_rows, window_start_ + std::ssize(window_) - first);
    for (int64_t i = 0; i < block.shape[0]; ++i) {
      std::copy_n(rows[i], row_bytes, &copies[i * row_bytes]);
    }
    EMBAG_RETURN_IF_ERROR(visit(first, block));
  }
  return status_;
}

void RowStream::Fetch(std::span<RowAddress> rows) {
  fetch_ = RowFetch(mode_);
  if (!has_stopped_()) {
    fetch_.Add(table_, rows);
    const absl::Status status = fetch_.is_complete() ? absl::OkStatus() : WaitForFetch();
    if (status.ok()) return fetch_.Finish();
    if (!absl::IsCancelled(status)) status_ = status;
  }
  fetch_ = RowFetch(mode_);
  zeros_.resize(table_.row_bytes());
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
