#pragma once

#include <cstdint>
#include <optional>

#include "absl/functional/function_ref.h"
#include "embag/kernels/cpu/thread_pool.h"

namespace embag {

// Where an operation may run, and for how long. No result that is wanted depends on it.
struct Context {
  // Helps the calling thread with operations large enough to repay the hand-over.
  ThreadPool* threads = nullptr;
  // Asked after about every kBytesBetweenChecks, on any thread of the operation. Once it says yes
  // it must keep to that: the operation then returns early, and its output holds nothing of use.
  std::optional<absl::FunctionRef<bool()>> is_abandoned;

  static constexpr int64_t kBytesBetweenChecks = 16 << 20;  // A few milliseconds.

  bool Abandoned() const { return is_abandoned && (*is_abandoned)(); }
};

// As ForEachRange on `context.threads`, but leaves out what remains once the work is abandoned.
void ForEachRange(const Context& context, int64_t count, int64_t bytes,
                  absl::FunctionRef<void(int64_t begin, int64_t end)> body);

}  // namespace embag
