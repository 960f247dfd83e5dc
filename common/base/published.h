#pragma once

#include <atomic>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <mutex>
#include <thread>
#include <vector>

namespace embag {

// Numbers the threads from 0, in the order in which they first ask.
inline uintptr_t ThreadNumber() {
  static std::atomic<uintptr_t> threads = 0;
  thread_local const uintptr_t number = threads++;
  return number;
}

// A value that is read often, by many threads, and replaced now and then. Thread-safe.
//
// Copying one shared_ptr on every call would pass its count's cache line from core to core. So each
// thread keeps a reference with a count of its own, and copies that. Only its first Get after a Set
// takes a lock. A replaced value is freed as soon as the pointers that Get returned are gone.
template <class T>
class Published {
 public:
  Published() = default;
  ~Published() { DropThreadCopies(); }

  // Null before the first Set.
  std::shared_ptr<const T> Get() const {
    std::atomic<uintptr_t>& slot = slots_[ThreadNumber() & (slots_.size() - 1)].copy;
    // The mark shows afterwards whether Set, or another thread that shares this slot, has touched
    // it.
    uintptr_t mark = ThreadNumber() << 1 | 1;
    std::unique_ptr<Pointer> copy = Adopt(slot.exchange(mark));
    if (copy == nullptr) copy = NewThreadCopy();
    Pointer value = *copy;
    if (slot.compare_exchange_strong(mark, reinterpret_cast<uintptr_t>(copy.get()))) {
      static_cast<void>(copy.release());
    }
    return value;
  }

  // Every Get that begins after it has returned gives `value`, or a later one.
  void Set(std::shared_ptr<const T> value) {
    {
      const std::lock_guard lock(mutex_);
      value_.swap(value);
    }
    DropThreadCopies();
  }

 private:
  using Pointer = std::shared_ptr<const T>;

  struct alignas(64) Slot {
    std::atomic<uintptr_t> copy = 0;  // A Pointer*, or an odd mark while a thread has taken that.
  };
  struct alignas(64) Owner {
    Pointer value;
  };

  static std::unique_ptr<Pointer> Adopt(uintptr_t copy) {
    return std::unique_ptr<Pointer>(copy % 2 == 0 ? reinterpret_cast<Pointer*>(copy) : nullptr);
  }

  std::unique_ptr<Pointer> NewThreadCopy() const {
    const auto owner = std::make_shared<Owner>();
    const std::lock_guard lock(mutex_);
    owner->value = value_;
    return std::make_unique<Pointer>(owner, value_.get());
  }

  void DropThreadCopies() {
    for (Slot& slot : slots_) {
      if (slot.copy.load() != 0) Adopt(slot.copy.exchange(0));
    }
  }

  // If there are more threads than slots, they share slots, which is slower but correct.
  static size_t SlotCount() {
    static const size_t count = std::bit_ceil(2 * std::thread::hardware_concurrency() + 8);
    return count;
  }

  mutable std::vector<Slot> slots_{SlotCount()};
  mutable std::mutex mutex_;  // Guards `value_`.
  Pointer value_;
};

}  // namespace embag
