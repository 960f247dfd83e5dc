#pragma once

#include <filesystem>

#include "absl/status/status.h"
#include "server/engine/versions/keep_options.h"

namespace embag {

// Loads the version that a server would make current, applies its updates, and writes it to a new
// model file that records its origin. Erased rows are left out. Fails if a delta file cannot be
// applied, or if there are neither updates nor erasures. The file has no wider permissions than its
// sources.
absl::Status Fold(const ModelSource& source, KeepOptions options, const std::filesystem::path& out);

}  // namespace embag
