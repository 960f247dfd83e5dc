#include "embag/client/internal/lookup_merger.h"

#include <algorithm>
#include <condition_variable>
#include <stop_token>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "embag/client/internal/fork_guard.h"
#include "embag/client/internal/merged_lookup.h"
#include "embag/client/internal/methods.h"
#include "grpcpp/alarm.h"

namespace embag::client::internal {
namespace {

CallOptions Until(absl::Time deadline, CallOptions options) {
  options.timeout = deadline - absl::Now();
  return options;
}

}  // namespace

// The lookups of one merged call.
struct LookupMerger::Batch {
  Batch(std::string key, const LookupRequest& like, const CallOptions& given)
      : key(std::move(key)),
        options{
            .wait_for_ready = given.wait_for_ready, .token = given.token, .stop = stop.get_token()},
        lookups(like) {}

  // `merged` is absent if the call failed.
  void End(std::optional<LookupResult> merged) {
    std::vector<std::shared_ptr<grpc::Alarm>> to_fire;
    {
      const std::lock_guard lock(mutex);
      result = std::move(merged);
      ended = true;
      to_fire.swap(alarms);
    }
    changed.notify_all();
    for (const std::shared_ptr<grpc::Alarm>& alarm : to_fire) alarm->Cancel();
  }

  const std::string key;
  std::stop_source stop;
  const CallOptions options;
  MergedLookup lookups;

