#include "common/formats/input_file.h"

#include <fcntl.h>
#include <linux/fiemap.h>
#include <linux/fs.h>
#include <linux/magic.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <unistd.h>

#include <bit>
#include <cerrno>
#include <csignal>
#include <cstdint>

#include "absl/strings/str_cat.h"
#include "embag/kernels/shape.h"
#include "embag/kernels/status_macros.h"

namespace embag {
namespace {

static_assert(std::endian::native == std::endian::little);

FileStamp StampOf(const struct stat& info) {
  return {info.st_size, info.st_mtim.tv_sec, info.st_mtim.tv_nsec};
}

absl::Status Changed() {
  return absl::AbortedError("it changed while it was being read; finish writing it first");
}

// Whether the file has room on the disk that was reserved and not filled. SEEK_HOLE misses such
// room once it has been read.
bool HasUnwrittenExtent(int descriptor, uint64_t size, uint32_t flags) {
  constexpr uint32_t kExtents = 64;
  alignas(fiemap) std::byte buffer[sizeof(fiemap) + kExtents * sizeof(fiemap_extent)] = {};
  auto* const map = reinterpret_cast<fiemap*>(buffer);
  for (uint64_t start = 0; start < size;) {
    map->fm_start = start;
    map->fm_length = size - start;
    map->fm_flags = flags;
    map->fm_extent_count = kExtents;
    if (ioctl(descriptor, FS_IOC_FIEMAP, map) != 0 || map->fm_mapped_extents == 0) return false;
    for (const fiemap_extent& extent : std::span(&map->fm_extents[0], map->fm_mapped_extents)) {
      if ((extent.fe_flags & FIEMAP_EXTENT_UNWRITTEN) != 0) return true;
      start = extent.fe_logical + extent.fe_length;
    }
  }
  return false;
}

}  // namespace

absl::StatusOr<InputFile> InputFile::Open(const std::filesystem::path& path) {
  // Without O_NONBLOCK, opening a pipe waits for a writer. Regular files ignore it.
  InputFile file(open(path.c_str(), O_RDONLY | O_NONBLOCK | O_CLOEXEC | O_NOCTTY));
  struct stat info {};
  if (file.descriptor_ < 0 || fstat(file.descriptor_, &info) != 0) {
    return absl::ErrnoToStatus(errno, "cannot open it");
  }
  if (S_ISDIR(info.st_mode)) return absl::InvalidArgumentError("it is a folder, not a file");
  if (!S_ISREG(info.st_mode)) {
    return absl::InvalidArgumentError("it is a pipe or a device; save its contents to a file");
  }
  file.stamp_ = StampOf(info);
  return file;
}

InputFile::~InputFile() {
  if (descriptor_ >= 0) close(descriptor_);
}

absl::Status InputFile::CheckUnchanged(const FileStamp& stamp) const {
  struct stat info {};
  if (fstat(descriptor_, &info) != 0) return absl::ErrnoToStatus(errno, "cannot read it");
  return StampOf(info) == stamp ? absl::OkStatus() : Changed();
}

bool InputFile::BypassPageCache() {  // NOLINT(*-make-member-function-const)
  // Some file systems take the flag, and then refuse each read.
  alignas(4096) std::byte block[4096];
  if (fcntl(descriptor_, F_SETFL, O_DIRECT) == 0 &&
      pread(descriptor_, block, sizeof block, 0) >= 0) {
    return true;
  }
  fcntl(descriptor_, F_SETFL, 0);
  posix_fadvise(descriptor_, 0, 0, POSIX_FADV_RANDOM);
  return false;
}

// The kernel refuses a read lease on a file that has a writer, even one that has only mapped it.
bool InputFile::HasWriter() const {
  // A writer that arrives during the lease raises a signal. SIGURG is ignored by default.
  if (fcntl(descriptor_, F_SETSIG, SIGURG) != 0) return false;
  if (fcntl(descriptor_, F_SETLEASE, F_RDLCK) == 0) {
    fcntl(descriptor_, F_SETLEASE, F_UNLCK);
    return false;
  }
  struct statfs disk {};
  if (errno != EAGAIN || fstatfs(descriptor_, &disk) != 0) return false;
  // These file systems give the same error when their server has granted no lease.
  const auto type = static_cast<uint32_t>(disk.f_type);
  return type != NFS_SUPER_MAGIC && type != CIFS_SUPER_MAGIC && type != SMB2_SUPER_MAGIC;
}

bool InputFile::HasHoles() const {
  if (const off_t hole = lseek(descriptor_, 0, SEEK_HOLE); hole >= 0 && hole < size()) return true;
  // Data that is still on its way to the disk looks unwritten, until it has been synced.
  return HasUnwrittenExtent(descriptor_, size(), 0) &&
         HasUnwrittenExtent(descriptor_, size(), FIEMAP_FLAG_SYNC);
}

absl::Status InputFile::CheckReaches(int64_t end) const {
  if (end <= size()) return absl::OkStatus();
  return absl::DataLossError(absl::StrCat("it is truncated: it has ", size(),
                                          " bytes, but needs at least ", end, "; copy it again"));
}

absl::Status InputFile::Read(int64_t offset, std::span<std::byte> out) const {
  EMBAG_RETURN_IF_ERROR(CheckReaches(SaturatingAdd(offset, std::ssize(out))));
  while (!out.empty()) {
    const ssize_t count = pread(descriptor_, out.data(), out.size(), offset);
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) return absl::ErrnoToStatus(errno, "cannot read it");
    if (count == 0) return Changed();
    offset += count;
    out = out.subspan(count);
  }
  return absl::OkStatus();
}

absl::StatusOr<std::string> InputFile::ReadString(int64_t offset, int64_t bytes) const {
  EMBAG_RETURN_IF_ERROR(CheckReaches(SaturatingAdd(offset, bytes)));  // Before allocating.
  std::string text(bytes, '\0');
  EMBAG_RETURN_IF_ERROR(Read(offset, std::as_writable_bytes(std::span(text))));
  return text;
}

absl::StatusOr<uint64_t> InputFile::ReadNumber(int64_t offset, int bytes) const {
  uint64_t number = 0;
  EMBAG_RETURN_IF_ERROR(Read(offset, std::as_writable_bytes(std::span(&number, 1)).first(bytes)));
  return number;
}

}  // namespace embag
