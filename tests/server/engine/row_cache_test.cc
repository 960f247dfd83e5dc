#include "server/engine/storage/disk/row_cache.h"

#include <algorithm>
#include <atomic>
#include <random>
#include <thread>
#include <vector>

#include "gmock/gmock.h"
#include "server/engine/storage/disk/placement.h"

namespace embag {
namespace {

class RowCacheTest : public testing::Test {
 protected:
  static constexpr int64_t kLimit = 1 << 20;

  RowCache::Table AddTable(int64_t rows, int64_t words) {
    const RowCache::Table table = cache_.AddTable(rows, words * 8);
    cache_.Resize();
    return table;
  }

  // Returns whether it was a hit. Each word of a row is its key.
  bool Use(const RowCache::Table& table, int64_t row) {
    const int64_t key = table.first_key + row * table.row_bytes;
    const std::vector<int64_t> words(table.row_bytes / 8, key);
    const RowCache::Row expected{key, std::as_bytes(std::span(words))};
    const RowCache::Pin pin = cache_.NewPin();
    RowAddress found = nullptr;
    cache_.Find(pin, {&key, 1}, {&found, 1});
    if (found == nullptr) {
      cache_.Offer({&expected, 1});
      return false;
    }
    cache_.CountUses({&found, 1});
    EXPECT_TRUE(std::ranges::equal(std::span(found, table.row_bytes), expected.bytes));
    return true;
  }

  HostMemory memory_{kLimit, [this] { cache_.Shrink(); }};
  RowCache cache_{memory_, kLimit};
};

TEST_F(RowCacheTest, HotRowsReplaceColdOnesAndSurviveRowsThatAreReadOnce) {
  const RowCache::Table table = AddTable(1'000'000, 16);
  int64_t cold = 10'000;
  while (cold < 30'000) Use(table, cold++);
  int hits = 0;
  for (int round = 0; round < 10; ++round) {
    hits = 0;
    for (int row = 0; row < 2000; ++row) {
      hits += Use(table, row) ? 1 : 0;
      Use(table, cold++);
    }
  }
  EXPECT_GT(hits, 1980);
}

TEST_F(RowCacheTest, ARemovedTablesRoomGoesToAnotherAtItsFirstMiss) {
  const RowCache::Table old = AddTable(100'000, 16);
  const RowCache::Table next = AddTable(100'000, 16);
  for (int row = 0; row < 10'000; ++row) Use(old, row);
  cache_.RemoveTable(old);
  for (int row = 0; row < 3000; ++row) Use(next, row);
  EXPECT_EQ(cache_.rows(), 3000);
}

TEST_F(RowCacheTest, ReadersGetTheirRowsWhileItEvictsShrinksAndGrows) {
  const RowCache::Table tables[] = {AddTable(20'000, 1), AddTable(5000, 17), AddTable(300, 700)};
  std::atomic<int64_t> hits = 0;
  std::vector<std::jthread> readers(3);
  for (int seed = 0; std::jthread & reader : readers) {
    reader = std::jthread([&, random = std::mt19937(seed++)](const std::stop_token& stop) mutable {
      while (!stop.stop_requested()) {
        const RowCache::Table& table = tables[random() % 3];
        hits += Use(table, static_cast<int64_t>(random() % table.rows)) ? 1 : 0;
      }
    });
  }
  std::mt19937 random(0);
  for (int64_t round = 1; round <= 20; ++round) {
    while (hits < round * 3000) std::this_thread::yield();
    HostMemory::Lease lease = memory_.Take(static_cast<int64_t>(random() % kLimit)).value();
    EXPECT_LE(cache_.used_bytes(), memory_.free_bytes());
    lease.reset();
    cache_.Resize();
  }
}

TEST(PlaceOnDisk, KeepsTheSmallestAndLeavesRoomForTheCacheAndTheNextVersion) {
  const TableCosts tables[] = {{500, 5}, {100, 1}, {200, 2}};
  const auto place = [&](const MemoryRoom& room) { return PlaceOnDisk(tables, room); };
  using testing::ElementsAre;
  EXPECT_THAT(place({800, 800}), ElementsAre(false, false, false));
  EXPECT_THAT(place({800, 800, 0, /*cache_is_in_use=*/true}), ElementsAre(true, false, false));
  EXPECT_THAT(place({800, 800, 0, false, /*has_versions=*/true}), ElementsAre(true, false, false));
  EXPECT_THAT(place({400, 400}), ElementsAre(true, false, false));
  EXPECT_THAT(place({320, 320}), ElementsAre(true, false, true));
  EXPECT_THAT(place({600, 400, /*fixed_bytes=*/200}), ElementsAre(true, false, true));
}

}  // namespace
}  // namespace embag
