// The commands that read a model's files. They must check those files exactly as a server does, so
// they are run by the embag-server in the same folder as this program.
#pragma once

#include <span>

#include "absl/status/status.h"

namespace embag::cli {

struct FileCommand {
  const char* name;
  const char* summary;
};

inline constexpr FileCommand kFileCommands[] = {
    {"check", "Load a model as a server would, and report any error"},
    {"diff", "Compare two models or versions"},
    {"promote", "Check a version, and make it the current one"},
    {"erase", "Erase keys from every version of a model"}};

// If `arguments` name one of those commands, or ask for its help, replaces this process with
// embag-server, and returns only on an error. Otherwise returns OK.
absl::Status HandOverFileCommand(std::span<char* const> arguments);

}  // namespace embag::cli
