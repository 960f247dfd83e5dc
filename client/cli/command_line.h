// Handles the cases that CLI11 would misread, or report with an unclear message.
#pragma once

#include <string>
#include <vector>

#include "CLI/App.hpp"

namespace embag::cli {

// Returns `given` in the form that `app.parse` takes. Throws CLI::ValidationError for an unknown
// command or option, and names the one that was probably meant.
std::vector<std::string> PrepareArguments(const CLI::App& app, std::vector<std::string> given);

// Call this after parsing. Throws CLI::ValidationError if an option's environment variable is set
// but empty, and the option was not given. CLI11 would silently use the default, which means
// another server, no token or no TLS.
void RefuseEmptyVariables(const CLI::App& app);

}  // namespace embag::cli
