// Whether a table holds NaN, infinity or only zeros.
#pragma once

#include <cstddef>
#include <span>
#include <stop_token>

#include "absl/status/statusor.h"
#include "server/engine/load/table_plan.h"
#include "server/engine/model/schema.h"

namespace embag {

// Summarises some bytes of `source`: whole values, or whole rows under a row-wise encoding. It is
// fast enough to run on each chunk of a file while the chunk is in the CPU's cache.
ValueSummary Summarize(const TensorSource& source, Encoding encoding,
                       std::span<const std::byte> bytes);

// Summarises a table without loading it. Stops at the first NaN or infinity. If there is none, it
// also verifies the checksum.
absl::StatusOr<ValueSummary> ReadSummary(const TablePlan& plan, const std::stop_token& stop);

}  // namespace embag
