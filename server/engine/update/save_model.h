#pragma once

#include <filesystem>
#include <span>
#include <stop_token>

#include "absl/status/status.h"
#include "server/engine/storage/model.h"
#include "server/engine/update/continuation.h"

namespace embag {

// Writes the current rows of an unsharded model that is not on a GPU to a new safetensors file with
// checksums. The file appears only when it is complete and on disk, and has no wider permissions
// than `sources`. No other thread may use `model`, so that all of its rows are in place.
absl::Status SaveModel(const Model& model, Continuation continues,
                       std::span<const std::filesystem::path> sources,
                       const std::filesystem::path& path, const std::stop_token& stop);

}  // namespace embag
