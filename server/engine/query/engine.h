#pragma once

#include <memory>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "server/engine/query/call_run.h"
#include "server/engine/query/plan/backend.h"
#include "server/engine/storage/model.h"

namespace embag {

// Answers calls from the rows that this server holds. On a shard, it answers only a router's calls,
// as shard_service.proto describes them.
class Engine final : public Backend {
 public:
  // `catalog` and the threads of `context` must outlive it.
  Engine(const Catalog& catalog, const Limits& limits, const Context& context)
      : Backend(limits), catalog_(catalog), context_(context) {}

  ModelList ListModels() const override { return catalog_.List(); }
  void NoteVersion(std::string_view model, uint64_t version, CallRecord& record) const override {
    record.NoteVersion(catalog_, model, version, catalog_.Find(model, version));
  }

  void Run(AnyCall call, const Caller& caller, Responder& responder) const override;

 private:
  // What a call reads, and keeps in memory meanwhile.
  struct Reading {
    std::shared_ptr<Model> model;
    std::shared_ptr<const Snapshot> snapshot;
    bool is_for_router = false;
  };

  absl::StatusOr<Reading> Read(const ModelName& name, CallRecord& record) const;
  // A call that has found its model.
  struct Running {
    Reading reading;
    const Caller& caller;
    Responder& responder;
    std::unique_ptr<CallRun> run;
    Answer answer;
    RowFetch fetch;
  };

  // Each of these finishes the call, now or later.
  void Start(Reading reading, std::unique_ptr<CallRun> run, const Caller& caller,
             Responder& responder) const;
  void WaitForDisk(const std::shared_ptr<Running>& call) const;
  void FinishAfterWait(Running& call, absl::Status status) const;
  static void Finish(Running& call, absl::Status status);

  static absl::Status Compute(Running& call, const CallContext& context);
  absl::Status RunStep(Running& call,
                       absl::FunctionRef<absl::Status(const CallContext&)> step) const;
  void RunOnTable(const auto& call, Reading reading, const Caller& caller,
                  Responder& responder) const;

  const Catalog& catalog_;
  const Context context_;
};

}  // namespace embag
