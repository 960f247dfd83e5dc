#include "embag/kernels/context.h"

#include <algorithm>

namespace embag {

void ForEachRange(const Context& context, int64_t count, int64_t bytes,
                  absl::FunctionRef<void(int64_t begin, int64_t end)> body) {
  const int64_t checks = bytes / Context::kBytesBetweenChecks;
  if (!context.is_abandoned || checks == 0) {
    return ForEachRange(context.threads, count, bytes, body);
  }
  const int64_t step = std::max<int64_t>(count / checks, 1);
  ForEachRange(context.threads, count, bytes, [&](int64_t begin, int64_t end) {
    while (begin < end && !context.Abandoned()) {
      const int64_t next = begin + std::min(step, end - begin);
      body(begin, next);
      begin = next;
    }
  });
}

}  // namespace embag
