#include "server/engine/query/engine.h"

#include <functional>
#include <new>
#include <type_traits>
#include <utility>
#include <variant>

#include "common/base/quote.h"
#include "embag/kernels/status_macros.h"
#include "fmt/format.h"

namespace embag {
namespace {

absl::Status CheckShare(const Model& model, const ExpectedShare& expected) {
  const Shard shard{static_cast<int>(expected.shard.index), static_cast<int>(expected.shard.count)};
  EMBAG_RETURN_IF_ERROR(model.origin().shard.value_or(Shard{}).CheckIs(shard));
  if (model.fingerprint() == expected.fingerprint) return absl::OkStatus();
  return absl::FailedPreconditionError(fmt::format(
      "it holds different contents as version {} of model {}, with the fingerprint {}, not {}",
      model.version(), Quote(model.name()), Quote(model.fingerprint()),
      Quote(expected.fingerprint)));
}

}  // namespace

absl::StatusOr<Engine::Reading> Engine::Read(const ModelName& name, CallRecord& record) const {
  absl::StatusOr<std::shared_ptr<Model>> model = catalog_.Find(name.name, name.version);
  record.NoteVersion(catalog_, name.name, name.version, model);
  if (name.share) {
    const absl::Status status = model.ok() ? CheckShare(**model, *name.share) : model.status();
    if (!status.ok()) return absl::AbortedError(status.message());
  }
  EMBAG_RETURN_IF_ERROR(model.status());
  if (const std::optional<Shard>& shard = (*model)->origin().shard; shard && !name.share) {
    return absl::FailedPreconditionError(
        fmt::format("this server is shard {}/{}, so its answer would be partial; call a router "
                    "that was started with --route",
                    shard->index, shard->count));
  }
  auto snapshot = name.share ? (*model)->ReadAt(name.share->revision) : nullptr;
  if (snapshot == nullptr) snapshot = (*model)->Read();
  if (name.min_revision != 0) {
    EMBAG_RETURN_IF_ERROR(CheckName(name));
    const uint64_t revision = snapshot->revision.number;
    if (revision < name.min_revision) return BehindError(**model, revision, name.min_revision);
  }
  return Reading{*std::move(model), std::move(snapshot), name.share.has_value()};
}

absl::Status Engine::RunStep(Running& call,
                             absl::FunctionRef<absl::Status(const CallContext&)> step) const {
  call.caller.record.Begin(CallRecord::kCompute);
  const auto is_abandoned = [&] { return !call.caller.Check().ok(); };
  const Context kernels{context_.threads, is_abandoned};
  EMBAG_RETURN_IF_ERROR(step({limits(), call.caller, kernels, call.responder, call.answer,
                              call.fetch, call.reading.is_for_router}));
  return call.caller.Check();
}

absl::Status Engine::Compute(Running& call, const CallContext& context) {
  absl::Status status = call.run->Compute(context);
  call.fetch.Finish();
  return status;
}

// The rows are let go before the reply is sent.
void Engine::Finish(Running& call, absl::Status status) {
  call.fetch = RowFetch();
  call.run.reset();
  call.reading.snapshot.reset();
  call.reading.model.reset();
  if (!status.ok()) return call.responder.Finish(std::move(status));
  call.responder.Finish(std::move(call.answer));
}

void Engine::Start(Reading reading, std::unique_ptr<CallRun> run, const Caller& caller,
                   Responder& responder) const {
  Running call{std::move(reading), caller, responder, std::move(run)};
  const auto& [model, snapshot, is_for_router] = call.reading;
  call.answer.version = model->version();
  call.answer.revision = snapshot->revision.number;
  if (is_for_router) {
    call.answer.newest_revision = model->revision().number;
    call.answer.deltas_hash = snapshot->revision.deltas_hash;
  }
  absl::Status status = RunStep(call, [&](const CallContext& context) {
    EMBAG_RETURN_IF_ERROR(call.run->FindRows(context));
    if (!call.fetch.is_complete()) return caller.reserve_bytes(call.fetch.bytes());
    return Compute(call, context);
  });
  if (!status.ok() || call.fetch.is_complete()) return Finish(call, std::move(status));
  WaitForDisk(std::make_shared<Running>(std::move(call)));
}

void Engine::WaitForDisk(const std::shared_ptr<Running>& call) const {
  const Caller& caller = call->caller;
  Disk& disk = call->fetch.disk();
  caller.record.Begin(CallRecord::kWait);
  // The request, an address for each of its ids, and the rows.
  Waiter waiter{.keep_waiting = [&caller] { return caller.Check(); },
                .bytes = 1 + 2 * caller.record.request_bytes + call->fetch.bytes()};
  const bool streams = call->fetch.must_stream();
  waiter.then = [this, call, streams](absl::Status status) {
    auto finish = [this, call, status = std::move(status)]() mutable {
      FinishAfterWait(*call, std::move(status));
    };
    streams ? finish() : call->responder.Resume(std::move(finish));  // A stream has its own thread.
  };
  absl::Status waits = streams ? disk.streaming.Run(std::move(waiter))
                               : call->fetch.Start(std::move(waiter), caller.deadline);
  if (waits.ok()) return;
  disk.shed_calls.Add(1);
  Finish(*call, std::move(waits));
}

void Engine::FinishAfterWait(Running& call, absl::Status status) const {
  if (!status.ok()) return Finish(call, std::move(status));
  try {
    status = RunStep(call, [&](const CallContext& context) { return Compute(call, context); });
  } catch (const std::bad_alloc&) {
    status = OutOfMemoryError();
  }
  Finish(call, std::move(status));
}

void Engine::RunOnTable(const auto& call, Reading reading, const Caller& caller,
                        Responder& responder) const {
  Model& model = *reading.model;
  const auto schema = model.FindTable(call.table);
  if (!schema.ok()) return responder.Finish(schema.status());
  const Table& table = reading.snapshot->table(**schema);

  auto finish = [&, reading = std::move(reading)]() mutable {
    const absl::Status wanted = caller.Check();  // The wait also ends when the caller gives up.
    if (!wanted.ok()) return responder.Finish(wanted);
    Start(std::move(reading), NewRun(call, table), caller, responder);
  };
  if (!ReadsInPlace(call, table) || model.IsInPlace(table)) return finish();
  caller.record.Begin(CallRecord::kWait);
  const absl::Status waits = model.WhenInPlace(
      table.overlay.step(), [&caller] { return !caller.Check().ok(); },
      [&responder, finish = std::move(finish)]() mutable { responder.Resume(std::move(finish)); });
  if (!waits.ok()) responder.Finish(waits);
}

void Engine::Run(AnyCall call, const Caller& caller, Responder& responder) const {
  const auto run = [&]<class Call>(std::reference_wrapper<const Call> request) {
    absl::StatusOr<Reading> reading = Read(ModelOf(request.get(), caller), caller.record);
    if (!reading.ok()) return responder.Finish(reading.status());
    if constexpr (std::is_same_v<Call, LookupCall> || std::is_same_v<Call, ScoreCall>) {
      std::unique_ptr<CallRun> steps = NewRun(request.get(), *reading->model, *reading->snapshot);
      Start(*std::move(reading), std::move(steps), caller, responder);
    } else {
      RunOnTable(request.get(), *std::move(reading), caller, responder);
    }
  };
  std::visit(run, call);
}

}  // namespace embag
