#include "server/router/shard_reply.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "common/api/codec.h"
#include "embag/v1/shard_service.pb.h"
#include "google/protobuf/io/coded_stream.h"
#include "grpcpp/support/proto_buffer_reader.h"

namespace embag {
namespace {

using google::protobuf::io::CodedInputStream;

// Calls `take(field, value, where it ends)` for each field before `end`. A delimited field's value
// is its length, and what `take` leaves of it is skipped. A ShareResponse has no other kinds.
bool ForEachField(CodedInputStream& in, int64_t end, const auto& take) {
  for (uint64_t value = 0; in.CurrentPosition() < end;) {
    const uint32_t tag = in.ReadTag();
    if (tag == 0 || (tag & 5) != 0 || !in.ReadVarint64(&value)) return false;
    const uint64_t length = (tag & 2) != 0 ? value : 0;
    if (std::cmp_greater(length, end - in.CurrentPosition())) return false;
    const int next = in.CurrentPosition() + static_cast<int>(length);
    if (!take(tag >> 3, value, next) || !in.Skip(next - in.CurrentPosition())) return false;
  }
  return true;
}

bool ReadScores(CodedInputStream& in, size_t length, api::ScoreResult& scores) {
  grpc::Slice slice(length);
  if (!in.ReadRaw(const_cast<uint8_t*>(slice.begin()), static_cast<int>(length))) return false;
  grpc::ByteBuffer bytes(&slice, 1);
  absl::StatusOr<api::ScoreResult> decoded = api::DecodeReply<api::ScoreResult>(bytes);
  if (!decoded.ok()) return false;
  scores = *std::move(decoded);
  return true;
}

}  // namespace

absl::StatusOr<ShardReply> ShardReply::Parse(grpc::ByteBuffer bytes) {
  using Wire = v1::ShareResponse;
  ShardReply reply;
  std::vector<std::pair<size_t, size_t>> extents;  // Of each output's data, in `bytes`.
  bool is_valid = bytes.Dump(&reply.slices_).ok();
  if (is_valid) {
    grpc::ProtoBufferReader reader(&bytes);
    CodedInputStream in(&reader);
    const auto take_data = [&](uint32_t field, uint64_t /*length*/, int end) {
      if (field == v1::Tensor::kDataFieldNumber) extents.emplace_back(in.CurrentPosition(), end);
      return true;
    };
    is_valid = ForEachField(in, bytes.Length(), [&](uint32_t field, uint64_t value, int end) {
      if (field == Wire::kRevisionFieldNumber) reply.revision = value;
      if (field == Wire::kNewestRevisionFieldNumber) reply.newest_revision = value;
      if (field == Wire::kDeltasHashFieldNumber) reply.deltas_hash = value;
      if (field == Wire::kScoresFieldNumber) {
        return ReadScores(in, end - in.CurrentPosition(), reply.scores);
      }
      while (field == Wire::kMissingPositionsFieldNumber && in.CurrentPosition() < end) {
        if (!in.ReadLittleEndian32(&reply.missing_.emplace_back())) return false;
      }
      return field != Wire::kOutputsFieldNumber || ForEachField(in, end, take_data);
    });
  }
  if (!is_valid) return absl::InternalError("its reply is not a ShareResponse");

  auto slice = reply.slices_.begin();
  for (size_t start = 0; auto [from, to] : extents) {
    reply.data_bytes_ += static_cast<int64_t>(to - from);
    for (; from < to; from += reply.data_.back().size()) {
      while (start + slice->size() <= from) start += slice++->size();
      reply.data_.emplace_back(slice->begin() + (from - start),
                               std::min(to, start + slice->size()) - from);
    }
  }
  std::ranges::reverse(reply.data_);
  std::ranges::reverse(reply.missing_);
  return reply;
}

void ShardReply::Read(void* out, size_t count) {
  for (auto* next = static_cast<uint8_t*>(out); count != 0;) {
    std::span<const uint8_t>& piece = data_.back();
    const size_t taken = std::min(count, piece.size());
    std::memcpy(next, piece.data(), taken);
    next += taken;
    count -= taken;
    piece = piece.subspan(taken);
    if (piece.empty()) data_.pop_back();
  }
}

}  // namespace embag
