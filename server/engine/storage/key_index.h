#pragma once

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <memory>
#include <span>

#include "absl/numeric/int128.h"
#include "absl/status/statusor.h"
#include "server/engine/storage/host_memory.h"
#include "server/engine/storage/row_index.h"
#include "server/engine/storage/table_memory.h"

namespace embag {

// Finds the row of a 64-bit key. A bucket is one cache line that holds keys and rows together, so
// that a lookup is one memory access, which can be prefetched; a general hash set needs three that
// depend on each other.
//
// One thread may insert and erase while others read. A key never moves, so readers get the right
// row for every key that is not being changed. For a key that is, the result is unspecified.
class KeyIndex final : public RowIndex {
 public:
  static constexpr int64_t kMaxKeys = UINT32_MAX;
  static constexpr int64_t kAbsent = -1;
  // Keys to prefetch: enough to keep the core's line fill buffers busy. 8 to 32 measure alike.
  static constexpr size_t kAhead = 16;

  // Two rounds of multiplying and mixing, so that strided keys spread like random ones.
  static uint64_t Hash(uint64_t key) {
    constexpr uint64_t kGoldenRatio = 0x9E3779B97F4A7C15;
    key = (key ^ key >> 32) * kGoldenRatio;
    return (key ^ key >> 29) * kGoldenRatio;
  }

  // 19.2 bytes for each key.
  static int64_t BytesFor(int64_t keys) { return BucketsFor(keys) * sizeof(Bucket); }

  // An empty index with room for `keys`, in BytesFor(keys) of 64-byte aligned `memory`.
  KeyIndex(int64_t keys, TableMemory memory);
  // Allocates an index with room for `keys`, and copies in the keys of `keys_of`, if that is given.
  // RESOURCE_EXHAUSTED if there is no memory, or past kMaxKeys.
  static absl::StatusOr<std::shared_ptr<KeyIndex>> Create(
      int64_t keys, HostMemory& memory = HostMemory::Unlimited(),
      const KeyIndex* keys_of = nullptr);

  // Gives `keys` the next rows, counting from 0. INVALID_ARGUMENT names a repeated key and its
  // rows.
  absl::Status Append(std::span<const int64_t> keys);

  // `key` is not held, and size() is below capacity().
  void Insert(int64_t key, int64_t row);
  // `key` is held.
  void Erase(int64_t key);

  // Only for the thread that changes the index.
  int64_t size() const { return size_; }
  // Four fifths full, past which more and more keys are not in their own bucket.
  int64_t capacity() const { return std::ssize(buckets_) * (Bucket::kSlots - 1); }
  int64_t bytes() const override { return static_cast<int64_t>(buckets_.size_bytes()); }

  // The row of `key`, or kAbsent.
  int64_t Find(int64_t key) const {
    const size_t home = HomeOf(key);
    size_t at = home;
    do {
      const Bucket& bucket = buckets_[at];
      const uint32_t found = bucket.Find(key);
      if (found != 0 || bucket.passed.load(std::memory_order_relaxed) == 0) {
        return int64_t{found} - 1;
      }
      at = After(at);
    } while (at != home);  // After erasures, every bucket of a small index may have been passed.
    return kAbsent;
  }

  // Always inlined, because GCC deletes a call to a function that only prefetches.
  [[gnu::always_inline]] void Prefetch(int64_t key) const {
    __builtin_prefetch(&buckets_[HomeOf(key)]);
  }

  // Calls `visit(i, row)` for each `keys[i]` in order, with kAbsent for one that is not held.
  template <class Visitor>
  void FindEach(std::span<const int64_t> keys, Visitor visit) const {
    for (const int64_t key : keys.first(std::min(kAhead, keys.size()))) Prefetch(key);
    for (size_t i = 0; i < keys.size(); ++i) {
      if (i + kAhead < keys.size()) Prefetch(keys[i + kAhead]);
      visit(i, Find(keys[i]));
    }
  }

  // It is faster than FindEach.
  std::span<const int64_t> FindRows(std::span<const int64_t> keys,
                                    std::span<int64_t> room) const override;

  // Calls `visit(key, row)` for each key while that returns true, and returns whether it always
  // did. The keys come in the order of their hashes, so they are spread evenly over the rows.
  template <class Visitor>
  bool ForEach(Visitor visit) const {
    for (const Bucket& bucket : buckets_) {
      for (int slot = 0; slot < Bucket::kSlots; ++slot) {
        const Slot held = bucket.Read(slot);
        if (held.row_plus_one != 0 && !visit(held.key, int64_t{held.row_plus_one} - 1))
          return false;
      }
    }
    return true;
  }

  // Calls `visit(key, row)` for the keys in some of the slots, which count from 0.
  int64_t slots() const { return std::ssize(buckets_) * Bucket::kSlots; }
  void ForEachIn(int64_t begin, int64_t end, const auto& visit) const {
    for (int64_t at = begin; at < end; ++at) {
      const Slot held = buckets_[at / Bucket::kSlots].Read(static_cast<int>(at % Bucket::kSlots));
      if (held.row_plus_one != 0) visit(held.key, int64_t{held.row_plus_one} - 1);
    }
  }

 private:
  struct Slot {
    uint32_t row_plus_one;  // 0 in a free slot, since no key is reserved to mark one.
    int64_t key;
  };

  struct alignas(64) Bucket {
    static constexpr int kSlots = 5;
    static constexpr uint16_t kManyPassed = UINT16_MAX;  // A count that reaches this stays there.

    // Insert writes the key and then the row. Read in the other order, a new row never comes with
    // the key that the slot had before.
    Slot Read(int slot) const {
      return {rows_plus_one[slot].load(std::memory_order_acquire),
              keys[slot].load(std::memory_order_acquire)};
    }
    // The row plus one, or 0. Without branches, which would be mispredicted for most keys.
    uint32_t Find(int64_t key) const {
      uint32_t found = 0;
#pragma GCC unroll 5
      for (int slot = 0; slot < kSlots; ++slot) {
        const Slot held = Read(slot);
        found |= held.row_plus_one & -static_cast<uint32_t>(held.key == key);
      }
      return found;
    }
    void CountPassed(int change);

    std::atomic<int64_t> keys[kSlots];
    std::atomic<uint32_t> rows_plus_one[kSlots];
    std::atomic<uint16_t> passed;  // How many keys overflowed past this bucket into a later one.
  };

  // Two thirds full, at which one key in fourteen is not in its own bucket.
  static int64_t BucketsFor(int64_t keys) { return keys * 3 / 10 + 1; }

  size_t HomeOf(uint64_t key) const {
    return absl::Uint128High64(absl::uint128(Hash(key)) * buckets_.size());
  }

  size_t After(size_t bucket) const { return bucket + 1 == buckets_.size() ? 0 : bucket + 1; }

  TableMemory memory_;
  std::span<Bucket> buckets_;
  int64_t size_ = 0;
};

}  // namespace embag
