// The hits of the real row cache and of two published policies on one trace, for cache_bench.py.
#include <algorithm>
#include <cstdint>
#include <deque>
#include <list>
#include <span>
#include <vector>

#include "server/engine/storage/disk/row_cache.h"

namespace embag {
namespace {

using Trace = std::span<const int64_t>;

// The first half of the trace warms the cache.
double HitRate(Trace trace, auto use) {
  int64_t hits = 0;
  for (size_t i = 0; i < trace.size(); ++i) hits += use(trace[i]) && i >= trace.size() / 2 ? 1 : 0;
  return 2.0 * static_cast<double>(hits) / static_cast<double>(trace.size());
}

int64_t PopOldest(std::deque<int64_t>& queue) {
  const int64_t row = queue.front();
  queue.pop_front();
  return row;
}

}  // namespace

// Leaves in `held` the rows that it has at the end.
extern "C" double Embag(const int64_t* ids, int64_t count, int64_t rows, int64_t row_bytes,
                        int64_t cache_bytes, int64_t* held) {
  const HostMemory memory(cache_bytes);
  RowCache cache(memory, cache_bytes);
  const RowCache::Table table = cache.AddTable(rows, row_bytes);
  cache.Resize();
  const std::vector<std::byte> bytes(row_bytes);
  const double rate = HitRate(Trace(ids, count), [&](int64_t id) {
    const RowCache::Row row{table.first_key + id * row_bytes, bytes};
    const RowCache::Pin pin = cache.NewPin();
    RowAddress found = nullptr;
    cache.Find(pin, {&row.key, 1}, {&found, 1});
    found == nullptr ? cache.Offer({&row, 1}) : cache.CountUses({&found, 1});
    return found != nullptr;
  });
  *held = cache.rows();
  return rate;
}

// A tenth is the small queue, and the ghosts are as many as the main queue has rows.
extern "C" double S3Fifo(const int64_t* ids, int64_t count, int64_t rows, int64_t capacity) {
  std::vector<int> uses(rows, -1);
  std::vector<int64_t> ghost_until(rows);
  int64_t ghosts = 0;
  std::deque<int64_t> small;
  std::deque<int64_t> main;
  return HitRate(Trace(ids, count), [&](int64_t id) {
    if (uses[id] >= 0) {
      uses[id] = std::min(uses[id] + 1, 3);
      return true;
    }
    while (std::ssize(small) + std::ssize(main) >= capacity) {
      const bool is_small = std::ssize(small) >= capacity / 10;
      const int64_t row = PopOldest(is_small ? small : main);
      if (is_small) uses[row] = uses[row] > 1 ? 1 : 0;
      if (--uses[row] >= 0) {
        main.push_back(row);
      } else if (is_small) {
        ghost_until[row] = ++ghosts + capacity * 9 / 10;
      }
    }
    (ghost_until[id] > ghosts ? main : small).push_back(id);
    uses[id] = 0;
    return false;
  });
}

// A window of 1%, before a segmented LRU of which 80% is protected. Its counts are exact, which is
// better than a sketch would do, and are halved after ten uses for each row of the cache.
extern "C" double WTinyLfu(const int64_t* ids, int64_t count, int64_t rows, int64_t capacity) {
  using Lru = std::list<int64_t>;
  Lru window;
  Lru probation;
  Lru protect;
  std::vector<std::pair<Lru*, Lru::iterator>> places(rows);
  std::vector<uint8_t> counts(rows);
  const auto put = [&](int64_t row, Lru* to) {
    auto& [list, place] = places[row];
    if (list != nullptr) list->erase(place);
    list = to;
    if (to != nullptr) place = to->insert(to->end(), row);
  };
  int64_t time = 0;
  return HitRate(Trace(ids, count), [&](int64_t id) {
    counts[id] = std::min(counts[id] + 1, 15);
    if (++time % (10 * capacity) == 0) {
      for (uint8_t& each : counts) each /= 2;
    }
    const Lru* const was = places[id].first;
    put(id, was == nullptr || was == &window ? &window : &protect);
    if (std::ssize(protect) > capacity * 79 / 100) put(protect.front(), &probation);
    if (std::ssize(window) > capacity / 100) put(window.front(), &probation);
    if (std::ssize(window) + std::ssize(probation) + std::ssize(protect) > capacity) {
      const bool wins = counts[probation.back()] > counts[probation.front()];
      put(wins ? probation.front() : probation.back(), nullptr);
    }
    return was != nullptr;
  });
}

}  // namespace embag
