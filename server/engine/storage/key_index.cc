#include "server/engine/storage/key_index.h"

#include <array>
#include <utility>

#include "absl/strings/str_cat.h"
#include "embag/kernels/status_macros.h"

namespace embag {

KeyIndex::KeyIndex(int64_t keys, TableMemory memory)
    : memory_(std::move(memory)), buckets_(static_cast<Bucket*>(memory_.get()), BucketsFor(keys)) {
  std::uninitialized_value_construct(buckets_.begin(), buckets_.end());
}

absl::StatusOr<std::shared_ptr<KeyIndex>> KeyIndex::Create(int64_t keys, HostMemory& memory,
                                                           const KeyIndex* keys_of) {
  if (keys > kMaxKeys) {
    return absl::ResourceExhaustedError(
        absl::StrCat("it would have ", keys, " keys, but a table holds at most ", kMaxKeys));
  }
  EMBAG_ASSIGN_OR_RETURN(TableMemory block, memory.AllocateForUpdates(BytesFor(keys)));
  const auto index = std::make_shared<KeyIndex>(keys, std::move(block));
  const auto insert = [&](int64_t key, int64_t row) { index->Insert(key, row); };
  if (keys_of != nullptr) keys_of->ForEachIn(0, keys_of->slots(), insert);
  return index;
}

absl::Status KeyIndex::Append(std::span<const int64_t> keys) {
  absl::Status status;
  FindEach(keys, [&](size_t i, int64_t row) {
    if (!status.ok()) return;
    if (row == kAbsent) return Insert(keys[i], size_);
    status = absl::InvalidArgumentError(
        absl::StrCat("rows ", row, " and ", size_, " both have the key ", keys[i]));
  });
  return status;
}

void KeyIndex::Bucket::CountPassed(int change) {
  const uint16_t count = passed.load(std::memory_order_relaxed);
  if (count != kManyPassed) passed.store(count + change, std::memory_order_relaxed);
}

void KeyIndex::Insert(int64_t key, int64_t row) {
  ++size_;
  for (size_t at = HomeOf(key);; at = After(at)) {
    Bucket& bucket = buckets_[at];
    for (int slot = 0; slot < Bucket::kSlots; ++slot) {
      if (bucket.Read(slot).row_plus_one != 0) continue;
      bucket.keys[slot].store(key, std::memory_order_release);
      return bucket.rows_plus_one[slot].store(row + 1, std::memory_order_release);
    }
    bucket.CountPassed(1);
  }
}

void KeyIndex::Erase(int64_t key) {
  --size_;
  for (size_t at = HomeOf(key);; at = After(at)) {
    Bucket& bucket = buckets_[at];
    for (int slot = 0; slot < Bucket::kSlots; ++slot) {
      if (const Slot held = bucket.Read(slot); held.row_plus_one == 0 || held.key != key) continue;
      return bucket.rows_plus_one[slot].store(0, std::memory_order_relaxed);
    }
    bucket.CountPassed(-1);
  }
}

std::span<const int64_t> KeyIndex::FindRows(std::span<const int64_t> keys,
                                            std::span<int64_t> room) const {
  // A key that is not in its own bucket is put off until the next bucket has been prefetched. To
  // follow it at once would stall the loop for as long as ten other keys take.
  constexpr size_t kBlock = 256;
  std::array<uint16_t, kBlock> put_off;  // NOLINT(*-member-init)
  const Bucket* const buckets = buckets_.data();
  const auto prefetch = [&](size_t i) {
    room[i] = static_cast<int64_t>(HomeOf(keys[i]));
    __builtin_prefetch(&buckets[room[i]]);
  };
  for (size_t i = 0; i < std::min(kAhead, keys.size()); ++i) prefetch(i);
  for (size_t first = 0; first < keys.size(); first += kBlock) {
    size_t count = 0;
    for (size_t i = first; i < std::min(first + kBlock, keys.size()); ++i) {
      if (i + kAhead < keys.size()) prefetch(i + kAhead);
      const Bucket* const bucket = &buckets[room[i]];
      const uint32_t found = bucket->Find(keys[i]);
      const bool goes_on = (found == 0) & (bucket->passed.load(std::memory_order_relaxed) != 0);
      __builtin_prefetch(bucket + goes_on);
      put_off[count] = i - first;
      count += goes_on;
      room[i] = int64_t{found} - 1;
    }
    for (const size_t i : std::span(put_off).first(count)) room[first + i] = Find(keys[first + i]);
  }
  return room;
}

}  // namespace embag
