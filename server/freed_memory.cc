#include "server/freed_memory.h"

#include <malloc.h>

#include <algorithm>
#include <chrono>
#include <cstdint>
#include <cstdlib>
#include <ctime>
#include <latch>
#include <system_error>
#include <thread>
#include <vector>

#include "common/base/resident_bytes.h"

namespace embag {
namespace {

// By default glibc maps a large reply afresh and unmaps it once sent, and those page faults cost
// more than the lookup. This is the highest threshold that it takes.
constexpr int kLargestReusedBlock = 32 << 20;
constexpr int kKeptByArena = 64 << 20;
constexpr int64_t kKeptWhenIdle = 8 << 20;
constexpr int kBusySecondsUnused = 5;  // With less, steady large calls would lose their buffers.

// Freed memory, and all that does not come from malloc, such as tables.
int64_t ResidentBytesNotAllocated() {
  const struct mallinfo2 heap = mallinfo2();
  return ResidentBytes() - static_cast<int64_t>(heap.uordblks + heap.hblkhd);
}

// malloc_trim leaves the top of each thread's arena alone. Only freeing a large block there shrinks
// it, and glibc deals its arenas out to new threads in turn.
void ShrinkArenas(int arenas) {
  mallopt(M_TRIM_THRESHOLD, 0);
  std::latch all_started(1);
  std::vector<std::thread> threads;
  try {
    // Twice as many, because an arena without a thread is dealt out first and then again.
    while (std::ssize(threads) < 2 * arenas) {
      threads.emplace_back([&] {
        void* volatile block = std::malloc(128 << 10);
        std::free(block);
        all_started.wait();
      });
    }
  } catch (const std::system_error&) {  // Then some arenas stay as they are.
  }
  all_started.count_down();
  for (std::thread& thread : threads) thread.join();
  mallopt(M_TRIM_THRESHOLD, kKeptByArena);
}

void KeepTrimming(int arenas) {
  int64_t least = ResidentBytesNotAllocated();
  for (int seconds_unused = 0;;) {
    const std::clock_t cpu_before = std::clock();
    std::this_thread::sleep_for(std::chrono::seconds(1));
    const bool is_idle = std::clock() - cpu_before < CLOCKS_PER_SEC / 20;
    const int64_t now = ResidentBytesNotAllocated();
    least = std::min(least, now);
    seconds_unused = now - least > int64_t{arenas} * kLargestReusedBlock ? seconds_unused + 1 : 0;
    if (is_idle ? now - least <= kKeptWhenIdle : seconds_unused < kBusySecondsUnused) continue;
    ShrinkArenas(arenas);
    malloc_trim(0);
    least = ResidentBytesNotAllocated();
  }
}

}  // namespace

void ManageFreedMemory(int working_threads) {
  // Each arena keeps what it has freed, and by default every thread that only waits would get one.
  const int arenas = working_threads + 2;
  mallopt(M_ARENA_MAX, arenas);
  mallopt(M_MMAP_THRESHOLD, kLargestReusedBlock);
  mallopt(M_TRIM_THRESHOLD, kKeptByArena);
  std::thread(KeepTrimming, arenas).detach();
}

}  // namespace embag
