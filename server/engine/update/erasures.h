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

// By a table's name, its ids or keys in rising order.
using Erasures = std::map<std::string, std::vector<int64_t>>;

// Adds to `erasures` what each of `files` lists. A file that cannot be read, or that `check_file`
// refuses, does not keep out the others, and the first such error is returned.
absl::Status ReadErasures(std::span<const std::filesystem::path> files, const HeaderLimits& limits,
                          absl::FunctionRef<absl::Status(const TensorFile&)> check_file,
                          Erasures& erasures);

// For Model::Erase. Tables and dense rows that `model` lacks are left out, since other versions
// may have them.
std::vector<TableChange> ChangesFor(const Erasures& erasures, const ModelSchema& model);

// Adds a file to the folder `erased`, which it creates if need be, and returns its path. The file
// has the owner of the file `like` where that is allowed, and is no more readable.
absl::StatusOr<std::filesystem::path> WriteErasure(const std::filesystem::path& erased,
                                                   const std::string& table,
                                                   std::span<const int64_t> ids,
                                                   const std::filesystem::path& like);

}  // namespace embag
