#include "server/engine/storage/disk/table_file.h"

#include <xxhash.h>
#ifdef EMBAG_XXHASH_DISPATCHES
#include <xxh_x86dispatch.h>  // Redirects the call below.
#endif

#include <algorithm>
#include <system_error>
#include <utility>

#include "absl/strings/str_cat.h"
#include "common/base/quote.h"

namespace embag {
namespace {

constexpr const char* kWasOverwritten =
    "the file was changed while it was served; to replace a file, rename a new one over it";

uint32_t ChecksumOf(std::span<const std::byte> bytes) {
  return static_cast<uint32_t>(XXH3_64bits(bytes.data(), bytes.size()));
}

}  // namespace

int64_t TableFile::ChecksumBytes(const StoredTensor& tensor) {
  const int64_t blocks =
      (BlockEnd(tensor.offset + tensor.bytes) - BlockStart(tensor.offset)) / kBlockBytes;
  return blocks * int64_t{sizeof(uint32_t)};
}

TableFile::TableFile(std::shared_ptr<const OpenFile> file, const StoredTensor& tensor,
                     TableMemory checksums)
    : file_(std::move(file)),
      name_(tensor.name),
      begin_(tensor.offset),
      end_(tensor.offset + tensor.bytes),
      is_bool_(tensor.dtype == DataType::kBool),
      checksums_(std::move(checksums)),
      added_until_(begin_) {}

void TableFile::AddToChecksums(std::span<const std::byte> bytes) {
  while (!bytes.empty()) {
    const int64_t block = added_until_ / kBlockBytes - begin_ / kBlockBytes;
    const int64_t lacking = std::min(BlockEnd(added_until_ + 1), end_) - added_until_;
    std::span piece = bytes.first(std::min<size_t>(lacking, bytes.size()));
    bytes = bytes.subspan(piece.size());
    added_until_ += std::ssize(piece);
    const bool ends_block = std::ssize(piece) == lacking;
    if (!ends_block || !unfinished_block_.empty()) {
      unfinished_block_.insert(unfinished_block_.end(), piece.begin(), piece.end());
      piece = unfinished_block_;
    }
    if (!ends_block) return;
    static_cast<uint32_t*>(checksums_.get())[block] = ChecksumOf(piece);
    unfinished_block_.clear();
  }
}

absl::Status TableFile::Check(const FileRead& read) const {
  if (read.result < 0) return Fail(std::generic_category().message(static_cast<int>(-read.result)));
  const int64_t end = std::min(read.offset + std::ssize(read.buffer), end_);
  if (read.offset + read.result < end) {
    return Fail("a read came back short, so the file may have been truncated");
  }
  for (int64_t at = std::max(read.offset, begin_); at < end; at = BlockEnd(at + 1)) {
    const auto block = read.buffer.subspan(at - read.offset, std::min(BlockEnd(at + 1), end) - at);
    if (is_bool_) {
      for (std::byte& value : block) value = static_cast<std::byte>(value != std::byte{0});
    }
    if (!has_checksums()) continue;
    const auto* const checksums = static_cast<const uint32_t*>(checksums_.get());
    if (ChecksumOf(block) != checksums[at / kBlockBytes - begin_ / kBlockBytes]) {
      return Fail(kWasOverwritten);
    }
  }
  return absl::OkStatus();
}

absl::Status TableFile::CheckStamp() const {
  const InputFile& input = file_->input;
  if (has_checksums() || input.CheckUnchanged(input.stamp()).ok()) return absl::OkStatus();
  return Fail(kWasOverwritten);
}

absl::Status TableFile::Fail(const std::string& cause) const {
  const std::lock_guard lock(mutex_);
  failed_at_ = std::chrono::steady_clock::now();
  failure_ = absl::StrCat(Quote(file_->path), ": cannot read table ", Quote(name_), ": ", cause);
  return absl::UnavailableError(failure_);
}

absl::Status TableFile::failure() const {
  const std::lock_guard lock(mutex_);
  const bool is_recent = std::chrono::steady_clock::now() - failed_at_ < std::chrono::minutes(1);
  return is_recent && !failure_.empty() ? absl::UnavailableError(failure_) : absl::OkStatus();
}

}  // namespace embag
