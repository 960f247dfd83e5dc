#include "common/base/counter.h"

#include <deque>
#include <mutex>
#include <utility>
#include <vector>

namespace embag {
namespace {

using Cells = std::vector<std::atomic<int64_t>>;

// Unused cells at both ends keep a thread's cells off its neighbours' cache lines.
constexpr size_t kMarginCells = 8;

struct AllCells {
  std::mutex mutex;  // Guards the rest, but not the values in the cells.
  // A thread's cells outlive the thread, so that what it added still counts. This leaks little: few
  // threads count, and they last as long as the process.
  std::deque<Cells> of_threads;
  size_t next = kMarginCells;
  std::vector<size_t> unused;
};

AllCells& GetAllCells() {
  static auto& all = *new AllCells;  // Threads may still count while the process exits.
  return all;
}

}  // namespace

Counter::Counter() {
  AllCells& all = GetAllCells();
  const std::lock_guard lock(all.mutex);
  if (all.unused.empty()) {
    cell_ = all.next++;
  } else {
    cell_ = all.unused.back();
    all.unused.pop_back();
  }
}

Counter::~Counter() {
  AllCells& all = GetAllCells();
  const std::lock_guard lock(all.mutex);
  for (Cells& cells : all.of_threads) {
    if (cell_ < cells.size()) cells[cell_].store(0, std::memory_order_relaxed);
  }
  all.unused.push_back(cell_);
}

int64_t Counter::Sum() const {
  AllCells& all = GetAllCells();
  const std::lock_guard lock(all.mutex);
  int64_t sum = 0;
  for (const Cells& cells : all.of_threads) {
    if (cell_ < cells.size()) sum += cells[cell_].load(std::memory_order_relaxed);
  }
  return sum;
}

void Counter::GrowOwnCells() {
  AllCells& all = GetAllCells();
  const std::lock_guard lock(all.mutex);
  thread_local Cells& own = all.of_threads.emplace_back();
  Cells longer(all.next + all.next / 2 + kMarginCells);
  for (size_t i = 0; i < own.size(); ++i) longer[i] = own[i].load();
  own = std::move(longer);
  own_cells_ = std::span(own).first(own.size() - kMarginCells);
}

}  // namespace embag
