#include "server/engine/update/erasures.h"

#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <tuple>

#include "absl/strings/match.h"
#include "common/base/quote.h"
#include "common/base/staged_file.h"
#include "common/formats/safetensors_writer.h"
#include "embag/kernels/status_macros.h"
#include "server/engine/load/fingerprint.h"
#include "server/engine/load/table_plan.h"
#include "server/engine/update/delta_file.h"
#include "server/engine/update/table_change.h"

namespace embag {
namespace {

void SortDistinct(std::vector<int64_t>& ids) {
  if (!std::ranges::is_sorted(ids)) std::ranges::sort(ids);
  ids.erase(std::unique(ids.begin(), ids.end()), ids.end());
}

absl::Status ReadErasureFile(const TensorFile& file, Erasures& erasures) {
  EMBAG_RETURN_IF_ERROR(CheckFormat(file));
  const auto refusal = [&] {
    return absl::InvalidArgumentError(
        Quote(file.path()) +
        ": an erasure is a .safetensors file whose tensors are all int64 lists named TABLE.erase");
  };
  if (!absl::EqualsIgnoreCase(file.path().extension().native(), ".safetensors") ||
      !file.header().skipped.empty()) {
    return refusal();
  }
  for (const StoredTensor& tensor : file.header().tensors) {
    if (!tensor.name.ends_with(kEraseSuffix)) return refusal();
    EMBAG_ASSIGN_OR_RETURN(const TensorSource source, SourceOf(file, tensor));
    std::vector<int64_t> ids;
    EMBAG_RETURN_IF_ERROR(source.ReadIds(ids, {}).status());
    auto& all = erasures[tensor.name.substr(0, tensor.name.size() - kEraseSuffix.size())];
    all.insert(all.end(), ids.begin(), ids.end());
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status ReadErasures(std::span<const std::filesystem::path> files, const HeaderLimits& limits,
                          absl::FunctionRef<absl::Status(const TensorFile&)> check_file,
                          Erasures& erasures) {
  const auto read = [&](const std::filesystem::path& path) -> absl::Status {
    EMBAG_ASSIGN_OR_RETURN(const TensorFile file, TensorFile::Open(path, limits));
    EMBAG_RETURN_IF_ERROR(check_file(file));
    return ReadErasureFile(file, erasures);
  };
  absl::Status status;
  for (const std::filesystem::path& path : files) status.Update(read(path));
  for (auto& [table, ids] : erasures) SortDistinct(ids);
  return status;
}

std::vector<TableChange> ChangesFor(const Erasures& erasures, const ModelSchema& model) {
  std::vector<TableChange> changes;
  for (const TableSchema& table : model.tables()) {
    const auto listed = erasures.find(table.name);
    if (listed == erasures.end() || table.is_scalar()) continue;
    std::span<const int64_t> ids = listed->second;
    if (!table.keyed && (!table.settings.modulo() || table.rows() == 0)) {
      ids = {std::ranges::lower_bound(ids, 0), std::ranges::lower_bound(ids, table.rows())};
    }
    if (ids.empty()) continue;
    SortDistinct(changes.emplace_back(*CheckChange(table, ids, std::nullopt)).ids);
  }
  return changes;
}

absl::StatusOr<std::filesystem::path> WriteErasure(const std::filesystem::path& erased,
                                                   const std::string& table,
                                                   std::span<const int64_t> ids,
                                                   const std::filesystem::path& like) {
  const std::string name = table + std::string(kEraseSuffix);
  Hasher hasher;
  hasher.Add(std::as_bytes(ids));
  const StoredTensor tensor{name, DataType::kInt64, {std::ssize(ids)}};
  std::string contents = SafetensorsPreamble(
      {&tensor, 1}, {{"embag.format", "1"}, {name + ".xxh3", HashToString(hasher.hash())}});
  // Named by its contents, so that writers need no lock, and a command can be repeated.
  hasher.Add(std::as_bytes(std::span(name)));
  std::filesystem::path path = erased / (HashToString(hasher.hash()) + ".safetensors");

  // Opening the file reports a failure.
  if (struct stat model{}; stat((erased.parent_path() / ".").c_str(), &model) == 0 &&
                           mkdir(erased.c_str(), model.st_mode) == 0) {
    if (chown(erased.c_str(), model.st_uid, model.st_gid) != 0)
      std::ignore = chown(erased.c_str(), -1, model.st_gid);
  }
  EMBAG_RETURN_IF_ERROR(SyncFolder(erased.parent_path()));
  contents.append(reinterpret_cast<const char*>(ids.data()), ids.size_bytes());
  EMBAG_RETURN_IF_ERROR(WriteFile(path, contents, {&like, 1}));
  return path;
}

}  // namespace embag
