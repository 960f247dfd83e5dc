// A file that almost follows a convention would load, and then give wrong answers: its table would
// be summed, or read by row number, or served as raw codes.
#pragma once

#include <span>

#include "absl/status/status.h"
#include "server/engine/load/model_files.h"
#include "server/engine/load/table_plan.h"

namespace embag {

// INVALID_ARGUMENT for metadata or a tensor whose name is close to that of a part which one of
// `plans` lacks. The message gives the right spelling. Names that resemble no such part are
// ignored.
absl::Status RefuseNearMisses(const ModelFiles& model, std::span<const TablePlan> plans);

}  // namespace embag
