#pragma once

#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"

namespace embag {

// The names in `folder`, in order. An error starts with its path.
absl::StatusOr<std::vector<std::string>> ListFolder(const std::filesystem::path& folder);

// Hidden names include macOS's `._` files, unfinished copies, and the folders behind the links in a
// Kubernetes volume.
inline bool IsHidden(std::string_view name) { return name.starts_with('.'); }

}  // namespace embag
