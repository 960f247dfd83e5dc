#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <vector>

#include "absl/numeric/int128.h"
#include "server/engine/storage/key_index.h"

namespace embag {

// How often each key has recently missed the cache: a count-min sketch of 4-bit counters. Each
// counter is halved once in every 2 * cache_rows misses. Not thread-safe.
class MissCounts {
 public:
  static int64_t BytesFor(int64_t cache_rows) { return 8 * WordsFor(cache_rows); }

  explicit MissCounts(int64_t cache_rows) : words_(WordsFor(cache_rows)) {}

  // Counts one more, and returns the count, which may be too high.
  uint64_t Add(uint64_t key) {
    if (++misses_ % 4 == 0) {
      uint64_t& aged = words_[misses_ / 4 % words_.size()];
      aged = aged >> 1 & 0x7777777777777777;
    }
    key = KeyIndex::Hash(key);
    // Both counters are in one word, so that a miss costs one memory access.
    uint64_t& word = words_[absl::Uint128High64(absl::uint128(key) * words_.size())];
    const uint64_t shifts[] = {(key >> 20) % 8 * 4, 32 + (key >> 23) % 8 * 4};
    const uint64_t count = std::min(word >> shifts[0] & 15, word >> shifts[1] & 15);
    for (const uint64_t shift : shifts) {
      if (count < 15 && (word >> shift & 15) == count) word += uint64_t{1} << shift;
    }
    return count + 1;
  }

 private:
  static int64_t WordsFor(int64_t cache_rows) { return cache_rows / 2 + 1; }

  std::vector<uint64_t> words_;
  size_t misses_ = 0;
};

}  // namespace embag
