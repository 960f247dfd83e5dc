#include "common/base/staged_file.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include <cerrno>
#include <tuple>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "common/base/quote.h"
#include "embag/kernels/status_macros.h"

namespace embag {
namespace {

// Gives a new file the owner of the first source, where that is allowed. Removes the permissions of
// its group, and of others, if any source denies them access.
bool Restrict(int file, std::span<const struct stat> sources) {
  if (sources.empty()) return true;
  if (fchown(file, sources[0].st_uid, sources[0].st_gid) != 0) {
    std::ignore = fchown(file, -1, sources[0].st_gid);
  }
  struct stat info {};
  if (fstat(file, &info) != 0) return false;
  mode_t mode = info.st_mode & ACCESSPERMS;
  for (const struct stat& source : sources) {
    const mode_t needed = S_ISDIR(source.st_mode) ? S_IXOTH : S_IROTH;
    if ((source.st_mode & needed) == 0) mode &= ~S_IRWXO;
    if ((source.st_mode & (source.st_gid == info.st_gid ? needed << 3 : needed)) == 0) {
      mode &= ~S_IRWXG;
    }
  }
  return mode == (info.st_mode & ACCESSPERMS) || fchmod(file, mode) == 0;
}

}  // namespace

absl::Status SyncFolder(const std::filesystem::path& folder) {
  const int descriptor = open((folder / ".").c_str(), O_RDONLY | O_CLOEXEC);
  const int error = descriptor < 0 || fsync(descriptor) != 0 ? errno : 0;
  if (descriptor >= 0) close(descriptor);
  // Some file systems cannot sync a folder, and some folders may be written but not read.
  if (error == 0 || error == EINVAL || error == EACCES) return absl::OkStatus();
  return absl::ErrnoToStatus(error, "cannot write " + Quote(folder));
}

StagedFile::StagedFile(const std::filesystem::path& path)
    : path_(path),
      staging_path_(path.parent_path() /
                    absl::StrCat(".", path.filename().native(), ".", getpid(), ".partial")) {}

StagedFile::~StagedFile() {
  if (file_ != nullptr) std::fclose(file_);
  if (staged_) std::remove(staging_path_.c_str());
}

absl::Status StagedFile::Open(uint64_t bytes, std::span<const std::filesystem::path> sources) {
  std::vector<struct stat> limits;
  if (stat(path_.c_str(), &limits.emplace_back()) != 0) limits.clear();
  for (const std::filesystem::path& source : sources) {
    if (stat(source.c_str(), &limits.emplace_back()) != 0) {
      return absl::ErrnoToStatus(errno, "cannot open " + Quote(source));
    }
  }
  // The mode is strict from the start, because anyone who has opened a file can keep reading it.
  mode_t mode = DEFFILEMODE;
  for (const struct stat& limit : limits) {
    if (!S_ISDIR(limit.st_mode)) mode &= limit.st_mode | S_IRUSR | S_IWUSR;
  }
  const int descriptor = open(staging_path_.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode);
  staged_ = descriptor >= 0;
  if (staged_) file_ = fdopen(descriptor, "wb");
  struct statvfs disk {};
  if (file_ == nullptr || !Restrict(descriptor, limits) || fstatvfs(descriptor, &disk) != 0) {
    return LastError();
  }
  const uint64_t free_bytes = disk.f_bavail * disk.f_frsize;
  if (bytes <= free_bytes) return absl::OkStatus();
  return absl::ResourceExhaustedError(absl::StrCat(
      Quote(path_), " needs ", bytes, " bytes, but its disk has ", free_bytes, " free"));
}

absl::Status StagedFile::Write(std::span<const std::byte> bytes) {
  if (bytes.empty()) return absl::OkStatus();  // Its address may be null, which fwrite forbids.
  if (std::fwrite(bytes.data(), 1, bytes.size(), file_) != bytes.size()) return LastError();
  return absl::OkStatus();
}

absl::Status StagedFile::Commit() {
  if (std::fflush(file_) != 0 || fsync(fileno(file_)) != 0) return LastError();
  if (std::fclose(std::exchange(file_, nullptr)) != 0) return LastError();
  if (std::rename(staging_path_.c_str(), path_.c_str()) != 0) return LastError();
  staged_ = false;
  return SyncFolder(path_.parent_path());
}

absl::Status StagedFile::LastError() const {
  const int error = errno;
  return absl::ErrnoToStatus(error, "cannot write " + Quote(path_));
}

absl::Status WriteFile(const std::filesystem::path& path, std::string_view contents,
                       std::span<const std::filesystem::path> sources) {
  StagedFile file(path);
  EMBAG_RETURN_IF_ERROR(file.Open(contents.size(), sources));
  EMBAG_RETURN_IF_ERROR(file.Write(std::as_bytes(std::span(contents))));
  return file.Commit();
}

}  // namespace embag
