#include "server/engine/versions/delta_folder.h"

#include <algorithm>
#include <cstddef>
#include <system_error>
#include <utility>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "common/base/quote.h"
#include "common/formats/input_file.h"
#include "common/formats/tensor_file.h"
#include "embag/kernels/status_macros.h"
#include "server/engine/load/fingerprint.h"

namespace embag {
namespace {

namespace fs = std::filesystem;

constexpr const char* kDeltaExtension = ".safetensors";

absl::StatusOr<uint64_t> HashFile(const fs::path& path) {
  EMBAG_ASSIGN_OR_RETURN(const InputFile file, InputFile::Open(path));
  std::vector<std::byte> chunk;
  Hasher hasher;
  for (int64_t offset = 0; offset < file.size(); offset += std::ssize(chunk)) {
    chunk.resize(std::min<int64_t>(file.size() - offset, 256 << 10));
    EMBAG_RETURN_IF_ERROR(file.Read(offset, chunk));
    hasher.Add(chunk);
  }
  return hasher.hash();
}

}  // namespace

bool DeltaFolder::Scan() {
  const auto first_stamp = [&] { return waiting_.empty() ? 0 : waiting_.begin()->second.stamp; };
  const uint64_t before = first_stamp();
  if (!waiting_.contains(next()) && StampFile(path_ / absl::StrCat(next(), kDeltaExtension)) != 0) {
    lister_.Invalidate();
  }
  auto entries = lister_.List(path_);
  if (std::error_code error; !entries.ok()) {
    const bool absent = fs::symlink_status(path_, error).type() == fs::file_type::not_found;
    status_ = absent ? Sort({}) : entries.status();
  } else if (*entries) {
    status_ = Sort(**entries);
  }
  for (auto& [number, file] : waiting_) {
    const uint64_t stamp = StampFile(PathOf(file));
    file.settled = stamp == std::exchange(file.stamp, stamp);
  }
  // A file that is overwritten in place leaves no trace in the listing.
  for (size_t left = std::min<size_t>(applied_.size(), kEntriesPerPoll); left > 0; --left) {
    next_to_check_ = (next_to_check_ + applied_.size() - 1) % applied_.size();
    const File& file = applied_[next_to_check_];
    const uint64_t stamp = StampFile(PathOf(file));
    if (stamp != 0 && stamp != file.stamp) suspects_.insert(next_to_check_);
  }
  return first_stamp() != before;
}

absl::Status DeltaFolder::Sort(const std::vector<FolderLister::Entry>& entries) {
  complaint_.reset();
  std::map<uint64_t, File> waiting;
  std::vector<const std::string*> names_of_applied(applied_.size());
  for (const auto& [name, inode] : entries) {
    const size_t dot = std::min(name.find('.'), name.size());
    const std::optional<uint64_t> number = NumberOf(std::string_view(name).substr(0, dot));
    if (!number || !absl::EqualsIgnoreCase(name.c_str() + dot, kDeltaExtension)) {
      if (!HasTensorFileExtension(name)) continue;
      complaint_ = {next(),
                    Quote(path_ / name) + " is not applied: a delta file is named N.safetensors"};
    } else if (*number == 0) {
      return absl::InvalidArgumentError(Quote(path_ / name) + ": delta files count from 1");
    } else if (*number <= skipped_) {
      continue;
    } else if (*number < next()) {
      const std::string* other = std::exchange(names_of_applied[*number - 1], &name);
      if (other != nullptr) return SameNumberError(path_ / *other, path_ / name);
      File& file = applied_[*number - 1];
      if (file.name != name || file.inode != inode) suspects_.insert(*number - 1);
      file.name = name;
      file.inode = inode;
    } else {
      const auto known = waiting_.find(*number);
      const auto [other, is_new] = waiting.emplace(
          *number, File{name, inode, known == waiting_.end() ? 0 : known->second.stamp});
      if (!is_new) return SameNumberError(PathOf(other->second), path_ / name);
    }
  }
  waiting_ = std::move(waiting);
  const auto gone = std::ranges::find(names_of_applied, nullptr);
  if (gone == names_of_applied.end()) return absl::OkStatus();
  const uint64_t number = gone - names_of_applied.begin() + 1;
  complaint_ = {number, absl::StrCat(Quote(path_), ": delta ", number,
                                     " is missing; it was applied, and the next replica to start "
                                     "needs it; put it back")};
  return absl::OkStatus();
}

absl::Status DeltaFolder::ApplyFirst(
    absl::FunctionRef<absl::Status(absl::FunctionRef<absl::Status()>)> apply) {
  File& file = waiting_.begin()->second;
  const fs::path path = PathOf(file);
  EMBAG_RETURN_IF_ERROR(apply([&]() -> absl::Status {
    EMBAG_ASSIGN_OR_RETURN(file.hash, HashFile(path));
    if (StampFile(path) == file.stamp) return absl::OkStatus();
    return absl::AbortedError("it changed while it was being read");
  }));
  applied_.push_back(std::move(file));
  waiting_.erase(waiting_.begin());
  return absl::OkStatus();
}

bool DeltaFolder::FindChanged() {
  for (const size_t place : std::exchange(suspects_, {})) {
    File& file = applied_[place];
    file.stamp = StampFile(PathOf(file));
    // If it cannot be read, a load of the version says why.
    if (file.stamp != 0 && HashFile(PathOf(file)).value_or(0) != file.hash) return true;
  }
  return false;
}

}  // namespace embag
