#pragma once

#include <span>

#include "absl/status/status.h"
#include "embag/kernels/views.h"
#include "grpcpp/support/byte_buffer.h"
#include "grpcpp/support/slice.h"
#include "server/engine/query/plan/calls.h"
#include "server/rpc/admission/byte_budget.h"

namespace embag {

// A reply that is serialised before its tensors are computed, so that kernels write straight into
// the bytes that gRPC sends.
class TensorReply {
 public:
  explicit TensorReply(Reservation& memory) : memory_(memory) {}

  // Writes all of each Tensor but its data, and points the view at the room left for that.
  // UNAVAILABLE if the budget of `memory` has no room. If `take` gives memory, that is sent.
  absl::Status Allocate(
      std::span<MutableTensorView> tensors,
      OutputAllocator::TakeMemory take = [](int64_t) { return nullptr; });

  // The tensors, followed by the reply's other fields.
  grpc::ByteBuffer Finish(grpc::Slice other_fields) &&;

 private:
  Reservation& memory_;
  grpc::Slice tensors_;
};

}  // namespace embag
