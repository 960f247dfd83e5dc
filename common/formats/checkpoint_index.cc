#include "common/formats/checkpoint_index.h"

#include <climits>

#include "absl/strings/str_cat.h"
#include "common/base/annotate.h"
#include "common/base/quote.h"
#include "common/formats/input_file.h"
#include "common/formats/json.h"
#include "embag/kernels/status_macros.h"

namespace embag {
namespace {

absl::Status AddEntry(const JsonEvent& event, CheckpointIndex& index) {
  const std::string& tensor = event.path[1];
  const auto refuse = [&](const std::string& problem) {
    return absl::InvalidArgumentError(absl::StrCat("tensor ", Quote(tensor), problem));
  };
  if (event.kind != JsonEvent::kString || event.string.empty() || event.string.size() > PATH_MAX ||
      event.string.find('\0') != std::string_view::npos) {
    return refuse(" is not given a file's name");
  }
  const std::filesystem::path file = std::filesystem::path(event.string).lexically_normal();
  if (file.is_absolute() || *file.begin() == "..") {
    return refuse(absl::StrCat(" is in ", Quote(event.string),
                               ", but an index may name only files inside its folder"));
  }
  return index.emplace(tensor, file.native()).second ? absl::OkStatus() : refuse(" occurs twice");
}

absl::Status ReadEntries(const std::filesystem::path& path, const HeaderLimits& limits,
                         CheckpointIndex& index) {
  EMBAG_ASSIGN_OR_RETURN(const InputFile file, InputFile::Open(path));
  EMBAG_RETURN_IF_ERROR(limits.CheckBytes(file.size()));
  EMBAG_ASSIGN_OR_RETURN(const std::string json, file.ReadString(0, file.size()));
  const auto no_map = [] {
    return absl::InvalidArgumentError("it needs a weight_map from tensors' names to files");
  };
  EMBAG_RETURN_IF_ERROR(WalkJsonObject(json, [&](const JsonEvent& event) {
    if (event.path.empty() || event.path[0] != "weight_map") return absl::OkStatus();
    if (event.path.size() > 1) return AddEntry(event, index);
    return event.kind == JsonEvent::kArray ? no_map() : absl::OkStatus();
  }));
  return index.empty() ? no_map() : absl::OkStatus();
}

}  // namespace

absl::StatusOr<CheckpointIndex> ReadCheckpointIndex(const std::filesystem::path& path,
                                                    const HeaderLimits& limits) {
  CheckpointIndex index;
  EMBAG_RETURN_IF_ERROR(Annotate(Quote(path), ReadEntries(path, limits, index)));
  return index;
}

}  // namespace embag
