#include "server/router/routed_call.h"

#include <algorithm>
#include <atomic>
#include <chrono>
#include <memory>
#include <new>
#include <optional>
#include <utility>
#include <variant>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "common/api/channel.h"
#include "common/api/codec.h"
#include "common/base/annotate.h"
#include "common/base/event.h"
#include "common/base/overloaded.h"
#include "common/base/tokens.h"
#include "embag/kernels/status_macros.h"
#include "fmt/format.h"
#include "grpcpp/alarm.h"

namespace embag {
namespace {

using Clock = Caller::Clock;

// How long calls wait for a shard to come back. It covers a second until the next try to connect,
// and a second until the next poll.
constexpr std::chrono::seconds kPatience(3);
// A call pauses at least this many times, even for a shard that has long been failing.
constexpr int kFewestPauses = 2;
// One other replica is worth a try. Any more would add to the load that is being shed.
constexpr int kMostTimesShed = 2;
// An encoded request, the arrays that it was made from, and the missing ids that come back.
constexpr int kBytesPerRequestByte = 3;
// Calls that wait for news of a revision cause a poll no more often than this.
constexpr std::chrono::milliseconds kPollAge(100);

// Advance runs whenever nothing is pending, so only one thread at a time has the call.
class RoutedCall final : Event {
 public:
  RoutedCall(Routing& routing, const ModelName& name, const Caller& caller, Responder& responder,
             std::function<PlannedOperation(const PlanContext&)> plan)
      : routing_(routing),
        name_(name),
        caller_(caller),
        responder_(responder),
        plan_(std::move(plan)) {}

  static void Start(std::unique_ptr<RoutedCall> call) {
    call->caller_.record.Begin(CallRecord::kQueue);
    const auto admit = [&call = *call] { call.responder_.Resume([&call] { call.Begin(); }); };
    const absl::StatusOr<bool> at_once = call->routing_.limit.Enter(call->caller_.deadline, admit);
    if (!at_once.ok()) return call->responder_.Finish(at_once.status());
    if (RoutedCall* const released = call.release(); *at_once) released->Begin();
  }

 private:
  // One shard's part in the current piece.
  struct Exchange {
    ShardRequest request;
    const Holder* holder = nullptr;  // The replica last asked.
    // Its reply, if that has not been read yet.
    std::optional<absl::StatusOr<grpc::ByteBuffer>> arrived;
    std::vector<const Replica*> failed;  // Since the last pause.
    absl::Status failure;                // The last of their errors.
    int times_shed = 0;
    std::vector<const Replica*> probed;  // Asked for a revision that they were not known to have.
    bool is_probe = false;               // Whether `holder` was.
  };

  void Begin() {
    deadline_ = caller_.deadline;
    if (deadline_ == Clock::time_point::max()) {
      deadline_ = arrival_ + std::chrono::duration_cast<Clock::duration>(routing_.options.timeout);
    }
    Continue();
  }

  void Continue() noexcept {
    while (!outcome_) {
      pending_ = 1;
      caller_.record.Begin(CallRecord::kCompute);
      try {
        if (absl::Status status = Advance(); !status.ok()) outcome_ = std::move(status);
      } catch (const std::bad_alloc&) {
        outcome_ = OutOfMemoryError();
      }
      if (pending_ > 1) caller_.record.Begin(CallRecord::kWait);
      if (--pending_ != 0) return;
    }
    Responder& responder = responder_;
    absl::StatusOr<Answer> outcome = *std::move(outcome_);
    routing_.limit.Leave();
    delete this;
    responder.Finish(std::move(outcome));
  }

  // A shard has replied, or a pause is over.
  void Fire(bool /*ok*/) override {
    if (--pending_ == 0) responder_.Resume([this] { Continue(); });
  }

  absl::Status Advance() {
    EMBAG_RETURN_IF_ERROR(caller_.Check());
    for (Exchange& exchange : exchanges_) {
      if (exchange.arrived) EMBAG_RETURN_IF_ERROR(ReadReply(exchange));
    }
    if (operation_ != nullptr && TakeRevisionOfReplies()) return Combine();

    absl::StatusOr<std::shared_ptr<RoutedVersion>> found = FindVersion();
    if (!found.ok() && routing_.monitor.AwaitsPollFor(name_.name, name_.version, arrival_)) {
      return Pause(found.status());
    }
    if (!found.ok()) found = FindVersion();  // That poll may just have ended.
    caller_.record.NoteVersion(routing_.monitor.catalog(), name_.name, name_.version, found);
    EMBAG_ASSIGN_OR_RETURN(latest_, std::move(found));
    EMBAG_RETURN_IF_ERROR(CheckName(name_));
    if (operation_ == nullptr || !IsPlanned(*latest_)) {
      operation_.reset();
      planned_ = latest_;
      has_written_ = must_start_over_ = false;
      deltas_hashes_.clear();
      PlanContext context{*planned_, routing_.limits};
      context.reserve_bytes = std::cref(caller_.reserve_bytes);
      EMBAG_ASSIGN_OR_RETURN(operation_, plan_(context));
      EMBAG_RETURN_IF_ERROR(Split());
    }
    return Send();
  }

