#pragma once

#include <string>

#include "absl/status/statusor.h"

namespace embag {

// Reads all of a file or a pipe of up to 1 MiB. The caller adds its name to an error.
absl::StatusOr<std::string> ReadSmallFile(const std::string& path);

}  // namespace embag
