#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "embag/kernels/context.h"
#include "server/engine/storage/disk/row_fetch.h"

namespace embag {

// Reads any number of a table's rows. From a disk, it reads them through a window of a few
// megabytes and waits for each window, and only one thread may use it. Rows in memory are left
// where they are.
//
// After a failure, or once the work is abandoned, it gives rows of zeros, and context() tells
// kernels to stop.
class RowStream {
 public:
  using Picked = std::optional<std::span<const RowAddress>>;

  // Streams the `picked` rows, or else all loaded rows in order. The arguments must outlive it.
  RowStream(const RowStore& store, FetchMode mode, const Context& context,
            Picked picked = std::nullopt);
  RowStream(const RowStream&) = delete;

  int64_t size() const { return size_; }
  int64_t window_rows() const { return window_rows_; }
  const Context& context() const { return context_; }
  // Stays OK if the work was abandoned.
  const absl::Status& status() const { return status_; }

  // As GetRows.
  const RowAddress* Rows(int64_t first, int64_t count);
  // Calls `visit(first, block)` for all rows, where `block` is a tensor of the rows from `first`
  // on.
  absl::Status ForEachBlock(absl::FunctionRef<absl::Status(int64_t, const TensorView&)> visit);

  // For a caller that finds its rows as it goes. Replaces the addresses of at most window_rows()
  // rows with addresses in memory, which stay valid until the next Fetch.
  void Fetch(std::span<RowAddress> rows);
  const RowFetch& last_fetch() const { return fetch_; }

 private:
  absl::Status WaitForFetch();

  const RowStore& store_;
  const int64_t window_rows_;
  const Picked picked_;
  const int64_t size_;
  FetchMode mode_;
  const std::function<bool()> has_stopped_;
  const Context context_;
  absl::Status status_;
  RowFetch fetch_;
  int64_t window_start_ = 0;
  std::vector<RowAddress> window_;
  std::vector<std::byte> zeros_;
};

}  // namespace embag
