#include "server/engine/storage/disk/cache_segments.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <bit>
#include <new>

namespace embag {
namespace {

// The cache keeps one segment spare, so segments should be small. But a row must fit in one.
int64_t SegmentBytesFor(int64_t most_bytes) {
  const int64_t least = std::clamp<int64_t>(most_bytes / 4, 64, 64 << 10);
  const auto bytes = static_cast<uint64_t>(std::clamp(most_bytes / 128, least, kHugePageBytes));
  return static_cast<int64_t>(std::bit_floor(bytes));
}

}  // namespace

CacheSegments::CacheSegments(int64_t most_bytes)
    : segment_bytes_(SegmentBytesFor(most_bytes)), count_(most_bytes / segment_bytes_) {
  const int64_t bytes = count_ * segment_bytes_;
  range_ = MapMemory(bytes, MAP_NORESERVE).value_or(nullptr);
  if (range_ == nullptr) throw std::bad_alloc();
  // A huge page would also make the neighbours of a used segment resident.
  if (segment_bytes_ < kHugePageBytes) madvise(start(), bytes, MADV_NOHUGEPAGE);
  for (int64_t i = count_; i-- > 0;) free_.push_back(start() + i * segment_bytes_);
}

std::shared_ptr<std::byte> CacheSegments::Take() {
  const auto give_back = [this](std::byte* segment) {
    if (segment_bytes_ >= sysconf(_SC_PAGESIZE)) madvise(segment, segment_bytes_, MADV_DONTNEED);
    const std::lock_guard lock(mutex_);
    free_.push_back(segment);
    used_bytes_ -= segment_bytes_;
  };
  std::unique_lock lock(mutex_);
  std::byte* const segment = free_.back();
  free_.pop_back();
  used_bytes_ += segment_bytes_;
  lock.unlock();
  return {segment, give_back};
}

}  // namespace embag
