// The JSON file that describes each feature of a benchmark's calls. docs/reference/cli.md has its
// format.
#pragma once

#include <string_view>

#include "absl/status/status.h"
#include "client/cli/traffic.h"

namespace embag::cli {

// Sets `features` and `concat`. Anything unknown, repeated or out of range is INVALID_ARGUMENT.
absl::Status ParseTrafficFile(std::string_view text, TrafficOptions& traffic);

}  // namespace embag::cli
