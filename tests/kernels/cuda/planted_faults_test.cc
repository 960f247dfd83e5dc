// Mistakes that a GPU would often let pass, each beside the correct code. The suites prove
// something only while the simulator catches these.
#include <atomic>
#include <cstdint>
#include <cstdlib>
#include <cstring>
#include <thread>
#include <vector>

#include "tests/kernels/cuda/device_test.h"
#include "tests/kernels/cuda/test_kernels.h"
#include "tests/support/simulated_test.h"
#include "tests/support/status_matchers.h"

namespace embag::cuda {
namespace {

auto FailsInternally(const char* text) { return FailsWith(absl::StatusCode::kInternal, text); }

class PlantedFault : public SimulatedTest {
 protected:
  absl::Status Sum(Fault fault, int shared_bytes = 2 * sizeof(float)) {
    return Finish(LaunchSumTwice(fault, shared_bytes, total_.data()));
  }

  Managed<float> total_ = {0};
};

TEST_F(PlantedFault, NoneGivesTheRightSum) {
  EXPECT_THAT(Sum(Fault::kNone), IsOk());
  EXPECT_EQ(total_[0], 64 * 65 / 2 * (1 + 2));
}

TEST_F(PlantedFault, AMissingBarrierBeforeReadingIsAnError) {
  EXPECT_THAT(Sum(Fault::kNoBarrierBeforeReading), FailsInternally("since the last barrier"));
}

TEST_F(PlantedFault, AMissingBarrierBeforeReuseIsAnError) {
  EXPECT_THAT(Sum(Fault::kNoBarrierBeforeReuse),
              FailsInternally("stores to shared memory that another has read"));
}

TEST_F(PlantedFault, ASkippedShuffleIsAnError) {
  EXPECT_THAT(Sum(Fault::kSkippedShuffle),
              FailsInternally("thread 5 of block 0 waits at the barrier"));
}

TEST_F(PlantedFault, ABarrierThatOnlySomeThreadsReachIsAnError) {
  EXPECT_THAT(Sum(Fault::kSkippedBarrier), FailsInternally("thread 32 of block 0 has returned"));
}

TEST_F(PlantedFault, ThreadsAtDifferentBarriersAreAnError) {
  EXPECT_THAT(Sum(Fault::kAnotherBarrier),
              FailsInternally("thread 32 of block 0 waits at the barrier"));
}

TEST_F(PlantedFault, SharedMemoryThatNothingWroteIsNaN) {
  EXPECT_THAT(Sum(Fault::kUnsetSharedMemory), IsOk());
  EXPECT_THAT(total_[0], testing::IsNan());
}

TEST_F(PlantedFault, TooMuchOrTooLittleSharedMemoryIsAnError) {
  EXPECT_THAT(Sum(Fault::kNone, kMaxSharedBytes + 1), FailsInternally("invalid configuration"));
  EXPECT_THAT(Sum(Fault::kNone, sizeof(float)), FailsInternally("outside shared memory"));
}

TEST_F(PlantedFault, AnOpcodeThatTheSimulatorDoesNotKnowIsAnError) {
  EXPECT_THAT(Finish(LaunchBitReversal(nullptr)), FailsInternally("the opcode brev.b32"));
}

// A table of 64 sevens, and a slot through which to fetch it.
class PlantedMemoryFault : public SimulatedTest {
 protected:
  static constexpr int kBytes = 64;
  static constexpr std::byte kSeven{7};

  absl::Status Read(const std::byte* first) {
    return Finish(LaunchCopyOf16Bytes(first, slot_.output.device.get()));
  }

  // Queues a gather of the table's only row, and its download.
  void QueueFetch() {
    std::memset(slot_.input.host.get(), 0, sizeof(int32_t));
    const GatherLaunch launch = {.data = table_.get(),
                                 .layout = {DataType::kUint8},
                                 .geometry = {.axis_size = 1, .index_count = 1, .inner = kBytes},
                                 .indices = {slot_.input.device.get(), DataType::kInt32},
                                 .end = kBytes,
                                 .out = slot_.output.device.get()};
    ASSERT_THAT(stream_.Upload(slot_.input.device.get(), slot_.input.host.get(), 4), IsOk());
    ASSERT_THAT(stream_.Run(launch), IsOk());
    ASSERT_THAT(stream_.Download(slot_.output.host.get(), launch.out, kBytes), IsOk());
  }

  std::byte Fetched() const { return *slot_.output.host; }

