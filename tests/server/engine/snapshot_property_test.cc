// Every kind of call runs beside every kind of update, and each reply is held to a plain model at
// the revision that it names. scripts/check-threads runs this under ThreadSanitizer.
#include <algorithm>
#include <array>
#include <atomic>
#include <map>
#include <random>
#include <thread>

#include "absl/strings/match.h"
#include "server/engine/storage/gpu/gpu.h"
#include "tests/server/engine/engine_test.h"

namespace embag {
namespace {

constexpr int64_t kDenseRows = 24;
constexpr int kUpdates = 300;
constexpr int kReaders = 3;

// From each id or key to the first value of its row. The second is the negative of that.
struct PlainModel {
  std::map<int64_t, float> dense;
  std::map<int64_t, float> keyed;
};

// It must outlive the model.
struct WithGpu {
  std::unique_ptr<Gpu> gpu;
};

class SnapshotProperty : protected WithGpu, public EngineTest {
 protected:
  // Keys are drawn from a range that widens, so the index grows many times.
  static Ids Draw(std::mt19937& random, int64_t bound, int most) {
    Ids ids(1 + random() % most);
    for (int64_t& id : ids) id = static_cast<int64_t>(random() % bound);
    return ids;
  }

  std::vector<TableChange> NextUpdate(std::mt19937& random, int revision) {
    PlainModel& plain = expected_[revision] = expected_[revision - 1];
    std::vector<TableChange> changes;
    for (int count = 1 + static_cast<int>(random() % 4); count > 0; --count) {
      const bool keyed = random() % 3 != 0;
      const bool erase = random() % 3 == 0;
      const Ids ids = Draw(random, keyed ? kDenseRows + 4 * revision : kDenseRows, keyed ? 30 : 4);
      const auto value = static_cast<float>(random() % 1000);
      for (const int64_t id : ids) {
        (keyed ? plain.keyed : plain.dense)[id] = erase ? 0 : value;
        if (keyed && erase) plain.keyed.erase(id);
      }
      const char* const table = keyed ? "keyed" : "dense";
      changes.push_back(erase ? Erase(table, ids) : Set(table, ids, value));
    }
    return changes;
  }

  // `expect` gives the values of the reply for a plain model.
  template <class Call>
  void Check(const Call& call, absl::FunctionRef<Floats(const PlainModel&)> expect) const {
    TestResponder responder;
    const Answer answer = RunCall(engine_, call, responder).value();
    EXPECT_EQ(responder.Values<float>(), expect(expected_[answer.revision])) << answer.revision;
  }

  static Floats Rows(const std::map<int64_t, float>& table, const Ids& ids) {
    Floats rows;
    for (const int64_t id : ids) {
      const float value = table.contains(id) ? table.at(id) : 0;
      rows.insert(rows.end(), {value, -value});
    }
    return rows;
  }

  static Floats FirstColumn(const std::map<int64_t, float>& table) {
    Floats column;
    for (const auto& [id, value] : table) column.push_back(value);
    return column;
  }

  void CheckSampleKeys() const {
    TestResponder responder;
    const SampleKeysCall call{.table = "keyed", .count = 1 << 20};
    const PlainModel& plain = expected_[RunCall(engine_, call, responder).value().revision];
    Ids keys = responder.Values<int64_t>();
    std::ranges::sort(keys);
    Ids held;
    for (const auto& [key, value] : plain.keyed) held.push_back(key);
    EXPECT_EQ(keys, held);
  }

  void CheckSearch(bool keyed) const {
    TestResponder responder;
    const Floats query = {1, 0};
    const ScoreCall call{.vectors = ViewOf(query.data(), {1, 2}),
                         .table = keyed ? "keyed" : "dense",
                         .top_k = 1 << 20};
    const Answer answer = RunCall(engine_, call, responder).value();
    std::multimap<int64_t, float> found;
    for (size_t i = 0; i < answer.scores->ids.size(); ++i) {
      found.emplace(answer.scores->ids[i], answer.scores->scores[i]);
    }
    const PlainModel& plain = expected_[answer.revision];
    EXPECT_TRUE(std::ranges::equal(found, keyed ? plain.keyed : plain.dense)) << answer.revision;
  }

  void CheckOneCall(std::mt19937& random) const {
    const Ids rows = Draw(random, kDenseRows, 8);
    const Ids keys = Draw(random, kDenseRows + 4 * kUpdates, 60);
    const auto dense_rows = [&](const PlainModel& plain) { return Rows(plain.dense, rows); };
    const auto dense_column = [](const PlainModel& plain) { return FirstColumn(plain.dense); };
    const Ids first = {0};
    const Shape row_shape = {std::ssize(rows), 1};
    switch (random() % 10) {
      case 0:
        return Check(LookupOf("dense", rows), dense_rows);
      case 1:
        return Check(LookupOf("keyed", keys), [&](auto& plain) { return Rows(plain.keyed, keys); });
      case 2:
        return Check(GatherCall{.table = "dense", .indices = rows}, dense_rows);
      case 3:
        return Check(GatherCall{.table = "dense", .indices = first, .axis = 1}, dense_column);
      case 4:
        return Check(GatherNDCall{.table = "dense", .indices = rows, .indices_shape = row_shape},
                     dense_rows);
      case 5:
        return Check(FirstColumnOf("dense"), dense_column);
      case 6:
        return Check(FirstColumnOf("keyed"), [](auto& plain) { return FirstColumn(plain.keyed); });
      case 7:
        return CheckSampleKeys();
      default:
        return CheckSearch(random() % 2 == 0);
    }
  }

  void RunWithSeed(unsigned seed) {
    Ids keys(kDenseRows);
    std::iota(keys.begin(), keys.end(), 0);
    Serve(keys, {.gpu = gpu.get()});
    for (const int64_t id : keys) {
      expected_[0].dense[id] = expected_[0].keyed[id] = static_cast<float>(id);
    }
    std::atomic<int> calls = 0;
    std::array<std::jthread, kReaders> readers;
    for (std::jthread& reader : readers) {
      reader =
          std::jthread([&, random = std::mt19937(++seed)](const std::stop_token& stop) mutable {
            for (; !stop.stop_requested(); ++calls) CheckOneCall(random);
          });
    }
    std::mt19937 random(++seed);
    std::shared_ptr<const Snapshot> long_call;
    for (int revision = 1; revision <= kUpdates; ++revision) {
      // A long call lets layers pile up, and its end sets off their copy under the readers.
      if (random() % 8 == 0) long_call = long_call ? nullptr : model_->Read();
      EXPECT_THAT(Apply(NextUpdate(random, revision)), IsOk());
      while (long_call == nullptr && calls < 4 * revision) std::this_thread::yield();
    }
  }

 private:
  // Entry r is written before revision r is published, and never again.
  std::vector<PlainModel> expected_{kUpdates + 1};
};

// Each round of --gtest_repeat has the next seed.
TEST_F(SnapshotProperty, EveryReplyIsThatOfItsRevision) {
  static unsigned rounds = 0;
  RunWithSeed(100 * rounds++);
}

TEST_F(SnapshotProperty, EveryReplyFromAGpuIsThatOfItsRevision) {
  auto device = cuda::OpenCudaDevice(0);
  if (absl::StrContains(device.status().message(), "no CUDA")) GTEST_SKIP() << device.status();
  gpu = Gpu::Create(std::move(device).value(), {.slot_bytes = 4096}).value();
  RunWithSeed(1);
}

}  // namespace
}  // namespace embag
