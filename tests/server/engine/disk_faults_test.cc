#include <atomic>
#include <cerrno>
#include <chrono>
#include <list>
#include <memory>
#include <thread>

#include "common/base/overloaded.h"
#include "gmock/gmock.h"
#include "server/engine/storage/disk/disk.h"
#include "server/engine/versions/disk_tier.h"
#include "tests/server/engine/engine_test.h"

namespace embag {
namespace {

enum class Fault : uint8_t { kNone, kError, kShortRead, kWrongByte, kHang };

class FaultyQueue final : public ReadQueue {
 public:
  FaultyQueue(std::unique_ptr<ReadQueue> real, const std::atomic<Fault>& fault)
      : real_(std::move(real)), fault_(fault) {}

  int depth() const override { return real_->depth(); }

  void Run(std::span<FileRead* const> reads, std::vector<FileRead*>& finished) override {
    fault_.wait(Fault::kHang);
    real_->Run(reads, finished);
    for (FileRead* read : finished) {
      if (fault_ == Fault::kError) read->result = -EIO;
      if (fault_ == Fault::kShortRead) read->result = 512;
      if (fault_ == Fault::kWrongByte) read->buffer[4095] ^= std::byte{1};
    }
  }

 private:
  const std::unique_ptr<ReadQueue> real_;
  const std::atomic<Fault>& fault_;
};

struct DiskHolder {
  std::atomic<Fault> fault = Fault::kNone;
  std::unique_ptr<Disk> disk;
};

// The parameter says whether the system allows Linux AIO.
class DiskFaults : public DiskHolder, public EngineTest, public testing::WithParamInterface<bool> {
 protected:
  static constexpr int64_t kRows = 100'000;

  // A call that is left to wait.
  struct Pending {
    Pending(const Engine& engine, Ids given, Caller::Clock::duration time = std::chrono::hours(1))
        : ids(std::move(given)), call(LookupOf("dense", ids)) {
      caller.deadline = Caller::Clock::now() + time;
      caller.gone = stop.get_token();
      engine.Run(call, caller, responder);
    }

    const Ids ids;
    const LookupCall call;
    std::stop_source stop;
    Caller caller;
    TestResponder responder;
  };

  void Start(DiskOptions options = {}) {
    options.memory_limit_bytes = 64 << 20;
    options.takes_all_tables = true;
    options.reader.plain_threads = 2;
    options.reader.new_plain_queue = [this] {
      return std::make_unique<FaultyQueue>(NewPlainQueue(), fault);
    };
    options.reader.new_aio_queue = [this](int depth) -> absl::StatusOr<std::unique_ptr<ReadQueue>> {
      if (!GetParam()) return absl::PermissionDeniedError("the test refuses Linux AIO");
      EMBAG_ASSIGN_OR_RETURN(auto real, NewAioQueue(depth));
      return std::make_unique<FaultyQueue>(std::move(real), fault);
    };
    disk = std::make_unique<Disk>(options);
    Serve(AllIds(), {.disk = disk.get()});
  }

  void TearDown() override { SetFault(Fault::kNone); }

  void SetFault(Fault next) {
    fault = next;
    fault.notify_all();
  }