  std::mutex mutex;  // Guards the members below. `result` is constant once `ended` is set.
  std::condition_variable changed;
  absl::Time deadline = absl::InfinitePast();        // The latest of its callers'.
  int callers = 0;                                   // Those who still wait.
  std::vector<std::shared_ptr<grpc::Alarm>> alarms;  // Those of the asynchronous callers.
  bool ended = false;
  std::optional<LookupResult> result;
};

struct LookupMerger::Caller {
  absl::Time deadline;
  std::shared_ptr<Batch> batch;
  size_t index = 0;
  uint64_t awaited_call = 0;  // The call that its batch was queued behind.
  bool must_send = false;     // Whether to send the batch without waiting for that call.
};

struct LookupMerger::AsyncCaller : Caller {
  CallOptions options;
  Done done;
  // Fires at the deadline, on the loop where the callback must run. Cancelling it fires it early.
  std::shared_ptr<grpc::Alarm> alarm = std::make_shared<grpc::Alarm>();
  StopCallback on_stop;
};

std::optional<std::string> LookupMerger::KeyOf(const LookupRequest& request,
                                               const CallOptions& options) const {
  // Headers, such as a trace id, belong to one call. A lookup in a CallGroup could not be sent
  // again in time if the group is waited on late.
  if (!ForkStatus().ok() || !options.metadata.empty() || options.group != nullptr ||
      options.stop.stop_requested() || !transport_.status().ok() ||
      options.timeout.value_or(transport_.timeout()) <= absl::ZeroDuration()) {
    return std::nullopt;
  }
  std::optional<std::string> key = MergeKey(request);
  if (!key) return key;
  key->push_back(options.wait_for_ready ? 'w' : '-');
  if (options.token) absl::StrAppend(&*key, "=", *options.token);
  return key;
}

absl::StatusOr<LookupResult> LookupMerger::Run(const std::string& key, const LookupRequest& request,
                                               const CallOptions& options) {
  Caller caller{.deadline = transport_.Deadline(options.timeout)};
  {
    const std::lock_guard lock(mutex_);
    const auto [queue, is_idle] = queues_.try_emplace(key);
    if (is_idle) {
      caller.awaited_call = queue->second.awaited_call = ++calls_;
    } else {
      Join(queue->second, key, request, options, caller);
    }
  }
  if (!caller.batch) {  // Nothing is in flight, so call on this thread.
    absl::StatusOr<LookupResult> result = kLookup.Run(&transport_, request, options);
    Advance(key, caller.awaited_call);
    return result;
  }
  if (caller.must_send) Send(caller.batch, caller.awaited_call);

  Batch& batch = *caller.batch;
  {
    const std::stop_callback on_stop(options.stop, [&batch] {
      const std::lock_guard lock(batch.mutex);
      batch.changed.notify_all();
    });
    std::unique_lock lock(batch.mutex);
    batch.changed.wait_until(lock, absl::ToChronoTime(caller.deadline),
                             [&] { return batch.ended || options.stop.stop_requested(); });
  }
  if (auto result = Leave(caller, options)) return *std::move(result);
  return kLookup.Run(&transport_, request, Until(caller.deadline, options));
}

void LookupMerger::Start(const std::string& key, const LookupRequest& request, Done done,
                         const CallOptions& options) {
  const auto caller = std::make_shared<AsyncCaller>();
  caller->deadline = transport_.Deadline(options.timeout);
  caller->options = options;
  caller->done = std::move(done);
  {
    const std::lock_guard lock(mutex_);
    Join(queues_[key], key, request, options, *caller);
  }
  // Before the alarm is set, since the callback may be the last that the client waits for.
  if (caller->must_send) Send(caller->batch, caller->awaited_call);

  CompletionLoop& loop = transport_.LoopFor(options);
  caller->alarm->Set(loop.queue(), absl::ToChronoTime(caller->deadline),
                     loop.Expect([this, caller] {
                       Done callback = std::move(caller->done);
                       if (auto result = Leave(*caller, caller->options))
                         return callback(*std::move(result));
                       kLookup.Start(&transport_, caller->batch->lookups.RequestOf(caller->index),
                                     std::move(callback), Until(caller->deadline, caller->options));
                     }));
  caller->on_stop.emplace(options.stop, [&alarm = *caller->alarm] { alarm.Cancel(); });
  const std::lock_guard lock(caller->batch->mutex);
  if (caller->batch->ended) return caller->alarm->Cancel();
  caller->batch->alarms.push_back(caller->alarm);
}

void LookupMerger::Join(Queue& queue, const std::string& key, const LookupRequest& request,
                        const CallOptions& options, Caller& caller) {
  if (!queue.batch) queue.batch = std::make_shared<Batch>(key, request, options);
  caller.batch = queue.batch;
  Batch& batch = *caller.batch;
  caller.index = batch.lookups.Add(request);
  caller.must_send = queue.awaited_call == 0 || batch.lookups.is_full();
  if (caller.must_send) queue = {.awaited_call = ++calls_};
  caller.awaited_call = queue.awaited_call;
  const std::lock_guard lock(batch.mutex);
  batch.deadline = std::max(batch.deadline, caller.deadline);
  ++batch.callers;
}

void LookupMerger::Advance(const std::string& key, uint64_t call) {
  std::shared_ptr<Batch> batch;
  {
    const std::lock_guard lock(mutex_);
    const auto found = queues_.find(key);
    if (found == queues_.end() || found->second.awaited_call != call) return;
    batch = std::move(found->second.batch);
    if (!batch) return static_cast<void>(queues_.erase(found));
    call = found->second.awaited_call = ++calls_;
  }
  Send(batch, call);
}

void LookupMerger::Send(const std::shared_ptr<Batch>& batch, uint64_t call) {
  const LookupRequest request = batch->lookups.Seal();
  Transport::Done done = [this, batch, call, read = ReaderFor(request)](const absl::Status& status,
                                                                        grpc::ByteBuffer& reply) {
    Advance(batch->key, call);  // First, so that the server works while this reply is read.
    absl::StatusOr<LookupResult> merged = status.ok() ? read(reply) : status;
    const bool fits = merged.ok() && batch->lookups.Fits(*merged);
    batch->End(fits ? std::optional(*std::move(merged)) : std::nullopt);
  };
  std::unique_lock lock(batch->mutex);
  const CallOptions options = Until(batch->deadline, batch->options);
  const bool is_wanted = batch->callers > 0;
  lock.unlock();
  transport_.Start(loop_, kLookup.name, is_wanted ? api::Encode(request) : absl::CancelledError(),
                   std::move(done), options);
}

std::optional<absl::StatusOr<LookupResult>> LookupMerger::Leave(const Caller& caller,
                                                                const CallOptions& options) {
  Batch& batch = *caller.batch;
  std::unique_lock lock(batch.mutex);
  const bool ended = batch.ended;
  const bool is_last = --batch.callers == 0;
  const absl::Time last_deadline = batch.deadline;
  lock.unlock();
  if (ended && batch.result) return batch.lookups.ResultOf(caller.index, *batch.result);

  const bool stopped = options.stop.stop_requested();
  const absl::Time now = absl::Now();
  if (ended && !stopped && now < caller.deadline) return std::nullopt;
  if (!ended) {
    // The call ahead may hang on one of several servers, so send this batch now. That also closes
    // the batch to new lookups, which matters because it is stopped below if all its callers have
    // left.
    Advance(batch.key, caller.awaited_call);
    lock.lock();
    const bool is_unwanted = batch.callers == 0;
    lock.unlock();
    // At its deadline the call ends by itself, and then also replaces a connection that is stuck.
    if (is_last && is_unwanted && now < last_deadline) batch.stop.request_stop();
  }
  return stopped ? absl::CancelledError("CANCELLED")
                 : absl::DeadlineExceededError("Deadline Exceeded");
}

}  // namespace embag::client::internal
