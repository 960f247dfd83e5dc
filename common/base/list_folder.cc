#include "common/base/list_folder.h"

#include <algorithm>
#include <system_error>

#include "common/base/annotate.h"
#include "common/base/quote.h"

namespace embag {

absl::StatusOr<std::vector<std::string>> ListFolder(const std::filesystem::path& folder) {
  std::vector<std::string> names;
  std::error_code error;
  for (std::filesystem::directory_iterator entry(folder, error), end; !error && entry != end;
       entry.increment(error)) {
    names.push_back(entry->path().filename());
  }
  if (error) {
    return Annotate(Quote(folder), absl::ErrnoToStatus(error.value(), "cannot list it"));
  }
  std::ranges::sort(names);
  return names;
}

}  // namespace embag
