#include "client/cli/interruptible_file.h"

#include <csignal>

namespace embag::cli {
namespace {

volatile std::sig_atomic_t interrupted = 0;

void HandleInterrupts(void (*handler)(int)) {
  std::signal(SIGINT, handler);
  std::signal(SIGTERM, handler);
}

}  // namespace

InterruptibleFile::InterruptibleFile(const std::filesystem::path& path) : StagedFile(path) {
  HandleInterrupts([](int) { interrupted = 1; });
}

// After one signal a second is ignored, lest it end the process before the file is removed.
InterruptibleFile::~InterruptibleFile() {
  if (interrupted == 0) HandleInterrupts(SIG_DFL);
}

absl::Status InterruptibleFile::Write(std::span<const std::byte> bytes) {
  if (interrupted != 0) return absl::CancelledError("interrupted; nothing was written");
  return StagedFile::Write(bytes);
}

}  // namespace embag::cli
