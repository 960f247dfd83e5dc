#pragma once

#include <memory>

#include "absl/status/status.h"
#include "embag/kernels/context.h"
#include "server/engine/query/plan/calls.h"
#include "server/engine/query/plan/limits.h"
#include "server/engine/storage/disk/row_fetch.h"
#include "server/engine/storage/snapshot.h"

namespace embag {

// What a step of a call needs, besides its request and its rows. It is valid during that step.
struct CallContext {
  const Limits& limits;
  const Caller& caller;
  const Context& kernels;  // Tells the kernels when the caller has given up.
  OutputAllocator& responder;
  Answer& answer;
  RowFetch& fetch;
  bool is_for_router = false;  // Then the answer lists the ids that are missing.
};

// One call, in two steps. Between them it may wait for the disk, and go to another thread. The
// request and the snapshot that it was made with must outlive it.
class CallRun {
 public:
  virtual ~CallRun() = default;

  // Checks the call, turns its ids into addresses, and adds those to `context.fetch`.
  virtual absl::Status FindRows(const CallContext& context) = 0;
  // Those rows are in memory now, unless `context.fetch.must_stream()`.
  virtual absl::Status Compute(const CallContext& context) = 0;
};

// `snapshot` is one of `model`.
std::unique_ptr<CallRun> NewRun(const LookupCall& call, const ModelSchema& model,
                                const Snapshot& snapshot);
std::unique_ptr<CallRun> NewRun(const ScoreCall& call, const ModelSchema& model,
                                const Snapshot& snapshot);

// These calls work on one table as a tensor.
std::unique_ptr<CallRun> NewRun(const GatherCall& call, const Table& table);
std::unique_ptr<CallRun> NewRun(const GatherNDCall& call, const Table& table);
std::unique_ptr<CallRun> NewRun(const SampleKeysCall& call, const Table& table);
std::unique_ptr<CallRun> NewRun(const ReduceRowsCall& call, const Table& table);

// Whether such a call reads the store as one block of memory, and so cannot see the table's
// overlay. If so, it may run only once Model::IsInPlace holds.
bool ReadsInPlace(const GatherCall& call, const Table& table);
bool ReadsInPlace(const ReduceRowsCall& call, const Table& table);
inline bool ReadsInPlace(const GatherNDCall& /*call*/, const Table& /*table*/) { return true; }
inline bool ReadsInPlace(const SampleKeysCall& /*call*/, const Table& /*table*/) { return false; }

}  // namespace embag
