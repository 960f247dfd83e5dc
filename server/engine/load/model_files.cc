#include "server/engine/load/model_files.h"

#include <algorithm>
#include <functional>
#include <set>
#include <system_error>
#include <utility>

#include "absl/strings/str_cat.h"
#include "common/base/list_folder.h"
#include "common/base/quote.h"
#include "common/formats/checkpoint_index.h"
#include "embag/kernels/status_macros.h"

namespace embag {
namespace {

namespace fs = std::filesystem;

// Where a model's tensors are to be looked for.
struct Layout {
  std::set<std::string> paths;
  CheckpointIndex index;  // Empty if there is no index. Its files are spelled as in `paths`.
};

absl::StatusOr<Layout> FindLayout(const fs::path& path, const HeaderLimits& limits) {
  if (std::error_code error; !fs::is_directory(path, error)) return Layout{.paths = {path}};
  EMBAG_ASSIGN_OR_RETURN(std::vector<std::string> names, ListFolder(path));
  std::erase_if(names, IsHidden);

  Layout layout;
  if (std::ranges::find(names, kCheckpointIndexName) != names.end()) {
    EMBAG_ASSIGN_OR_RETURN(layout.index, ReadCheckpointIndex(path / kCheckpointIndexName, limits));
    for (auto& [tensor, file] : layout.index) {
      file = path / file;
      layout.paths.insert(file);
    }
    return layout;
  }
  for (const std::string& name : names) {
    if (HasTensorFileExtension(name)) layout.paths.insert(path / name);
  }
  if (layout.paths.empty()) {
    return absl::NotFoundError(absl::StrCat(
        Quote(path), ": the folder has no .safetensors or .npy file; ",
        names.empty() ? "it is empty" : "it holds " + QuoteNames(names, std::identity())));
  }
  return layout;
}

// The index decides which copy of a tensor counts. A tensor that the index omits is still kept,
// because dropping a default row or keys would silently change answers.
absl::Status AddTensors(const TensorFile& file, const CheckpointIndex& index,
                        const LoadOptions& options, ModelFiles& model) {
  const std::string& path = file.path().native();
  const auto add = [&](const std::string& name, const StoredTensor* stored) {
    const auto listed = index.find(name);
    if (listed != index.end() && listed->second != path) return absl::OkStatus();
    const auto [first, is_new] = model.tensors.emplace(name, TensorLocation{&file, stored});
    if (is_new) return absl::OkStatus();
    return absl::InvalidArgumentError(absl::StrCat(
        Quote(path), ": tensor ", Quote(name), " is also in ", Quote(first->second.file->path()),
        "; give one of the files, or add an index"));
  };
  for (const StoredTensor& tensor : file.header().tensors) {
    EMBAG_RETURN_IF_ERROR(add(tensor.name, &tensor));
  }
  for (const SkippedTensor& tensor : file.header().skipped) {
    EMBAG_RETURN_IF_ERROR(add(tensor.name, nullptr));
    options.warn(absl::StrCat(Quote(path), ": skipping tensor ", Quote(tensor.name),
                              ", since embag lacks its type ", Quote(tensor.dtype)));
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<ModelFiles> OpenModelFiles(const fs::path& path, const LoadOptions& options) {
  EMBAG_ASSIGN_OR_RETURN(const Layout layout, FindLayout(path, options.header));
  ModelFiles model;
  for (const std::string& file_path : layout.paths) {
    if (options.stop.stop_requested()) {
      return absl::CancelledError(absl::StrCat(Quote(file_path), ": reading was stopped"));
    }
    EMBAG_ASSIGN_OR_RETURN(TensorFile file, TensorFile::Open(file_path, options.header));
    EMBAG_RETURN_IF_ERROR(options.check_file(file));
    model.files.push_back(std::move(file));
  }
  for (const TensorFile& file : model.files) {
    EMBAG_RETURN_IF_ERROR(AddTensors(file, layout.index, options, model));
  }
  for (const auto& [tensor, file] : layout.index) {
    if (!model.tensors.contains(tensor)) {
      return absl::NotFoundError(absl::StrCat(Quote(file), ": it lacks tensor ", Quote(tensor),
                                              ", which the index says that it holds"));
    }
  }
  return model;
}

}  // namespace embag
