#include "server/rpc/transport/call.h"

#include <algorithm>
#include <atomic>
#include <chrono>
#include <new>
#include <optional>
#include <stop_token>
#include <string>
#include <string_view>

#include "absl/strings/ascii.h"
#include "embag/kernels/status_macros.h"
#include "grpcpp/server_context.h"
#include "grpcpp/support/async_stream.h"
#include "grpcpp/support/async_unary_call.h"

namespace embag {
namespace {

// A lookup of this size takes about ten times as long as waking a thread.
constexpr int64_t kMostShortBytes = 32 << 10;

// The least that W3C Trace Context asks to be passed on.
constexpr size_t kMostTracestateBytes = 512;

// VERSION-TRACE-PARENT-FLAGS, in hexadecimal. Other text must reach neither the log nor a shard.
bool IsTraceparent(std::string_view text) {
  constexpr std::string_view kForm = "xx-xxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxx-xxxxxxxxxxxxxxxx-xx";
  return std::ranges::equal(text, kForm, [](char sent, char form) {
    return form == '-' ? sent == '-' : absl::ascii_isxdigit(sent) && !absl::ascii_isupper(sent);
  });
}

Caller CallerOf(const grpc::ServerContext& context, const std::stop_source& gone) {
  Caller caller{.gone = gone.get_token()};
  // Without a deadline gRPC gives the clock's maximum, which would overflow the steady clock.
  const auto left = context.deadline() - std::chrono::system_clock::now();
  if (left < std::chrono::years(10)) caller.deadline = Caller::Clock::now() + left;
  const auto& metadata = context.client_metadata();
  const auto value_of = [&](std::string_view key) -> std::string_view {
    for (const auto& [name, value] : metadata) {
      if (std::string_view(name.data(), name.size()) == key) return {value.data(), value.size()};
    }
    return {};
  };
  caller.authorization = value_of("authorization");
  if (const std::string_view parent = value_of("traceparent"); IsTraceparent(parent)) {
    caller.traceparent = parent;
    const std::string_view state = value_of("tracestate");
    if (state.size() <= kMostTracestateBytes && std::ranges::all_of(state, absl::ascii_isprint)) {
      caller.tracestate = state;
    }
  }
  return caller;
}

// A call, from waiting for it to its end. It deletes itself. Apart from OnClosed, each step starts
// the next, so they need no lock.
class Call : Runnable, Refusable, RawCall, Reservation::Holder {
 public:
  virtual ~Call() = default;

 protected:
  Call(Endpoint& endpoint, EventLoop& loop, Executor& executor)
      : hold_(loop), endpoint_(endpoint), loop_(loop), executor_(executor) {
    context_.AsyncNotifyWhenDone(closed_.tag());
  }

  virtual void Begin() = 0;
  virtual void Send(const absl::StatusOr<grpc::ByteBuffer>& reply) = 0;

  // Admits `request_` and queues it. Every path ends in Send.
  void Arrive() {
    Enter();
    const auto bytes = static_cast<int64_t>(request_.Length());
    caller_.record.request_bytes = bytes;
    if (const absl::Status status = Admit(bytes); !status.ok()) return Reply(status);
    length_ = LengthOf(bytes);
    executor_.Submit({this, length_, this, bytes, caller_.record.arrival, caller_.deadline});
  }

  // Refuses a caller without a token before any of its request is read. False if it has done so.
  bool MayRead() {
    const absl::Status allowed = CheckAccess();
    if (allowed.ok()) return true;
    Enter();
    Reply(allowed);
    return false;
  }

  // The reply, if any, has been sent, or never will be.
  void Leave() {
    if (!memory_) return;
    memory_.reset();
    endpoint_.metrics.Left();
  }

  const EventLoop::Hold hold_;
  Endpoint& endpoint_;
  EventLoop& loop_;
  grpc::ServerContext context_;
  grpc::ByteBuffer request_;
  Step<Call> opened_{*this, &Call::OnOpened};
  Step<Call> finished_{*this, &Call::OnFinished};

 private:
  Lane& lane() const { return endpoint_.lane; }

  void OnOpened(bool ok) {
    if (!ok) {
      delete this;  // gRPC reports the close only if the call was opened.
      return;
    }
    AcceptCalls(endpoint_, loop_, executor_);
    caller_ = CallerOf(context_, gone_);
    caller_.queue = loop_.queue();
    caller_.reserve_bytes = [this](int64_t bytes) { return memory_->Grow(bytes); };
    Begin();
  }

  void Enter() {
    caller_.record = {.arrival = Caller::Clock::now()};
    endpoint_.metrics.Arrived();
    memory_.emplace(lane().budget, static_cast<Holder&>(*this));
  }

  absl::Status CheckAccess() const {
    return lane().access.Check(lane().role, caller_.authorization);
  }

  absl::Status Admit(int64_t bytes) {
    EMBAG_RETURN_IF_ERROR(CheckAccess());  // A token may be revoked while its request is awaited.
    if (lane().closed) return absl::UnavailableError("the server is stopping; try another replica");
    EMBAG_RETURN_IF_ERROR(caller_.Check());
    EMBAG_RETURN_IF_ERROR(lane().limits.CheckRequestBytes(bytes));
    return memory_->Grow(bytes);
  }

  absl::Status PrepareToRun() {
    EMBAG_RETURN_IF_ERROR(caller_.Check());
    if (lane().role == Role::kAdmin) return absl::OkStatus();
    // Each id becomes a row's address, of the same size.
    return memory_->Grow(static_cast<int64_t>(request_.Length()));
  }

