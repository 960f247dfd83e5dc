#include "embag/client/lookup_stream.h"

#include <deque>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "embag/client/internal/transport.h"
#include "embag/client/internal/wire.h"
#include "embag/kernels/status_macros.h"

namespace embag::client {

// Runs only inside its caller's calls. While a stream is open, one read is always under way.
class LookupStream::Pipeline {
 public:
  Pipeline(internal::Transport& transport, CallOptions options)
      : transport_(transport), options_(std::move(options)) {}

  ~Pipeline() {
    if (stream_) Abandon(absl::CancelledError());
  }

  bool empty() const { return unanswered_.empty() && results_.empty(); }

  absl::Time Deadline(std::optional<absl::Duration> timeout = std::nullopt) const {
    return transport_.Deadline(timeout ? timeout : options_.timeout);
  }

  absl::Status Send(const LookupRequest& request, absl::Time deadline) {
    v1::LookupRequest wire;
    EMBAG_RETURN_IF_ERROR(internal::Encode(request, wire));
    EMBAG_ASSIGN_OR_RETURN(const grpc::ByteBuffer bytes, internal::Serialize(wire));
    NoticeAnIdleEnd();
    while (writing_) AdvanceOrGiveUp(deadline);
    const bool opens = stream_ == nullptr;
    if (absl::Status status = opens ? Open() : absl::OkStatus(); !status.ok()) {
      results_.emplace_back(std::move(status));
      return absl::OkStatus();
    }
    unanswered_.push_back(std::move(wire));
    writing_ = true;
    stream_->Write(bytes, &writing_);
    if (opens) Read();
    return absl::OkStatus();
  }

  absl::StatusOr<LookupResult> Receive(absl::Time deadline) {
    if (empty()) return absl::FailedPreconditionError("no lookup is left to receive; send one");
    while (results_.empty()) AdvanceOrGiveUp(deadline);
    absl::StatusOr<LookupResult> result = std::move(results_.front());
    results_.pop_front();
    return result;
  }

 private:
  absl::Status Open() {
    call_.emplace();
    EMBAG_RETURN_IF_ERROR(transport_.Prepare(options_, *call_));
    call_->context.set_initial_metadata_corked(true);  // They go with the first write.
    stream_ = grpc::GenericStub(call_->channel)
                  .PrepareCall(&call_->context, "/embag.v1.EmbeddingService/LookupStream", &queue_);
    stream_->StartCall(nullptr);
    return absl::OkStatus();
  }

  void Read() {
    reading_ = true;
    stream_->Read(&reply_, &reading_);
  }

  // A stream that ended while nothing was asked of it should not cost the next lookup.
  void NoticeAnIdleEnd() {
    constexpr absl::Duration kIdle = absl::Milliseconds(1);  // A busy stream saves the system call.
    if (!unanswered_.empty() || absl::Now() - last_reply_ < kIdle) return;
    while (stream_ && Advance(absl::UnixEpoch())) continue;
  }

  void AdvanceOrGiveUp(absl::Time deadline) {
    if (!Advance(deadline)) Abandon(absl::DeadlineExceededError("Deadline Exceeded"));
  }

  // Waits for an operation to end, and clears the flag that is its tag. Null at the deadline.
  const bool* Await(absl::Time deadline, bool& succeeded) {
    void* tag = nullptr;
    const auto event = queue_.AsyncNext(&tag, &succeeded, absl::ToChronoTime(deadline));
    if (event != grpc::CompletionQueue::GOT_EVENT) return nullptr;
    bool* const under_way = static_cast<bool*>(tag);
    *under_way = false;
    return under_way;
  }

  // Takes one step, or returns false at the deadline. If a write fails, so does the read.
  bool Advance(absl::Time deadline) {
    bool succeeded = false;
    const bool* const ended = Await(deadline, succeeded);
    if (ended != &reading_) return ended != nullptr;
    if (succeeded) {
      TakeReply();
    } else {
      const absl::Status status = Finish();
      FailUnanswered(status.ok() ? absl::UnavailableError("the server closed the stream") : status);
    }
    return true;
  }

  void TakeReply() {
    if (unanswered_.empty()) return Abandon(absl::InternalError("the server replied unasked"));
    v1::LookupResponse reply;
    if (const absl::Status status = internal::Parse(reply_, reply); !status.ok()) {
      return Abandon(status);
    }
    results_.push_back(internal::Decode(unanswered_.front(), reply));
    unanswered_.pop_front();
    last_reply_ = absl::Now();
    Read();
  }

  void Abandon(const absl::Status& cause) {
    call_->context.TryCancel();
    Finish().IgnoreError();
    FailUnanswered(cause);
  }

  // For a stream that has ended or been cancelled, so the wait is short.
  absl::Status Finish() {
    bool finishing = true;
    stream_->Finish(&call_->status, &finishing);
    bool succeeded = false;
    while (finishing || reading_ || writing_) Await(absl::InfiniteFuture(), succeeded);
    absl::Status status = transport_.Conclude(*call_);
    stream_.reset();
    call_.reset();
    reply_.Clear();
    return status;
  }

  void FailUnanswered(const absl::Status& cause) {
    if (unanswered_.empty()) return;
    results_.emplace_back(cause);
    const absl::Status aborted = absl::AbortedError(
        absl::StrCat("an earlier lookup ended the stream with ", cause.ToString()));
    for (size_t i = 1; i < unanswered_.size(); ++i) results_.emplace_back(aborted);
    unanswered_.clear();
  }

  internal::Transport& transport_;
  const CallOptions options_;
  grpc::CompletionQueue queue_;

  std::optional<internal::Call> call_;
  std::unique_ptr<grpc::GenericClientAsyncReaderWriter> stream_;  // Lives in the call's arena.
  grpc::ByteBuffer reply_;
  bool reading_ = false;
  bool writing_ = false;
  absl::Time last_reply_;

  // Oldest first, and all of `results_` are older than any of `unanswered_`.
  std::deque<absl::StatusOr<LookupResult>> results_;
  std::deque<v1::LookupRequest> unanswered_;
};

LookupStream::LookupStream(internal::Transport& transport, const CallOptions& options)
    : pipeline_(std::make_unique<Pipeline>(transport, options)) {}

LookupStream::LookupStream(LookupStream&&) noexcept = default;
LookupStream& LookupStream::operator=(LookupStream&&) noexcept = default;
LookupStream::~LookupStream() = default;

absl::StatusOr<LookupResult> LookupStream::Lookup(const LookupRequest& request,
                                                  std::optional<absl::Duration> timeout) {
  if (!pipeline_->empty()) {
    return absl::FailedPreconditionError("an earlier lookup's result comes first; receive it");
  }
  const absl::Time deadline = pipeline_->Deadline(timeout);
  EMBAG_RETURN_IF_ERROR(pipeline_->Send(request, deadline));
  return pipeline_->Receive(deadline);
}

absl::Status LookupStream::Send(const LookupRequest& request) {
  return pipeline_->Send(request, pipeline_->Deadline());
}

absl::StatusOr<LookupResult> LookupStream::Receive() {
  return pipeline_->Receive(pipeline_->Deadline());
}

}  // namespace embag::client
