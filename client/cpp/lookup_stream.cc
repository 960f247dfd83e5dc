#include "embag/client/lookup_stream.h"

#include <cstdint>
#include <deque>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "common/api/codec.h"
#include "embag/client/internal/fork_guard.h"
#include "embag/client/internal/reply_readers.h"
#include "embag/client/internal/transport.h"
#include "embag/kernels/status_macros.h"

namespace embag::client {

namespace internal {

// One gRPC stream. Its operations share it, because they may end long after it was abandoned.
struct StreamCall : Call {
  enum class Stage : uint8_t { kReading, kReplied, kClosed, kFinishing, kFinished };

  std::unique_ptr<grpc::GenericClientAsyncReaderWriter> stream;  // Lives in the call's arena.
  grpc::ByteBuffer reply;
  Stage stage = Stage::kReading;
  bool writing = false;
  StopCallback on_stop;
};

}  // namespace internal

// Has no thread: it makes progress only inside its owner's calls. While a stream is open, one read
// is always pending.
class LookupStream::Pipeline {
 public:
  Pipeline(internal::Transport& transport, CallOptions options)
      : transport_(transport), options_(std::move(options)) {}

  ~Pipeline() {
    if (call_) Abandon(absl::CancelledError());
  }

  bool empty() const { return unanswered_.empty() && results_.empty(); }

  absl::Time Deadline(std::optional<absl::Duration> timeout = std::nullopt) const {
    return transport_.Deadline(timeout ? timeout : options_.timeout);
  }

  absl::Status Send(const LookupRequest& request, absl::Time deadline) {
    EMBAG_ASSIGN_OR_RETURN(const grpc::ByteBuffer bytes, api::Encode(request));
    NoticeAnIdleEnd();
    while (call_ && call_->writing) AdvanceOrGiveUp(deadline);
    const bool opens = call_ == nullptr;
    if (absl::Status status = opens ? Open() : absl::OkStatus(); !status.ok()) {
      results_.emplace_back(std::move(status));
      return absl::OkStatus();
    }
    unanswered_.push_back(internal::ReaderFor(request));
    call_->writing = true;  // If the write fails, so does the read.
    call_->stream->Write(bytes, Loop::Watch([call = call_](bool) { call->writing = false; }));
    if (opens) Read();
    return absl::OkStatus();
  }

  absl::StatusOr<LookupResult> Receive(absl::Time deadline) {
    if (empty())
      return absl::FailedPreconditionError("no lookup is left to receive; send one first");
    while (results_.empty()) AdvanceOrGiveUp(deadline);
    const absl::Cleanup pop = [this] { results_.pop_front(); };
    return std::move(results_.front());
  }

 private:
  using Loop = internal::CompletionLoop;
  using StreamCall = internal::StreamCall;
  using Stage = StreamCall::Stage;

  absl::Status Open() {
    auto call = std::make_shared<StreamCall>();
    grpc::ClientContext& context = call->context;
    EMBAG_RETURN_IF_ERROR(transport_.Prepare(options_, *call));
    context.set_initial_metadata_corked(true);  // They go with the first write.
    call->stream =
        grpc::GenericStub(call->channel)
            .PrepareCall(&context, "/embag.v1.EmbeddingService/LookupStream", loop_.queue());
    call->stream->StartCall(nullptr);
    call->on_stop.emplace(options_.stop, [&context] { context.TryCancel(); });
    call_ = std::move(call);
    return absl::OkStatus();
  }

  void Read() {
    call_->stage = Stage::kReading;
    call_->stream->Read(&call_->reply, Loop::Watch([call = call_](bool succeeded) {
      call->stage = succeeded ? Stage::kReplied : Stage::kClosed;
    }));
  }

  void Finish() {
    call_->stage = Stage::kFinishing;
    call_->stream->Finish(&call_->status,
                          Loop::Watch([call = call_](bool) { call->stage = Stage::kFinished; }));
  }

