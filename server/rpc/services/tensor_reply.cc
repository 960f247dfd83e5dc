#include "server/rpc/services/tensor_reply.h"

#include <cstdlib>
#include <memory>
#include <utility>

#include "absl/container/inlined_vector.h"
#include "absl/strings/str_cat.h"
#include "embag/kernels/status_macros.h"
#include "embag/v1/shard_service.pb.h"
#include "embag/v1/tensor.pb.h"
#include "google/protobuf/io/coded_stream.h"

namespace embag {
namespace {

using Coded = google::protobuf::io::CodedOutputStream;

constexpr int kTensorField = 2;
static_assert(v1::LookupResponse::kEmbeddingsFieldNumber == kTensorField &&
              v1::GatherResponse::kOutputFieldNumber == kTensorField &&
              v1::GatherNDResponse::kOutputFieldNumber == kTensorField &&
              v1::SampleKeysResponse::kKeysFieldNumber == kTensorField &&
              v1::ShareResponse::kOutputsFieldNumber == kTensorField &&
              v1::ReduceRowsResponse::kOutputsFieldNumber == kTensorField);

constexpr uint8_t VarintTag(int field) { return field << 3; }
constexpr uint8_t DelimitedTag(int field) { return field << 3 | 2; }

size_t DelimitedSize(size_t bytes) { return 1 + Coded::VarintSize64(bytes) + bytes; }

// Where the parts of one Tensor field go, when it starts `offset` bytes into an aligned buffer.
class TensorFrame {
 public:
  TensorFrame(const MutableTensorView& tensor, size_t offset)
      : tensor_(tensor), data_bytes_(*ByteCount(tensor.dtype, tensor.shape)) {
    for (const int64_t dimension : tensor.shape) shape_bytes_ += Coded::VarintSize64(dimension);
    message_bytes_ = 2 + DelimitedSize(shape_bytes_) + DelimitedSize(data_bytes_);
    const size_t misalignment_mask = SizeOf(tensor.dtype) - 1;
    for (; ((offset + size() - data_bytes_) & misalignment_mask) != 0; ++padding_) ++message_bytes_;
  }

  size_t size() const { return DelimitedSize(message_bytes_); }

  // Returns where the data starts.
  uint8_t* WriteHeader(uint8_t* out) const {
    *out++ = DelimitedTag(kTensorField);
    out = Coded::WriteVarint64ToArray(message_bytes_, out);
    out = WritePaddedType(out);
    *out++ = DelimitedTag(v1::Tensor::kShapeFieldNumber);
    out = Coded::WriteVarint64ToArray(shape_bytes_, out);
    for (const int64_t dimension : tensor_.shape) out = Coded::WriteVarint64ToArray(dimension, out);
    *out++ = DelimitedTag(v1::Tensor::kDataFieldNumber);
    return Coded::WriteVarint64ToArray(data_bytes_, out);
  }

 private:
  // Protobuf has no padding, but a field may be repeated, which adds two bytes, and a varint may
  // end in a zero, which adds one.
  uint8_t* WritePaddedType(uint8_t* out) const {
    for (size_t i = 0; i <= padding_ / 2; ++i) {
      *out++ = VarintTag(v1::Tensor::kDtypeFieldNumber);
      *out++ = static_cast<uint8_t>(tensor_.dtype);
    }
    if (padding_ % 2 != 0) {
      out[-1] |= 0x80;
      *out++ = 0;
    }
    return out;
  }

  const MutableTensorView& tensor_;
  size_t data_bytes_;
  size_t shape_bytes_ = 0;
  size_t padding_ = 0;
  size_t message_bytes_ = 0;
};

}  // namespace

absl::Status TensorReply::Allocate(std::span<MutableTensorView> tensors,
                                   OutputAllocator::TakeMemory take) {
  if (tensors.empty()) return absl::OkStatus();
  size_t size = 0;
  absl::InlinedVector<TensorFrame, 32> frames;
  for (const MutableTensorView& tensor : tensors) size += frames.emplace_back(tensor, size).size();
  EMBAG_RETURN_IF_ERROR(memory_.Grow(size));
  using Owner = std::shared_ptr<void>;
  Owner taken = take(static_cast<int64_t>(size));
  auto* buffer = static_cast<uint8_t*>(taken != nullptr ? taken.get() : std::malloc(size));
  if (buffer == nullptr) {
    return absl::UnavailableError(absl::StrCat("no memory for a reply of ", size, " bytes"));
  }
  const auto give_back = [](void* owner) { delete static_cast<Owner*>(owner); };
  tensors_ = taken != nullptr ? grpc::Slice(buffer, size, give_back, new Owner(taken))
                              : grpc::Slice(buffer, size, std::free);
  for (size_t i = 0; i < tensors.size(); ++i) {
    tensors[i].data = frames[i].WriteHeader(buffer);
    buffer += frames[i].size();
  }
  return absl::OkStatus();
}

grpc::ByteBuffer TensorReply::Finish(grpc::Slice other_fields) && {
  const grpc::Slice slices[] = {std::move(tensors_), std::move(other_fields)};
  return {slices, std::size(slices)};
}

}  // namespace embag
