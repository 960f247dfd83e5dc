#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <span>

namespace embag {

// A total that many threads add to without sharing a cache line: each thread adds to a cell of its
// own, and Sum adds the cells up. Thread-safe.
class Counter {
 public:
  Counter();
  Counter(const Counter&) = delete;
  ~Counter();

  // `amount` may be negative. Takes a lock only when the thread needs more cells.
  void Add(int64_t amount) {
    if (cell_ >= own_cells_.size()) [[unlikely]]
      GrowOwnCells();
    std::atomic<int64_t>& cell = own_cells_[cell_];
    cell.store(cell.load(std::memory_order_relaxed) + amount, std::memory_order_relaxed);
  }

  // Takes a lock and visits every thread, so it is for scrapes and not for calls.
  int64_t Sum() const;

 private:
  static void GrowOwnCells();

  static inline constinit thread_local std::span<std::atomic<int64_t>> own_cells_;
  size_t cell_ = 0;
};

// Counts operations that have begun and not yet ended, on any threads. Thread-safe.
class InFlightCounter {
 public:
  void Begin() { begun_.Add(1); }
  void End() { ended_.Add(1); }

  // At least the true count at some moment during this call. So 0 means that none was in flight.
  int64_t Count() const {
    const int64_t ended = ended_.Sum();
    return begun_.Sum() - ended;
  }

 private:
  Counter begun_;
  Counter ended_;
};

}  // namespace embag
