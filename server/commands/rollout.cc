#include "server/commands/rollout.h"

#include <string>
#include <system_error>

#include "absl/strings/str_cat.h"
#include "common/base/list_folder.h"
#include "common/base/quote.h"
#include "common/base/staged_file.h"
#include "embag/kernels/status_macros.h"
#include "fmt/format.h"
#include "server/commands/load_path.h"

namespace embag {
namespace {

namespace fs = std::filesystem;

absl::Status CheckVersion(const fs::path& folder, uint64_t number, const fs::path& path,
                          const KeepOptions& options) {
  LoadedPath loaded(folder, options);
  EMBAG_RETURN_IF_ERROR(loaded.Load(number, path));
  const std::vector<LoadFailure> failures = loaded.version().failures();
  if (!failures.empty()) return absl::FailedPreconditionError(failures.front().message);
  const Model& model = loaded.model();
  for (const TableSchema& table : model.tables()) {
    if (table.values.value_or(ValueSummary{}).has_non_finite) {
      options.load.warn(absl::StrCat("table ", Quote(table.name), " holds NaN or infinity"));
    }
  }
  fmt::print("{} passes as version {}: {} tables, revision {}, fingerprint {}\n", Quote(path),
             number, model.tables().size(), model.revision().number, model.fingerprint());
  return absl::OkStatus();
}

absl::StatusOr<fs::path> FolderOf(const VersionList& list, const fs::path& model, uint64_t number) {
  const auto found = list.versions().find(number);
  if (list.is_numbered() && found != list.versions().end()) return found->second;
  return absl::NotFoundError(absl::StrCat(
      Quote(model), " has no folder for version ", number,
      list.is_numbered() ? absl::StrCat("; the highest is ", list.versions().rbegin()->first)
                         : "; give the folder that holds the numbered folders"));
}

absl::Status CheckModel(const VersionList& list, const fs::path& path, const KeepOptions& options) {
  if (!list.passed_over().empty()) return absl::InvalidArgumentError(list.passed_over().front());
  EMBAG_ASSIGN_OR_RETURN(const uint64_t current, list.ReadCurrent());
  const auto& [highest, folder] = *list.versions().rbegin();
  if (current != 0 && current != highest) {
    EMBAG_ASSIGN_OR_RETURN(const fs::path its, FolderOf(list, path, current));
    EMBAG_RETURN_IF_ERROR(CheckVersion(path, current, its, options));
  }
  return CheckVersion(path, highest, folder, options);
}

}  // namespace

absl::Status RunCheck(const fs::path& path, const fs::path& against, const KeepOptions& options) {
  VersionList own(path);
  EMBAG_RETURN_IF_ERROR(own.Scan());
  if (own.is_numbered() && against.empty()) return CheckModel(own, path, options);
  if (const auto numbered = AsNumberedFolder(path); numbered && against.empty()) {
    const uint64_t number = NumberOf(numbered->filename().native()).value_or(0);
    return CheckVersion(numbered->parent_path(), number, path, options);
  }
  std::error_code error;
  const fs::path whole = fs::absolute(path / ".", error).lexically_normal().parent_path();
  const fs::path model = against.empty() ? whole.parent_path() : against;
  if (!against.empty() || IsHidden(whole.filename().native())) {
    VersionList list(model);
    EMBAG_RETURN_IF_ERROR(list.Scan());
    if (list.is_numbered()) {
      return CheckVersion(model, list.versions().rbegin()->first + 1, path, options);
    }
    if (!against.empty()) {
      return absl::NotFoundError("--against " + Quote(model) + " has no numbered folders");
    }
  }
  return CheckModel(own, path, options);
}

absl::Status RunPromote(const fs::path& folder, uint64_t number, bool accept_changes,
                        const KeepOptions& options) {
  VersionList list(folder);
  EMBAG_RETURN_IF_ERROR(list.Scan());
  EMBAG_ASSIGN_OR_RETURN(const fs::path path, FolderOf(list, folder, number));
  LoadedPath loaded(folder, options);
  EMBAG_RETURN_IF_ERROR(loaded.Load(number, path, accept_changes));
  // Only warn: a server would load it too, and a rollback must not wait for a delta file to be
  // fixed.
  for (const LoadFailure& failure : loaded.version().failures()) options.load.warn(failure.message);
  if (accept_changes) EMBAG_RETURN_IF_ERROR(WriteFile(path / kAcceptedFile, ""));
  EMBAG_RETURN_IF_ERROR(WriteFile(folder / kCurrentFile, absl::StrCat(number, "\n")));
  fmt::print("version {} is current, with the fingerprint {}\n", number,
             loaded.model().fingerprint());
  return absl::OkStatus();
}

}  // namespace embag
