#include <algorithm>
#include <set>
#include <system_error>

#include "absl/strings/str_cat.h"
#include "common/base/list_folder.h"
#include "common/base/quote.h"
#include "embag/kernels/status_macros.h"
#include "fmt/format.h"
#include "server/commands/erase.h"
#include "server/engine/load/table_plan.h"
#include "server/engine/update/erasures.h"
#include "server/engine/update/update_log.h"
#include "server/engine/versions/erased_folders.h"

namespace embag {
namespace {

// Searches by tensors' names without loading the model, since the rows of a broken version count
// too.
class ErasedRowSearch {
 public:
  ErasedRowSearch(const Erasures& erasures, const HeaderLimits& limits)
      : erasures_(erasures), limits_(limits) {}

  int64_t findings() const { return findings_; }

  // Hidden folders count too: they are what a cut-off export or fold leaves.
  void SearchFolder(const std::filesystem::path& folder) {  // NOLINT(misc-no-recursion)
    std::error_code error;
    if (!seen_.insert(canonical(folder, error)).second) return;
    const auto names = ListFolder(folder);
    if (!names.ok()) return ReportDoubt(names.status());
    std::vector<TensorFile> files;
    for (const std::string& name : *names) {
      const std::filesystem::path path = folder / name;
      if (is_directory(path, error)) {
        if (name != kErasedFolder) SearchFolder(path);
      } else if (name.starts_with(".embag-export-") || name.ends_with(".partial")) {
        ReportDoubt(absl::AbortedError(Quote(path) + ": it is unfinished"));
      } else if (HasTensorFileExtension(name) && !name.starts_with("._")) {  // From macOS.
        absl::StatusOr<TensorFile> file = TensorFile::Open(path, limits_);
        file.ok() ? files.push_back(*std::move(file)) : ReportDoubt(file.status());
      }
    }
    for (const auto& [table, ids] : erasures_) SearchFiles(files, table, ids);
  }

  void SearchState(const std::filesystem::path& folder, const std::string& model, bool is_named) {
    const auto names = ListFolder(folder);
    if (!names.ok()) return ReportDoubt(names.status());
    if (std::ranges::count(*names, "format") == 0 || std::ranges::count(*names, "rocksdb") != 0) {
      return ReportDoubt(absl::FailedPreconditionError(
          Quote(folder) +
          ": it is not a state folder, or no server of this release has opened it yet"));
    }
    std::string other_model;
    for (const std::string& name : *names) {
      if (!UpdateLog::IsId(name)) continue;
      const auto log = UpdateLog::Open(folder / name);
      if (log.ok() && (*log)->model_name() != model) {
        other_model = (*log)->model_name();
        continue;
      }
      is_named = true;
      const absl::StatusOr<bool> holds =
          log.ok() ? (*log)->HoldsRowOf(erasures_, {}) : log.status();
      if (!holds.ok()) ReportDoubt(holds.status());
      if (holds.value_or(false)) Report(folder / name / "log", "updates of erased rows");
    }
    if (is_named || other_model.empty()) return;
    ReportDoubt(absl::NotFoundError(absl::StrCat(Quote(folder), " has updates of model ",
                                                 Quote(other_model), ", and none of ", Quote(model),
                                                 "; give the served name as NAME=FOLDER")));
  }

 private:
  static std::optional<TensorSource> Find(const TensorFile& file, const std::string& name) {
    const auto found = std::ranges::find(file.header().tensors, name, &StoredTensor::name);
    if (found == file.header().tensors.end()) return std::nullopt;
    return TensorSource{&file, &*found};
  }

  void SearchFiles(std::span<const TensorFile> files, const std::string& table,
                   std::span<const int64_t> ids) {
    std::optional<TensorSource> any_keys;
    for (const TensorFile& file : files) {
      if (!any_keys) any_keys = Find(file, table + ".keys");
    }
    for (const TensorFile& file : files) {
      const std::optional<TensorSource> rows = Find(file, table);
      std::optional<TensorSource> keys = Find(file, table + ".keys");
      if (rows && !keys) keys = any_keys;
      if (!rows && !keys) continue;
      const absl::StatusOr<int64_t> count = keys ? CountKeys(*keys, ids) : CountRows(*rows, ids);
      if (!count.ok()) ReportDoubt(count.status());
      if (count.value_or(0) == 0) continue;
      Report(file.path(), absl::StrCat(*count, " erased ", *count == 1 ? "row" : "rows",
                                       " of table ", Quote(table)));
    }
  }

  static absl::StatusOr<int64_t> CountKeys(const TensorSource& keys, std::span<const int64_t> ids) {
    std::vector<int64_t> held;
    EMBAG_RETURN_IF_ERROR(keys.ReadIds(held, {}).status());
    return std::ranges::count_if(held,
                                 [&](int64_t key) { return std::ranges::binary_search(ids, key); });
  }

  // Counts the rows of `ids` that are not all zeros.
  static absl::StatusOr<int64_t> CountRows(const TensorSource& rows, std::span<const int64_t> ids) {
    if (rows.stored->bytes == 0 || rows.stored->shape.empty()) return 0;
    std::vector<std::byte> row(rows.stored->row_bytes());
    int64_t count = 0;
    for (const int64_t id : ids) {
      if (id < 0 || id >= rows.rows()) continue;
      EMBAG_RETURN_IF_ERROR(rows.file->ReadRows(*rows.stored, id, row, [](auto) {}, {}));
      count += std::ranges::count(row, std::byte{}) == std::ssize(row) ? 0 : 1;
    }
    return count;
  }

  void Report(const std::filesystem::path& file, const std::string& what) {
    ++findings_;
    fmt::print("{} holds {}\n", Quote(file), what);
  }

  void ReportDoubt(const absl::Status& status) {
    ++findings_;
    fmt::print("cannot tell: {}\n", std::string(status.message()));
  }

  const Erasures& erasures_;
  const HeaderLimits& limits_;
  std::set<std::filesystem::path> seen_;
  int64_t findings_ = 0;
};

}  // namespace

absl::Status VerifyErased(const ModelSource& model, bool is_named,
                          const std::filesystem::path& state_dir, const KeepOptions& options) {
  ErasedFolders folders(model.path);
  folders.Scan();
  EMBAG_RETURN_IF_ERROR(folders.status());
  Erasures erasures;
  const auto any_file = [](const TensorFile&) { return absl::OkStatus(); };
  EMBAG_RETURN_IF_ERROR(ReadErasures(folders.files(), options.load.header, any_file, erasures));
  if (erasures.empty()) {
    fmt::print("nothing is erased from {}\n", Quote(model.path));
    return absl::OkStatus();
  }
  ErasedRowSearch search(erasures, options.load.header);
  search.SearchFolder(model.path);
  if (!state_dir.empty()) search.SearchState(state_dir, model.name, is_named);
  if (search.findings() != 0) {
    return absl::FailedPreconditionError(
        "erased rows are still on disk; publish a new export or a fold, and remove the versions "
        "that are listed");
  }
  fmt::print("no file in {} holds an erased row{}\n", Quote(model.path),
             state_dir.empty() ? "; if the server has a --state-dir, give that too"
                               : ", and nor does the state folder");
  return absl::OkStatus();
}

}  // namespace embag
