#pragma once

#include <cstdint>
#include <functional>
#include <string_view>
#include <variant>

#include "absl/status/statusor.h"
#include "server/engine/model/model_status.h"
#include "server/engine/query/plan/calls.h"
#include "server/engine/query/plan/limits.h"

namespace embag {

// The request of any call that reads a model.
using AnyCall = std::variant<
    std::reference_wrapper<const LookupCall>, std::reference_wrapper<const ScoreCall>,
    std::reference_wrapper<const GatherCall>, std::reference_wrapper<const GatherNDCall>,
    std::reference_wrapper<const SampleKeysCall>, std::reference_wrapper<const ReduceRowsCall>>;

// Checks calls and answers them. Thread-safe. A call reads one version of one model from start to
// end. After an error the outputs, if allocated, hold nothing of use. Once `caller` no longer wants
// the answer, a call stops within milliseconds and says why.
//
// Run usually finishes the call before it returns. A call that must wait is finished later, and
// holds no thread meanwhile. If Run throws std::bad_alloc, its caller finishes the call. So Run
// must not throw once it has finished the call or handed `responder` on.
class Backend {
 public:
  explicit Backend(const Limits& limits) : limits_(limits) {}
  virtual ~Backend() = default;

  virtual ModelList ListModels() const = 0;
  // For a call that is refused before Run: notes the version that it was for.
  virtual void NoteVersion(std::string_view model, uint64_t version, CallRecord& record) const = 0;
  const Limits& limits() const { return limits_; }

  // A Lookup has one output for each feature, or one in all under `concat`. A ReduceRows has one
  // for each reduction. A Score has none, since the Answer holds its scores. The other calls have
  // one.
  virtual void Run(AnyCall call, const Caller& caller, Responder& responder) const = 0;

 private:
  const Limits limits_;
};

}  // namespace embag
