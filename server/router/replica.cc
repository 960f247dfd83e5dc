#include "server/router/replica.h"

#include <atomic>
#include <optional>
#include <utility>

#include "common/api/status.h"
#include "common/base/event.h"
#include "grpcpp/client_context.h"
#include "grpcpp/generic/generic_stub.h"

namespace embag {
namespace {

std::atomic<int> abandoned_calls = 0;

// Deletes itself once gRPC has ended the call, which may be long after it is done.
struct ReplicaCall final : Event {
  void Fire(bool /*ok*/) override {
    if (is_done.exchange(true)) {
      --abandoned_calls;
    } else {
      status.ok() ? done(std::move(reply)) : done(FromGrpc(status));
    }
    delete this;
  }

  void Abandon(const absl::Status& why) {
    if (is_done.exchange(true)) return;
    ++abandoned_calls;
    context.TryCancel();
    done(why);
  }

  Replica::Done done;
  std::atomic<bool> is_done = false;
  grpc::ClientContext context;
  std::unique_ptr<grpc::GenericClientAsyncResponseReader> reader;
  grpc::ByteBuffer reply;
  grpc::Status status;
  // Last, so that deleting the call first waits for them to return.
  std::optional<std::stop_callback<std::function<void()>>> on_cancelled, on_ejected;
};

}  // namespace

bool Replica::HasAbandonedCalls() { return abandoned_calls != 0; }

void Replica::Call(const std::string& method, const grpc::ByteBuffer& request,
                   const CallOptions& options, Done done) const noexcept {
  ReplicaCall* const call = std::make_unique<ReplicaCall>().release();
  call->done = std::move(done);
  call->context.set_deadline(std::chrono::system_clock::now() + options.timeout);
  if (!options.token.empty()) {
    call->context.AddMetadata("authorization", "Bearer " + std::string(options.token));
  }
  for (const auto& [key, value] : {std::pair("traceparent", options.traceparent),
                                   std::pair("tracestate", options.tracestate)}) {
    if (!value.empty()) call->context.AddMetadata(key, std::string(value));
  }
  call->on_cancelled.emplace(
      options.cancelled, [call] { call->Abandon(absl::CancelledError("the caller has gone")); });
  call->on_ejected.emplace(ejected.get_token(),
                           [call] { call->Abandon(absl::UnavailableError("it does not answer")); });
  call->reader =
      grpc::GenericStub(channel).PrepareUnaryCall(&call->context, method, request, options.queue);
  call->reader->StartCall();
  call->reader->Finish(&call->reply, &call->status, static_cast<Event*>(call));
}

}  // namespace embag
