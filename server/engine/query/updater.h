#pragma once

#include "absl/status/statusor.h"
#include "server/engine/query/plan/calls.h"
#include "server/engine/query/plan/limits.h"
#include "server/engine/storage/model.h"

namespace embag {

class StateFolder;

// Answers UpdateRows, as admin_service.proto describes it. Thread-safe. Updates to one version run
// one at a time.
class Updater {
 public:
  // `catalog` and `state` must outlive it. Without `state`, and on a shard or a router, every call
  // is refused.
  Updater(const Catalog& catalog, StateFolder* state, const Limits& limits, bool is_sharded)
      : catalog_(catalog), state_(state), limits_(limits), is_sharded_(is_sharded) {}

  const Limits& limits() const { return limits_; }

  // As Backend::Run. The answer has the new revision, and no outputs.
  void Run(const UpdateCall& call, const Caller& caller, Responder& responder) const;

 private:
  struct Checked;

  absl::StatusOr<Checked> Check(const UpdateCall& call, CallRecord& record) const;
  absl::StatusOr<Answer> Apply(Checked checked, const Caller& caller) const;

  const Catalog& catalog_;
  StateFolder* const state_;
  const Limits limits_;
  const bool is_sharded_;
};

}  // namespace embag
