// The counters that calls update. A model owns them, so its metrics vanish with it.
#pragma once

#include <array>

#include "common/base/counter.h"
#include "common/base/histogram.h"

namespace embag {

// Totals over the calls that a table has answered, in all its versions.
struct TableUsage {
  Counter ids;
  Counter bags;
  Counter missing_ids;
  Counter updated_rows;
  Counter scores;
  Counter cache_hits;
  Counter cache_misses;
};

using CallsByStatus = std::array<Counter, 17>;  // One for each absl::StatusCode.

// Totals over the calls of one version.
struct VersionUsage {
  CallsByStatus calls;
  DurationHistogram lookup_times;
  DurationHistogram other_times;
};

}  // namespace embag
