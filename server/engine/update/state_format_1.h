#pragma once

#include <filesystem>

#include "absl/status/status.h"

namespace embag {

// Converts a state folder of format 1: writes an update log for each version in its RocksDB
// database, and removes the logs of any earlier attempt. Leaves the database as it is. Fails while
// a server has the database open.
absl::Status ConvertFormat1(const std::filesystem::path& state_folder);

}  // namespace embag
