// Rows that are erased from every version of a model; docs/how-to/erase.md describes them.
#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <span>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "common/formats/tensor_file.h"
#include "server/engine/storage/overlay.h"

namespace embag {

inline constexpr const char* kErasedFolder = "erased";

// Maps a table's name to its erased ids or keys, in ascending order.
using Erasures = std::map<std::string, std::vector<int64_t>>;

// Adds the ids in `files` to `erasures`. If a file cannot be read or `check_file` refuses it, the
// other files are still read, and the first error is returned.
absl::Status ReadErasures(std::span<const std::filesystem::path> files, const HeaderLimits& limits,
                          absl::FunctionRef<absl::Status(const TensorFile&)> check_file,
                          Erasures& erasures);

// For Model::Erase. Tables and dense rows that `model` lacks are left out, since other versions
// may have them.
std::vector<TableChange> ChangesFor(const Erasures& erasures, const ModelSchema& model);

// Adds a file to the folder `erased`, which it creates if needed, and returns the file's path. The
// file gets the owner of the file `like` where that is allowed, and no wider permissions.
absl::StatusOr<std::filesystem::path> WriteErasure(const std::filesystem::path& erased,
                                                   const std::string& table,
                                                   std::span<const int64_t> ids,
                                                   const std::filesystem::path& like);

}  // namespace embag
