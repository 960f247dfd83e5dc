// What goes with a request while it is answered: who sent it, and where its answer goes.
#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <stop_token>
#include <string_view>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "embag/api/tensor.h"
#include "embag/kernels/views.h"
#include "server/engine/model/call_record.h"
#include "server/engine/model/request_parts.h"

namespace grpc {
class CompletionQueue;
}

namespace embag {

// Charges the server's budget for memory other than the request and the reply. Fails if there is no
// room.
using ReserveBytes = std::function<absl::Status(int64_t)>;

// Who sent a call, and for how long its answer is wanted.
struct Caller {
  using Clock = std::chrono::steady_clock;

  Clock::time_point deadline = Clock::time_point::max();
  std::string_view authorization;  // The value of that metadata, as sent. Never log it.
  std::string_view traceparent;    // W3C Trace Context. Empty unless it was sent, and is valid.
  std::string_view tracestate;
  std::stop_token gone;  // Stopped on cancellation, deadline or disconnection.
  ReserveBytes reserve_bytes = [](int64_t) { return absl::OkStatus(); };
  std::optional<ExpectedShare> share;  // Set if the caller is a router.
  // A router calls shards on this queue. The call's threads poll it, and fire its tags as Events.
  grpc::CompletionQueue* queue = nullptr;
  mutable CallRecord record;

  // DEADLINE_EXCEEDED or CANCELLED once the answer is no longer wanted, and ever after.
  absl::Status Check() const {
    if (deadline != Clock::time_point::max() && deadline <= Clock::now()) {
      return absl::DeadlineExceededError("the call's deadline has passed");
    }
    return gone.stop_requested() ? absl::CancelledError("the caller has gone") : absl::OkStatus();
  }
};

ModelName ModelOf(const auto& call, const Caller& caller) {
  ModelName name{call.model, call.version, caller.share};
  if constexpr (requires { call.min_revision; }) name.min_revision = call.min_revision;
  return name;
}

inline absl::Status OutOfMemoryError() {
  return absl::UnavailableError("the server is out of memory");
}

// INVALID_ARGUMENT for a `min_revision` without a version.
absl::Status CheckName(const ModelName& name);
// UNAVAILABLE, for a call that `model` cannot answer at `revision`.
absl::Status BehindError(const ModelSchema& model, uint64_t revision, uint64_t min_revision);

// What a reply holds besides its tensors.
struct Answer {
  uint64_t version = 0;
  uint64_t revision = 0;
  std::vector<uint32_t> missing;                    // For each feature of a lookup.
  std::vector<uint32_t> missing_positions;          // As in LookupResponse, or ShareResponse.
  std::vector<std::optional<api::Tensor>> lengths;  // As in LookupResponse.
  // For a router, as in ShareResponse.
  uint64_t newest_revision = 0;
  uint64_t deltas_hash = 0;
  std::optional<api::ScoreResult> scores;  // Without its version and revision.
};

class OutputAllocator {
 public:
  // Gives memory of this many bytes, aligned as malloc's is, or null.
  using TakeMemory = absl::FunctionRef<std::shared_ptr<void>(int64_t bytes)>;

  // Points each output, whose type and shape are set, at memory aligned for its type. Call it when
  // the call has passed its limits, and again only to start over.
  virtual absl::Status Allocate(std::span<MutableTensorView> outputs) = 0;

  // The same, but it may use the memory that `take` gives, which a GPU can fill directly.
  virtual absl::Status AllocateIn(TakeMemory /*take*/, std::span<MutableTensorView> outputs) {
    return Allocate(outputs);
  }

 protected:
  ~OutputAllocator() = default;
};

// Takes the answer to one call, now or later. The request, the Caller and the Responder are valid
// only until Finish. Any thread may use it, but only one at a time.
class Responder : public OutputAllocator {
 public:
  // Says that nothing reads the request any more, so its memory may go.
  virtual void ReleaseRequest() {}

  // Ends the call. It must be called exactly once, also when the caller has gone.
  virtual void Finish(absl::StatusOr<Answer> answer) = 0;

  // After a wait, runs `work` on a call thread, ahead of the calls that have not begun. It is never
  // refused. The responder now belongs to `work`, which may start before Resume returns. If `work`
  // throws std::bad_alloc, the call is finished with an error, as in Backend::Run.
  virtual void Resume(std::function<void()> work) = 0;

 protected:
  ~Responder() = default;
};

}  // namespace embag
