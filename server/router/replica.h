#pragma once

#include <chrono>
#include <functional>
#include <memory>
#include <stop_token>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "grpcpp/channel.h"
#include "grpcpp/completion_queue.h"
#include "grpcpp/support/byte_buffer.h"

namespace embag {

// A connection to one replica of a shard. Thread-safe.
struct Replica {
  struct CallOptions {
    grpc::CompletionQueue* queue;  // Whoever polls it fires its tags, as Events.
    std::chrono::steady_clock::duration timeout;
    std::string_view token;
    std::stop_token cancelled;
    std::string_view traceparent;
    std::string_view tracestate;
  };
  using Done = std::function<void(absl::StatusOr<grpc::ByteBuffer> reply)>;

  // Calls `done` once, from any thread, and perhaps before it returns. A call that is cancelled or
  // ejected is done at once, because gRPC ends no call while a hung server leaves its socket full.
  void Call(const std::string& method, const grpc::ByteBuffer& request, const CallOptions& options,
            Done done) const noexcept;

  // Whether gRPC still holds such a call. Shutting its queue down would wait for that server.
  static bool HasAbandonedCalls();

  std::shared_ptr<grpc::Channel> channel;
  std::stop_source ejected;  // Stopping it ends every call, now and later, with UNAVAILABLE.
};

}  // namespace embag
