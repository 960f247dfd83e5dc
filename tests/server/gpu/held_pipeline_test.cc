// The pipeline on a simulated GPU that is held up, or made to fail.
#include <atomic>
#include <deque>
#include <latch>
#include <mutex>
#include <numeric>
#include <thread>

#include "gmock/gmock.h"
#include "tests/server/gpu/gpu_lookup.h"
#include "tests/support/simulated_test.h"

namespace embag {
namespace {

class HeldPipeline : public SimulatedTest {
 protected:
  static constexpr int kCalls = 6;

  HeldPipeline() {
    gpu_ = Gpu::Create(cuda::OpenCudaDevice(0).value(),
                       {.slots = 2, .slot_bytes = 1 << 16, .on_failure = [this] { ++failures_; }})
               .value();
    gpu_->pipeline().SetObserver({.call_waited = [this](auto) { ++calls_seen_; },
                                  .batch_started =
                                      [this](int64_t calls) {
                                        const std::lock_guard lock(mutex_);
                                        batches_.push_back(calls);
                                      }});
    RandomPoolCases random(3, true);
    for (int i = 0; i < kCalls; ++i) {
      lookups_.emplace_back(*gpu_, random.Case({.width = 8 + i}, kAllPoolings[i], 3));
    }
  }

  // Holds two calls on the device until the others have all queued.
  std::vector<absl::Status> RunAllAtOnce() {
    std::vector<absl::Status> outcomes(kCalls);
    std::latch queued(1);
    std::atomic<int> held = 0;
    simulator::BeforeEachWait([&] {
      ++held;
      queued.wait();
    });
    std::vector<std::jthread> callers;
    for (int i = 0; i < kCalls; ++i) {
      callers.emplace_back([&, i] { outcomes[i] = lookups_[i].Run(); });
      while (held + gpu_->pipeline().waiting() <= i) std::this_thread::yield();
    }
    queued.count_down();
    callers.clear();
    simulator::BeforeEachWait([] {});
    return outcomes;
  }

  std::unique_ptr<Gpu> gpu_;
  std::deque<GpuLookup> lookups_;
  std::atomic<int> failures_ = 0;
  std::atomic<int> calls_seen_ = 0;
  std::mutex mutex_;  // Guards `batches_`.
  std::vector<int64_t> batches_;
};

TEST_F(HeldPipeline, CallsThatQueuedWhileTheSlotsWereBusyRunTogether) {
  EXPECT_THAT(RunAllAtOnce(), testing::Each(IsOk()));
  EXPECT_GE(std::ranges::max(batches_), 3);  // Each free slot may go to one of the four.
  EXPECT_EQ(std::accumulate(batches_.begin(), batches_.end(), int64_t{0}), kCalls);
  EXPECT_EQ(calls_seen_, kCalls);
}

TEST_F(HeldPipeline, AStickyErrorFailsRunningQueuedAndLaterCallsAndIsReportedOnce) {
  simulator::SetState(simulator::State::kFailed);
  const auto is_unavailable = FailsWith(absl::StatusCode::kUnavailable, "a set fault");
  EXPECT_THAT(RunAllAtOnce(), testing::Each(is_unavailable));
  EXPECT_THAT(lookups_[0].Run(), is_unavailable);
  EXPECT_EQ(failures_, 1);
  EXPECT_THAT(gpu_->pipeline().failure(), FailsWith(absl::StatusCode::kInternal, "a set fault"));
}

TEST_F(HeldPipeline, AFailedDeviceLendsNoMoreMemoryForReplies) {
  EXPECT_NE(gpu_->pipeline().TakeOutputMemory(1), nullptr);
  simulator::SetState(simulator::State::kFailed);
  EXPECT_FALSE(lookups_[0].Run().ok());
  EXPECT_EQ(gpu_->pipeline().TakeOutputMemory(1), nullptr);
}

TEST_F(HeldPipeline, ManyRowsAreWrittenWithOneUpload) {
  const std::shared_ptr<void> table = gpu_->memory().Allocate(200 * 32).value();
  const std::byte row[32] = {};
  std::vector<cuda::DeviceWrite> writes(100);
  for (size_t i = 0; i < writes.size(); ++i)
    writes[i] = {static_cast<std::byte*>(table.get()) + 2 * i * sizeof row, row};
  simulator::Reset();
  EXPECT_THAT(gpu_->pipeline().Scatter(writes), IsOk());
  EXPECT_EQ(simulator::CountsSinceReset().uploads, 1);
}

TEST_F(HeldPipeline, OtherWorkIsDoneBeforeWaitingForTheDevice) {
  bool done = false;
  simulator::BeforeEachWait([&] { EXPECT_TRUE(done); });
  EXPECT_THAT(lookups_[0].Run([&] { done = true; }), IsOk());
  simulator::BeforeEachWait([] {});
}

TEST_F(HeldPipeline, OtherWorkThatThrowsCostsNoSlot) {
  for (GpuLookup& lookup : lookups_) {
    EXPECT_THROW(lookup.Run([] { throw std::bad_alloc(); }).IgnoreError(), std::bad_alloc);
  }
  EXPECT_THAT(lookups_[0].Run(), IsOk());
}

}  // namespace
}  // namespace embag
