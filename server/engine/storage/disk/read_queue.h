// The only place where the server reads rows from a disk. Tests inject faults here.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "absl/status/statusor.h"

namespace embag {

// Its offset, buffer and length are multiples of 4096, as O_DIRECT asks.
struct FileRead {
  int descriptor = -1;
  int64_t offset = 0;
  std::span<std::byte> buffer;
  int64_t result = 0;  // The bytes that were read, or minus the errno.
};

// Reads in flight. For one thread.
class ReadQueue {
 public:
  virtual ~ReadQueue() = default;

  // The most reads that may be in flight.
  virtual int depth() const = 0;
  // Starts `reads`, and adds to `finished` the reads that have completed, including earlier ones.
  // Waits briefly for a completion, and may return without any.
  virtual void Run(std::span<FileRead* const> reads, std::vector<FileRead*>& finished) = 0;
};

// Linux AIO, for files that are open with O_DIRECT. It fails where the system refuses that.
absl::StatusOr<std::unique_ptr<ReadQueue>> NewAioQueue(int depth);
// One pread at a time, for any file.
std::unique_ptr<ReadQueue> NewPlainQueue();

}  // namespace embag
