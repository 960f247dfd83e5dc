// embag check and embag promote.
#pragma once

#include <cstdint>
#include <filesystem>

#include "absl/status/status.h"
#include "server/engine/versions/keep_options.h"

namespace embag {

// Fails if a server would show any failure for `path`, and else prints what it holds.
//
// Given a folder of versions, it loads the highest and the current one. Given one version's folder,
// it checks that against the versions beside it. A hidden folder counts as the next version. If
// `against` is given, `path` is checked as the next version of that model.
absl::Status RunCheck(const std::filesystem::path& path, const std::filesystem::path& against,
                      const KeepOptions& options);

// Loads and checks version `number`, and then has the file `current` name it.
absl::Status RunPromote(const std::filesystem::path& folder, uint64_t number, bool accept_changes,
                        const KeepOptions& options);

}  // namespace embag
