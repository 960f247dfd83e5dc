#include "client/cli/output_file.h"

#include <sys/stat.h>

#include <csignal>
#include <system_error>

#include "common/base/quote.h"
#include "fmt/format.h"

namespace embag::cli {
namespace {

volatile std::sig_atomic_t interrupted = 0;

void HandleInterrupts(void (*handler)(int)) {
  std::signal(SIGINT, handler);
  std::signal(SIGTERM, handler);
}

// Differs after the file was written to or replaced. Empty if there is none.
std::string IdentityOf(const std::filesystem::path& path) {
  struct stat file {};
  if (lstat(path.c_str(), &file) != 0) return "";
  return fmt::format("{} {} {}.{}", file.st_ino, file.st_size, file.st_ctim.tv_sec,
                     file.st_ctim.tv_nsec);
}

absl::Status RefuseToReplace(const std::filesystem::path& path) {
  return absl::AlreadyExistsError(
      fmt::format("{} exists, and is not what this command wrote; remove it or choose another name",
                  Quote(path.native())));
}

}  // namespace

// After one signal the handler stays, so that a second signal cannot end the process before the
// file is removed.
OutputFile::~OutputFile() {
  if (interrupted == 0) HandleInterrupts(SIG_DFL);
}

absl::Status OutputFile::Open(uint64_t bytes, absl::FunctionRef<bool()> is_own_output) {
  replaced_ = IdentityOf(path_);
  std::error_code error;
  // A rename would replace a link such as /dev/stdout, and not what it points to.
  const bool is_file = is_regular_file(symlink_status(path_, error));
  if (!replaced_.empty() && !(is_file && (is_empty(path_, error) || is_own_output()))) {
    return RefuseToReplace(path_);
  }
  HandleInterrupts([](int) { interrupted = 1; });
  return staged_.Open(bytes);
}

absl::Status OutputFile::Write(std::span<const std::byte> bytes) {
  if (interrupted != 0) return absl::CancelledError("interrupted; nothing was written");
  return staged_.Write(bytes);
}

absl::Status OutputFile::Commit() {
  const std::string present = IdentityOf(path_);
  return present.empty() || present == replaced_ ? staged_.Commit() : RefuseToReplace(path_);
}

}  // namespace embag::cli
