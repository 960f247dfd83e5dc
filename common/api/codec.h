// Converts between the plain structs and protobuf's wire format, without a generated message in
// between. Names and keys are not copied. fields.h says which member is which field.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <string_view>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "embag/api/requests.h"
#include "embag/api/results.h"
#include "embag/api/shares.h"
#include "grpcpp/support/byte_buffer.h"
#include "grpcpp/support/slice.h"

namespace embag::api {

// The messages that no caller sees.
struct ListModelsRequest {};
struct HealthRequest {
  std::string_view service;
};
struct HealthResult {
  enum Status : int32_t { kServing = 1, kNotServing = 2, kServiceUnknown = 3 };
  int32_t status = 0;
};

// Refuses only what protobuf cannot carry: a name that is not UTF-8 or rows that are no plain array
// (INVALID_ARGUMENT), and a message over 2 GiB (RESOURCE_EXHAUSTED). A result's outputs are left
// out, because the server writes those in place.
template <class Message>
absl::StatusOr<grpc::Slice> EncodeToSlice(const Message& message);

template <class Message>
absl::StatusOr<grpc::ByteBuffer> Encode(const Message& message) {
  const absl::StatusOr<grpc::Slice> slice = EncodeToSlice(message);
  if (!slice.ok()) return slice.status();
  return grpc::ByteBuffer(&*slice, 1);
}

// What a decoded request points into.
class RequestMemory {
 public:
  using Reserve = std::function<absl::Status(int64_t bytes)>;

  // Uses `scratch` first, which is aligned as by malloc, and asks `reserve` before it takes more.
  // Both must outlive it.
  RequestMemory(std::span<std::byte> scratch, const Reserve& reserve)
      : free_(scratch), reserve_(reserve) {}

  // Takes over the request's bytes, and gives them in one piece.
  std::string_view Keep(grpc::ByteBuffer& request);

  // Aligned to 8 bytes. Null, with `refusal` set, if `reserve` refuses.
  void* Allocate(size_t bytes, absl::Status& refusal);

  // Frees all that a request points into.
  void Release() {
    request_ = {};
    blocks_.clear();
  }

  bool has_blocks() const { return !blocks_.empty(); }

 private:
  std::span<std::byte> free_;
  const Reserve& reserve_;
  grpc::Slice request_;
  std::vector<std::unique_ptr<std::byte[]>> blocks_;
};

// The lists whose items take many times more room in memory than on the wire.
enum class List : uint8_t { kFeatures, kUpdates, kReductions, kKeys, kIndicesShape, kRowsShape };
// Is asked before a list is allocated. Keys are counted over the whole request.
using CheckListSize = absl::FunctionRef<absl::Status(List list, int64_t size)>;

// Fills a default `request` from any valid encoding, and empties `bytes`. INVALID_ARGUMENT if they
// are no such message, or hold an unknown field or enum value at any depth, since ignoring one
// could change the answer unseen.
template <class Request>
absl::Status DecodeRequest(grpc::ByteBuffer& bytes, CheckListSize check, RequestMemory& memory,
                           Request& request);

// Empties `bytes`, and skips unknown fields. INTERNAL if they are no such message, or hold an
// unknown enum value. The result's tensors share one block of memory.
template <class Result>
absl::StatusOr<Result> DecodeReply(grpc::ByteBuffer& bytes);

}  // namespace embag::api
