#include "server/engine/versions/folder_scan.h"

#include <dirent.h>
#include <sys/stat.h>

#include <algorithm>
#include <cerrno>
#include <memory>
#include <set>
#include <span>
#include <system_error>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "common/base/annotate.h"
#include "common/base/list_folder.h"
#include "common/base/quote.h"
#include "common/formats/checkpoint_index.h"
#include "common/formats/tensor_file.h"
#include "embag/kernels/status_macros.h"
#include "server/engine/load/fingerprint.h"

namespace embag {
namespace {

namespace fs = std::filesystem;

// Two changes closer than this may leave a folder the same times, on the coarsest file systems.
constexpr auto kTimeResolution = std::chrono::seconds(2);
constexpr size_t kMostPassedOver = 10;

// The ctime cannot be set back, and the inode tells apart files that were written in one tick.
uint64_t StampOf(const struct stat& file, uint64_t earlier = 0, std::string_view name = {}) {
  const int64_t fields[] = {static_cast<int64_t>(earlier),
                            static_cast<int64_t>(file.st_ino),
                            file.st_size,
                            file.st_mtim.tv_sec,
                            file.st_mtim.tv_nsec,
                            file.st_ctim.tv_sec,
                            file.st_ctim.tv_nsec};
  Hasher hasher;
  hasher.Add(std::as_bytes(std::span(fields)));
  hasher.Add(std::as_bytes(std::span(name)));
  return hasher.hash();
}

bool IsModelFile(const std::string& name) {
  return !IsHidden(name) && (HasTensorFileExtension(name) || name == kCheckpointIndexName);
}

// Call it when stat has just failed on `path`. OK if the path is gone. A dangling link is an error.
absl::Status CheckGone(const fs::path& path) {
  const int error = errno;
  struct stat link {};
  if ((error == ENOENT || error == ENOTDIR) && lstat(path.c_str(), &link) != 0) {
    return absl::OkStatus();
  }
  return Annotate(Quote(path), absl::ErrnoToStatus(error, "cannot read it"));
}

bool HasModelFiles(const fs::path& folder) {
  return std::ranges::any_of(ListFolder(folder).value_or(std::vector<std::string>()), IsModelFile);
}

// Beside a plain model's files, folders such as checkpoint-500 or 2_Dense are common and harmless.
bool LooksLikeVersion(const std::string& name, bool beside_versions) {
  const size_t digit = name.find_first_of("0123456789");
  if (digit == std::string::npos) return false;
  const std::string word = absl::AsciiStrToLower(name.substr(0, digit));
  return beside_versions || word == "v" || word.starts_with("version");
}

}  // namespace

std::optional<uint64_t> NumberOf(std::string_view name) {
  uint64_t number = 0;
  if (!std::ranges::all_of(name, absl::ascii_isdigit) ||
      !absl::SimpleAtoi({name.data(), name.size()}, &number)) {
    return std::nullopt;
  }
  return number;
}

std::optional<fs::path> AsNumberedFolder(const fs::path& folder) {
  std::error_code error;
  const fs::path given = fs::absolute(folder / ".", error).lexically_normal().parent_path();
  for (const fs::path& path : {given, fs::canonical(given, error)}) {
    if (NumberOf(path.filename().native())) return path;
  }
  return std::nullopt;
}

absl::Status SameNumberError(const fs::path& first, const fs::path& second) {
  return absl::InvalidArgumentError(
      absl::StrCat(Quote(first), " and ", Quote(second), " have the same number; remove one"));
}

uint64_t StampFile(const fs::path& path) {
  struct stat file {};
  return stat(path.c_str(), &file) == 0 ? StampOf(file) : 0;
}

absl::StatusOr<std::optional<std::vector<FolderLister::Entry>>> FolderLister::List(
    const fs::path& folder) {
  const auto now = std::chrono::steady_clock::now();
  if (const uint64_t stamp = StampFile(folder); stamp != std::exchange(stamp_, stamp)) {
    stamp_seen_ = now;
  } else if (polls_to_skip_ > 0) {
    --polls_to_skip_;
    return std::nullopt;
  }
  polls_to_skip_ = 0;
  std::vector<Entry> entries;
  const std::unique_ptr<DIR, int (*)(DIR*)> listing(opendir(folder.c_str()), closedir);
  while (listing != nullptr) {
    errno = 0;
    const dirent* entry = readdir(listing.get());
    if (entry == nullptr) break;
    if (!IsHidden(entry->d_name)) entries.push_back({entry->d_name, entry->d_ino});
  }
  if (const int error = errno; error != 0) {
    return Annotate(Quote(folder), absl::ErrnoToStatus(error, "cannot list it"));
  }
  // Skip only some polls, since folders on a mounted object store never change their times.
  if (now - stamp_seen_ > kTimeResolution) polls_to_skip_ = std::ssize(entries) / kEntriesPerPoll;
  return entries;
}

absl::StatusOr<VersionStamp> VersionFiles::Stamp() {
  VersionStamp stamp;
  struct stat file {};
  const auto add = [&](const std::string& name, bool is_model_file) {
    stamp.all_files = StampOf(file, stamp.all_files, name);
    if (!is_model_file) return;
    stamp.model_files = StampOf(file, stamp.model_files, name);
    stamp.model_bytes += file.st_size;
  };
  if (stat(path_.c_str(), &file) != 0) {
    EMBAG_RETURN_IF_ERROR(CheckGone(path_));
    return stamp;
  }
  if (!S_ISDIR(file.st_mode)) {
    add("", true);
    return stamp;
  }
  EMBAG_ASSIGN_OR_RETURN(const std::vector<std::string> names, ListFolder(path_));
  uint64_t index_stamp = 0;
  for (const std::string& name : names) {
    if (stat((path_ / name).c_str(), &file) != 0) {
      if (IsModelFile(name)) EMBAG_RETURN_IF_ERROR(CheckGone(path_ / name));
    } else if (!S_ISDIR(file.st_mode)) {
      add(name, IsModelFile(name));
      if (name == kCheckpointIndexName) index_stamp = StampOf(file);
    }
  }
  if (index_stamp != index_stamp_) {
    // If the index cannot be read, loading the version reports why.
    const auto index = ReadCheckpointIndex(path_ / kCheckpointIndexName, {.max_bytes = INT32_MAX});
    std::set<std::string> unlisted;
    for (const auto& [tensor, name] : index.value_or(CheckpointIndex())) {
      if (IsHidden(name) || absl::StrContains(name, '/')) unlisted.insert(name);
    }
    indexed_.assign(unlisted.begin(), unlisted.end());
    index_stamp_ = index_stamp;
  }
  for (const std::string& name : indexed_) {
    if (stat((path_ / name).c_str(), &file) == 0) add(name, true);
  }
  return stamp;
}

absl::Status VersionList::Scan() {
  std::error_code error;
  if (const bool is_folder = fs::is_directory(path_, error); !error) is_folder_ = is_folder;
  if (!is_folder_) return status_ = Sort({});
  EMBAG_ASSIGN_OR_RETURN(auto entries, lister_.List(path_));
  if (entries) status_ = Sort(*std::move(entries));
  return status_;
}

absl::StatusOr<uint64_t> VersionList::ReadCurrent() const {
  const fs::path path = path_ / kCurrentFile;
  struct stat info {};
  if (!is_numbered()) return 0;
  if (stat(path.c_str(), &info) != 0) {
    EMBAG_RETURN_IF_ERROR(CheckGone(path));
    return 0;
  }
  if (S_ISDIR(info.st_mode)) return 0;  // passed_over() reports it.
  const auto file = InputFile::Open(path);
  EMBAG_ASSIGN_OR_RETURN(const std::string text,
                         Annotate(Quote(path), file.ok() ? file->ReadStart(4096) : file.status()));
  const std::string word(absl::StripAsciiWhitespace(absl::StripPrefix(text, "\xEF\xBB\xBF")));
  if (const uint64_t number = NumberOf(word).value_or(0); number != 0) return number;
  return absl::InvalidArgumentError(
      absl::StrCat(Quote(path), " holds ", Quote(word),
                   ", but must hold a version's number in UTF-8; write it with embag promote"));
}

absl::Status VersionList::Sort(std::vector<FolderLister::Entry> entries) {
  std::ranges::sort(entries, {}, &FolderLister::Entry::name);
  const bool has_files = std::ranges::any_of(entries, IsModelFile, &FolderLister::Entry::name);
  std::map<uint64_t, fs::path> versions;
  for (const auto& [name, inode] : entries) {
    const std::optional<uint64_t> number = NumberOf(name);
    if (!number) continue;
    const fs::path path = path_ / name;
    // What cannot be examined just now is kept, so that it is not taken for removed.
    if (std::error_code error; !fs::is_directory(path, error) && !error) continue;
    if (has_files) {
      if (!HasModelFiles(path)) continue;
      return absl::InvalidArgumentError(
          absl::StrCat(Quote(path_), ": it holds model files and also the version folder ",
                       Quote(name), "; move the files into a numbered folder"));
    }
    const auto [first, is_new] = versions.emplace(*number, path);
    if (!is_new) return SameNumberError(first->second, path);
  }
  passed_over_.clear();
  for (const auto& [name, inode] : entries) {
    if (passed_over_.size() == kMostPassedOver) break;
    const char* advice = nullptr;
    if (name == "deltas") {
      if (!versions.empty()) advice = "delta files belong in a version's folder";
    } else if (name == kCurrentFile) {
      if (!versions.empty()) advice = "it must be a file that holds a version's number";
    } else if (!NumberOf(name) && LooksLikeVersion(name, !versions.empty())) {
      advice = "a version's folder is named by a number alone; rename it, or hide it with a dot";
    }
    if (advice == nullptr || !HasModelFiles(path_ / name)) continue;
    passed_over_.push_back(absl::StrCat(Quote(path_ / name), " is not served: ", advice));
  }
  if (versions.empty()) versions.emplace(1, path_);
  versions_ = std::move(versions);
  return absl::OkStatus();
}

}  // namespace embag
