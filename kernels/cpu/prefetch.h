#pragma once

#include <cstdint>

namespace embag::cpu {

inline constexpr int64_t kCacheLineBytes = 64;

// Hints that the byte `offset` past `base` will soon be used. It may lie outside any object.
// Always inlined, because GCC deletes a call to a function that only prefetches.

[[gnu::always_inline]] inline void PrefetchToRead(const void* base, int64_t offset = 0) {
  __builtin_prefetch(reinterpret_cast<const void*>(reinterpret_cast<uintptr_t>(base) + offset));
}

// Prefetches every cache line of `row[0, bytes)`. Prefetching the last line twice costs less than a
// branch on where the row starts.
[[gnu::always_inline]] inline void PrefetchRow(const void* row, int64_t bytes) {
  for (int64_t at = 0; at < bytes; at += kCacheLineBytes) PrefetchToRead(row, at);
  PrefetchToRead(row, bytes - 1);
}

// Prefetches every 64th byte of the kBytes that start at `offset`.
template <int64_t kBytes>
[[gnu::always_inline]] inline void PrefetchLines(const void* base, int64_t offset) {
#pragma GCC unroll 9
  for (int64_t at = 0; at < kBytes; at += kCacheLineBytes) PrefetchToRead(base, offset + at);
}

// Keeps the line out of the outer caches.
[[gnu::always_inline]] inline void PrefetchToReadOnce(const void* address) {
  __builtin_prefetch(address, 0, 0);
}

[[gnu::always_inline]] inline void PrefetchToWrite(void* base, int64_t offset = 0) {
  __builtin_prefetch(reinterpret_cast<void*>(reinterpret_cast<uintptr_t>(base) + offset), 1);
}

}  // namespace embag::cpu
