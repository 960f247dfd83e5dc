// Calls any method by its name, such as "/embag.v1.EmbeddingService/Lookup", with no generated
// stub.
#pragma once

#include <atomic>
#include <deque>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <stop_token>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "embag/client/internal/completion_loop.h"
#include "embag/client/internal/connection.h"
#include "embag/client/options.h"
#include "grpcpp/client_context.h"
#include "grpcpp/generic/generic_stub.h"

namespace embag::client::internal {

using StopCallback = std::optional<std::stop_callback<std::function<void()>>>;

// What gRPC reads and writes during one call, unary or streaming.
struct Call {
  Connection* connection = nullptr;
  std::shared_ptr<grpc::Channel> channel;
  grpc::ClientContext context;
  grpc::Status status;
};

// Thread-safe. Options, callbacks and errors are as Client describes them.
class Transport {
 public:
  using Done = std::function<void(const absl::Status&, grpc::ByteBuffer& reply)>;

  Transport(const std::string& address, const ClientOptions& options);
  ~Transport() { AwaitCallbacks(); }

  const absl::Status& status() const { return status_; }
  absl::Duration timeout() const { return timeout_; }

  // FAILED_PRECONDITION if the address names several servers. The first call may look up the name.
  absl::Status CheckOneServer();

  // Makes a unary call on this thread.
  absl::Status Run(const std::string& method, const grpc::ByteBuffer& request,
                   grpc::ByteBuffer& reply, const CallOptions& options);

  // Starts a unary call. `done` runs once, on `loop`, even if the call cannot be sent or if
  // `request` is already an error.
  void Start(CompletionLoop& loop, const std::string& method,
             const absl::StatusOr<grpc::ByteBuffer>& request, Done done,
             const CallOptions& options);

  // Where the callback of a call with these options runs.
  CompletionLoop& LoopFor(const CallOptions& options);

  // Waits for the callbacks of the calls that are in no group.
  void AwaitCallbacks() { completions_.AwaitIdle(); }

  // The steps that a stream shares with a unary call. Prepare sets no deadline and no stop.
  absl::Time Deadline(std::optional<absl::Duration> timeout) const;
  absl::Status Prepare(const CallOptions& options, Call& call);
  absl::Status Conclude(const Call& call);

 private:
  struct UnaryCall;

  absl::Status CheckToken(const std::string& token) const;
  // Sends the request. Returns when to give up on the call, should gRPC not have ended it.
  absl::StatusOr<absl::Time> Begin(CompletionLoop& loop, const std::string& method,
                                   const grpc::ByteBuffer& request, const CallOptions& options,
                                   UnaryCall& call);
  std::unique_ptr<CompletionLoop> TakeSpareLoop();
  absl::Status End(UnaryCall& call);

  const std::string address_;
  const absl::Duration timeout_;
  const std::string token_;
  const bool may_send_token_;
  CompletionLoop completions_;  // Also keeps gRPC initialised for the members below.
  absl::Status status_;
  std::deque<Connection> connections_;  // Empty unless `status_` is OK.
  std::atomic<size_t> calls_ = 0;
  std::atomic<bool> has_one_server_ = false;

  std::mutex mutex_;                                          // Guards the member below.
  std::vector<std::unique_ptr<CompletionLoop>> spare_loops_;  // Of blocking calls that succeeded.
};

}  // namespace embag::client::internal