  std::unique_ptr<Device> device_ = OpenCudaDevice(0).value();
  Buffer table_ = TestCopier(*device_).ToDevice(std::vector(kBytes, kSeven));
  Slot slot_ = Slot::Create(*device_, Slot::kMinBytes, Slot::kMinBytes).value();
  Stream& stream_ = *slot_.stream;
};

TEST_F(PlantedMemoryFault, NoneFetchesTheTable) {
  EXPECT_THAT(Read(table_.get() + kBytes - 16), IsOk());
  QueueFetch();
  EXPECT_THAT(stream_.Wait(), IsOk());
  EXPECT_EQ(Fetched(), kSeven);
}

TEST_F(PlantedMemoryFault, AMisalignedReadIsAnError) {
  EXPECT_THAT(Read(table_.get() + 8), FailsInternally("misaligned"));
}

TEST_F(PlantedMemoryFault, AWildReadIsAnError) {
  EXPECT_THAT(Read(table_.get() + kBytes), FailsInternally("outside every buffer"));
}

TEST_F(PlantedMemoryFault, AKernelThatReadsHostMemoryThatIsNotPinnedIsAnError) {
  alignas(16) const std::byte bytes[16] = {};
  EXPECT_THAT(Read(bytes), FailsInternally("outside every buffer"));
}

TEST_F(PlantedMemoryFault, StagingThatIsReusedEarlyGivesAWrongAnswer) {
  QueueFetch();
  *slot_.input.host = std::byte{1};
  EXPECT_THAT(stream_.Wait(), IsOk());
  EXPECT_NE(Fetched(), kSeven);
}

TEST_F(PlantedMemoryFault, ATableFreedInFlightIsAnError) {
  QueueFetch();
  table_.reset();
  const Buffer successor = device_->Allocate(kBytes).value();
  EXPECT_THAT(stream_.Wait(), FailsInternally("outside every buffer"));
}

TEST_F(PlantedMemoryFault, AResultThatIsReadEarlyIsNotThere) {
  QueueFetch();
  EXPECT_NE(Fetched(), kSeven);
}

TEST_F(PlantedMemoryFault, AHostThatReadsDeviceMemoryCrashes) {
  const volatile std::byte* const address = table_.get();
  EXPECT_DEATH(std::exit(static_cast<int>(*address) - 7), "");
}

TEST_F(PlantedMemoryFault, ACopyFromMemoryThatIsNotPinnedIsAnError) {
  EXPECT_THAT(stream_.Upload(table_.get(), &kSeven, 1), IsOk());
  EXPECT_THAT(stream_.Wait(), FailsInternally("pinned"));
}

using CudaDevice = PlantedMemoryFault;

TEST_F(CudaDevice, RunningOutOfMemoryIsNotSticky) {
  const int64_t free_bytes = device_->memory()->free_bytes;
  const absl::Status status = device_->Allocate(free_bytes + 1).status();
  EXPECT_FALSE(status.ok() || IsSticky(status));
  EXPECT_THAT(device_->Allocate(free_bytes), IsOk());
}

TEST_F(CudaDevice, AnInjectedErrorDropsQueuedWorkAndSticks) {
  simulator::SetState(simulator::State::kFailed);
  QueueFetch();
  EXPECT_TRUE(IsSticky(stream_.Wait()));
  EXPECT_NE(Fetched(), kSeven);
  EXPECT_THAT(stream_.Wait(), FailsInternally("a set fault"));
  EXPECT_THAT(device_->Allocate(1), FailsInternally("a set fault"));
}

TEST_F(CudaDevice, AWaitForACardThatHangsEndsAndNothingWaitsForItAgain) {
  const auto impatient = OpenCudaDevice(0, std::chrono::milliseconds(5)).value();
  Slot slot = Slot::Create(*impatient, Slot::kMinBytes, Slot::kMinBytes).value();
  simulator::SetState(simulator::State::kHung);
  const auto has_hung = FailsWith(absl::StatusCode::kDeadlineExceeded, "within 0.005 seconds");
  EXPECT_THAT(slot.stream->Wait(), has_hung);
  EXPECT_THAT(impatient->Allocate(1), has_hung);
  slot = {};  // cudaFree would never return.
  simulator::SetState(simulator::State::kWorking);
}

TEST_F(CudaDevice, ServesManyThreadsAtOnce) {
  std::atomic<int> waits = 0;
  simulator::BeforeEachWait([&] { ++waits; });
  std::vector<std::jthread> threads;
  threads.reserve(4);
  for (int i = 0; i < 4; ++i) {
    threads.emplace_back([this, bytes = std::vector(100, static_cast<std::byte>(i))] {
      TestCopier copier(*device_);
      for (int round = 0; round < 20; ++round) {
        const Buffer buffer = copier.ToDevice(bytes);
        std::vector<std::byte> back(bytes.size());
        copier.ToHost(buffer, back);
        EXPECT_EQ(back, bytes);
      }
    });
  }
  threads.clear();
  EXPECT_EQ(waits, 4 * 20 * 2);
}

TEST_F(CudaDevice, ASlotOfAnUnusableSizeIsRefused) {
  EXPECT_THAT(Slot::Create(*device_, Slot::kMinBytes - 1, Slot::kMinBytes),
              FailsWith(absl::StatusCode::kInvalidArgument, "1023 bytes"));
}

TEST(OpenCudaDevice, NamesCudaWhenThereIsNoSuchGpu) {
  EXPECT_THAT(OpenCudaDevice(1 << 20), FailsWith(absl::StatusCode::kFailedPrecondition, "CUDA"));
}

}  // namespace
}  // namespace embag::cuda
