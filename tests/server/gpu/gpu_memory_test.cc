#include "server/engine/storage/gpu/gpu_memory.h"

#include <atomic>
#include <thread>

#include "gtest/gtest.h"
#include "server/engine/storage/gpu/gpu.h"
#include "tests/support/simulated_test.h"
#include "tests/support/status_matchers.h"

namespace embag {
namespace {

using absl::StatusCode::kResourceExhausted;

// Notes the thread that frees a buffer.
class WatchedDevice final : public cuda::Device {
 public:
  std::string name() const override { return real_->name(); }
  absl::StatusOr<cuda::MemoryUse> memory() override { return real_->memory(); }
  absl::StatusOr<cuda::Buffer> AllocatePinned(int64_t bytes) override {
    return real_->AllocatePinned(bytes);
  }
  absl::StatusOr<std::unique_ptr<cuda::Stream>> CreateStream() override {
    return real_->CreateStream();
  }
  absl::StatusOr<cuda::Buffer> Allocate(int64_t bytes) override {
    cuda::Buffer buffer = real_->Allocate(bytes).value();
    return cuda::Buffer(buffer.release(), [this, free = buffer.get_deleter()](std::byte* address) {
      freed_by = std::this_thread::get_id();
      free(address);
    });
  }

  std::atomic<std::thread::id> freed_by;

 private:
  std::unique_ptr<cuda::Device> real_ = cuda::OpenCudaDevice(0).value();
};

TEST(GpuMemory, ABlockIsFreedOnAnotherThreadAndThenCountsNoMore) {
  WatchedDevice device;
  GpuMemory memory(device, 4096);
  std::shared_ptr<void> block = memory.Allocate(3000).value();
  EXPECT_EQ(memory.used_bytes(), 3072);
  EXPECT_THAT(memory.Allocate(1025),
              FailsWith(kResourceExhausted, "1536 bytes of GPU memory, but 1024 are free"));
  block.reset();
  EXPECT_EQ(memory.FreeBytes().value(), 4096);
  EXPECT_NE(device.freed_by.load(), std::thread::id());
  EXPECT_NE(device.freed_by.load(), std::this_thread::get_id());
}

class SmallCard : public SimulatedTest {
 protected:
  SmallCard() { simulator::Reset({.memory_bytes = 16 << 10}); }
};

TEST_F(SmallCard, WhatOthersTakeIsNotFree) {
  const auto device = cuda::OpenCudaDevice(0).value();
  GpuMemory memory(*device, INT64_MAX);
  const cuda::Buffer theirs = device->Allocate(12 << 10).value();
  EXPECT_THAT(memory.Allocate(8192),
              FailsWith(kResourceExhausted, "8192 bytes of GPU memory, but 3072 are free"));
  EXPECT_EQ(memory.used_bytes(), 0);
}

TEST(GpuMemory, ALargeBlockCountsInWholePages) {
  EXPECT_EQ(GpuMemory::Footprint(0), 512);
  EXPECT_EQ(GpuMemory::Footprint(1 << 20), 1 << 20);
  EXPECT_EQ(GpuMemory::Footprint((2 << 20) + 1), 4 << 20);
}

TEST_F(SmallCard, AGpuWithoutRoomForItsSlotsGivesTheBytesNeededAndFree) {
  EXPECT_THAT(Gpu::Create(cuda::OpenCudaDevice(0).value(), {.slot_bytes = 4096}),
              FailsWith(kResourceExhausted, "53248 bytes of GPU memory, but 15360 are free"));
}

}  // namespace
}  // namespace embag
