#pragma once

#include <cstdint>
#include <optional>

#include "absl/functional/function_ref.h"
#include "embag/kernels/cpu/thread_pool.h"

namespace embag {

// Which threads an operation may use, and when it should give up. Neither changes the result of an
// operation that runs to its end.
struct Context {
  // Optional. These threads help the calling thread, but only if the operation is large enough to
  // be worth waking them.
  ThreadPool* threads = nullptr;
  // Optional. The operation calls this after about every kBytesBetweenChecks of work, on any of its
  // threads. If it returns true, the operation returns early and its output is unspecified. Once it
  // has returned true, it must keep returning true.
  std::optional<absl::FunctionRef<bool()>> is_abandoned;

  static constexpr int64_t kBytesBetweenChecks = 16 << 20;  // A few milliseconds.

  bool Abandoned() const { return is_abandoned && (*is_abandoned)(); }
};

// Like ForEachRange on `context.threads`, but skips the remaining ranges once the work is
// abandoned.
void ForEachRange(const Context& context, int64_t count, int64_t bytes,
                  absl::FunctionRef<void(int64_t begin, int64_t end)> body);

}  // namespace embag
