#pragma once

#include <filesystem>
#include <map>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "common/formats/file_header.h"

namespace embag {

inline constexpr std::string_view kCheckpointIndexName = "model.safetensors.index.json";

// Maps a tensor's name to its file: a normalised, relative path inside the index's folder.
using CheckpointIndex = std::map<std::string, std::string>;

// Reads the `weight_map` of a sharded checkpoint's index. The header limit in `limits` applies to
// the whole index. The result is not empty. Every error starts with `path`.
absl::StatusOr<CheckpointIndex> ReadCheckpointIndex(const std::filesystem::path& path,
                                                    const HeaderLimits& limits);

}  // namespace embag