  bool IsPlanned(const RoutedVersion& version) const {
    return version.version() == planned_->version() && version.name() == planned_->name() &&
           version.fingerprint() == planned_->fingerprint();
  }

  // A call stays with its version for as long as the shards do.
  absl::StatusOr<std::shared_ptr<RoutedVersion>> FindVersion() const {
    const RoutedCatalog& catalog = routing_.monitor.catalog();
    if (planned_ != nullptr) {
      if (auto same = catalog.Find(name_.name, planned_->version()); same.ok()) return same;
    }
    return catalog.Find(name_.name, name_.version);
  }

  absl::Status Split() {
    exchanges_.clear();
    replies_.clear();
    replies_.resize(planned_->shards.size());
    EMBAG_ASSIGN_OR_RETURN(std::vector<ShardRequest> requests, operation_->Split());
    exchanges_.reserve(requests.size());
    for (ShardRequest& request : requests) exchanges_.push_back({std::move(request)});
    return absl::OkStatus();
  }

  // Asks each shard that has not replied at the revision to be read.
  absl::Status Send() {
    static thread_local size_t turn = 0;
    ++turn;
    if (!has_written_) {
      std::vector<const ShardHolders*> needed;
      needed.reserve(exchanges_.size());
      for (const Exchange& exchange : exchanges_) needed.push_back(&HoldersFor(exchange));
      revision_ = latest_->RevisionFor(needed);
      if (revision_ < name_.min_revision) {
        const auto& shards = needed.empty() ? latest_->all_shards : needed;
        revision_ = ChooseRevision(shards, name_.min_revision).value_or(revision_);
        if (!needed.empty()) revision_ = std::max(revision_, name_.min_revision);
      }
      if (revision_ < name_.min_revision) return AwaitPoll();
    }
    std::vector<std::pair<Exchange*, grpc::ByteBuffer>> encoded;
    encoded.reserve(exchanges_.size());
    int64_t bytes = 0;
    for (Exchange& exchange : exchanges_) {
      std::optional<ShardReply>& reply = replies_[exchange.request.shard];
      if (reply && reply->revision == revision_) continue;
      reply.reset();
      exchange.holder =
          ChooseReplica(HoldersFor(exchange).holders, revision_, exchange.failed, turn);
      exchange.is_probe = exchange.holder == nullptr && name_.min_revision != 0;
      if (exchange.is_probe) {
        EMBAG_ASSIGN_OR_RETURN(exchange.holder, ChooseProbe(exchange));
      }
      if (exchange.holder == nullptr) return WaitForReplica(exchange);
      EMBAG_ASSIGN_OR_RETURN(encoded.emplace_back(&exchange, grpc::ByteBuffer()).second,
                             api::Encode(ToCall(exchange.request)));
      bytes += exchange.request.reply_bytes + kBytesPerRequestByte * encoded.back().second.Length();
    }
    if (bytes > reserved_bytes_) {
      EMBAG_RETURN_IF_ERROR(caller_.reserve_bytes(bytes - reserved_bytes_));
      reserved_bytes_ = bytes;
    }

    static const std::string method = "/embag.v1.ShardService/AnswerShare";
    std::string_view token = BearerToken(caller_.authorization);
    if (!api::CheckHeaderText("token", token).ok()) token = {};
    Replica::CallOptions options{caller_.queue, deadline_ - Clock::now(), {},
                                 caller_.gone,  caller_.traceparent,      caller_.tracestate};
    for (const auto& [exchange, request] : encoded) {
      options.token = ShardOf(*exchange).takes_tokens ? token : "";
      ++pending_;
      exchange->holder->replica->Call(
          method, request, options,
          [this, into = exchange](absl::StatusOr<grpc::ByteBuffer> reply) {
            into->arrived = std::move(reply);
            Fire(true);
          });
    }
    return absl::OkStatus();
  }

