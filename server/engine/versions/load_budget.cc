#include "server/engine/versions/load_budget.h"

#include <algorithm>

#include "absl/cleanup/cleanup.h"
#include "server/engine/storage/available_memory.h"

namespace embag {
namespace {

// Even on a small machine, so that a few long loads do not hold up every other model.
constexpr int kLeastLoadsAtOnce = 4;

}  // namespace

void LoadBudget::SetThreads(int threads) {
  const std::lock_guard lock(mutex_);
  threads_ = threads;
}

absl::Status LoadBudget::Run(int64_t file_bytes, absl::FunctionRef<absl::Status(int)> load) {
  std::unique_lock lock(mutex_);
  load_ended_.wait(lock, [&] {
    if (loads_ == 0) return true;
    if (loads_ >= std::max(threads_, kLeastLoadsAtOnce)) return false;
    // A load's own check cannot see the memory that other loads have yet to touch. With its key
    // indexes, a model takes up to about twice the size of its files. A model that needs under 1%
    // of the free memory is too small to matter.
    const int64_t left = FindAvailableMemory().bytes;
    return file_bytes <= left / 200 || file_bytes_ + file_bytes <= left / 2;
  });
  file_bytes_ += file_bytes;
  const int threads = std::max(threads_ / ++loads_, 1);
  lock.unlock();
  const absl::Cleanup release = [&] {
    lock.lock();
    --loads_;
    file_bytes_ -= file_bytes;
    load_ended_.notify_all();
  };
  return load(threads);
}

}  // namespace embag
