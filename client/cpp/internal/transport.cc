#include "embag/client/internal/transport.h"

#include <algorithm>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/time/clock.h"
#include "common/api/channel.h"
#include "common/api/status.h"
#include "embag/client/call_group.h"
#include "embag/kernels/status_macros.h"
#include "grpcpp/alarm.h"

namespace embag::client::internal {
namespace {

// gRPC aborts the process on an invalid header. These errors never show the value, which may be
// secret.
absl::Status AddMetadata(const std::string& given_key, const std::string& value,
                         grpc::ClientContext& context) {
  const std::string key = absl::AsciiStrToLower(given_key);
  if (key.empty() || key.starts_with("grpc-") ||
      key.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789-_.") != std::string::npos) {
    return absl::InvalidArgumentError(
        "a metadata key must be letters, digits and \"-_.\", and not start with \"grpc-\"");
  }
  if (key == "authorization") {
    return absl::InvalidArgumentError("give the token as `token`, and not in the metadata");
  }
  if (!key.ends_with("-bin")) {
    EMBAG_RETURN_IF_ERROR(api::CheckHeaderText(("metadata " + key).c_str(), value));
  }
  context.AddMetadata(key, value);
  return absl::OkStatus();
}

}  // namespace

struct Transport::UnaryCall : Call {
  std::unique_ptr<grpc::GenericClientAsyncResponseReader> reader;  // Lives in the call's arena.
  grpc::ByteBuffer reply;
  std::atomic<bool> finished = false;  // Until then `status` and `reply` are gRPC's.
  std::atomic<bool> stopped = false;
  // Runs the callback when it fires. It is cancelled, and so fires early, when the call finishes or
  // is stopped. CompletionLoop explains why gRPC's own deadline is not enough.
  grpc::Alarm alarm;
  StopCallback on_stop;
};

Transport::Transport(const std::string& address, const ClientOptions& options)
    : address_(address),
      timeout_(options.timeout),
      token_(options.token),
      may_send_token_(options.tls || options.allow_plaintext_token || api::IsLocalAddress(address)),
      completions_(std::max(options.callback_threads, 1)),
      status_(CheckToken(token_)) {
  const auto credentials = api::MakeCredentials(options.tls);
  status_.Update(credentials.status());
  if (!status_.ok()) return;
  for (int i = 0; i < std::max(options.connections, 1); ++i) {
    connections_.emplace_back(address, *credentials, options.tls ? options.tls->server_name : "");
  }
}

absl::Status Transport::CheckOneServer() {
  if (has_one_server_) return absl::OkStatus();
  const int servers = api::CountServers(address_);
  if (servers == 1) {
    has_one_server_ = true;
    return absl::OkStatus();
  }
  return absl::FailedPreconditionError(
      "the address names " + std::to_string(servers) +
      " servers, and the update would reach only one; give the address of one server, or write a "
      "delta file to update them all");
}

absl::Status Transport::Run(const std::string& method, const grpc::ByteBuffer& request,
                            grpc::ByteBuffer& reply, const CallOptions& options) {
  std::unique_ptr<CompletionLoop> loop = TakeSpareLoop();
  const auto call = std::make_shared<UnaryCall>();
  EMBAG_ASSIGN_OR_RETURN(const absl::Time give_up, Begin(*loop, method, request, options, *call));
  call->reader->Finish(&call->reply, &call->status,
                       CompletionLoop::Watch([call](bool) { call->finished = true; }));
  {
    // This thread checks the deadline itself, so the call needs no alarm.
    const std::stop_callback on_stop(options.stop, [&] {
      call->stopped = true;
      call->context.TryCancel();
      loop->Post([] {});
    });
    while (!call->finished && !call->stopped && loop->RunOne(give_up)) {
    }
  }
  loop->AwaitIdle();
  EMBAG_RETURN_IF_ERROR(End(*call));
  reply.Swap(&call->reply);
  const std::lock_guard lock(mutex_);
  spare_loops_.push_back(std::move(loop));
  return absl::OkStatus();
}

std::unique_ptr<CompletionLoop> Transport::TakeSpareLoop() {
  const std::lock_guard lock(mutex_);
  if (spare_loops_.empty()) return std::make_unique<CompletionLoop>(/*threads=*/0);
  std::unique_ptr<CompletionLoop> loop = std::move(spare_loops_.back());
  spare_loops_.pop_back();
  return loop;
}

absl::Time Transport::Deadline(std::optional<absl::Duration> timeout) const {
  return absl::Now() + std::max(timeout.value_or(timeout_), absl::ZeroDuration());
}

absl::Status Transport::CheckToken(const std::string& token) const {
  if (token.empty() || may_send_token_) return api::CheckHeaderText("token", token);
  return absl::InvalidArgumentError(
      "the token would cross the network in plaintext, where others can read it; set "
      "ClientOptions::tls, or allow_plaintext_token if you trust the network");
}

absl::Status Transport::Prepare(const CallOptions& options, Call& call) {
  EMBAG_RETURN_IF_ERROR(status_);
  if (options.token) EMBAG_RETURN_IF_ERROR(CheckToken(*options.token));
  if (options.stop.stop_requested()) return absl::CancelledError("CANCELLED");
  // As plain metadata, since gRPC's call credentials refuse plaintext.
  const std::string& token = options.token ? *options.token : token_;
  if (!token.empty()) call.context.AddMetadata("authorization", "Bearer " + token);
  for (const auto& [key, value] : options.metadata) {
    EMBAG_RETURN_IF_ERROR(AddMetadata(key, value, call.context));
  }
  call.context.set_wait_for_ready(options.wait_for_ready);
  const size_t turn = calls_.fetch_add(1, std::memory_order_relaxed);
  call.connection = &connections_[turn % connections_.size()];
  call.channel = call.connection->Channel();
  return absl::OkStatus();
}

absl::Status Transport::Conclude(const Call& call) {
  const auto code = static_cast<absl::StatusCode>(call.status.error_code());
  // gRPC reconnects only while some thread polls. A call that fails at once does not poll, and
  // gRPC's backup poller runs only every 5 s.
  if (code == absl::StatusCode::kUnavailable) completions_.Start();
  if (code != absl::StatusCode::kOk) call.connection->NoteFailure();
  return FromGrpc(call.status);
}

absl::StatusOr<absl::Time> Transport::Begin(CompletionLoop& loop, const std::string& method,
                                            const grpc::ByteBuffer& request,
                                            const CallOptions& options, UnaryCall& call) {
  // Long enough that gRPC's own deadline comes first, unless the connection is stuck.
  constexpr absl::Duration kGrace = absl::Milliseconds(50);
  const absl::Time deadline = Deadline(options.timeout);
  call.context.set_deadline(absl::ToChronoTime(deadline));
  EMBAG_RETURN_IF_ERROR(Prepare(options, call));
  call.reader = grpc::GenericStub(call.channel)
                    .PrepareUnaryCall(&call.context, method, request, loop.queue());
  call.reader->StartCall();
  return deadline + kGrace;
}

void Transport::Start(CompletionLoop& loop, const std::string& method,
                      const absl::StatusOr<grpc::ByteBuffer>& request, Done done,
                      const CallOptions& options) {
  const auto call = std::make_shared<UnaryCall>();
  const absl::StatusOr<absl::Time> give_up =
      request.ok() ? Begin(loop, method, *request, options, *call) : request.status();
  if (!give_up.ok()) {
    return loop.Post([status = give_up.status(), done = std::move(done)] {
      grpc::ByteBuffer none;
      done(status, none);
    });
  }
  call->alarm.Set(
      loop.queue(), absl::ToChronoTime(*give_up),
      loop.Expect([this, call, done = std::move(done)] { done(End(*call), call->reply); }));
  call->reader->Finish(&call->reply, &call->status, CompletionLoop::Watch([call](bool) {
    call->finished = true;
    call->alarm.Cancel();
  }));
  call->on_stop.emplace(options.stop, [&stopping = *call] {
    stopping.stopped = true;
    stopping.context.TryCancel();
    stopping.alarm.Cancel();
  });
}

absl::Status Transport::End(UnaryCall& call) {
  if (!call.finished) {
    if (call.stopped) return absl::CancelledError("CANCELLED");
    call.connection->NoteStuck(*call.channel);
    return absl::DeadlineExceededError("Deadline Exceeded");
  }
  return Conclude(call);
}

CompletionLoop& Transport::LoopFor(const CallOptions& options) {
  return options.group != nullptr ? *options.group->loop_ : completions_;
}

}  // namespace embag::client::internal