  static Ids AllIds() {
    Ids ids(kRows);
    std::iota(ids.begin(), ids.end(), 0);
    return ids;
  }
};

TEST_P(DiskFaults, TheLogSaysHowRowsAreRead) {
  Start();
  EXPECT_THAT(DescribeDiskTables(*model_),
              testing::ElementsAre(
                  testing::ContainsRegex(GetParam() ? "Linux AIO and O_DIRECT|refuses O_DIRECT"
                                                    : "plain reads on 2 threads, since")));
}

TEST_P(DiskFaults, ABadReadFailsItsCallAndLeavesNothingInTheCache) {
  Start();
  for (const auto& [bad, cause] : {std::pair(Fault::kError, "Input/output error"),
                                   std::pair(Fault::kShortRead, "came back short"),
                                   std::pair(Fault::kWrongByte, "was changed")}) {
    SetFault(bad);
    for (const Ids& ids : {Ids{5000, 9000}, AllIds()}) {
      EXPECT_THAT(Pending(engine_, ids).responder.Wait().status(),
                  FailsWith(absl::StatusCode::kUnavailable, cause));
    }
    EXPECT_EQ(ReadFailures(*model_).size(), 1);
  }
  EXPECT_EQ(disk->cache.rows(), 0);
  SetFault(Fault::kNone);
  EXPECT_EQ(Run(LookupOf("dense", {5000})), (Floats{5000, -5000}));
}

TEST_P(DiskFaults, WhileAReadHangsCallsKeepTheirDeadlinesAndOthersAreAnswered) {
  Start();
  Run(LookupOf("dense", {1}));
  ASSERT_THAT(Apply({Set("dense", {2}, 7)}), IsOk());
  SetFault(Fault::kHang);
  // More than there are threads to stream them.
  std::list<Pending> waiting;
  for (const Ids& ids : {Ids{5000}, AllIds(), AllIds(), AllIds()})
    waiting.emplace_back(engine_, ids);

  Pending needs_no_disk(engine_, {1, 2});
  ASSERT_TRUE(needs_no_disk.responder.is_finished());
  EXPECT_EQ(needs_no_disk.responder.Values<float>(), (Floats{1, -1, 7, -7}));
  EXPECT_TRUE(absl::IsDeadlineExceeded(
      Pending(engine_, AllIds(), std::chrono::milliseconds(20)).responder.Wait().status()));
  for (; !waiting.empty(); waiting.pop_back()) {
    EXPECT_FALSE(waiting.back().responder.is_finished());
    waiting.back().stop.request_stop();
    EXPECT_TRUE(absl::IsCancelled(waiting.back().responder.Wait().status()));
  }
  SetFault(Fault::kNone);  // The reads of the calls that have gone come in now.
  EXPECT_EQ(Run(LookupOf("dense", {5000})), (Floats{5000, -5000}));
}

TEST_P(DiskFaults, AReadThatHangsFailsACallWithoutADeadline) {
  Start({.reader = {.patience = std::chrono::milliseconds(30)}});
  SetFault(Fault::kHang);
  for (const Ids& ids : {Ids{5000}, Ids{9000}, AllIds()}) {
    EXPECT_THAT(Pending(engine_, ids).responder.Wait().status(),
                FailsWith(absl::StatusCode::kUnavailable, "has not answered"));
  }
  EXPECT_EQ(ReadFailures(*model_).size(), 1);
}

TEST_P(DiskFaults, CallsPastTheBoundOrTooLateForTheirDeadlineAreShed) {
  Start({.waiting = {.calls = 6}, .reader = {.aio_depth = 4}});
  SetFault(Fault::kHang);
  Ids spread;  // More reads than can be in flight.
  for (int64_t id = 0; id < kRows; id += 20) spread.push_back(id);
  for (int64_t id = 0; id < kRows; id += 20) spread.push_back(id + 1);
  std::list<Pending> waiting;
  const auto shed = [&](Caller::Clock::duration time) {
    Pending call(engine_, spread, time);
    return IsOverloaded(call.responder.Wait().status());
  };
  while (waiting.size() < 5) waiting.emplace_back(engine_, spread);
  while (!shed(std::chrono::milliseconds(50))) continue;
  waiting.emplace_back(engine_, spread);
  EXPECT_TRUE(shed(std::chrono::hours(1)));
  EXPECT_EQ(disk->shed_calls.Sum(), 2);
  SetFault(Fault::kNone);
  for (Pending& call : waiting) EXPECT_THAT(call.responder.Wait().status(), IsOk());
}

// A call that waits for its revision to be in place reads the store that it began with.
TEST_P(DiskFaults, ACallFromBeforeATableMovedIntoMemorySeesItsUpdates) {
  Start();
  std::shared_ptr<const Snapshot> long_call = model_->Read();
  ASSERT_THAT(Apply({Set("dense", {0}, 9)}), IsOk());
  const ReduceRowsCall call = FirstColumnOf("dense");
  const Caller caller;
  TestResponder responder;
  engine_.Run(call, caller, responder);

  const TableSchema& schema = *model_->FindTable("dense").value();
  const std::shared_ptr<RowStore> store = long_call->table(schema).store;
  const TableMemory memory = AllocateBlock(store->on_disk()->file_bytes()).value();
  ASSERT_THAT(store->on_disk()->ReadInto(memory, {}), IsOk());
  model_->ReplaceStore(schema, [&] { return store->on_disk()->ContinueIn(memory); });
  long_call.reset();
  ASSERT_THAT(responder.Wait().status(), IsOk());
  EXPECT_EQ(responder.Values<float>()[0], 9);
  EXPECT_EQ(Run(call), responder.Values<float>());
}

INSTANTIATE_TEST_SUITE_P(WithAndWithoutAio, DiskFaults, testing::Bool());

}  // namespace
}  // namespace embag