  Job::Length LengthOf(int64_t bytes) const {
    if (endpoint_.method.cost == Cost::kUnknown || lane().calls_sleep) return Job::Length::kUnknown;
    return bytes <= kMostShortBytes ? Job::Length::kShort : Job::Length::kLong;
  }

  // Once the method has the call, it may end on another thread at any moment.
  void Run() override {
    // A short request is decoded in microseconds, which are not worth another look at the clock.
    const bool is_short = caller_.record.request_bytes <= kMostShortBytes;
    caller_.record.Begin(is_short ? CallRecord::kCompute : CallRecord::kDecode);
    if (const absl::Status status = PrepareToRun(); !status.ok()) return Reply(status);
    try {
      endpoint_.method.answer(*this);
    } catch (const std::bad_alloc&) {
      Reply(OutOfMemoryError());
    }
  }

  grpc::ByteBuffer& request() override { return request_; }
  Caller& caller() override { return caller_; }
  Reservation& memory() override { return *memory_; }

  std::string Connection() const override { return context_.peer(); }
  void Cancel() override { context_.TryCancel(); }

  void Resume(Runnable& work) override { executor_.Submit({&work, length_}); }
  void Refuse(const absl::Status& reason) override { Reply(reason); }

  void Reply(const absl::StatusOr<grpc::ByteBuffer>& reply) noexcept override {
    request_.Clear();
    const int64_t bytes = reply.ok() ? static_cast<int64_t>(reply->Length()) : 0;
    memory_->KeepForReply(bytes);
    CallRecord& record = caller_.record;
    record.EndStage();
    endpoint_.metrics.Answered(reply.status().code(), record);
    if (lane().log.Wants(record, reply.status())) [[unlikely]] {
      lane().log.Write(
          record, reply.status(),
          {endpoint_.method.name, [this] { return context_.peer(); }, caller_.traceparent, bytes});
    }
    record.model.reset();  // An idle stream must not keep a version in memory.
    Send(reply);
  }

  void OnFinished(bool /*ok*/) {
    Leave();
    Release();
  }

  void OnClosed(bool /*ok*/) {
    gone_.request_stop();
    Release();
  }

  void Release() {
    if (--events_to_come_ == 0) delete this;
  }

  Executor& executor_;
  Step<Call> closed_{*this, &Call::OnClosed};
  std::atomic<int> events_to_come_ = 2;  // `finished_` and `closed_`.
  std::stop_source gone_;
  Caller caller_;
  // Of the request in flight.
  Job::Length length_ = Job::Length::kUnknown;
  std::optional<Reservation> memory_;
};

class UnaryCall final : public Call {
 public:
  UnaryCall(Endpoint& endpoint, EventLoop& loop, Executor& executor)
      : Call(endpoint, loop, executor) {}

  void Await() {
    endpoint_.service.RequestAsyncUnary(endpoint_.descriptor.index(), &context_, &request_,
                                        &writer_, loop_.queue(), loop_.queue(), opened_.tag());
  }

 private:
  void Begin() override { Arrive(); }

  void Send(const absl::StatusOr<grpc::ByteBuffer>& reply) override {
    if (reply.ok()) return writer_.Finish(*reply, grpc::Status::OK, finished_.tag());
    writer_.FinishWithError(ToGrpc(reply.status()), finished_.tag());
  }

  grpc::ServerAsyncResponseWriter<grpc::ByteBuffer> writer_{&context_};
};

// A stream, or a unary call whose request is read only when asked for.
class StreamCall final : public Call {
 public:
  StreamCall(Endpoint& endpoint, EventLoop& loop, Executor& executor)
      : Call(endpoint, loop, executor) {}

  void Await() {
    endpoint_.service.RequestAsyncBidiStreaming(endpoint_.descriptor.index(), &context_, &stream_,
                                                loop_.queue(), loop_.queue(), opened_.tag());
  }

 private:
  bool is_unary() const { return !endpoint_.descriptor.client_streaming(); }

  void Begin() override {
    if (MayRead()) stream_.Read(&request_, read_.tag());
  }

  void OnRead(bool ok) {
    if (ok) return Arrive();
    if (!is_unary()) return stream_.Finish(grpc::Status::OK, finished_.tag());
    stream_.Finish({grpc::INVALID_ARGUMENT, "the call has no request"}, finished_.tag());
  }

  void Send(const absl::StatusOr<grpc::ByteBuffer>& reply) override {
    if (!reply.ok()) return stream_.Finish(ToGrpc(reply.status()), finished_.tag());
    if (!is_unary()) return stream_.Write(*reply, written_.tag());
    stream_.WriteAndFinish(*reply, {}, grpc::Status::OK, finished_.tag());
  }

  void OnWritten(bool ok) {
    Leave();
    ok ? stream_.Read(&request_, read_.tag())
       : stream_.Finish(grpc::Status::CANCELLED, finished_.tag());
  }

  grpc::ServerAsyncReaderWriter<grpc::ByteBuffer, grpc::ByteBuffer> stream_{&context_};
  Step<StreamCall> read_{*this, &StreamCall::OnRead};
  Step<StreamCall> written_{*this, &StreamCall::OnWritten};
};

}  // namespace

void AcceptCalls(Endpoint& endpoint, EventLoop& loop, Executor& executor) {
  if (endpoint.descriptor.client_streaming() ||
      endpoint.service.reading() == RawService::Reading::kWhenAsked) {
    return (new StreamCall(endpoint, loop, executor))->Await();
  }
  (new UnaryCall(endpoint, loop, executor))->Await();
}

}  // namespace embag
