#include "common/base/small_file.h"

#include <cerrno>
#include <cstdio>
#include <cstring>

#include "absl/cleanup/cleanup.h"

namespace embag {

absl::StatusOr<std::string> ReadSmallFile(const std::string& path) {
  constexpr size_t kMaxBytes = 1 << 20;  // Five times a bundle of all public authorities.
  std::FILE* file = std::fopen(path.c_str(), "rbe");
  if (file == nullptr) return absl::FailedPreconditionError(std::strerror(errno));
  const absl::Cleanup close_file = [&] { std::fclose(file); };
  std::string text;
  char block[4096];
  while (const size_t bytes = std::fread(block, 1, sizeof block, file)) {
    text.append(block, bytes);
    if (text.size() > kMaxBytes) return absl::InvalidArgumentError("it is over 1 MiB");
  }
  if (std::ferror(file) != 0) return absl::FailedPreconditionError(std::strerror(errno));
  return text;
}

}  // namespace embag
