#include "server/engine/storage/key_texts.h"

#include <algorithm>
#include <cstring>
#include <mutex>
#include <utility>

#include "embag/kernels/status_macros.h"
#include "server/engine/model/key_text.h"

namespace embag {

KeyTexts::KeyTexts(int64_t rows, int64_t list_bytes, TableMemory memory)
    : memory_(std::move(memory)),
      starts_(static_cast<int64_t*>(memory_.get()), rows),
      list_(reinterpret_cast<char*>(starts_.data() + rows), list_bytes) {
  std::ranges::fill(starts_, -1);
}

bool KeyTexts::AddLoaded(int64_t row, std::string_view text) {
  const auto length = static_cast<uint32_t>(text.size());
  if (starts_[row] >= 0 || sizeof length + length > list_.size() - list_used_) return false;
  starts_[row] = static_cast<int64_t>(list_used_);
  std::memcpy(&list_[list_used_], &length, sizeof length);
  std::ranges::copy(text, list_.data() + list_used_ + sizeof length);
  list_used_ += sizeof length + length;
  return true;
}

std::optional<std::string> KeyTexts::Find(int64_t key, int64_t row) const {
  if (row >= 0 && row < std::ssize(starts_) && starts_[row] >= 0) {
    uint32_t length = 0;
    std::memcpy(&length, &list_[starts_[row]], sizeof length);
    const std::string_view text(list_.data() + starts_[row] + sizeof length, length);
    if (KeyOfText(text) == key) return std::string(text);  // Else the row has gone to another key.
  }
  const std::shared_lock lock(mutex_);
  const auto found = added_.find(key);
  return found == added_.end() ? std::nullopt : std::optional(found->second.text);
}

absl::Status KeyTexts::Reserve(std::string_view list, HostMemory& memory) {
  if (!memory.has_limit()) return absl::OkStatus();
  // A slot in a map that has just doubled, and the heap's share.
  constexpr int64_t kPerKey = 2 * sizeof(decltype(added_)::value_type) + 32;
  int64_t needed = added_bytes_ + kPerKey * std::ssize(added_);
  ForEachKeyText(list,
                 [&](int64_t, std::string_view text) { needed += std::ssize(text) + kPerKey; });
  if (needed <= leased_bytes_) return absl::OkStatus();
  const int64_t more = needed - leased_bytes_ + leased_bytes_ / 16;
  EMBAG_ASSIGN_OR_RETURN(const HostMemory::Lease lease, memory.TakeForUpdates(more));
  leases_.push_back(lease);
  leased_bytes_ += more;
  return absl::OkStatus();
}

void KeyTexts::Add(int64_t key, std::string_view text, uint64_t step) {
  Added added{std::string(text), step};
  const std::lock_guard lock(mutex_);
  if (added_.insert_or_assign(key, std::move(added)).second) added_bytes_ += std::ssize(text);
}

void KeyTexts::Erase(int64_t key, uint64_t step) {
  const std::lock_guard lock(mutex_);
  const auto found = added_.find(key);
  if (found == added_.end() || found->second.step > step) return;
  added_bytes_ -= std::ssize(found->second.text);
  added_.erase(found);
}

int64_t KeyTexts::bytes() const {
  const std::shared_lock lock(mutex_);
  return BytesFor(std::ssize(starts_), std::ssize(list_)) + added_bytes_ +
         static_cast<int64_t>(added_.capacity() * sizeof(decltype(added_)::value_type));
}

}  // namespace embag
