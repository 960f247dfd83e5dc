#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "absl/status/statusor.h"
#include "embag/api/results.h"
#include "grpcpp/support/byte_buffer.h"

namespace embag {

// A ShareResponse whose rows stay in the buffers that they arrived in, and are read front to back.
// Gathering them into one block first would double their memory, and pass over it once more.
class ShardReply {
 public:
  // INTERNAL for other bytes.
  static absl::StatusOr<ShardReply> Parse(grpc::ByteBuffer bytes);

  ShardReply(ShardReply&&) = default;
  ShardReply& operator=(ShardReply&&) = default;

  // Of all outputs together.
  int64_t data_bytes() const { return data_bytes_; }
  // Copies the next `count` bytes of the outputs. That many must be left.
  void Read(void* out, size_t count);

  // Call it for each id that the shard was sent, in their order.
  bool NextIdIsMissing() {
    const bool is_missing = !missing_.empty() && missing_.back() == ids_read_;
    if (is_missing) missing_.pop_back();
    ++ids_read_;
    return is_missing;
  }
  bool lacks_ids() const { return !missing_.empty(); }

  uint64_t revision = 0;
  uint64_t newest_revision = 0;
  uint64_t deltas_hash = 0;
  api::ScoreResult scores;

 private:
  ShardReply() = default;

  std::vector<grpc::Slice> slices_;
  std::vector<std::span<const uint8_t>> data_;  // What is left to read, last first.
  int64_t data_bytes_ = 0;
  std::vector<uint32_t> missing_;  // Likewise.
  uint32_t ids_read_ = 0;
};

}  // namespace embag
