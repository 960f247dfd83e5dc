#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <span>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "embag/kernels/context.h"
#include "server/engine/storage/disk/row_fetch.h"

namespace embag {

// Reads any number of a disk table's rows through a window of some megabytes, and waits for the
// disk each time. For one thread.
//
// After a failure, or once the work is abandoned, it gives rows of zeros, and context() tells
// kernels to stop.
class RowStream {
 public:
  // Of the table's loaded rows in order, or of `rows`. All arguments must outlive it.
  RowStream(const DiskStore& table, FetchMode mode, const Context& context);
  RowStream(const DiskStore& table, std::span<const RowAddress> rows, FetchMode mode,
            const Context& context);
  RowStream(const RowStream&) = delete;

  int64_t size() const { return size_; }
  int64_t window_rows() const { return window_rows_; }
  const Context& context() const { return context_; }
  // OK also if the work was abandoned.
  const absl::Status& status() const { return status_; }

  // As GetRows.
  const RowAddress* Rows(int64_t first, int64_t count);
  // Gives `visit` all rows, some at a time as one tensor, and the position of the first of them.
  absl::Status ForEachBlock(absl::FunctionRef<absl::Status(int64_t, const TensorView&)> visit);

  // For a reader that lists its rows as it goes. It replaces their addresses with ones that last
  // until the next call. There are at most window_rows().
  void Fetch(std::span<RowAddress> rows);
  const RowFetch& last_fetch() const { return fetch_; }

 private:
  absl::Status WaitForFetch();

  const DiskStore& table_;
  const int64_t window_rows_;
  std::span<const RowAddress> picked_;
  int64_t size_;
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