  // Finds out if the stream ended while it was idle. The next lookup then opens a new stream
  // instead of failing.
  void NoticeAnIdleEnd() {
    constexpr absl::Duration kIdle = absl::Milliseconds(1);  // A busy stream saves the system call.
    if (!unanswered_.empty() || absl::Now() - last_reply_ < kIdle) return;
    while (call_ && Advance(absl::UnixEpoch())) continue;
  }

  void AdvanceOrGiveUp(absl::Time deadline) {
    if (Advance(deadline)) return;
    if (call_->writing) call_->connection->NoteStuck(*call_->channel);
    Abandon(absl::DeadlineExceededError("Deadline Exceeded"));
  }

  // Takes one step, or returns false at the deadline.
  bool Advance(absl::Time deadline) {
    if (!loop_.RunOne(deadline)) return false;
    if (call_->stage == Stage::kReplied) {
      TakeReply();
    } else if (call_->stage == Stage::kClosed) {
      Finish();
    } else if (call_->stage == Stage::kFinished) {
      const absl::Status status = transport_.Conclude(*call_);
      Abandon(status.ok() ? absl::UnavailableError("the server closed the stream") : status);
    }
    return true;
  }

  void TakeReply() {
    if (unanswered_.empty())
      return Abandon(
          absl::InternalError("the server sent a reply, but no lookup was waiting for one"));
    absl::StatusOr<LookupResult> result = unanswered_.front()(call_->reply);
    if (!result.ok()) return Abandon(result.status());
    results_.push_back(std::move(result));
    unanswered_.pop_front();
    last_reply_ = absl::Now();
    Read();
  }

  void Abandon(const absl::Status& cause) {
    call_->context.TryCancel();
    call_.reset();
    if (unanswered_.empty()) return;
    results_.emplace_back(cause);
    const absl::Status aborted = absl::AbortedError(
        absl::StrCat("an earlier lookup ended the stream with ", cause.ToString()));
    for (size_t i = 1; i < unanswered_.size(); ++i) results_.emplace_back(aborted);
    unanswered_.clear();
  }

  internal::Transport& transport_;
  const CallOptions options_;
  Loop loop_{/*threads=*/0};
  std::shared_ptr<StreamCall> call_;  // Null between streams.
  absl::Time last_reply_;

  // Oldest first, and all of `results_` are older than any of `unanswered_`.
  std::deque<absl::StatusOr<LookupResult>> results_;
  std::deque<internal::ReplyReader<LookupResult>> unanswered_;
};

LookupStream::LookupStream(internal::Transport* transport, const CallOptions& options) {
  if (internal::ForkStatus().ok()) pipeline_ = std::make_unique<Pipeline>(*transport, options);
}

LookupStream::LookupStream(LookupStream&&) noexcept = default;

LookupStream& LookupStream::operator=(LookupStream&& other) noexcept {
  internal::LeaveToParent(pipeline_);
  pipeline_ = std::move(other.pipeline_);
  return *this;
}

LookupStream::~LookupStream() { internal::LeaveToParent(pipeline_); }

absl::StatusOr<LookupResult> LookupStream::Lookup(const LookupRequest& request,
                                                  std::optional<absl::Duration> timeout) {
  EMBAG_RETURN_IF_ERROR(internal::ForkStatus());
  if (!pipeline_->empty()) {
    return absl::FailedPreconditionError(
        "the result of an earlier lookup is still pending; receive it first");
  }
  const absl::Time deadline = pipeline_->Deadline(timeout);
  EMBAG_RETURN_IF_ERROR(pipeline_->Send(request, deadline));
  return pipeline_->Receive(deadline);
}

absl::Status LookupStream::Send(const LookupRequest& request) {
  EMBAG_RETURN_IF_ERROR(internal::ForkStatus());
  return pipeline_->Send(request, pipeline_->Deadline());
}

absl::StatusOr<LookupResult> LookupStream::Receive() {
  EMBAG_RETURN_IF_ERROR(internal::ForkStatus());
  return pipeline_->Receive(pipeline_->Deadline());
}

}  // namespace embag::client