  // The caller may know of a revision that the last poll did not, so each replica is asked once
  // whether it has caught up. After that it is null, or an error if all are behind.
  absl::StatusOr<const Holder*> ChooseProbe(Exchange& exchange) const {
    const std::vector<Holder>& holders = HoldersFor(exchange).holders;
    uint64_t newest = 0;
    for (const Holder& holder : holders) {
      newest = std::max<uint64_t>(newest, holder.revisions->newest);
      const Replica* const replica = holder.replica.get();
      if (std::ranges::count(exchange.probed, replica) != 0) continue;
      if (std::ranges::count(exchange.failed, replica) != 0) continue;
      exchange.probed.push_back(replica);
      return &holder;
    }
    if (holders.empty() || newest >= name_.min_revision) return nullptr;
    return Annotate(ShardOf(exchange).name, BehindError(*latest_, newest, name_.min_revision));
  }

  // For a call with a `min_revision` that has no ids to ask a shard about.
  absl::Status AwaitPoll() {
    const absl::Status behind = BehindError(*latest_, revision_, name_.min_revision);
    routing_.monitor.RequestPoll(Clock::now() - kPollAge);
    operation_.reset();
    return Clock::now() - arrival_ < 3 * kPollAge ? Pause(behind) : behind;
  }

  api::ShareRequest ToCall(const ShardRequest& request) const {
    const api::ShardInfo shard{static_cast<uint32_t>(request.shard),
                               static_cast<uint32_t>(replies_.size())};
    api::ShareRequest call{
        {shard, planned_->fingerprint(), revision_}, request.call, api::kShardProtocol};
    const auto name_model = [&](auto& inner) {
      inner.model = planned_->name();
      inner.version = planned_->version();
    };
    std::visit(name_model, call.call);
    return call;
  }

  // Also returns OK after a failure if another replica is worth a try.
  absl::Status ReadReply(Exchange& exchange) {
    absl::StatusOr<grpc::ByteBuffer> bytes = *std::exchange(exchange.arrived, std::nullopt);
    absl::StatusOr<ShardReply> reply = bytes.ok() ? ShardReply::Parse(*bytes) : bytes.status();
    const ShardRequest& request = exchange.request;
    // A table may have few keys, and a reduction that lacks a row has no result.
    if (reply.ok() && reply->data_bytes() != request.reply_bytes &&
        !std::holds_alternative<SampleKeysCall>(request.call) &&
        !std::holds_alternative<ScoreCall>(request.call) &&
        !(std::holds_alternative<ReduceRowsCall>(request.call) && reply->lacks_ids())) {
      reply = absl::InternalError("its reply does not have the size that was asked for");
    }
    // While a corrected delta file is being loaded, one revision may have different contents on two
    // shards.
    if (reply.ok() &&
        deltas_hashes_.try_emplace(reply->revision, reply->deltas_hash).first->second !=
            reply->deltas_hash) {
      must_start_over_ = true;
      reply = absl::UnavailableError(fmt::format(
          "its delta files up to {} differ from another shard's; give every shard the same files",
          reply->revision));
    }
    if (reply.ok()) {
      // A replica that was never known to have the revision has not gone back by lacking it.
      const uint64_t asked = exchange.is_probe ? std::min(revision_, reply->revision) : revision_;
      exchange.holder->revisions->NoteReply(asked, reply->revision, reply->newest_revision);
      replies_[request.shard] = *std::move(reply);
      return absl::OkStatus();
    }
    const absl::Status& status = reply.status();
    const ShardMonitor::RemoteShard& shard = ShardOf(exchange);
    shard.metrics.errors.Increment();
    if (absl::IsDeadlineExceeded(status) && deadline_ != caller_.deadline) {
      return absl::UnavailableError(fmt::format(
          "{}: no answer in {} s; give the call a deadline, or raise --route-timeout-seconds",
          shard.name, routing_.options.timeout.count()));
    }
    // The replica is not what its last listing said.
    const bool has_changed = absl::IsAborted(status) || absl::IsUnimplemented(status);
    if (has_changed) routing_.monitor.RequestPoll(Clock::now());
    // A replica cancels the calls that outlast its draining.
    const bool is_away = absl::IsUnavailable(status) || absl::IsCancelled(status);
    if (IsOverloaded(status) ? ++exchange.times_shed >= kMostTimesShed : !has_changed && !is_away) {
      return Annotate(shard.name, status);
    }
    exchange.failed.push_back(exchange.holder->replica.get());
    exchange.failure = status;
    return absl::OkStatus();
  }

  // Whether all shards have replied at the same acceptable revision. A shard that no longer keeps
  // the requested revision reads its newest, and all shards may happen to agree on that.
  bool TakeRevisionOfReplies() {
    if (exchanges_.empty()) return true;
    const std::optional<ShardReply>& first = replies_[exchanges_.front().request.shard];
    const auto agrees = [&](const Exchange& exchange) {
      const std::optional<ShardReply>& reply = replies_[exchange.request.shard];
      return reply && reply->revision == first->revision;
    };
    if (!std::ranges::all_of(exchanges_, agrees)) return false;
    if (has_written_ ? first->revision != revision_ : first->revision < revision_) return false;
    revision_ = first->revision;
    return true;
  }

