#include "server/engine/storage/gpu/arena.h"

namespace embag {

std::shared_ptr<void> Arena::Take(int64_t bytes) {
  constexpr int64_t kAlignment = 256;
  bytes = (bytes / kAlignment + 1) * kAlignment;
  std::unique_lock lock(mutex_);
  // While blocks are few, the lowest free place keeps the memory in use small, and so in the cache.
  // When they are many, the place after the last one is found sooner: they come back in about the
  // order in which they were taken.
  constexpr size_t kFewBlocks = 64;
  for (int64_t start : {taken_.size() < kFewBlocks ? 0 : last_end_, int64_t{0}}) {
    auto next = taken_.lower_bound(start);
    for (; next != taken_.end() && next->first - start < bytes; ++next) start = next->second;
    if (bytes_ - start < bytes) continue;
    taken_[start] = last_end_ = start + bytes;
    lock.unlock();
    const auto give_back = [this, start](void* /*block*/) {
      const std::lock_guard again(mutex_);
      taken_.erase(start);
    };
    return {buffer_.get() + start, give_back};
  }
  return nullptr;
}

}  // namespace embag
