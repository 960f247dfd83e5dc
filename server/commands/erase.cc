#include "server/commands/erase.h"

#include <algorithm>
#include <cerrno>
#include <fstream>
#include <optional>
#include <set>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "common/base/annotate.h"
#include "common/base/quote.h"
#include "common/formats/json.h"
#include "embag/kernels/status_macros.h"
#include "fmt/format.h"
#include "server/engine/load/table_plan.h"
#include "server/engine/model/key_text.h"
#include "server/engine/update/erasures.h"
#include "server/engine/versions/folder_scan.h"

namespace embag {
namespace {

// A table as all the versions that have it declare it.
struct ErasedTable {
  std::optional<TableSchema> newest;
  bool has_text_keys = false;   // In some version.
  bool has_other_keys = false;  // Likewise.
  int64_t most_rows = 0;
  std::filesystem::path file;
};

absl::StatusOr<ErasedTable> FindErasedTable(const VersionList& list, const std::string& name,
                                            const KeepOptions& options) {
  const LoadOptions quietly{.header = options.load.header};
  ErasedTable table;
  std::set<std::string> others;
  absl::Status unreadable;
  for (const auto& [number, path] : list.versions()) {
    const absl::StatusOr<ModelFiles> files = OpenModelFiles(path, quietly);
    const auto plans = files.ok() ? PlanTables(*files, quietly) : files.status();
    unreadable.Update(plans.status());
    for (const TablePlan& plan : plans.value_or(std::vector<TablePlan>())) {
      others.insert(plan.name());
      if (plan.name() != name || plan.tensor.shape.empty()) continue;
      if (plan.settings.id_mapping) {
        return absl::FailedPreconditionError(absl::StrCat(
            "table ", Quote(name), " has an id_mapping in version ", number,
            ", so a row belongs to many ids, and erasing one would zero it for all of them"));
      }
      // A half-copied version may lack its keys, and must not decide how they are read.
      if (plan.keys || !table.newest || !table.newest->keyed) table.newest = plan.Schema();
      if (plan.keys) {
        (plan.settings.key_type == KeyType::kText ? table.has_text_keys : table.has_other_keys) =
            true;
      }
      table.most_rows = std::max(table.most_rows, plan.values.rows());
      table.file = plan.values.file->path();
    }
  }
  if (table.newest) return table;
  if (others.empty()) return unreadable;
  return absl::NotFoundError(
      absl::StrCat("no version has a table ", Quote(name), " with rows; they have ",
                   QuoteNames(std::vector(others.begin(), others.end()), std::identity())));
}

absl::StatusOr<int64_t> ParseKey(const std::string& word, const ErasedTable& table, bool is_text) {
  if (is_text) {
    if (word.empty()) return absl::InvalidArgumentError("a key is empty");
    return KeyOfText(word);
  }
  int64_t id = 0;
  if (uint64_t bits = 0; absl::SimpleAtoi(word, &bits)) {
    id = static_cast<int64_t>(bits);
  } else if (!absl::SimpleAtoi(word, &id)) {
    return absl::InvalidArgumentError(absl::StrCat(
        Quote(word), " is not a 64-bit integer",
        table.newest->keyed && !table.newest->settings.key_type ? "; for text keys, add --text"
                                                                : ""));
  }
  if (table.newest->keyed || (id >= 0 && id < table.most_rows)) return id;
  return absl::OutOfRangeError(
      absl::StrCat("there is no row ", word, ": the table has ", table.most_rows, " rows"));
}

// A key is a line without the blanks around it, as for embag-export --erase.
absl::Status ForEachLine(const std::filesystem::path& path,
                         absl::FunctionRef<absl::Status(const std::string&)> visit) {
  std::ifstream file(path);
  if (!file) return absl::ErrnoToStatus(errno, "cannot open it");
  std::string line;
  for (int64_t number = 1; std::getline(file, line); ++number) {
    const std::string key(absl::StripAsciiWhitespace(absl::StripPrefix(line, "\xEF\xBB\xBF")));
    absl::Status status;
    if (!IsUtf8(key) || absl::StrContains(key, '\0') || absl::StrContains(key, '\r')) {
      status = absl::InvalidArgumentError("it must be UTF-8 text that ends in LF or CRLF");
    } else if (!key.empty()) {
      status = visit(key);
    }
    if (!status.ok()) return Annotate(absl::StrCat("line ", number), status);
  }
  return file.bad() ? absl::ErrnoToStatus(errno, "cannot read it") : absl::OkStatus();
}

}  // namespace

absl::Status RunErase(const std::filesystem::path& folder, const EraseOptions& erase,
                      const KeepOptions& options) {
  VersionList list(folder);
  EMBAG_RETURN_IF_ERROR(list.Scan());
  if (const auto version = AsNumberedFolder(folder); version && !list.is_numbered()) {
    return absl::InvalidArgumentError(absl::StrCat(Quote(folder),
                                                   " is one version; give the model's folder, ",
                                                   Quote(version->parent_path())));
  }
  EMBAG_ASSIGN_OR_RETURN(const ErasedTable table, FindErasedTable(list, erase.table, options));
  const std::optional<KeyType> declared = table.newest->settings.key_type;
  const bool is_text = erase.text_keys || table.has_text_keys;
  if (erase.text_keys && !table.has_text_keys &&
      (!table.newest->keyed || declared == KeyType::kInt)) {
    return absl::InvalidArgumentError("table " + Quote(erase.table) +
                                      " has integer ids; leave out --text");
  }
  std::vector<int64_t> ids;
  const auto add = [&](const std::string& word) -> absl::Status {
    EMBAG_ASSIGN_OR_RETURN(ids.emplace_back(), ParseKey(word, table, is_text));
    // The versions have different kinds of key, and any of them may become current.
    if (table.has_text_keys && table.has_other_keys && !erase.text_keys) {
      if (const auto id = ParseKey(word, table, /*is_text=*/false); id.ok()) ids.push_back(*id);
    }
    return absl::OkStatus();
  };
  for (const std::string& word : erase.keys) EMBAG_RETURN_IF_ERROR(add(word));
  if (!erase.keys_file.empty()) {
    EMBAG_RETURN_IF_ERROR(Annotate(Quote(erase.keys_file), ForEachLine(erase.keys_file, add)));
  }
  if (ids.empty()) return absl::InvalidArgumentError("there are no keys to erase");
  std::ranges::sort(ids);
  ids.erase(std::unique(ids.begin(), ids.end()), ids.end());
  EMBAG_ASSIGN_OR_RETURN(const std::filesystem::path path,
                         WriteErasure(folder / kErasedFolder, erase.table, ids, table.file));
  fmt::print("erased {} of table {} from every version: {}\n",
             ids.size() == 1 ? "1 key" : absl::StrCat(ids.size(), " keys"), Quote(erase.table),
             Quote(path));
  return absl::OkStatus();
}

}  // namespace embag