  absl::Status Combine() {
    const auto allocate = [&](auto outputs) { return responder_.Allocate(outputs); };
    EMBAG_ASSIGN_OR_RETURN(const bool is_complete, operation_->Combine(replies_, allocate));
    has_written_ |= !exchanges_.empty();
    if (!is_complete) return Split();
    // Later calls must not read an older revision than this call has seen.
    if (name_.min_revision != 0 && latest_->last_revision < revision_) {
      latest_->last_revision = revision_;
    }
    operation_->answer.version = planned_->version();
    operation_->answer.revision = revision_;
    outcome_ = std::move(operation_->answer);
    return absl::OkStatus();
  }

  // kPatience counts from the first failure of any call, so that calls for a lost shard soon stop
  // crowding out other calls.
  absl::Status WaitForReplica(Exchange& exchange) {
    const ShardHolders& holders = HoldersFor(exchange);
    const Clock::time_point now = Clock::now();
    absl::Status why = holders.why_none;
    if (ChooseReplica(holders.holders, revision_, {}, 0) != nullptr) {
      why = exchange.failure;
    } else if (why.ok()) {
      const KnownRevisions& known = *holders.holders.front().revisions;
      why = absl::UnavailableError(fmt::format(
          "it has revisions {} to {} of version {}, but the call needs {} to agree with other "
          "shards; see `embag models` for a delta file that is stuck",
          known.oldest.load(), known.newest.load(), planned_->version(), revision_));
      must_start_over_ |= has_written_;
    }
    if (!holders.is_away) routing_.monitor.RequestPoll(now - std::chrono::seconds(1));
    ShardMonitor::RemoteShard& shard = ShardOf(exchange);
    why = absl::UnavailableError(Annotate(shard.name, why).message());
    if (now - shard.NoteFailure(now) >= kPatience && pauses_ >= kFewestPauses) {
      shard.metrics.errors.Increment();
      return why;
    }
    exchange.failed.clear();
    if (must_start_over_) operation_.reset();
    return Pause(why);
  }

  // Near the deadline it returns `why`, so that the caller gets the cause and not
  // DEADLINE_EXCEEDED.
  absl::Status Pause(const absl::Status& why) {
    const std::chrono::milliseconds pause(1 << std::min(pauses_++, 5));
    if (deadline_ - Clock::now() < 2 * pause) return why;
    alarm_.emplace();
    ++pending_;
    alarm_->Set(caller_.queue, std::chrono::system_clock::now() + pause, static_cast<Event*>(this));
    return absl::OkStatus();
  }

  const ShardHolders& HoldersFor(const Exchange& exchange) const {
    return latest_->shards[exchange.request.shard];
  }
  ShardMonitor::RemoteShard& ShardOf(const Exchange& exchange) const {
    return routing_.monitor.shard(exchange.request.shard);
  }

  Routing& routing_;
  const ModelName name_;
  const Caller& caller_;
  Responder& responder_;
  const std::function<PlannedOperation(const PlanContext&)> plan_;
  const Clock::time_point arrival_ = Clock::now();
  Clock::time_point deadline_;

  std::shared_ptr<const RoutedVersion> planned_;  // What `operation_` points into.
  std::shared_ptr<const RoutedVersion> latest_;   // The same, with its replicas as last known.
  std::unique_ptr<ShardedOperation> operation_;
  uint64_t revision_ = 0;
  bool has_written_ = false;      // Whether outputs were written. If so, `revision_` is fixed.
  bool must_start_over_ = false;  // Plan again, unless another replica answers.
  absl::flat_hash_map<uint64_t, uint64_t> deltas_hashes_;  // Of the replies so far, by revision.
  std::vector<Exchange> exchanges_;
  std::vector<std::optional<ShardReply>> replies_;  // For each shard.
  int64_t reserved_bytes_ = 0;

  std::atomic<int> pending_ = 0;
  int pauses_ = 0;
  std::optional<grpc::Alarm> alarm_;
  std::optional<absl::StatusOr<Answer>> outcome_;
};

}  // namespace

void Route(Routing& routing, const ModelName& name, const Caller& caller, Responder& responder,
           std::function<PlannedOperation(const PlanContext&)> plan) {
  RoutedCall::Start(
      std::make_unique<RoutedCall>(routing, name, caller, responder, std::move(plan)));
}

}  // namespace embag
