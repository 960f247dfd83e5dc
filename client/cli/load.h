// Makes calls, on a schedule or back to back, and times them.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <optional>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "client/cli/latency_histogram.h"

namespace embag::cli {

struct LoadOptions {
  absl::Duration warm_up = absl::Seconds(1);  // Calls that are due in it are made, but not counted.
  absl::Duration duration = absl::Seconds(10);
  // Calls per second, due at even intervals. Absent: each is due when the one before it has ended.
  std::optional<double> rate;
  int threads = 1;        // How many threads start calls.
  int max_in_flight = 1;  // At least `threads`.
};

struct LoadReport {
  // Of the calls that succeeded. Each counts from when it was due, not from when it was sent, so
  // a stall shows in every call that it held back.
  LatencyHistogram latencies;
  std::map<uint64_t, int64_t> versions;  // How many of them read each version.
  std::map<absl::StatusCode, int64_t> failures;
  absl::Status first_failure;
  int64_t unsent = 0;      // Those of the failures that were held back past their timeout.
  absl::Duration elapsed;  // The duration, or longer if the last counted call ended after it.
  absl::Duration cpu;      // Of this whole process, from the first counted call to the last.
};

struct DueCall {
  int thread = 0;  // From 0.
  int64_t index = 0;
  absl::Duration timeout;
  // Call this once, now or later and on any thread, with the version that the call read.
  std::function<void(const absl::StatusOr<uint64_t>&)> done;
};

// `timeout` counts from when a call is due. A call that is held back that long fails without being
// sent. So a run ends within `timeout` of its duration, however far the server falls behind. Each
// thread calls `finish` with its number once it has started its last call.
LoadReport RunLoad(
    const LoadOptions& options, absl::Duration timeout, absl::FunctionRef<void(DueCall)> start,
    absl::FunctionRef<void(int)> finish = [](int) {});

}  // namespace embag::cli
