#include <system_error>
#include <utility>

#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "common/base/annotate.h"
#include "common/base/list_folder.h"
#include "common/base/quote.h"
#include "common/formats/json.h"
#include "embag/kernels/status_macros.h"
#include "server/engine/load/model_loader.h"

namespace embag {
namespace {

namespace fs = std::filesystem;

// Symbolic links are not resolved: `current -> v7` is the model "current".
std::string FolderName(const fs::path& path) {
  std::error_code error;
  const fs::path normal = fs::absolute(path, error).lexically_normal();
  return (normal.has_filename() ? normal : normal.parent_path()).filename();
}

absl::StatusOr<ModelSource> ParseModelSource(const std::string& argument) {
  std::error_code error;
  const size_t equals = argument.find('=');
  // A slash before the = makes the = part of a path, as in tables/date=2025-01-01.
  const bool named =
      equals < argument.find('/') && !fs::exists(fs::symlink_status(argument, error));
  ModelSource source{.path = named ? argument.substr(equals + 1) : argument};
  if (source.path.empty()) {
    return absl::InvalidArgumentError(absl::StrCat(Quote(argument), ": expected [NAME=]PATH"));
  }
  const bool is_folder = fs::is_directory(source.path, error);
  if (error) {
    return Annotate(Quote(source.path), absl::ErrnoToStatus(error.value(), "cannot open it"));
  }
  if (named) {
    source.name = argument.substr(0, equals);
  } else {
    source.name = is_folder ? FolderName(source.path) : source.path.stem().native();
  }
  if (source.name.empty() || !IsUtf8(source.name)) {
    return absl::InvalidArgumentError(
        absl::StrCat(Quote(argument), ": the model's name would be ", Quote(source.name),
                     ", but must be UTF-8 and not empty; give one as NAME=PATH"));
  }
  return source;
}

}  // namespace

absl::StatusOr<std::vector<ModelSource>> ParseModelSources(std::span<const std::string> arguments) {
  std::vector<ModelSource> sources;
  absl::flat_hash_map<std::string, size_t> positions;
  for (const std::string& argument : arguments) {
    EMBAG_ASSIGN_OR_RETURN(ModelSource source, ParseModelSource(argument));
    if (const auto [first, is_new] = positions.emplace(source.name, sources.size()); !is_new) {
      return absl::InvalidArgumentError(absl::StrCat(
          Quote(arguments[first->second]), " and ", Quote(argument), " would both be the model ",
          Quote(source.name), "; give one another name as NAME=PATH"));
    }
    sources.push_back(std::move(source));
  }
  return sources;
}

absl::StatusOr<std::map<std::string, std::vector<fs::path>>> ListRepository(
    const fs::path& folder) {
  EMBAG_ASSIGN_OR_RETURN(const std::vector<std::string> entries, ListFolder(folder));
  std::map<std::string, std::vector<fs::path>> models;
  for (const std::string& entry : entries) {
    // A volume has lost+found at its root, and erased/ belongs to the model files beside it.
    if (IsHidden(entry) || entry == "lost+found" || entry == "erased") continue;
    const fs::path path = folder / entry;
    std::error_code error;
    const std::string name = fs::is_directory(path, error) || !HasTensorFileExtension(path)
                                 ? entry
                                 : path.stem().native();
    models[IsUtf8(name) ? name : absl::CHexEscape(name)].push_back(path);
  }
  return models;
}

}  // namespace embag
