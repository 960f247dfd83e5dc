// What a service gives the server: for each method, a function from a request's bytes to a reply's.
#pragma once

#include <cstddef>
#include <functional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "grpcpp/support/byte_buffer.h"
#include "server/engine/query/plan/calls.h"
#include "server/rpc/admission/byte_budget.h"
#include "server/rpc/admission/job_queue.h"

namespace embag {

// A unary call, or one message of a stream, that has been let in. It lasts until Reply. Any thread
// may use it, but only one at a time.
class RawCall {
 public:
  virtual grpc::ByteBuffer& request() = 0;
  virtual Caller& caller() = 0;
  virtual Reservation& memory() = 0;  // Grow it before allocating much, as TensorReply does.

  // Ends the call. It must be called exactly once.
  virtual void Reply(const absl::StatusOr<grpc::ByteBuffer>& reply) noexcept = 0;

  // Has a thread of the call's method run `work`, ahead of the calls that have not begun.
  virtual void Resume(Runnable& work) = 0;

  // Memory that a method may use until its reply, so that a typical call allocates none.
  static constexpr size_t kScratchBytes = 16 << 10;
  void* scratch() { return scratch_; }

 protected:
  ~RawCall() = default;

 private:
  alignas(std::max_align_t) std::byte scratch_[kScratchBytes];
};

// How long a method keeps its thread.
enum class Cost {
  kUnknown,
  kAsRequest,  // As a rule, it grows with the size of the request.
};

struct Method {
  std::string name;
  // Makes sure that the call gets its Reply, now or later, unless it throws std::bad_alloc. Called
  // on many threads at once. It may block.
  std::function<void(RawCall& call)> answer;
  Cost cost = Cost::kUnknown;
};

struct Service {
  std::string name;  // In full. Its descriptor says which methods are streams.
  std::vector<Method> methods;
};

}  // namespace embag
